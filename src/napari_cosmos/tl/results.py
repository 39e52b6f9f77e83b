"""The results of a COSMOS run, before they are committed."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from mudata import MuData
from pandas.api.extensions import take

from ..core.cosmos.fitted import TrainedModel
from ..core.cosmos.params import CosmosParams
from ..data.model_record import serialize_trained
from ..data.palette import build_palette
from ..data.records import set_record
from ..data.section_record import get_section_column
from ..data.tissue import (
    CONFIDENCE,
    CURATED,
    DOMAIN,
    EMBEDDING,
    FORMAT_VERSION,
    OWN_COMPONENTS,
    PSEUDOTIME,
    RECORD,
    WEIGHT_PREFIX,
    ResultKeys,
    get_run_record,
    is_trained,
)
from ..operations.operation import ResultUpdate
from ..pp.observation_units import detect_observation_unit
from ..pp.sections import set_sections
from .domain_records import record_hierarchy
from .kept_runs import back_up_curated_run, clear_run, get_run_key

if TYPE_CHECKING:
    from ..core.cosmos.pipeline import CosmosResult

# Keys of a run's record: its trained model, and that it only applied another's model.
TRAINED, APPLIED = "trained", "applied"
SMOOTHING, HAS_PATTERN = "smoothing", "has_pattern"
RECORDED_VERSIONS = ("napari-cosmos", "torch", "torch-geometric", "scipy", "scikit-learn", "numpy")


@dataclass(frozen=True)
class CosmosUpdate(ResultUpdate):
    obs: pd.DataFrame
    """Per-cell results, indexed by cell name."""
    settings: dict[str, Any]
    """The fields of `CosmosParams` that this job set."""
    record: dict[str, Any]
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    """For `obsm`, with the rows of `obs`. A new run has them, and replaces the last whole."""
    kept_run_name: str | None = None
    """The name of a kept run that takes the results, in place of the present one."""
    colors: list[str] | None = None
    """Of the domains, in place of the palette's."""
    section: str | None = None
    """A column to declare as that of the sections."""

    prefix: str = RECORD
    """Replaces "cosmos" in each key."""

    def commit(self, tissue: MuData) -> None:
        if self.section not in (None, get_section_column(tissue)):
            set_sections(tissue, self.section)
        key = self.prefix if self.kept_run_name is None else get_run_key(tissue, self.kept_run_name)
        record, settings = dict(self.record), self.settings
        if DOMAIN in self.obs and key == RECORD:
            back_up_curated_run(tissue)
            record[CURATED] = False
        if self.arrays:
            clear_run(tissue, key)
            record |= {} if self.kept_run_name is None else {"name": self.kept_run_name}
        elif is_trained(tissue, key):
            record = get_run_record(tissue, key) | record
            settings = json.loads(record["params"]) | settings
        rows = self.obs.index.get_indexer(tissue.obs_names)
        for name, array in self.arrays.items():
            tissue.obsm[name.replace(RECORD, key, 1)] = take(array, rows, allow_fill=True)
        for column, values in self.obs.items():
            tissue.obs[column.replace(RECORD, key, 1)] = values.array.take(rows, allow_fill=True)
        if DOMAIN in self.obs:
            count = len(self.obs[DOMAIN].cat.categories)
            tissue.uns[ResultKeys(key).colors] = self.colors or build_palette(count)
        record = {"format_version": FORMAT_VERSION} | record | {"params": json.dumps(settings)}
        set_record(tissue.uns, key, record)


def build_result(
    output: CosmosResult,
    cells: pd.Index,
    modalities: Sequence[str],
    domains: pd.Categorical,
    params: CosmosParams,
) -> CosmosUpdate:
    fit, preprocessors = output.fit, dict(zip(modalities, output.recipes, strict=True))
    obs = pd.DataFrame({DOMAIN: domains, CONFIDENCE: output.confidence}, cells)
    obs[[WEIGHT_PREFIX + name for name in modalities]] = fit.weights.numpy()
    obs[PSEUDOTIME] = output.pseudotime
    preparation = {
        name: {"kind": r.kind, "summary": r.summary} for name, r in preprocessors.items()
    }
    record = {
        "format_version": FORMAT_VERSION,
        "seed": params.seed,
        "preparation": json.dumps(preparation),
        "versions": {package: version(package) for package in RECORDED_VERSIONS},
        "device": fit.device,
        "loss": np.array(fit.losses),
        "wnn_epoch": fit.wnn_epoch,
        SMOOTHING: fit.smoothing,
        HAS_PATTERN: output.has_pattern,
        "root": str(cells[output.root]),
        TRAINED: serialize_trained(
            TrainedModel(preprocessors, output.anchors, fit.inputs, fit.parameters, fit.smoothing)
        ),
    } | record_hierarchy(output.hierarchy, fit.embedding.numpy())
    arrays = {EMBEDDING: fit.embedding.numpy(), OWN_COMPONENTS: fit.own.numpy()}
    return CosmosUpdate(obs, asdict(params), record, arrays)


def select_run(tissue: MuData, prefix: str) -> ResultKeys:
    """Return the keys of the run under `prefix` if there is one, or else of the default run."""
    return ResultKeys(prefix if is_trained(tissue, prefix) else RECORD)


def get_recorded_params(tissue: MuData, prefix: str = RECORD) -> CosmosParams:
    """Return the run's settings, for further work on a computer that may lack its GPU."""
    params = CosmosParams(**json.loads(get_run_record(tissue, prefix)["params"]))
    return params if params.device == "cpu" else replace(params, device="auto")


def describe_run(tissue: MuData, unit: str | None = None) -> str:
    """Describe the results in one line. `unit` is the detected observation unit by default."""
    record = get_run_record(tissue)
    domains, unit = tissue.obs[DOMAIN], unit or detect_observation_unit(tissue).name
    plural = "" if domains.nunique() == 1 else "s"
    method = f"trained for {len(record['loss'])} epochs on {record['device']}"
    method = method if len(record["loss"]) else "by neighbour averaging"
    method = "by a saved model" if record.get(APPLIED) else method
    method = "guided by annotations" if record.get("guided") else method
    scale = f" Smoothing: {record[SMOOTHING]}." if SMOOTHING in record else ""
    return f"{domains.nunique()} domain{plural} in {domains.count():,} {unit}, {method}.{scale}"
