"""Keys of a tissue's MuData, and accessors for its coordinates and results."""

import json
import re
from collections.abc import Container, Iterable, Mapping
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData
from scipy.spatial import KDTree

from ..core.errors import CosmosError
from .anndata_adapter import accept_anndata
from .records import SPATIAL, get_record
from .section_record import SECTIONS, apply_layout

SOURCES = "napari_cosmos_sources"
HISTOLOGY = "histology"
# In a modality's `uns`: its explicit preprocessing kind.
KIND = "cosmos_kind"
# In a modality's `uns`: the roles of its columns, as JSON.
ROLES = "cosmos_roles"
# In a modality's `obsm` and `uns`: the values and the names of many control features.
CONTROLS = "control_features"
RECORD = "cosmos"
FORMAT_VERSION = 2
DOMAIN = "cosmos_domain"
CONFIDENCE = "cosmos_domain_confidence"
# In `obsm`: the unsmoothed components, which refine the domain boundaries.
OWN_COMPONENTS = "X_cosmos_inputs"
WEIGHT_PREFIX = "cosmos_weight_"
PSEUDOTIME = "cosmos_pseudotime"
EMBEDDING = "X_cosmos"
RUN_PREFIX = "cosmos_run"
# Key of a run's record: its domains have been edited.
CURATED = "curated"
REGIONS = "drawn_regions"
PROJECTION = "stabmap"
PROJECTED = "X_stabmap"
PROJECTION_PREFIX = "stabmap_"
UNASSIGNED = "unassigned"
ENRICHMENT = "stabmap_enrichment"
IMPUTED_PREFIX = "imputed from "
# An attribute of the MuData, so that the references are never saved.
CACHED_REFERENCES = "_stabmap_references"
# Attribute: the labels before each edit.
UNDO_HISTORY = "_earlier_labels"
# Attribute: the SHA-256 of each file that has been saved from this tissue.
SAVED_DIGESTS = "_saved_digests"
# Attribute: `obs` as it was read, which distinguishes added columns from input columns.
INPUT_OBS = "_input_obs"
# In `obsm`: each column of transferred labels as it was before any edit.
TRANSFERRED = "stabmap_transferred"
# Key of `uns` in a file saved from napari: the layer's display settings.
VIEW = "napari_cosmos_view"
# Key of `uns` in a file saved under the home directory: its directory, relative to `~`.
SAVED_IN = "napari_cosmos_saved_in"
# Each method's record in `uns` and its embedding in `obsm`. The former prefixes its columns.
METHODS = {RECORD: EMBEDDING, PROJECTION: PROJECTED}
SYMBOL_COLUMN = re.compile(
    r"(gene[ _.]?|hgnc_|mgi_|feature_)?symbols?|(gene|feature)[ _.]?(short[ _.])?names?", re.I
)
# Beside other names, such as peaks, a column "gene" is an annotation.
GENE_COLUMN, ENSEMBL_ID = re.compile(r"genes?", re.I), re.compile(r"ENS[A-Z]*G\d+")
# Seurat turns the underscores into dashes.
GENOME_PREFIX = re.compile(
    r"^(GRC[hmzr]\d+|hg(19|38)|mm(9|10|39)|rn\d|Rnor_6\.0|mRatBN7\.2|dm6|danRer\d+)"
    r"([-_]20\d\d[-_]A)?[-_]+(?=\w)"
)


class ResultKeys:
    """The keys of one COSMOS run. `key_added` and kept runs give other prefixes."""

    def __init__(self, prefix: str = RECORD) -> None:
        self.prefix = prefix
        self.domain = f"{prefix}_domain"
        self.confidence = f"{prefix}_domain_confidence"
        self.colors = f"{prefix}_domain_colors"
        self.pseudotime = f"{prefix}_pseudotime"
        self.embedding = f"X_{prefix}"
        self.inputs = f"X_{prefix}_inputs"


def get_reference_cache(tissue: MuData) -> dict[tuple[str, str], Any]:
    """Return the normalized references, by name and digest."""
    return vars(tissue).setdefault(CACHED_REFERENCES, {})


