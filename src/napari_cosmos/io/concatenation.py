"""Match the modalities of several sections, and concatenate their cells into one tissue."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import anndata
import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData
from mudata import MuData
from natsort import natsorted
from scipy.optimize import linear_sum_assignment

from ..core.errors import CosmosError, warn
from ..data.joining import deduplicate_names, join, select_cells
from ..data.mudata_options import override_mudata_settings
from ..data.outlines import OUTLINE_KEYS, get_stored_outlines, list_outline_kinds
from ..data.records import get_libraries, get_record
from ..data.section_record import (
    SECTIONS,
    SectionLayout,
    format_names,
    get_section_column,
    split_words,
)
from ..data.tissue import (
    CONTROLS,
    HISTOLOGY,
    KIND,
    REGIONS,
    ROLES,
    SOURCES,
    SPATIAL,
    get_source_paths,
    get_stored_coordinates,
    is_result,
    list_result_columns,
    make_unused_name,
    record_input_obs,
)
from ..histology.record import list_stored_images, serialize_images
from ..histology.units import microns_per_unit
from ..pp.kinds import KINDS, detect, infer_assay_family
from ..pp.section_detection import find_sections
from ..pp.sections import set_sections
from .column_roles import Role, get_recorded_roles
from .flattening import make_library_key
from .reader_options import MATRIX
from .section_names import find_common_words

SECTION = "section"
# Relative to the section with the fewest features. Separately called peaks rarely match.
MIN_SHARED_FEATURE_FRACTION = 0.05
NAME_OF_FAMILY = {"rna": "rna", "protein": "protein", "peaks": "atac"}


def join_sections(sections: Mapping[str, MuData]) -> MuData:
    """Concatenate tissues in memory as named sections, as `read_sections` does with files.

    Parameters
    ----------
    sections
        A MuData for each section name. The inputs are not changed.

    Returns
    -------
    A MuData with the shared features, and each cell's section in `obs["section"]`.

    Examples
    --------
    >>> tissue = nc.io.join_sections({"left": nc.read(left), "right": nc.read(right)})
    """
    if not sections:
        raise CosmosError("sections is empty; give at least one section.")
    tissues = {str(name): tissue for name, tissue in sections.items()}
    coordinates = [_get_section_coordinates(name, tissue) for name, tissue in tissues.items()]
    cell_counts = [tissue.n_obs for tissue in tissues.values()]
    labels = pd.Categorical(list(tissues), natsorted(tissues)).repeat(cell_counts)
    names = [tissue.obs_names for tissue in tissues.values()]
    cells = names[0].append(names[1:]).rename(None)
    cells = append_section_suffixes(cells, labels) if cells.has_duplicates else cells

    assays: dict[str, dict[str, AnnData]] = {}
    for section, renamed in match_modalities({n: t.mod for n, t in tissues.items()}).items():
        for modality, shared in renamed.items():
            assay = select_cells(tissues[section].mod[modality], tissues[section].obs_names)
            assays.setdefault(shared, {})[section] = assay
    with override_mudata_settings():
        joined = join({name: _concatenate_assays(name, assays[name], cells) for name in assays})
    joined.obs = _concatenate_obs(tissues, cells).assign(**{SECTION: labels})
    joined.obsm[SPATIAL] = np.vstack(coordinates)
    for kind in {kind for tissue in tissues.values() for kind in list_outline_kinds(tissue)}:
        outlines = [get_stored_outlines(tissue, kind) for tissue in tissues.values()]
        joined.obsm[OUTLINE_KEYS[kind]] = np.concatenate(outlines)
    sources = {section: get_source_paths(tissue) for section, tissue in tissues.items()}
    paths = {f"{name} of {s}": path for s in sources for name, path in sources[s].items()}
    joined.uns.update(_merge_images_and_units(tissues) | {SOURCES: json.dumps(paths)})
    set_sections(joined, SECTION)
    record_input_obs(joined)
    return joined


def append_section_suffixes(cells: pd.Index, labels: pd.Categorical) -> pd.Index:
    """Return the names that `anndata.concat(index_unique="-")` would."""
    return pd.Index(cells.to_numpy(object) + "-" + labels.to_numpy(object), dtype=object)


def _get_section_coordinates(name: str, tissue: MuData) -> np.ndarray:
    if get_section_column(tissue) is not None:
        raise CosmosError(f"{name} holds several sections already; read it separately.")
    if list_result_columns(tissue) or get_record(tissue.uns, REGIONS):
        warn(f"Left out the results and regions of {name}, which are valid only for that section.")
    with label_section_errors(name):
        xy = get_stored_coordinates(tissue)
    if found := find_sections(tissue):
        message = f"{name} holds several sections already, by {found.source}; read it separately."
        raise CosmosError(message)
    return xy


@contextmanager
def label_section_errors(name: str) -> Iterator[None]:
    try:
        yield
    except CosmosError as error:
        raise CosmosError(f"Section {name}: {error}") from error


def _concatenate_assays(name: str, assays: Mapping[str, AnnData], cells: pd.Index) -> AnnData:
    """Concatenate X and shared layers. Embeddings, graphs and `raw` are per section, so dropped."""
    _check_comparable(name, assays)
    matrices = [
        AnnData(
            assay.X,
            obs=_select_separated_columns(assay),
            var=assay.var.set_axis(anndata.utils.make_index_unique(assay.var_names)),
            uns={key: assay.uns[key] for key in (KIND, MATRIX, ROLES) if key in assay.uns},
            layers={key: layer for key, layer in assay.layers.items() if key},
        )
        for assay in assays.values()
    ]
    joined = anndata.concat(matrices, join="inner", uns_merge="same", index_unique="-")
    features = [matrix.var_names for matrix in matrices]
    if joined.n_vars < MIN_SHARED_FEATURE_FRACTION * min(map(len, features)):
        raise CosmosError(
            f"The sections share {joined.n_vars:,} features of {name}, too few to compare them; "
            "use the same gene identifiers or peak set in each (their first features are "
            f"{format_names(repr(names[0]) for names in features)})."
        )
    if dropped := len(features[0].append(features[1:]).unique()) - joined.n_vars:
        warn(f"Kept the {joined.n_vars:,} shared features of {name}, and dropped {dropped:,}.")
    control_names = [tuple(assay.uns.get(CONTROLS, ())) for assay in assays.values()]
    if control_names[0] and len(set(control_names)) == 1:
        joined.obsm[CONTROLS] = sp.vstack(
            [assay.obsm[CONTROLS] for assay in assays.values()], "csr"
        )
        joined.uns[CONTROLS] = np.array(control_names[0], object)
    joined.obs_names, joined.var = cells, matrices[0].var.loc[joined.var_names]
    for values in filter(sp.issparse, (joined.X, *joined.layers.values())):
        values.sort_indices()
    return joined


def _select_separated_columns(assay: AnnData) -> pd.DataFrame:
    """Return the controls and stains, which stay in the modality so that their role can change."""
    names = [c for c, r in get_recorded_roles(assay).items() if r in (Role.CONTROL, Role.STAIN)]
    return assay.obs.filter(items=names)


def _check_comparable(name: str, assays: Mapping[str, AnnData]) -> None:
    kinds = {section: detect(assay, name) for section, assay in assays.items()}
    first = next(iter(kinds))
    for section, kind in kinds.items():
        if assays[section].X is None:
            raise CosmosError(f"{name} of {section} has no X; choose its matrix.")
        if kind == "reduced" and KIND not in assays[section].uns and len(kinds) > 1:
            raise CosmosError(
                f"{name} of {section} is already reduced, and components found for separate "
                'sections are not comparable; give counts, or prepare it as "reduced" if they '
                "were reduced together."
            )
        if kind != kinds[first] and {kind, kinds[first]} & {"normalized", "reduced"}:
            raise CosmosError(
                f"{name} is “{KINDS[kinds[first]].label}” in {first} but “{KINDS[kind].label}” in "
                f"{section}; give every section's values in the same form."
            )


def _concatenate_obs(tissues: Mapping[str, MuData], cells: pd.Index) -> pd.DataFrame:
    """Return the union of the sections' columns, without results."""
    tables = [t.obs[[c for c in t.obs if not is_result(c)]] for t in tissues.values()]
    obs = pd.concat(tables, ignore_index=True).set_axis(cells)
    for column in obs.select_dtypes([object, "str"]):  # mixed types cannot be saved
        text = obs[column].map(str, na_action="ignore")
        obs[column] = pd.Categorical(text, natsorted(text.dropna().unique()))
    return obs.rename(columns={SECTION: make_unused_name(f"former {SECTION}", obs.columns)})


