"""A self-contained HTML report."""

import base64
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from itertools import chain

import jinja2
import pandas as pd
from mudata import MuData

from ..core.errors import CosmosError
from ..core.progress import progress_range, report_progress
from ..data.columns import FRACTIONS_PREFIX, get_labels
from ..data.fractions import list_fraction_tables
from ..data.records import get_record
from ..data.regions import get_region_names
from ..data.section_record import get_section_rows
from ..data.tissue import (
    DOMAIN,
    EMBEDDING,
    METHODS,
    PSEUDOTIME,
    coordinates,
    get_recorded_preparation,
    is_projected,
    is_trained,
    make_unused_name,
)
from ..data.voronoi_raster import VoronoiRaster, build_voronoi_raster
from ..io.output_file import OutputFile
from ..operations.operation import operation
from ..tl.feature_values import (
    Profile,
    ProfileCache,
    build_profiles,
    is_imputed_key,
    resolve_feature_key,
)
from ..tl.gene_set_enrichment import gene_sets
from ..tl.gene_set_libraries import DEFAULT_ORGANISM, GeneSets, load_library
from ..tl.gradients import associated_features
from ..tl.kept_runs import runs
from ..tl.label_statistics import count_contacts, proportions
from ..tl.ligand_receptor import Pairs
from ..tl.marker_tests import (
    PSEUDOREPLICATION_CAVEAT,
    compare_groups,
    find_label_markers,
)
from ..tl.projection.deconvolution import describe_fractions
from ..tl.projection.imputation_check import check_imputation, describe_holdout
from ..tl.projection.label_transfer import describe_projection
from ..tl.projection.marker_check import check_reference_fit
from ..tl.region_summary import compute_summary, list_result_labels, region_agreement
from ..tl.results import describe_run
from . import domain_figures, feature_figures, figures, stabmap_figures
from .colors import get_title, list_depth_keys
from .domain_figures import WEIGHT_CAUTION
from .drawing import render_png
from .report_sections import (
    MAX_ROW_COUNT,
    Section,
    build_condition_sections,
    build_quality_sections,
    build_spatial_sections,
)

TOP_MARKERS = 8
MAX_CONTACT_LABELS = 30
MAX_FRACTION_MAPS = 12
METHOD_NAMES = {"cosmos": "COSMOS", "stabmap": "StabMap"}


@operation()
def report(
    tissue: MuData,
    path: str | os.PathLike[str],
    *,
    title: str = "Tissue report",
    gene_sets: GeneSets | None = None,
    organism: str = DEFAULT_ORGANISM,
    features: str | Sequence[str] = (),
    condition: str | None = None,
    sample: str | None = None,
    ligand_receptor_pairs: Pairs | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
) -> None:
    """Write the maps, markers, regions and settings as one self-contained HTML page.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    path
        The output file, ending in .html or .htm.
    title
        The title of the page.
    gene_sets
        Gene sets to test along pseudotime, as `sets` of `nc.tl.gene_sets`.
    organism
        The organism of an Enrichr library: human, mouse, fly, fish, worm or yeast.
    features
        Features to map, named as for `spatial`. Imputed ones add the result of
        `nc.tl.check_imputation`.
    condition, sample
        Columns of `obs`, to compare two conditions as `nc.tl.compare_expression` does.
    ligand_receptor_pairs
        Pairs to score, as for `nc.tl.score_ligand_receptor_pairs`.
    overwrite
        Whether to replace a file that napari-cosmos did not write, or that has changed.
    progress
        Whether to show a progress bar; by default, only on a terminal.

    Examples
    --------
    >>> nc.pl.report(tissue, "report.html", features=["Cux2"])
    """
    output = OutputFile(path, (".html", ".htm"), tissue, overwrite=overwrite)
    if not (
        list_result_labels(tissue)
        or get_region_names(tissue)
        or list_fraction_tables(tissue)
        or condition
    ):
        raise CosmosError("There is nothing to report; find domains, project, or draw a region.")
    sets, profile_cache, depth_keys = gene_sets, ProfileCache(), list_depth_keys(tissue)
    with progress_range(0, 0):
        keys = [
            name if name in depth_keys else resolve_feature_key(tissue, name, profile_cache)
            for name in ([features] if isinstance(features, str) else features)
        ]
    rendered: list[dict[str, object]] = []
    if sets is not None and is_trained(tissue):
        sets = load_library(sets, organism)
    sections = chain(
        _build_sections(tissue, sets, keys),
        build_condition_sections(tissue, condition, sample) if condition else (),
        build_spatial_sections(tissue, ligand_receptor_pairs),
        build_quality_sections(tissue),
        _build_setting_sections(tissue),
    )
    while True:
        # The number of sections is unknown, so each covers a fraction of the remainder.
        fraction = 1 - 0.85 ** len(rendered)
        with progress_range(fraction, fraction):
            if (section := next(sections, None)) is None:
                break
        report_progress(f"Drawing {section.title}", fraction)
        image = section.figure and base64.b64encode(render_png(section.figure)).decode()
        if (table := section.table) is not None:
            table = table.reset_index().map(format_table_cell)
        rendered.append(vars(section) | {"figure": image, "table": table})
    template = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    sizes = ", ".join(f"{name} ({assay.n_vars:,} features)" for name, assay in tissue.mod.items())
    count = len(get_section_rows(tissue))
    cells = f"{tissue.n_obs:,} cells" + (f" in {count} sections" if count > 1 else "")
    describers = [(is_trained, describe_run), (is_projected, describe_projection)]
    page = jinja2.Template(template, autoescape=True).render(
        title=title,
        about=f"{cells}; {sizes}. Made by napari-cosmos {version('napari-cosmos')}.",
        results=[describe(tissue) for has_result, describe in describers if has_result(tissue)],
        sections=rendered,
    )
    with output.replace_atomically() as temporary_path:
        temporary_path.write_text(page, encoding="utf-8")


