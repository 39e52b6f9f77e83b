"""Sum the saved results of a cohort into one pseudobulk tissue, a section at a time."""

import os
import warnings
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import anndata
import dask
import pandas as pd
from distributed.deploy import Cluster
from mudata import MuData

from ..core.errors import CosmosError, warn
from ..data.mudata_options import override_mudata_settings
from ..data.records import get_record
from ..data.section_record import format_names, get_section_column
from ..data.tissue import ResultKeys, is_result, make_unused_name
from ..io.output_file import STORE_SUFFIX
from ..io.reading import read_unplaced
from ..tl.pseudobulk import aggregate_counts, build_pseudobulk
from ..tl.results import APPLIED
from ..tl.sample_design import CELL_COUNT
from ..tl.section_annotations import SectionTable, match_section_rows
from .batch.cluster import compute_worker_count, connect_remote_client, start_local_client
from .run_config import check_positive_integer

SAMPLE = "sample"
type Sums = tuple[dict[str, anndata.AnnData], pd.DataFrame, list[str]]


def read_cohort(
    results: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    by: str | Sequence[str] = (),
    *,
    samples: SectionTable | None = None,
    scheduler: str | Cluster | None = None,
    workers: int | None = None,
) -> MuData:
    """Sum the counts of many results on Dask, with one result in a worker's memory at a time.

    Parameters
    ----------
    results
        The output directory of `nc.batch`, or a list of .h5mu or .h5ad files.
    by
        Label columns to keep apart, such as "stabmap_cell_type". For "cosmos_domain", the domains
        must be named or come from one saved model.
    samples
        A table of conditions and covariates with a row for each file's stem, as for
        `nc.tl.annotate_sections`.
    scheduler, workers
        As for `nc.batch`. With `workers=1`, this process reads the files itself.

    Returns
    -------
    A pseudobulk tissue, as from `nc.tl.aggregate_counts`, for `nc.tl.compare_expression` and
    `nc.tl.compare_proportions`. It has the features that all results share. Its `obs` has the
    file's stem as `sample`, the columns of `samples`, and any that are constant in a section.

    Examples
    --------
    >>> cohort = nc.read_cohort("results", "stabmap_cell_type", samples="patients.csv")
    >>> nc.tl.compare_expression(cohort, "response", "sample", {"stabmap_cell_type": "T cell"})
    """
    paths, keys = _list_results(results), [by] if isinstance(by, str) else list(by)
    names = pd.Index([path.stem for path in paths])
    for name in names[names.duplicated()]:
        raise CosmosError(f"Two results are named {name!r}; each file's stem must be unique.")
    table = None if samples is None else match_section_rows(samples, names, SAMPLE)
    if workers is not None:
        check_positive_integer("workers", workers)
    workers = min(len(paths), workers or compute_worker_count(1))
    context: Any = nullcontext()
    if scheduler is not None or workers > 1:
        context = connect_remote_client(scheduler) if scheduler else start_local_client(workers)
    with context as client:
        if client is None:
            sums = [_sum_result(path, keys) for path in paths]
        else:
            sums = client.gather(client.map(_sum_result, paths, keys=keys, pure=False))
    for key in (key for key in keys if sum(key in numbered for *_, numbered in sums) > 1):
        raise CosmosError(
            f"by={key!r} would match domains by number, but each result was trained alone. "
            "Name the domains, or run the batch with one saved model."
        )
    obs = pd.concat([obs for _, obs, _ in sums], keys=names)
    stems = obs.index.get_level_values(0)
    if SAMPLE in obs:
        obs = obs.rename(columns={SAMPLE: make_unused_name(f"{SAMPLE} in file", obs.columns)})
    obs = obs.assign(**{SAMPLE: stems}).reset_index(drop=True).rename(index=str)
    if table is not None:
        obs = obs.assign(**table.loc[stems].set_axis(obs.index))
    return build_pseudobulk(_concatenate([assays for assays, *_ in sums], obs.index), obs)


def _list_results(results: Any) -> list[Path]:
    listed = [results] if isinstance(results, str | os.PathLike) else list(results)
    paths = []
    for path in (Path(each).expanduser().absolute() for each in listed):
        is_directory = path.is_dir() and path.suffix.lower() != STORE_SUFFIX
        paths += sorted(path.glob("[!.]*.h5[am][du]")) if is_directory else [path]
    if not paths:
        raise CosmosError(f"results has no .h5mu or .h5ad files: {format_names(map(str, listed))}.")
    return paths


def _sum_result(path: Path, keys: list[str]) -> Sums:
    """Return the sums, their `obs`, and the `keys` whose domains a run of their own numbered."""
    # An image is a Dask array, whose tasks would wait for this worker's only thread.
    with dask.config.set(scheduler="synchronous"), warnings.catch_warnings(action="ignore"):
        tissue = read_unplaced(path)
        columns = tissue.obs.loc[:, [not is_result(key) for key in tissue.obs]]
        sections = tissue.obs.get(get_section_column(tissue), pd.Series(0, tissue.obs_names))
        counts = columns.groupby(sections, observed=True).nunique(dropna=False).max()
        constants = [key for key in counts.index[counts == 1] if key != CELL_COUNT]
        try:
            summed = aggregate_counts(tissue, [*constants, *keys])
        except CosmosError as error:
            raise CosmosError(f"{path.name}: {error}") from error
    records = {ResultKeys(name).domain: get_record(tissue.uns, name) for name in tissue.uns}
    trained = (key for key in keys if records.get(key) and APPLIED not in records[key])
    numbered = [key for key in trained if any(str(n).isdigit() for n in summed.obs[key].unique())]
    return dict(summed.mod), summed.obs, numbered


def _concatenate(
    results: list[dict[str, anndata.AnnData]], index: pd.Index
) -> dict[str, anndata.AnnData]:
    # A single modality is named after its file.
    if all(len(assays) == 1 for assays in results):
        results = [{next(iter(results[0])): assay} for each in results for assay in each.values()]
    joined = {}
    for name in dict.fromkeys(name for assays in results for name in assays):
        parts = [assays[name] for assays in results if name in assays]
        if len(parts) < len(results):
            warn(f"Left out {name}, which only {len(parts)} of {len(results)} results have.")
            continue
        with override_mudata_settings(), warnings.catch_warnings(action="ignore"):
            joined[name] = assay = anndata.concat(parts, merge="first")
        assay.obs_names = index
        if dropped_count := max(part.n_vars for part in parts) - assay.n_vars:
            warn(f"Left out {dropped_count:,} features of {name}, which some results lack.")
    if not any(assay.n_vars for assay in joined.values()):
        raise CosmosError("The results have no features in common.")
    return joined
