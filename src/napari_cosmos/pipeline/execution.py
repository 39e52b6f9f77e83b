"""Read, find domains, project and write. Slow imports are deferred to the step that uses them."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import napari_cosmos as nc

from ..core.errors import CosmosError
from .options import FILTERS
from .run_config import RunConfig

if TYPE_CHECKING:
    from mudata import MuData

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def read_tissue(
    files: Sequence[str],
    morphology: bool = False,
    sections: bool = False,
    observations: Any = None,
    mask: str | None = None,
    outlines: str | None = None,
    intensities: bool = False,
    min_cells: Mapping[str, int] | None = None,
    section_table: str | None = None,
    covariate: Mapping[str, str] | None = None,
    **options: Any,
) -> MuData:
    limits = {option.key: options.pop(option.key) for option in FILTERS if option.key in options}
    if mask is not None:
        if len(files) != 1:
            raise CosmosError(f"--mask takes one image as input, not {len(files)} files.")
        tissue = nc.read(nc.io.read_segmentation(files[0], mask), **options)
    elif sections:
        from ..io.section_names import guess_sections

        groups: dict[str, list[Path]] = {}
        for file, section in guess_sections([Path(file).expanduser() for file in files]).items():
            groups.setdefault(section, []).append(file)
        tissue = nc.read_sections(groups, **options)
    else:
        tissue = nc.read(*files, **options)
    if outlines is not None:
        nc.io.add_outlines(tissue, outlines)
    if intensities:
        from ..histology.intensities import INTENSITIES

        tissue = nc.io.with_modality(tissue, INTENSITIES, nc.histology.measure_intensities(tissue))
    if limits:
        tissue = nc.pp.filter_cells(tissue, **limits)
    if min_cells:
        tissue = nc.pp.filter_features(tissue, min_cells=min_cells)
    if section_table is not None:
        nc.tl.annotate_sections(tissue, section_table)
    for name, text in (covariate or {}).items():
        tissue.obs[name.replace("/", "_")] = _parse_covariate(text)
    if observations is not None:
        nc.pp.set_observation_unit(tissue, observations)
    if morphology:
        from ..histology.stain import MORPHOLOGY

        return nc.io.with_modality(tissue, MORPHOLOGY, nc.histology.morphology(tissue))
    return tissue


def _parse_covariate(text: str) -> float | str:
    """Return a quantity such as an age as a number. "007" is a name."""
    return float(text) if re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?", text) else text


def run_pipeline(
    config: RunConfig, log: Callable[[str], object], progress: bool | None = None
) -> MuData:
    """Run the configured steps, and pass each line of the summary to `log`."""
    with nullcontext() if config.threads is None else limit_threads(config.threads):
        return _run_steps(config, log, progress)


def _run_steps(config: RunConfig, log: Callable[[str], object], progress: bool | None) -> MuData:
    from ..io.edits import find_edits
    from ..io.output_file import OutputFile
    from ..io.writing import WRITTEN_SUFFIXES, write_result
    from ..tl.saved_models import MODEL_SUFFIX, write_model

    tissue = read_tissue(**config.groups["reading"])
    inputs, cosmos = config.list_inputs(), dict(config.groups.get("cosmos", {}))
    make_output = partial(OutputFile, tissue=tissue, overwrite=config.overwrite, inputs=inputs)
    result_file = make_output(config.output, WRITTEN_SUFFIXES, edits=find_edits(tissue))
    model_path = cosmos.pop("save_model", None)
    model_file = None if model_path is None else make_output(model_path, [MODEL_SUFFIX])
    stabmap = dict(config.groups.get("stabmap", {}))
    features, check = stabmap.pop("impute", []), stabmap.pop("check", False)
    # Validate the annotations and the references before training, which is slow.
    annotations = cosmos.pop("annotations", None)
    annotations = annotations and nc.io.read_annotations(tissue, annotations)
    references = _read_references(stabmap.pop("reference"), features) if stabmap else None
    deconvolution = dict(config.groups.get("deconvolve", {}))
    atlases = _read_references(deconvolution.pop("reference"), ()) if deconvolution else None

    summary, imputed = [], None
    if "cosmos" in config.groups:
        if "model" in cosmos:
            cosmos.pop("seed", None)
        method = nc.tl.apply_model if "model" in cosmos else nc.tl.cosmos
        method(tissue, progress=progress, **cosmos)
        if annotations:
            n_domains = cosmos.get("n_domains")
            nc.tl.fit_guided_domains(tissue, annotations, n_domains=n_domains, progress=progress)
        summary += describe_cosmos(tissue)
    if references is not None:
        from ..tl.projection.label_transfer import describe_projection

        nc.tl.project(tissue, references, progress=progress, **stabmap)
        imputed = nc.tl.impute(tissue, features, progress=progress)
        summary.append(describe_projection(tissue))
    if atlases is not None:
        from ..data.fractions import get_fractions_key
        from ..tl.projection.deconvolution import describe_fractions

        deconvolution["check_references"] = not deconvolution.pop("any_reference", False)
        nc.tl.deconvolve_spots(tissue, atlases, progress=progress, **deconvolution)
        summary.append(describe_fractions(tissue, get_fractions_key(deconvolution["label"])))
    write_result(tissue, result_file, imputed)
    if model_file is not None:
        write_model(tissue, model_file)
    for line in (*summary, *(f"Wrote {path}" for path in config.list_outputs())):
        log(line)
    if check:
        from ..tl.projection.imputation_check import describe_holdout

        log(describe_holdout(nc.tl.check_imputation(tissue, progress=progress)))
    return tissue


def _read_references(paths: Sequence[str], features: Sequence[str]) -> dict[str, MuData]:
    from ..tl.projection.imputation import find_features
    from ..tl.projection.sources import build_sources

    references = nc.io.read_references(*paths)
    if features:
        sources = build_sources(references)
        find_features(features, [modality for source in sources for modality in source.modalities])
    return references


def describe_cosmos(tissue: MuData) -> list[str]:
    from ..data.tissue import get_recorded_preparation
    from ..tl.guided_domains import describe_guided_fit
    from ..tl.results import describe_run

    modalities = [
        f"{name}: {nc.pp.KINDS[prepared['kind']].label}; {prepared['summary']}"
        for name, prepared in get_recorded_preparation(tissue).items()
    ]
    return list(filter(None, [*modalities, describe_run(tissue), describe_guided_fit(tissue)]))


@contextmanager
def limit_threads(threads: int) -> Iterator[None]:
    """Limit every numerical library's thread count, on which floating-point sums depend."""
    import scipy.linalg  # noqa: F401  threadpoolctl controls only loaded libraries
    import sklearn  # noqa: F401
    import torch
    from threadpoolctl import threadpool_limits

    previous_threads = torch.get_num_threads()
    previous_env = {name: os.environ[name] for name in THREAD_VARIABLES if name in os.environ}
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(threads)))  # for Harmony's process
    try:
        with threadpool_limits(threads):
            torch.set_num_threads(threads)
            yield
    finally:
        torch.set_num_threads(previous_threads)
        for name in THREAD_VARIABLES:
            del os.environ[name]
        os.environ.update(previous_env)