def format_table_cell(value: object) -> str:
    if isinstance(value, float):
        return "" if pd.isna(value) else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) and not isinstance(value, bool) else str(value)


def _check_imputation(tissue: MuData) -> Section:
    try:
        table = check_imputation(tissue)
    except CosmosError as error:
        return Section("Imputation check", f"The imputed features are unchecked. {error}")
    figure = stabmap_figures.imputation_check(table)
    return Section("Imputation check", describe_holdout(table), figure)


def _build_sections(tissue: MuData, sets: GeneSets | None, keys: list[str]) -> Iterator[Section]:
    labels = list_result_labels(tissue)
    # Each table of markers reuses the same normalised values and ranks.
    get_profiles = cache(lambda: build_profiles(tissue))
    for key in labels:
        title, maps = get_title(key, tissue), [key, *_list_confidence_columns(tissue, key)]
        table = _build_label_table(tissue, key, get_profiles)
        yield Section(title, PSEUDOREPLICATION_CAVEAT, figures.spatial(tissue, maps), table)
        if len(get_section_rows(tissue)) > 1:
            bars = domain_figures.proportions(tissue, key)
            fractions = proportions(tissue, key).rename_axis(columns=None).T.rename_axis("label")
            yield Section(f"{title} by section", "", bars, fractions.rename(columns="in {}".format))
        if key != DOMAIN and tissue.obs[key].nunique() > 1:
            yield _build_contact_section(tissue, key)
    with suppress(CosmosError):  # no labels were transferred, or the result has no markers
        table = check_reference_fit(tissue)
        yield Section("Reference fit", table.attrs["summary"], stabmap_figures.reference_fit(table))
    for key in list_fraction_tables(tissue):
        yield from _build_fraction_sections(tissue, key)
    if is_projected(tissue) and any(map(is_imputed_key, keys)):
        yield _check_imputation(tissue)
    for key in keys:
        yield Section(key, "", figures.spatial(tissue, key))
    if is_trained(tissue):
        yield from _build_cosmos_sections(tissue, sets)
    if region_names := get_region_names(tissue):
        raster = build_voronoi_raster(coordinates(tissue))
        rows = [_build_region_row(tissue, name, raster, get_profiles) for name in region_names]
        image = figures.spatial(tissue, labels[:1] or f"Depth of {next(iter(tissue.mod))}")
        table = pd.DataFrame(rows, pd.Index(list(region_names), name="region")).fillna("")
        yield Section("Regions", PSEUDOREPLICATION_CAVEAT, image, table)
        for key in labels[:1]:
            agreement = region_agreement(tissue, key)
            yield Section("Agreement", "", domain_figures.region_agreement(tissue, agreement, key))


def _build_setting_sections(tissue: MuData) -> Iterator[Section]:
    for method in (method for method in METHODS if "params" in get_record(tissue.uns, method)):
        record = tissue.uns[method]
        settings = json.loads(record["params"]) | dict(sorted(record["versions"].items()))
        table = pd.Series(settings).dropna().rename_axis("setting").to_frame("value")
        yield Section(f"Settings of {METHOD_NAMES[method]}", table=table)


