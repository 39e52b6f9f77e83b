"""A Matrix Market file with its lists of barcodes and features."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse as sp
from anndata import AnnData

from ...core.errors import CosmosError
from ...data.compression import get_format_suffix, open_binary
from ...data.memory import check_memory_limit
from ...data.read_errors import translate_read_errors
from ...data.text_tables import open_text
from ..feature_types import TYPE_OF_FAMILY
from ..file_roles import TABLE_SUFFIX, Companions, Role

MATRIX = Role("matrix.mtx", ("MoleculesPerMatchedBead*.mtx", "*.mtx"))
BARCODES = Role("barcodes.tsv", (f"barcodes?*.{TABLE_SUFFIX}", f"(cell|spot)s*.{TABLE_SUFFIX}"))
FEATURES = Role(
    "features.tsv",
    (f"features*.{TABLE_SUFFIX}", f"genes*.{TABLE_SUFFIX}", f"peaks*.(bed|{TABLE_SUFFIX})"),
)
# Includes the copy that the conversion to CSR makes.
BYTES_PER_VALUE = 28
# CITE-seq-Count appends each antibody's sequence to its name.
TAG_SEQUENCE = re.compile(r"-[ACGT]{6,}$")


def list_name_files(path: Path) -> list[Path]:
    companions = Companions(path, MATRIX)
    files = (companions.find(role, any_prefix=True) for role in (BARCODES, FEATURES))
    return list(filter(None, files))


def read_matrix_market(path: Path, assay: str) -> AnnData:
    """Read either orientation. `assay` gives the type of features that state none."""
    companions = Companions(path, MATRIX)
    barcodes_path = companions.require(BARCODES, any_prefix=True)
    features_path = companions.require(FEATURES, any_prefix=True)
    with _open_source(path) as source:
        row_count, column_count, value_count, *_ = scipy.io.mminfo(source)
    check_memory_limit(BYTES_PER_VALUE * value_count, path.name)
    cells, features = _read_rows(barcodes_path), _read_rows(features_path)
    # One surplus line is a header.
    shapes = [(row_count, column_count), (column_count, row_count)]
    surpluses = {shape: (len(features) - shape[0], len(cells) - shape[1]) for shape in shapes}
    valid_shapes = [shape for shape in shapes if set(surpluses[shape]) <= {0, 1}]
    if not valid_shapes:
        raise CosmosError(
            f"{path.name} is {row_count:,} x {column_count:,}, but {features_path.name} lists "
            f"{len(features):,} features and {barcodes_path.name} {len(cells):,} barcodes."
        )
    shape = min(valid_shapes, key=lambda shape: sum(surpluses[shape]))
    cells = _remove_header(cells, shape[1], barcodes_path)
    features = _remove_header(features, shape[0], features_path)
    with _open_source(path) as source:
        values = scipy.io.mmread(source)
    values = sp.csr_matrix(values.T if shape == shapes[0] else values, dtype=np.float32)
    obs = pd.DataFrame(index=pd.Index(cells[0]).rename(None))
    return AnnData(values, obs, _build_var(features, features_path, assay))


@contextmanager
def _open_source(path: Path) -> Iterator[Any]:
    with translate_read_errors(path), open_binary(path) as (stream, raw):
        # scipy aborts the process if it fails to seek a stream, so it is given no `seek`.
        yield path if stream is raw and path.suffix == ".mtx" else SimpleNamespace(read=stream.read)


def _read_rows(path: Path) -> pd.DataFrame:
    separator = "," if get_format_suffix(path) == ".csv" else "\t"
    with translate_read_errors(path), open_text(path) as (text, _):
        content = text.read()
        # R omits the column of row numbers from the header.
        width = max(line.count(separator) for line in content.split("\n", 2)[:2]) + 1
        options = {"names": range(width), "index_col": False, "dtype": str, "na_filter": False}
        rows = pd.read_csv(io.StringIO(content), sep=separator, **options)
    rows = rows.fillna("").apply(lambda column: column.str.strip())
    return rows[rows.ne("").any(axis=1)]


def _remove_header(rows: pd.DataFrame, row_count: int, path: Path) -> pd.DataFrame:
    if len(rows) == row_count:
        return rows
    header, body = rows.iloc[0], rows.iloc[1:]
    # Otherwise a list with a surplus name would shift every name by one row.
    if not re.fullmatch(
        r"(?i)|x|0|v1|id|chr(om)?|.*(barcode|cell|spot|gene|feature|name)\D*", header[0]
    ):
        raise CosmosError(
            f"{path.name} lists {len(rows):,} names, and the matrix has {row_count:,}."
        )
    # R and pandas write row numbers under an empty or missing heading.
    has_row_numbers = rows.shape[1] > 1 and not header.all() and body[0].str.isdigit().all()
    return body.iloc[:, 1:].set_axis(range(rows.shape[1] - 1), axis=1) if has_row_numbers else body


def _build_var(rows: pd.DataFrame, path: Path, assay: str) -> pd.DataFrame:
    if rows.shape[1] >= 3 and (rows[1] + rows[2]).str.isdigit().all():  # BED
        var = pd.DataFrame(index=(rows[0] + ":" + rows[1] + "-" + rows[2]).to_numpy())
        return var.assign(feature_types=TYPE_OF_FAMILY["peaks"])
    var = rows.filter([0, 2]).rename(columns={0: "gene_ids", 2: "feature_types"})
    names = rows.get(1, rows[0])
    if rows.shape[1] == 1 and names.str.contains(TAG_SEQUENCE).mean() >= 0.5:
        names, assay = names.str.replace(TAG_SEQUENCE, "", regex=True), "protein"
    elif path.name.lower().startswith("peaks"):
        assay = "peaks"
    var.index = names.to_numpy()
    return var if 2 in rows else var.assign(feature_types=TYPE_OF_FAMILY[assay])