def get_saved_digests(tissue: MuData) -> set[str]:
    return vars(tissue).setdefault(SAVED_DIGESTS, set())


def get_undo_history(tissue: MuData) -> tuple[Any, ...]:
    return vars(tissue).get(UNDO_HISTORY, ())


def set_undo_history(tissue: MuData, updates: Iterable[Any]) -> None:
    vars(tissue)[UNDO_HISTORY] = tuple(updates)


def get_input_obs(tissue: MuData) -> pd.DataFrame | None:
    return vars(tissue).get(INPUT_OBS)


def record_input_obs(tissue: MuData) -> None:
    vars(tissue)[INPUT_OBS] = tissue.obs.copy(deep=False)


def inherit_state(source: MuData, tissue: MuData) -> None:
    """Give `tissue` the in-memory attributes of `source`. The two share their saved digests."""
    vars(tissue)[CACHED_REFERENCES] = get_reference_cache(tissue) | get_reference_cache(source)
    vars(tissue).setdefault(SAVED_DIGESTS, get_saved_digests(source))
    vars(tissue).setdefault(INPUT_OBS, get_input_obs(source))
    vars(tissue).setdefault(UNDO_HISTORY, get_undo_history(source))


def check_key_added(tissue: MuData, key_added: str | None, default: str) -> str:
    """Return the prefix of an operation's results."""
    if key_added is None or key_added == default:
        return default
    if not (isinstance(key_added, str) and re.fullmatch(r"\w[\w .-]*", key_added)):
        raise CosmosError(f"key_added must be letters, digits or ' ._-', not {key_added!r}.")
    # Records and a modality's mask in obsm would be overwritten.
    is_record = key_added in (SPATIAL, HISTOLOGY, REGIONS, SECTIONS, *METHODS)
    is_modality = f"X_{key_added}" in tissue.mod
    if is_record or is_modality or is_result(key_added, [*METHODS, "napari_cosmos"]):
        raise CosmosError(f"key_added={key_added!r} is reserved; choose another prefix.")
    return key_added


def get_source_paths(tissue: MuData) -> dict[str, str]:
    """Return the input path of each modality."""
    return json.loads(tissue.uns.get(SOURCES, "{}"))


def describe_origin(modalities: Iterable[str], paths: Mapping[str, str]) -> str:
    """Name `modalities` in a message, by file name where they have one."""
    names = []
    for name in modalities:
        if name not in paths:
            names.append(f"modality {name!r}")
        elif name in ((path := Path(paths[name])).stem, path.name, Path(path.stem).stem):
            names.append(path.name)
        else:
            names.append(f"{path.name} ({name})")
    return " and ".join(names)


def find_common_cells(modalities: Mapping[str, AnnData], paths: Mapping[str, str]) -> pd.Index:
    """Return the cells that all modalities share, in the order of the first."""
    cells = next(iter(modalities.values())).obs_names
    for name, assay in modalities.items():
        if assay.n_obs == 0:
            raise CosmosError(f"{describe_origin([name], paths)} has no cells.")
        if assay.obs_names.has_duplicates:
            repeated = assay.obs_names[assay.obs_names.duplicated()][0]
            raise CosmosError(
                f"{describe_origin([name], paths)} has repeated cell names, such as {repeated!r}; "
                "obs_names must be unique. If it holds several sections, "
                "name their column with section= or --section."
            )
        if not cells.equals(assay.obs_names):
            cells = cells[cells.isin(assay.obs_names)]
    if cells.empty:
        examples = ", ".join(repr(assay.obs_names[0]) for assay in modalities.values())
        advice = ""
        if all(SPATIAL in assay.obsm for assay in modalities.values()):
            advice = " If they are different grids in one coordinate system, pair them by position."
        raise CosmosError(
            f"{describe_origin(modalities, paths)} have no cells in common; "
            f"their first cell names are {examples}.{advice}"
        )
    return cells


def find_indices(names: pd.Index, queries: pd.Index) -> np.ndarray:
    """Return `names.get_indexer(queries)`, quickly if a vendor lists its cells in one order."""
    return np.arange(len(names)) if names.equals(queries) else names.get_indexer(queries)