def _merge_images_and_units(tissues: Mapping[str, MuData]) -> dict[str, Any]:
    """Return entries of `uns`, with each library renamed after its section."""
    libraries: dict[str, Any] = {}
    images: dict[str, Any] = {}
    for section, tissue in tissues.items():
        keys = {}
        for library, entry in get_libraries(tissue.uns).items():
            keys[library] = make_library_key(section, libraries)
            libraries[keys[library]] = entry
        for image in list_stored_images(tissue):
            if image.library is not None:
                name = keys[image.library] + image.name.removeprefix(image.library)
            else:
                is_named = section in find_common_words([section, image.name])
                stem = image.name if is_named else f"{section} {image.name}"
                name = make_unused_name(stem, images)
            images[name] = replace(image, name=name, section=section)
    microns = {section: microns_per_unit(tissue) for section, tissue in tissues.items()}
    unit, *other_units = set(microns.values())
    record = serialize_images(list(images.values()), None if other_units else unit)
    uns = {SPATIAL: libraries, HISTOLOGY: record}
    if other_units and (unknown := [section for section, size in microns.items() if not size]):
        warn(f"The unit of {format_names(unknown)} is unknown, so lengths are not in micrometres.")
    return uns | (
        {SECTIONS: SectionLayout(microns_by_section=microns).to_record()} if other_units else {}
    )


