"""Score shared domains and a saved model on pairs of sections with a simulated batch effect.

A case's cells are split at random into two overlapping sections. In the second, each feature has
its own capture rate.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp
from accuracy import compute_ari, load_case, run_cosmos
from cases import DEFAULT_DATA, show

import napari_cosmos as nc

CASES = ("dlpfc_151675", "starmap_whole", "thin_layers", "bulb_layout")
BATCH_EFFECT = 0.7


def split_tissue(tissue, effect, is_cropped):
    rng = np.random.default_rng(0)
    is_first, height = rng.random(tissue.n_obs) < 0.5, tissue.obsm["spatial"][:, 1]
    is_excluded = is_first | (is_cropped & (height > np.median(height)))
    first, second = (
        nc.io.join(tissue, without=tissue.obs_names[mask]) for mask in (~is_first, is_excluded)
    )
    for assay in second.mod.values():
        rates = np.exp(rng.normal(-effect, effect, assay.n_vars)).clip(max=1)
        counts = sp.csr_array(assay.X).toarray().round().astype(int)
        assay.X = rng.binomial(counts, rates).astype(np.float32)
    return first, second


def measure_case(data_directory, case, is_cropped):
    tissue, truth, domain_count = load_case(data_directory, case)

    def score_joint_run(effect, **settings):
        joined = nc.io.join_sections(
            dict(zip("ab", split_tissue(tissue, effect, is_cropped), strict=True))
        )
        return np.mean(
            [
                compute_ari(truth, run_cosmos(joined, domain_count, seed, **settings))
                for seed in (0, 1)
            ]
        )

    first, second = split_tissue(tissue, BATCH_EFFECT, is_cropped)
    trained = run_cosmos(first, domain_count, 0)
    with warnings.catch_warnings(action="ignore"):
        nc.tl.apply_model(second, first)
    return {
        "No effect": score_joint_run(0, correct_sections=False),
        "No effect, corrected": score_joint_run(0),
        "Effect": score_joint_run(BATCH_EFFECT, correct_sections=False),
        "Effect, corrected": score_joint_run(BATCH_EFFECT),
        "First alone": compute_ari(truth, trained),
        "Its model on both": compute_ari(truth, pd.concat([trained, second.obs["cosmos_domain"]])),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA)
    data_directory = parser.parse_args().data
    rows = {
        f"{case}, half cut off" if is_cropped else case: measure_case(
            data_directory, case, is_cropped
        )
        for case in CASES
        for is_cropped in (False, True)
    }
    show(pd.DataFrame(rows).T)


if __name__ == "__main__":
    main()
