"""Give symbols to features that have only Ensembl ids."""

import csv
import re
from collections.abc import Mapping
from pathlib import Path

import pandas as pd
from anndata import AnnData
from mudata import MuData

from ..core.errors import CosmosError
from ..data.anndata_adapter import accept_anndata
from ..data.joining import Part, join_parts
from ..data.shallow_copy import copy_shallow
from ..data.text_tables import detect_layout, open_text
from ..data.tissue import ENSEMBL_ID, get_gene_symbols
from .paths import File

SYMBOL_COLUMN_NAME = "gene_symbol"
SAMPLE_SIZE = 50
SYMBOL_HEADER = re.compile(r".*symbols?|(external[ _.])?(gene|feature)[ _.]?names?", re.I)
NOT_A_SYMBOL = re.compile(r"(NA)?$|ENS[A-Z]*\d")


def lacks_symbols(assay: AnnData) -> bool:
    """Return whether most features would be displayed as Ensembl ids."""
    names = get_gene_symbols(assay.var.iloc[:: max(assay.n_vars // SAMPLE_SIZE, 1)])
    return sum(bool(ENSEMBL_ID.match(str(name))) for name in names) > len(names) / 2


def read_gene_symbols(path: File) -> dict[str, str]:
    """Read each id's symbol from the column whose header names symbols, or else from beside it."""
    file, symbol_column, header_length = Path(path).expanduser(), None, 0
    symbols: dict[str, str] = {}
    try:
        with open_text(file) as (text, _):
            for row in csv.reader(text, delimiter=detect_layout(file).separator):
                fields = [field.strip() for field in row]
                index = next((i for i, each in enumerate(fields) if ENSEMBL_ID.match(each)), None)
                if index is not None:
                    beside = index + 1 if index + 1 < len(fields) else index - 1
                    column = beside if symbol_column is None else symbol_column
                    # R omits the column of row numbers from the header.
                    column += 1 if 0 < header_length == len(fields) - 1 else 0
                    if 0 <= column < len(fields) and not NOT_A_SYMBOL.match(fields[column]):
                        symbols.setdefault(fields[index], fields[column])
                elif not symbols:
                    matches = (i for i, each in enumerate(fields) if SYMBOL_HEADER.fullmatch(each))
                    if (found := next(matches, None)) is not None:
                        symbol_column, header_length = found, len(fields)
    except (OSError, csv.Error) as error:
        raise CosmosError(f"{file.name} cannot be read as a text table: {error}.") from error
    return symbols


@accept_anndata
def with_gene_symbols(tissue: MuData, table: File | Mapping[str, str]) -> MuData:
    """Return a new tissue whose Ensembl ids are shown, and can be looked up, as symbols.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    table
        The symbol of each Ensembl gene id, or a text table of both in any column order, such as a
        `features.tsv.gz` of 10x Genomics or a BioMart export. Versions of ids are ignored.

    Returns
    -------
    A MuData with `var["gene_symbol"]` in each modality that had only ids. It shares its matrices
    with `tissue`, and the features keep their names. An id that `table` lacks is shown as it is.

    Examples
    --------
    >>> tissue = nc.io.with_gene_symbols(tissue, {"ENSG00000197971": "MBP"})
    """
    pairs = table if isinstance(table, Mapping) else read_gene_symbols(table)
    symbols = {identifier.partition(".")[0]: symbol for identifier, symbol in pairs.items()}
    part, annotated = Part.from_tissue(tissue), {}
    for name, assay in part.modalities.items():
        found = [symbols.get(str(feature).partition(".")[0], "") for feature in assay.var_names]
        if lacks_symbols(assay) and any(found):
            annotated[name] = copy_shallow(assay)
            # First, because the first column of symbols is the one that is displayed.
            var = assay.var.drop(columns=SYMBOL_COLUMN_NAME, errors="ignore")
            merged = [
                new or old for new, old in zip(found, get_gene_symbols(assay.var), strict=True)
            ]
            column = pd.DataFrame({SYMBOL_COLUMN_NAME: merged}, var.index)
            annotated[name].var = pd.concat([column, var], axis=1)
    if not annotated:
        raise CosmosError(
            f"table has {len(symbols):,} Ensembl gene ids, and none of them is a feature without "
            "a symbol; check its organism."
        )
    return join_parts([Part({**part.modalities, **annotated}, part.paths, tissue)])
