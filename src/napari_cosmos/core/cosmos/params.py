"""Every COSMOS setting."""

from dataclasses import dataclass
from typing import Any, ClassVar

from ..errors import CosmosError
from ..settings import Params, declare_seed_setting, declare_setting


@dataclass(frozen=True)
class CosmosParams(Params):
    """The settings of one run. `get_settings()` holds the help and limits of each."""

    n_domains: int | None = declare_setting(
        None,
        int,
        "Domains",
        "The exact number of domains. If unset, it is chosen from the data.",
        limits=(1, 200),
    )
    resolution: float | None = declare_setting(
        None,
        float,
        "Resolution",
        "Leiden resolution, instead of a number of domains. Higher gives more domains.",
        limits=(0.01, 100),
    )
    root: str | None = declare_setting(
        None,
        str,
        "Root cell",
        "The name of the cell where pseudotime starts. If unset, it starts at the inner end of "
        "the tissue's main gradient.",
    )
    seed: int = declare_seed_setting()
    device: str = declare_setting(
        "auto", str, "Device", "auto, cpu, cuda, cuda:N or mps. auto uses CUDA if it is available."
    )
    smoothing: int | None = declare_setting(
        None,
        int,
        "Smoothing",
        "Rounds of neighbour averaging at which domains are found. Lower keeps thinner structures; "
        "higher removes more noise. If unset, it is chosen from the data.",
        limits=(1, 100),
    )
    correct_sections: bool = declare_setting(
        True,
        bool,
        "Correct sections",
        "Remove batch effects between sections, and between a saved model and a new section.",
    )
    sample_cells: int = declare_setting(
        10_000,
        int,
        "Sample size",
        "Cells per training minibatch. In a larger tissue, weights and pseudotime are computed on "
        "this many cells and interpolated.",
        limits=(100, 200_000),
    )
    n_variable_genes: int = declare_setting(
        3000,
        int,
        "Variable genes",
        "Keep this many of the most variable genes of a larger panel. 0 keeps all.",
    )
    n_components: int = declare_setting(
        50,
        int,
        "Components",
        "Reduce each modality to this many components before training. 0 trains on the full "
        "matrix, except for peaks and corrected sections, which then use 50.",
        limits=(0, 500),
    )
    standardize: bool = declare_setting(
        True,
        bool,
        "Standardise features",
        "Scale each feature to unit variance, clipped at 6, before the principal components.",
    )
    spatial_inputs: bool = declare_setting(
        True,
        bool,
        "Autocorrelation weighting",
        "Remove the effect of depth, scale each input by its spatial autocorrelation, and give "
        "zero weight to a modality that has no spatial pattern.",
    )
    n_neighbors: int = declare_setting(
        6,
        int,
        "Spatial neighbours",
        "Nearest neighbours of each cell in the spatial graph. Fewer preserves thinner "
        "structures; more removes more noise.",
        limits=(1, 100),
    )
    graph: str = declare_setting(
        "symmetric",
        str,
        "Spatial graph",
        "symmetric links neighbours in both directions. In directed, a cell aggregates only the "
        "cells that have it as a neighbour.",
        choices=("symmetric", "directed"),
    )
    alpha: float = declare_setting(
        0.1,
        float,
        "Spatial penalty",
        "Weight of the loss term that separates spatially distant cells in the embedding.",
        limits=(0, 10),
    )
    reconstruction: float = declare_setting(
        10,
        float,
        "Reconstruction weight",
        "Weight of the loss term that reconstructs the smoothed spatial factors.",
        limits=(0, 100),
    )
    start: str = declare_setting(
        "components",
        str,
        "Initialisation",
        "components initialises the encoders near neighbour averaging, so that seeds agree.",
        choices=("components", "random"),
    )
    width: int = declare_setting(
        32, int, "Encoder width", "Channels of each encoder.", limits=(2, 512)
    )
    n_models: int = declare_setting(
        1,
        int,
        "Ensemble size",
        "Models whose embeddings are concatenated. More reduces the variance between seeds.",
        limits=(1, 20),
    )
    learning_rate: float = declare_setting(
        0.01, float, "Learning rate", "The step size of Adam.", limits=(0.00001, 1)
    )
    full_rate_cells: int = declare_setting(
        2000,
        int,
        "Cells for the full rate",
        "In a tissue of fewer cells, the learning rate is reduced in proportion.",
    )
    wnn_epoch: int = declare_setting(
        20,
        int,
        "WNN epoch",
        "The epoch after which weighted nearest neighbour weights are computed, at the latest.",
        limits=(1, 100_000),
    )
    patience_before_wnn: int = declare_setting(
        10,
        int,
        "Patience before WNN",
        "Modality weights are computed early after more than this many epochs with no improvement "
        "in the loss.",
    )
    max_epochs: int = declare_setting(
        40, int, "Maximum epochs", "Training ends at this epoch at the latest. 0 skips training."
    )
    min_epochs: int = declare_setting(
        30, int, "Minimum epochs", "Early stopping applies only after this epoch."
    )
    patience_after_wnn: int = declare_setting(
        10,
        int,
        "Early-stopping patience",
        "Training stops after more than this many epochs with no improvement in the loss.",
    )
    wnn_neighbors: int = declare_setting(
        20,
        int,
        "WNN neighbours",
        "Neighbours, including the cell itself, from which modality weights are computed.",
        limits=(3, 100),
    )
    clustering: str = declare_setting(
        "mixture",
        str,
        "Clustering",
        "The method that clusters the embedding. A resolution always uses Leiden.",
        choices=("mixture", "kmeans", "leiden"),
    )
    border_cost: float = declare_setting(
        10,
        float,
        "Border cost",
        "Strength of the Potts prior that sharpens the mixture's borders. Higher gives smoother "
        "borders; 0 disables sharpening.",
        limits=(0, 100),
    )
    leiden_neighbors: int = declare_setting(
        50, int, "Leiden neighbours", "Neighbours in the graph for Leiden.", limits=(3, 200)
    )
    pseudotime_neighbors: int = declare_setting(
        20,
        int,
        "Pseudotime neighbours",
        "Neighbours in the graph for diffusion pseudotime.",
        limits=(3, 200),
    )

    PAPER: ClassVar[dict[str, Any]] = {
        "n_variable_genes": 0,
        "n_components": 0,
        "standardize": False,
        "smoothing": 3,
        "spatial_inputs": False,
        "reconstruction": 0,
        "start": "random",
        "n_neighbors": 10,
        "graph": "directed",
        "alpha": 0.01,
        "width": 50,
        "n_models": 1,
        "learning_rate": 0.001,
        "full_rate_cells": 0,
        "wnn_epoch": 500,
        "patience_before_wnn": 10,
        "max_epochs": 1000,
        "min_epochs": 200,
        "patience_after_wnn": 30,
        "wnn_neighbors": 20,
        "clustering": "leiden",
        "leiden_neighbors": 50,
        "pseudotime_neighbors": 20,
    }
    OTHER_PRESETS: ClassVar[dict[str, dict[str, Any]]] = {
        "averaging": {"max_epochs": 0, "start": "components"}
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.n_domains is not None and self.resolution is not None:
            raise CosmosError(
                f"Set n_domains={self.n_domains} or resolution={self.resolution}, not both."
            )
