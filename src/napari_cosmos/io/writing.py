"""Save a tissue, or its per-cell results as a table."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from anndata import AnnData
from mudata import MuData

from ..data.anndata_adapter import accept_anndata
from ..data.fractions import decode_fractions, encode_fractions, stack_fractions
from ..data.mudata_options import override_mudata_settings
from ..data.portable_paths import mask_user_names
from ..data.records import get_record
from ..data.section_record import get_section_column
from ..data.shallow_copy import copy_shallow
from ..data.text_tables import escape_formula
from ..data.tissue import (
    FORMAT_VERSION,
    METHODS,
    SAVED_IN,
    SOURCES,
    get_stored_coordinates,
    list_reference_paths,
    list_result_columns,
)
from ..histology.record import build_portable_record, deserialize_images
from .edits import LABEL_EDITS, Edit, find_edits
from .flattening import flatten_tissue
from .hdf5_sink import make_writable, write_hdf5
from .output_file import STORE_SUFFIX, OutputFile
from .scverse import MUDATA_SLOTS, make_references_portable
from .spatialdata_export import write_store

WRITTEN_SUFFIXES = (".h5mu", ".h5ad", ".zarr", ".csv")


@accept_anndata
def write(
    tissue: MuData,
    path: str | os.PathLike[str],
    *,
    columns: pd.DataFrame | None = None,
    overwrite: bool = False,
) -> None:
    """Save a tissue as .h5mu, as one AnnData in .h5ad, as SpatialData in .zarr, or as .csv.

    The write is atomic: a failure leaves any earlier file unchanged.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    path
        The output file, whose suffix selects the format.
    columns
        Extra columns indexed by cell name, such as the result of `nc.tl.impute`.
    overwrite
        Whether to replace an input, a result with edits that `tissue` lacks, or a file that
        napari-cosmos did not write.

    Examples
    --------
    >>> nc.write(tissue, "result.h5mu")
    >>> nc.write(tissue, "cells.csv", columns=nc.tl.impute(tissue, "Gad1"))
    """
    write_result(tissue, prepare_result_file(tissue, path, overwrite), columns)


@accept_anndata
def to_anndata(tissue: MuData) -> AnnData:
    """Convert a tissue to the single AnnData that `nc.write` saves as .h5ad.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.

    Returns
    -------
    A copy with the features of all modalities, each with its modality in `var["cosmos_modality"]`.
    Image and reference paths are relative to the working directory. `nc.read` splits it into its
    modalities again.

    Examples
    --------
    >>> adata = nc.io.to_anndata(tissue)
    >>> sc.tl.rank_genes_groups(adata, "cosmos_domain")
    """
    with override_mudata_settings():
        content = _build_anndata(tissue, tissue.obs, _make_uns_portable(tissue, Path.cwd())).copy()
    decode_fractions(content)
    return content


def _build_anndata(tissue: MuData, obs: pd.DataFrame, uns: dict[str, Any]) -> AnnData:
    tables, records = encode_fractions(tissue)
    content = flatten_tissue(tissue, obs, uns | records)
    content.obsm.update(tables)
    content = make_writable(content)
    content.strings_to_categoricals()
    return content


def prepare_result_file(
    tissue: MuData, path: str | os.PathLike[str], overwrite: bool, more_edits: Iterable[Edit] = ()
) -> OutputFile:
    kinds = [LABEL_EDITS] if Path(path).suffix.lower() == ".csv" else None
    edits = [*find_edits(tissue, kinds), *more_edits]
    return OutputFile(path, WRITTEN_SUFFIXES, tissue, overwrite=overwrite, edits=edits)


def write_result(
    tissue: MuData,
    output: OutputFile,
    columns: pd.DataFrame | None = None,
    extra_uns: Mapping[str, Any] | None = None,
) -> None:
    columns = pd.DataFrame(columns).reindex(tissue.obs_names)
    if output.suffix == ".csv":
        xy = pd.DataFrame(get_stored_coordinates(tissue), tissue.obs_names, ["x", "y"])
        names = filter(None, [get_section_column(tissue), *list_result_columns(tissue)])
        table = pd.concat(
            [xy, tissue.obs[list(dict.fromkeys(names))], stack_fractions(tissue), columns], axis=1
        )
        write_csv(table.rename_axis("cell"), output)
        return
    obs = tissue.obs.copy()
    for name, values in columns.items():  # a slash would nest the column
        obs[str(name).replace("/", "_")] = values
    with output.replace_atomically() as temporary_path, override_mudata_settings():
        directory = output.path if output.suffix == STORE_SUFFIX else output.path.parent
        uns = _make_uns_portable(tissue, directory) | dict(extra_uns or {})
        if output.suffix == STORE_SUFFIX:
            write_store(tissue, copy_shallow(_build_anndata(tissue, obs, uns)), temporary_path)
            return
        if output.suffix == ".h5ad":
            content = _build_anndata(tissue, obs, uns)
        else:
            slots = {name: getattr(tissue, name) for name in ("var", *MUDATA_SLOTS)}
            tables, records = encode_fractions(tissue)
            obsm = dict(tissue.obsm) | tables
            slots = make_writable(slots | {"obs": obs, "obsm": obsm, "uns": uns | records})
            content = MuData(make_writable(tissue.mod), **slots)
        write_hdf5(content, temporary_path)


def write_table(
    table: pd.DataFrame, path: str | os.PathLike[str], *, overwrite: bool = False
) -> None:
    """Save a table as CSV, escaping text that a spreadsheet would run as a formula.

    Parameters
    ----------
    table
        A DataFrame. Its index is saved too.
    path
        A .csv file.
    overwrite
        Whether to replace a file that napari-cosmos did not write, or that has changed since.
    """
    write_csv(table, OutputFile(path, (".csv",), overwrite=overwrite))


def write_csv(table: pd.DataFrame, output: OutputFile) -> None:
    table = table.rename(index=escape_formula, columns=escape_formula)
    table.index.names = [name and escape_formula(name) for name in table.index.names]
    for column in table.select_dtypes(exclude=["number", "bool"]):
        table[column] = table[column].map(escape_formula, na_action="ignore")
    with output.replace_atomically() as temporary_path:
        table.to_csv(temporary_path)


def _make_uns_portable(tissue: MuData, directory: Path) -> dict[str, Any]:
    # Input paths reveal the user's directory layout, and are invalid on other computers.
    uns = {key: value for key, value in tissue.uns.items() if key != SOURCES}
    uns |= build_portable_record(tissue, directory) | make_references_portable(tissue, directory)
    has_paths = list_reference_paths(tissue) or any(image.path for image in deserialize_images(uns))
    if has_paths and directory.resolve().is_relative_to(home := Path.home().resolve()):
        uns[SAVED_IN] = mask_user_names(directory.resolve().relative_to(home).parts)
    # A record that was opened from format 1 is saved in the current format.
    for key in METHODS:
        if (record := get_record(uns, key)) and record["format_version"] < FORMAT_VERSION:
            uns[key] = {**record, "format_version": FORMAT_VERSION}
    return uns
