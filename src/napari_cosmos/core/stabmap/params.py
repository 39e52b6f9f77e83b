"""Every StabMap setting."""

from dataclasses import dataclass
from typing import Any, ClassVar

from ..settings import Params, declare_seed_setting, declare_setting


@dataclass(frozen=True)
class StabMapParams(Params):
    """The settings of one projection. `settings()` holds the help and limits of each."""

    seed: int = declare_seed_setting()
    strictness: float = declare_setting(
        1.0,
        float,
        "Strictness",
        "The similarity to the reference that a cell needs to get a label. Higher leaves more "
        "cells unassigned; 0 labels all cells.",
        limits=(0, 3),
    )
    harmony: bool = declare_setting(
        False, bool, "Batch correction", "Correct the embedding with Harmony, by dataset."
    )
    tissue_as_reference: bool = declare_setting(
        False, bool, "Tissue as reference", "Add the tissue's own components to the embedding."
    )
    neighborhood: bool = declare_setting(
        False,
        bool,
        "Neighbourhood means",
        "Add each feature's mean over the cells within two hops in the spatial graph, and make "
        "the tissue a reference. For labels that depend on location, such as regions.",
    )
    n_components: int = declare_setting(
        50, int, "Components", "Principal components of each reference.", limits=(1, 200)
    )
    n_variable_genes: int = declare_setting(
        2000,
        int,
        "Variable genes",
        "Use this many of the most variable genes of a larger panel. 0 uses all.",
    )
    center: bool = declare_setting(
        True, bool, "Centre", "Subtract each feature's mean, separately in each dataset."
    )
    scale: bool = declare_setting(
        True, bool, "Scale", "Divide each feature by its standard deviation, in each dataset."
    )
    clip: float = declare_setting(
        5.0,
        float,
        "Clip",
        "Clip values to this many standard deviations from the mean. 0 disables clipping.",
        limits=(0, 100),
    )
    discriminants: bool = declare_setting(
        True, bool, "Discriminants", "Add the linear discriminants of each labelled reference."
    )
    shrinkage: float = declare_setting(
        0.7,
        float,
        "Discriminant shrinkage",
        "Shrinkage of the within-class covariance towards a scaled identity matrix.",
        limits=(0, 1),
    )
    ridge: bool = declare_setting(
        True,
        bool,
        "Ridge",
        "Use ridge regression, with a cross-validated penalty. It is always used where the shared "
        "features nearly outnumber the cells.",
    )
    link_components: int = declare_setting(
        0,
        int,
        "Link components",
        "Regress on this many components of the shared features on all links of a path except the "
        "last. 0 treats them like the last.",
        limits=(0, 200),
    )
    project_all: bool = declare_setting(
        True,
        bool,
        "Project all",
        "Also project the reference from its shared features, so that it matches the others.",
    )
    reweight: bool = declare_setting(
        True, bool, "Reweight", "Scale each block of the embedding to the same L1 norm."
    )
    metric: str = declare_setting(
        "cosine",
        str,
        "Distance",
        "The distance metric for neighbour search in the embedding.",
        choices=("cosine", "euclidean"),
    )
    n_neighbors: int = declare_setting(
        30,
        int,
        "Neighbours",
        "Reference cells that are averaged to impute a feature, or that vote.",
        limits=(1, 200),
    )
    classifier: str = declare_setting(
        "pooled",
        str,
        "Classifier",
        "pooled smooths class-balanced probabilities over similar cells of the tissue. vote takes "
        "the majority label of the neighbours, and leaves no cell unassigned.",
        choices=("pooled", "vote"),
    )

    PAPER: ClassVar[dict[str, Any]] = {
        "n_variable_genes": 0,
        "clip": 0.0,
        "shrinkage": 0.0,
        "ridge": False,
        "link_components": 50,
        "project_all": False,
        "reweight": False,
        "metric": "euclidean",
        "n_neighbors": 5,
        "classifier": "vote",
    }