def argsort_names(names: pd.Index) -> np.ndarray:
    return names.to_numpy(dtype=str).argsort(kind="stable")


def get_embedded_cells(tissue: MuData, key: str) -> tuple[pd.Index, np.ndarray]:
    """Return the cells with a finite row in `obsm[key]`, in name order, and those rows."""
    embedding = np.asarray(tissue.obsm[key])
    rows = argsort_names(tissue.obs_names)
    rows = rows[np.isfinite(embedding[rows, 0])]
    return tissue.obs_names[rows], embedding[rows]


def _find_coordinate_container(tissue: MuData) -> tuple[MuData | AnnData | None, str]:
    """Return the tissue or else the first modality with coordinates, and its description."""
    with_coordinates = [name for name, assay in tissue.mod.items() if SPATIAL in assay.obsm]
    origin = describe_origin(with_coordinates[:1] or tissue.mod, get_source_paths(tissue))
    # MuData keeps a mask under each modality's name in obsm.
    if SPATIAL in tissue.obsm and SPATIAL not in tissue.mod:
        return tissue, origin
    return (tissue.mod[with_coordinates[0]] if with_coordinates else None), origin


def has_coordinates(tissue: MuData) -> bool:
    return _find_coordinate_container(tissue)[0] is not None


@accept_anndata
def coordinates(tissue: MuData, cells: pd.Index | None = None) -> np.ndarray:
    """Return the cells' coordinates, with any sections laid out side by side.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    cells
        Cell names. Defaults to all cells.

    Returns
    -------
    Array of shape (cell_count, 2) with x and y. Without sections it equals `obsm["spatial"]`.
    """
    cells = tissue.obs_names if cells is None else cells
    return apply_layout(tissue, cells, get_stored_coordinates(tissue, cells))


def get_stored_coordinates(tissue: MuData, cells: pd.Index | None = None) -> np.ndarray:
    """Return (x, y) as stored, in the coordinate system of each cell's section."""
    container, origin = _find_coordinate_container(tissue)
    if container is None:
        raise CosmosError(
            f'There are no coordinates in obsm["spatial"] of {origin}, and no table gives x and y.'
        )
    return extract_coordinates(container, tissue.obs_names if cells is None else cells, origin)


