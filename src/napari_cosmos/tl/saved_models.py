"""A trained model with its domains, apart from any tissue, and its file."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np
import pandas as pd
from anndata.io import read_elem, write_elem
from mudata import MuData

from ..core.cosmos.fitted import Examples, TrainedModel
from ..core.cosmos.params import CosmosParams
from ..core.errors import CosmosError
from ..core.sampling import sample_row_indices
from ..data.anndata_adapter import accept_anndata
from ..data.columns import get_colors
from ..data.environment_errors import raise_if_environment_error
from ..data.model_record import (
    deserialize_examples,
    deserialize_trained,
    serialize_examples,
    serialize_trained,
)
from ..data.tissue import DOMAIN, EMBEDDING, PSEUDOTIME, get_embedded_cells, get_run_record
from ..io.edits import LABEL_EDITS, find_edits
from ..io.hdf5_sink import HDF5Sink
from ..io.output_file import OutputFile
from ..io.reading import read_unplaced
from ..pp.sections import build_spatial_index
from .results import TRAINED

MODEL_SUFFIX = ".cosmos"
MODEL_FORMAT = 2
EXAMPLE_COUNT, MIN_EXAMPLES_PER_DOMAIN = 10_000, 50


@dataclass(frozen=True, eq=False)
class Model:
    trained: TrainedModel
    params: CosmosParams
    domains: list[str]
    colors: list[str]
    examples: Examples

    @classmethod
    def from_tissue(cls, tissue: MuData) -> Self:
        """Build a model with the current domains, including edits."""
        from ..core.cosmos.inference import compute_example_points

        record = get_run_record(tissue)
        if TRAINED not in record:
            raise CosmosError("This result does not hold its model; run COSMOS on it again.")
        cells, embedding = get_embedded_cells(tissue, EMBEDDING)
        obs = tissue.obs[[DOMAIN, PSEUDOTIME]].loc[cells]
        codes = obs[DOMAIN].cat.codes.to_numpy()
        samples = [sample_row_indices(len(cells), EXAMPLE_COUNT)]
        for domain_rows in pd.Series(codes).groupby(codes).indices.values():
            samples.append(
                domain_rows[sample_row_indices(len(domain_rows), MIN_EXAMPLES_PER_DOMAIN)]
            )
        rows = np.unique(np.concatenate(samples))
        rows = rows[codes[rows] >= 0]
        trained, space = deserialize_trained(record[TRAINED]), build_spatial_index(tissue, cells)
        return cls(
            trained,
            CosmosParams(**json.loads(record["params"]) | {"root": None}),
            list(map(str, obs[DOMAIN].cat.categories)),
            list(map(str, get_colors(tissue, DOMAIN))),
            Examples(
                compute_example_points(embedding, space, trained.smoothing, rows),
                codes[rows].astype(np.int32),
                obs[PSEUDOTIME].to_numpy(np.float32)[rows],
            ),
        )

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        metadata = json.loads(record["described"])
        return cls(
            deserialize_trained(record[TRAINED]),
            CosmosParams(**metadata["params"]),
            metadata["domains"],
            metadata["colors"],
            deserialize_examples(record["examples"]),
        )

    def to_record(self) -> dict[str, Any]:
        metadata = {"params": vars(self.params), "domains": self.domains, "colors": self.colors}
        return {
            "format_version": MODEL_FORMAT,
            "described": json.dumps(metadata),
            "examples": serialize_examples(self.examples),
            TRAINED: serialize_trained(self.trained),
        }


@accept_anndata
def save_model(tissue: MuData, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Save the trained model with the current domains and their names, for `apply_model`.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.
    path
        The output file, ending in .cosmos. It is HDF5 with numbers and text only.
    overwrite
        Whether to replace a model with edited domains that `tissue` lacks, or a file that
        napari-cosmos did not write.
    """
    edits = find_edits(tissue, [LABEL_EDITS])
    write_model(tissue, OutputFile(path, [MODEL_SUFFIX], tissue, overwrite=overwrite, edits=edits))


def write_model(tissue: MuData, output: OutputFile) -> None:
    record = Model.from_tissue(tissue).to_record()
    with (
        output.replace_atomically() as temporary_path,
        HDF5Sink(temporary_path) as sink,
        h5py.File(sink, "w") as file,
    ):
        write_elem(file, "model", record)


def load_model(source: MuData | str | os.PathLike[str]) -> Model:
    """Load a model's file, or the model of a result or its file."""
    if isinstance(source, MuData):
        return Model.from_tissue(source)
    path = Path(source).expanduser()
    if path.suffix.lower() != MODEL_SUFFIX:
        return Model.from_tissue(read_unplaced(path))
    if not path.is_file():
        raise CosmosError(f"There is no model {path}.")
    try:
        with h5py.File(path) as file:
            record = read_elem(file["model"])
        model = Model.from_record(record) if record["format_version"] <= MODEL_FORMAT else None
    except Exception as error:  # HDF5 and anndata have a kind of error for each kind of damage
        raise_if_environment_error(error, f"read {path.name}")
        raise CosmosError(f"{path.name} is damaged, or is not a COSMOS model.") from error
    if model is None:
        raise CosmosError(f"{path.name} is from a newer napari-cosmos; upgrade to use it.")
    return model