def match_modalities(sections: Mapping[str, Mapping[str, AnnData]]) -> dict[str, dict[str, str]]:
    """Map each section's modality names to those of the joined tissue."""
    assays = {s: {n: a for n, a in group.items() if a.n_vars} for s, group in sections.items()}
    reference = max(assays, key=lambda section: len(assays[section]))
    matches = {}
    for section, group in assays.items():
        if not group:
            raise CosmosError(f"The section {section} has no file of counts.")
        similarities = [
            [_score_similarity(name, assay, *other) for other in group.items()]
            for name, assay in assays[reference].items()
        ]
        rows, columns = linear_sum_assignment(np.array(similarities), maximize=True)
        for row in set(range(len(similarities))) - set(rows):
            name = list(assays[reference])[row]
            raise CosmosError(
                f"The section {section} has no modality matching {name} of "
                f"{reference}; every section needs the same modalities."
            )
        matches[section] = [list(group)[column] for column in columns]
    pairs = zip(zip(*matches.values(), strict=True), assays[reference].values(), strict=True)
    shared = deduplicate_names([_choose_shared_name(*pair, list(assays)) for pair in pairs])
    return {section: dict(zip(group, shared, strict=True)) for section, group in matches.items()}


def _score_similarity(name: str, assay: AnnData, other_name: str, other: AnnData) -> float:
    """Rank by equal names, then by shared features, then by words in the names."""
    features, other_features = assay.var_names.unique(), other.var_names.unique()
    overlap = features.isin(other_features).sum()
    word_count = len(find_common_words([name.lower(), other_name.lower()]))
    jaccard_index = overlap / (len(features) + len(other_features) - overlap)
    return 10 * (name == other_name) + jaccard_index + 0.01 * word_count


def _choose_shared_name(names: Sequence[str], assay: AnnData, sections: Sequence[str]) -> str:
    if len(set(names)) == 1:
        return names[0]
    common = find_common_words(names)
    words = [word for word in common if not all(word in split_words(name) for name in sections)]
    family = infer_assay_family(assay, names[0]) or detect(assay, names[0])
    return "_".join(words) or NAME_OF_FAMILY.get(family) or "_".join(common) or "assay"