def extract_coordinates(container: MuData | AnnData, cells: pd.Index, origin: str) -> np.ndarray:
    stored = container.obsm[SPATIAL]
    is_xy = isinstance(stored, np.ndarray) and stored.dtype == float and stored.shape[1:] == (2,)
    if is_xy and cells is container.obs_names and np.isfinite(stored).all():
        return stored.copy()
    table = pd.DataFrame(stored).rename(columns=lambda name: str(name).lower())
    table = table[["x", "y"]] if {"x", "y"} <= set(table.columns) else table.iloc[:, :2]
    if table.shape[1] < 2:
        raise CosmosError(f'obsm["spatial"] of {origin} has shape {table.shape}; it needs x and y.')
    table = table.set_axis(container.obs_names).reindex(cells)
    xy = table.apply(pd.to_numeric, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    invalid_cells = table.index[~np.isfinite(xy).all(axis=1)]
    if len(invalid_cells):
        raise CosmosError(
            f"{origin} has missing or NaN coordinates for {len(invalid_cells):,} of its cells, "
            f"such as {invalid_cells[0]!r}."
        )
    return xy


def estimate_spacing(xy: np.ndarray) -> float:
    """Estimate the median distance between neighboring cells. Equal positions count once."""
    sample = xy[:: max(len(xy) // 2000, 1)]
    distances, _ = KDTree(xy, balanced_tree=False).query(sample, [2, min(4, len(xy))])
    # Sorting is slow, and a few duplicates do not change the median.
    if np.mean(distances[:, 0] == 0) > 0.05:
        return estimate_spacing(np.unique(xy, axis=0))
    return float(np.median(distances[:, 1])) or 1.0


def estimate_spot_diameter(xy: np.ndarray) -> float:
    """Estimate the diameter at which spots at `xy` nearly touch."""
    return 0.9 * estimate_spacing(xy)


def get_gene_symbols(var: pd.DataFrame) -> pd.Index:
    """Return each feature's gene symbol, or its name if it has none."""
    names = pd.Series(var.index, dtype=object)
    has_ids = len(names) > 0 and ENSEMBL_ID.match(str(names[0]))
    patterns = (SYMBOL_COLUMN, GENE_COLUMN) if has_ids else (SYMBOL_COLUMN,)
    columns = (name for pattern in patterns for name in var if pattern.fullmatch(str(name)))
    if column := next(columns, None):
        symbols = pd.Series(var[column].to_numpy(object))
        names = symbols.mask(symbols.isna() | (symbols == ""), names).astype(str)
    return remove_genome_prefixes(pd.Index(names, dtype=object))


def remove_genome_prefixes(names: pd.Index) -> pd.Index:
    """Remove the genome that Cell Ranger puts before each gene of a mixed reference."""
    sample = names[:: max(len(names) // 20, 1)]
    if not any(GENOME_PREFIX.match(str(name)) for name in sample):
        return names
    return pd.Index([GENOME_PREFIX.sub("", str(name)) for name in names], dtype=object)


def build_feature_keys(var: pd.DataFrame, source: str) -> list[str]:
    """Build a unique key for each feature, such as "CD4 (protein)", with any gene symbol."""
    pairs = zip(get_gene_symbols(var), var.index, strict=True)
    names = [name if symbol == name else f"{symbol}, {name}" for symbol, name in pairs]
    is_repeated = pd.Index(names).duplicated()
    return [
        f"{name} ({source}, column {index + 1})" if is_repeated[index] else f"{name} ({source})"
        for index, name in enumerate(names)
    ]


def get_format_version(tissue: MuData, method: str = RECORD) -> int:
    """Return the format version of the results of `method`, or 0 if there are none."""
    return int(get_record(tissue.uns, method).get("format_version", 0))


def is_trained(tissue: MuData, prefix: str = RECORD) -> bool:
    keys = ResultKeys(prefix)
    is_complete = keys.embedding in tissue.obsm and keys.domain in tissue.obs
    return is_complete and get_format_version(tissue, prefix) > 0


def is_projected(tissue: MuData) -> bool:
    return get_format_version(tissue, PROJECTION) > 0 and PROJECTED in tissue.obsm


def list_reference_paths(tissue: MuData) -> list[str]:
    references = json.loads(tissue.uns[PROJECTION]["references"]) if is_projected(tissue) else ()
    return [path for reference in references for path in reference["paths"]]


def get_label_column(label: str, prefix: str = PROJECTION) -> str:
    # A slash would nest the column in a saved file.
    return f"{prefix}_{str(label).replace('/', '_')}"


def get_run_record(tissue: MuData, prefix: str = RECORD) -> dict[str, Any]:
    """Return `uns[prefix]` of a trained tissue."""
    if not is_trained(tissue, prefix):
        raise CosmosError("This tissue has no COSMOS embedding yet; run nc.tl.cosmos first.")
    return tissue.uns[prefix]


def get_recorded_preparation(tissue: MuData) -> dict[str, dict[str, str]]:
    """Return the preprocessing `kind` and `summary` of each modality of the run."""
    return json.loads(get_run_record(tissue)["preparation"]) if is_trained(tissue) else {}


def make_unused_name(stem: str, used_names: Container[str]) -> str:
    """Return the first of "stem", "stem 2", "stem 3" that is not in `used_names`."""
    names = (f"{stem} {number}" if number > 1 else stem for number in count(1))
    return next(name for name in names if name not in used_names)


def is_run_column(key: object) -> bool:
    return bool(re.match(rf"{RUN_PREFIX}\d+_", str(key)))


def is_result(key: object, methods: Iterable[str] = METHODS) -> bool:
    return str(key).startswith(tuple(f"{method}_" for method in methods))


def list_result_columns(tissue: MuData) -> list[str]:
    """Return the columns of both methods, with those of runs under `key_added`."""
    prefixes = [*METHODS, *(key for key in tissue.uns if "params" in get_record(tissue.uns, key))]
    return [column for column in tissue.obs.columns if is_result(column, prefixes)]
