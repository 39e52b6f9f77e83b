"""Give a new section the domains of a trained model, without training."""

import os
from dataclasses import replace

import pandas as pd
from mudata import MuData
from scipy.optimize import linear_sum_assignment

from ..core.cosmos.params import CosmosParams
from ..core.errors import CosmosError, warn
from ..core.progress import report_progress
from ..data.tissue import METHODS, RECORD, check_key_added, describe_origin, get_source_paths
from ..operations.operation import ResultUpdate, operation
from ..pp.kinds import KINDS, detect
from ..pp.preparation import COUNT_KINDS, match_preprocessor
from .results import APPLIED, build_result
from .saved_models import Model, load_model
from .validation import check_memory, select_cells


@operation(reads=list(METHODS.values()))
def apply_model(
    tissue: MuData,
    model: MuData | str | os.PathLike[str],
    *,
    section: str | None = None,
    device: str = CosmosParams.device,
    correct_sections: bool = CosmosParams.correct_sections,
    key_added: str | None = None,
    progress: bool | None = None,
) -> ResultUpdate:
    """Assign a trained model's named domains to a new section, without training.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    model
        A file of `save_model`, or a result or its file.
    section
        A column of `obs` that identifies several sections, as for `nc.set_sections`.
    device
        "auto", "cpu", "cuda", "cuda:N" or "mps".
    correct_sections
        Whether to remove the batch effect between the model's data and the tissue.
    key_added
        The prefix of the results, in place of "cosmos".
    progress
        Whether to show a progress bar; by default, only on a terminal.

    Notes
    -----
    Writes what `cosmos` writes. The pseudotime is on the model's scale. Cells unlike all of the
    model's tissue get no domain and a confidence of 0.

    Examples
    --------
    >>> nc.tl.apply_model(new_tissue, "tonsil.cosmos")
    """
    report_progress("Reading the model", 0)
    prefix, saved = check_key_added(tissue, key_added, RECORD), load_model(model)
    params = replace(saved.params, device=device, correct_sections=correct_sections)
    preprocessors = dict(
        zip(_match_modalities(saved, tissue), saved.trained.recipes.values(), strict=True)
    )
    cells, space = select_cells(tissue, list(preprocessors), section)
    check_memory([tissue.mod[name] for name in preprocessors], space, params)
    if correct_sections and not saved.trained.anchors:
        raise CosmosError(
            "This model was trained on full matrices, so a section cannot be corrected for it; "
            "train with components, or turn off correct_sections."
        )

    assays = []
    for name, preprocessor in preprocessors.items():
        origin = describe_origin([name], get_source_paths(tissue))
        _check_kind(preprocessor.kind, detect(tissue.mod[name], name), origin)
        assays.append(match_preprocessor(preprocessor, tissue.mod[name], cells, name, origin))

    report_progress("Starting", 0)
    from ..core.cosmos.inference import apply_trained

    output = apply_trained(saved.trained, saved.examples, assays, space, params)
    if unassigned_count := (output.domains < 0).sum():
        warn(f"{unassigned_count:,} cells are unlike the model's tissue, so have no domain.")
    domains = pd.Categorical.from_codes(output.domains, saved.domains)
    result = build_result(output, cells, list(preprocessors), domains, params)
    record = result.record | {APPLIED: True}
    return replace(result, record=record, colors=saved.colors, section=section, prefix=prefix)


def _match_modalities(model: Model, tissue: MuData) -> list[str]:
    """Match each of the model's modalities to the tissue's that has most of its features."""
    expected, available = model.trained.recipes, list(tissue.mod)
    if len(available) < len(expected):
        raise CosmosError(
            f"The model needs {' and '.join(expected)}, and the tissue has only "
            f"{' and '.join(available)}."
        )
    similarity = [
        [
            pd.Index(preprocessor.features).isin(tissue.mod[other].var_names).mean()
            # Copies of one assay have the same features, and only their names tell them apart.
            + 0.02 * (other == name)
            + 0.01 * (other in name or name in other)
            - 1e-4 * abs(sorted(available).index(other) - index)
            for other in available
        ]
        for index, (name, preprocessor) in enumerate(expected.items())
    ]
    return [available[column] for column in linear_sum_assignment(similarity, maximize=True)[1]]


def _check_kind(trained_kind: str, detected_kind: str, origin: str) -> None:
    if (trained_kind in COUNT_KINDS) != (detected_kind in COUNT_KINDS):
        raise CosmosError(
            f"{origin} looks like {KINDS[detected_kind].label.lower()} values, where the model "
            f"was trained on {KINDS[trained_kind].label.lower()}; give the same kind, or state its "
            "preparation."
        )
    if trained_kind == "reduced":
        warn(f"{origin} is already reduced; it must have the same components as the model's data.")