def _build_fraction_sections(tissue: MuData, key: str) -> Iterator[Section]:
    title = f"Fractions of {key.removeprefix(FRACTIONS_PREFIX)}"
    means = list_fraction_tables(tissue)[key].mean().sort_values(ascending=False)
    maps = figures.spatial(tissue, [f"{key}:{name}" for name in means.index[:MAX_FRACTION_MAPS]])
    table = means.rename_axis("type").to_frame("mean fraction")
    yield Section(title, describe_fractions(tissue, key), maps, table)
    if DOMAIN in tissue.obs:
        yield Section(f"{title} by domain", "", domain_figures.composition(tissue, key, DOMAIN))


def _build_cosmos_sections(tissue: MuData, sets: GeneSets | None) -> Iterator[Section]:
    if len(get_recorded_preparation(tissue)) > 1:
        yield Section("Modality weights", WEIGHT_CAUTION, domain_figures.weights(tissue))
    if domain_figures.get_2d_embedding(tissue, EMBEDDING) is not None:
        yield Section("UMAP", "", domain_figures.umap(tissue))
    yield Section("Pseudotime", "", figures.spatial(tissue, PSEUDOTIME, show_regions=False))
    table = associated_features(tissue)
    rising_count, falling_count = (table["r"] > 0).sum(), (table["r"] < 0).sum()
    text = f"{rising_count:,} rise and {falling_count:,} fall (Pearson, P < 1e-10)."
    heatmap = feature_figures.heatmap(tissue, table) if len(table) else None
    yield Section("Features along pseudotime", text, heatmap)
    if sets is not None:
        enriched = gene_sets(tissue, table, sets)
        rows = enriched.groupby("direction").head(MAX_ROW_COUNT // 2)
        yield Section("Gene sets along pseudotime", "", feature_figures.gene_sets(enriched), rows)
    for name, column in runs(tissue).items():
        yield Section(f"Against the run {name}", "", figures.compare(tissue, DOMAIN, column))


def _build_contact_section(tissue: MuData, key: str) -> Section:
    """Plot contacts with rare labels pooled, as the number of pairs is quadratic."""
    labels, text = get_labels(tissue, key).cat.remove_unused_categories(), ""
    if (label_count := len(labels.cat.categories)) > MAX_CONTACT_LABELS:
        rare = labels.value_counts().index[MAX_CONTACT_LABELS - 1 :]
        other = make_unused_name("other", set(map(str, labels.cat.categories)))
        labels = labels.cat.add_categories(other).mask(labels.isin(rare), other)
        text = f"The {len(rare):,} rarest of {label_count:,} labels are pooled as {other}."
    return Section("Contacts", text, domain_figures.contacts(count_contacts(tissue, labels)))


def _list_confidence_columns(tissue: MuData, key: str) -> list[str]:
    return [column for column in [f"{key}_confidence"] if column in tissue.obs]


def _build_label_table(
    tissue: MuData, key: str, get_profiles: Callable[[], list[Profile]]
) -> pd.DataFrame:
    counts = tissue.obs[key].value_counts(sort=False)
    table = counts[counts > 0].rename(index=str).rename_axis("label").to_frame("cells")
    for column in _list_confidence_columns(tissue, key):
        means = tissue.obs.groupby(key, observed=True)[column].mean().astype(float).round(2)
        table["mean confidence"] = means.rename(index=str)
    if len(table) > 1:
        labels = get_labels(tissue, key)
        markers = find_label_markers(get_profiles(), labels, TOP_MARKERS, "wilcoxon")
        for name, rows in _select_significant(markers).groupby("modality"):
            table[f"markers in {name}"] = rows.groupby("label")["symbol"].agg(", ".join)
    return table.fillna("")


def _build_region_row(
    tissue: MuData, name: str, raster: VoronoiRaster, get_profiles: Callable[[], list[Profile]]
) -> dict[str, str]:
    try:
        row = {"size": compute_summary(tissue, name, [], raster).describe()}
        table, _ = compare_groups(tissue, get_profiles(), name, None, "wilcoxon")
        markers = _select_significant(table).groupby("modality")["symbol"]
    except CosmosError as error:  # an empty region must not abort the report
        return {"size": str(error)}
    return row | {f"markers in {key}": ", ".join(each[:TOP_MARKERS]) for key, each in markers}


def _select_significant(table: pd.DataFrame) -> pd.DataFrame:
    return table[(table["score"] > 0) & (table["fdr"] < 0.05)]
