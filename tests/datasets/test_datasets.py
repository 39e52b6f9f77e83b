import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

import napari_cosmos as nc
from napari_cosmos.histology.record import list_tissue_images


@given(st.integers(1, 3000), st.integers(0, 99))
def test_synthetic_tissue_has_requested_shape(n_cells, seed):
    tissue = nc.datasets.synthetic_tissue(n_cells, n_genes=7, n_proteins=3, image=False, seed=seed)
    assert (tissue["rna"].shape, tissue["protein"].shape) == ((n_cells, 7), (n_cells, 3))


def test_synthetic_modalities_resolve_different_boundaries():
    tissue = nc.datasets.synthetic_tissue(3000, n_genes=60, image=False)

    def compute_separability(modality, *pair):
        cells = tissue.obs["region"].isin(pair).to_numpy()
        values, regions = tissue[modality].X[cells].log1p(), tissue.obs["region"][cells]
        model = LogisticRegression(max_iter=1000)
        return cross_val_score(model, values, regions.astype(str), scoring="roc_auc", cv=3).mean()

    follicle, wall = ("Mantle", "Germinal centre"), ("Stroma", "Muscle")
    assert max(compute_separability("rna", *follicle), compute_separability("protein", *wall)) < 0.6
    assert min(compute_separability("protein", *follicle), compute_separability("rna", *wall)) > 0.9


def test_synthetic_image_has_nucleus_at_each_cell():
    tissue = nc.datasets.synthetic_tissue(1000)
    (image,) = list_tissue_images(tissue)
    columns, rows = np.rint(tissue.obsm["spatial"] / image.matrix[0, 0]).astype(int).T
    assert np.percentile(image.stored[rows, columns, 0], 99) < np.percentile(
        image.stored[..., 0], 30
    )


def test_synthetic_reference_matches_tissue_profiles():
    rna = nc.datasets.synthetic_tissue(3000, image=False)["rna"]
    reference = nc.datasets.synthetic_reference()
    assert set(rna.var_names) < set(reference.var_names)
    means = [
        each.to_df()[rna.var_names].groupby(each.obs["cell_type"], observed=True).mean()
        for each in (rna, reference)
    ]
    assert np.diag(cdist(*means, "correlation")).max() < 0.1


def test_shuffle_simulation_permutes_within_groups(tissue):
    section, groups = tissue["rna"], [("Mantle", "T zone"), ("T zone", "Stroma")]
    section.X = section.X.log1p()
    exact = nc.datasets.shuffle_simulation(section, "region", groups, noise=0)
    original = section.X.toarray()
    for name, group in zip(["omics1", "omics2"], groups, strict=True):
        is_shuffled, values = section.obs["region"].isin(group), exact[name].X.toarray()
        np.testing.assert_array_equal(values[~is_shuffled], original[~is_shuffled])
        assert sorted(map(tuple, values[is_shuffled])) == sorted(map(tuple, original[is_shuffled]))
        assert (values[is_shuffled] != original[is_shuffled]).any(axis=1).mean() > 0.9
    noisy = nc.datasets.shuffle_simulation(section, "region", groups)
    assert (noisy["omics1"].X.data / exact["omics1"].X.data).var() == pytest.approx(0.0025, rel=0.1)
    np.testing.assert_array_equal(noisy.obsm["spatial"], section.obsm["spatial"])


def test_shuffle_simulation_rejects_unknown_regions(tissue):
    with pytest.raises(nc.CosmosError, match=r"Mantle.*not \('L4', 'L5'\)"):
        nc.datasets.shuffle_simulation(tissue["rna"], "region", [("L4", "L5")])
