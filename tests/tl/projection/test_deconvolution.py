import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from spot_cases import TYPE_NAMES, make_spot_case
from support import DATA, needs_data

import napari_cosmos as nc

KEY = "fractions_type"


def deconvolve_copy(spots, references, **arguments):
    spots = spots.copy()
    references = references if isinstance(references, dict) else {"atlas": references}
    nc.tl.deconvolve_spots(spots, references, label="type", **arguments)
    return spots.obsm[KEY]


def compute_rmse(fractions, truth):
    return np.sqrt(np.square(fractions - truth).to_numpy().mean())


def normalize_counts(data):
    normalized = data.copy()
    normalized.X = sp.csr_matrix(np.log1p(data.X.toarray() / 3))
    return normalized


def permute_features(data):
    return ad.AnnData(
        data.X[:, np.random.default_rng(0).permutation(data.n_vars)], data.obs, data.var
    )


@pytest.fixture(scope="module")
def case():
    return make_spot_case()


@pytest.fixture(scope="module")
def expected(case):
    return deconvolve_copy(*case[:2])


def test_deconvolve_spots_recovers_planted_fractions(case, expected):
    assert list(expected.columns) == TYPE_NAMES
    np.testing.assert_allclose(expected.sum(axis=1), 1)
    assert compute_rmse(expected, case[2]) < 0.06


def test_deconvolve_spots_ignores_row_and_feature_order(case, expected):
    rng = np.random.default_rng(0)
    shuffled = (d[rng.permutation(d.n_obs), rng.permutation(d.n_vars)].copy() for d in case[:2])
    pd.testing.assert_frame_equal(deconvolve_copy(*shuffled).loc[expected.index], expected)


@pytest.mark.parametrize(
    "convert", [sp.csc_matrix, lambda counts: counts.toarray().astype("uint16")]
)
def test_deconvolve_spots_ignores_storage_format(case, expected, convert):
    converted = (ad.AnnData(convert(data.X), data.obs, data.var) for data in case[:2])
    pd.testing.assert_frame_equal(deconvolve_copy(*converted), expected)


def test_deconvolve_spots_gives_nan_to_an_empty_spot(case):
    spots, reference, truth = case
    spots = spots.copy()
    spots.X = sp.diags(np.arange(spots.n_obs) != 7, dtype=float) @ spots.X
    fractions = deconvolve_copy(spots, reference)
    assert fractions.index[fractions.isna().any(axis=1)].tolist() == ["spot7"]
    assert compute_rmse(fractions.drop("spot7"), truth.drop("spot7")) < 0.06


@pytest.mark.parametrize("first_types", [TYPE_NAMES[:2], TYPE_NAMES[:3], TYPE_NAMES])
def test_deconvolve_spots_combines_references(case, first_types):
    spots, reference, truth = case
    first = reference[reference.obs["type"].isin(first_types), :100].copy()
    second = reference[reference.obs["type"].isin(TYPE_NAMES[2:]), 10:].copy()
    assert compute_rmse(deconvolve_copy(spots, {"a": first, "b": second}), truth) < 0.07


def test_deconvolve_spots_ignores_a_reference_of_weight_zero(case, expected):
    spots, reference, _ = case
    references = {"atlas": reference, "other": make_spot_case(seed=1)[1]}
    pd.testing.assert_frame_equal(
        deconvolve_copy(spots, references, weights={"other": 0}), expected
    )


def test_deconvolve_spots_excludes_an_unrelated_reference(case, expected):
    spots, reference, _ = case
    unrelated = permute_features(reference)
    with pytest.raises(nc.CosmosError, match=r"atlas gives no fractions.*--any-reference"):
        deconvolve_copy(spots, unrelated)
    assert deconvolve_copy(spots, unrelated, check_references=False).notna().all(axis=None)
    with pytest.warns(nc.CosmosWarning, match="other gives no fractions"):
        fractions = deconvolve_copy(spots, {"atlas": reference, "other": unrelated})
    pd.testing.assert_frame_equal(fractions, expected)


def test_project_labels_spots_by_their_dominant_fraction(case, expected):
    spots, references = case[0].copy(), {"atlas": case[1]}
    nc.tl.project(spots, references, label="type", strictness=2.5)
    pd.testing.assert_frame_equal(spots.obsm[KEY], expected)
    is_assigned = (dominant := expected.max(axis=1)) >= 0.5
    assert 0 < is_assigned.mean() < 1
    labels = expected.idxmax(axis=1).where(is_assigned, "unassigned")
    assert spots.obs["stabmap_type"].tolist() == labels.tolist()
    np.testing.assert_allclose(spots.obs["stabmap_type_confidence"], dominant * is_assigned)


def test_project_gives_no_fractions_for_the_paper_preset_or_an_unrelated_reference(case):
    spots = case[0].copy()
    nc.tl.project(spots, {"atlas": case[1]}, label="type", preset="paper")
    with pytest.warns(nc.CosmosWarning, match="gives no labels"):
        nc.tl.project(spots, {"atlas": permute_features(case[1])}, label="type")
    assert KEY not in spots.obsm
    assert (spots.obs["stabmap_type"] == "unassigned").all()


# At 8000, the check of single bins refuses the reference, and that of pooled bins overturns it.
@pytest.mark.parametrize("dilution", [2000, 8000])
def test_project_recovers_fractions_of_shallow_bins(case, dilution):
    spots, reference, truth = case
    rng, repeats = np.random.default_rng(0), 49
    counts = rng.poisson(spots.X.toarray().repeat(repeats, axis=0) / dilution)
    offsets = 100 / 7 * np.indices((7, 7)).reshape(2, -1).T
    xy = (spots.obsm["spatial"][:, None] + offsets).reshape(-1, 2)
    bins = ad.AnnData(sp.csr_matrix(counts, dtype="float32"), var=spots.var, obsm={"spatial": xy})
    nc.tl.project(bins, {"atlas": reference}, label="type")
    means = bins.obsm[KEY].groupby(spots.obs_names.repeat(repeats)).mean()
    assert means.corrwith(truth).mean() > 0.5


def test_deconvolve_spots_matches_features_by_alias(case, expected):
    spots, reference, _ = case
    renamed = reference.copy()
    renamed.var_names = reference.var_names.str.replace("ENSG", "ENSMUSG")
    with pytest.raises(nc.CosmosError, match="share no features"):
        deconvolve_copy(spots, renamed)
    aliases = list(zip(renamed.var_names, spots.var_names, strict=True))
    pd.testing.assert_frame_equal(deconvolve_copy(spots, renamed, aliases=aliases), expected)


def test_deconvolve_spots_rejects_normalized_values(case):
    spots, reference, _ = case
    with pytest.raises(nc.CosmosError, match=r"raw counts.*atlas"):
        deconvolve_copy(spots, normalize_counts(reference))
    with pytest.raises(nc.CosmosError, match="raw counts"):
        deconvolve_copy(normalize_counts(spots), reference)


def test_deconvolve_spots_finds_counts_in_a_layer_or_raw(case, expected):
    spots, reference = map(normalize_counts, case[:2])
    spots.layers["counts"], reference.raw = case[0].X, case[1]
    pd.testing.assert_frame_equal(deconvolve_copy(spots, reference), expected)


def test_deconvolve_spots_gives_equal_spots_equal_fractions_in_each_section(case):
    spots, reference, _ = case
    tissue = nc.io.join(
        {"rna": ad.concat({"a": spots, "b": spots}, label="section", index_unique="-")}
    )
    nc.tl.deconvolve_spots(tissue, {"atlas": reference}, label="type")
    np.testing.assert_allclose(*np.split(tissue.obsm[KEY].to_numpy(), 2), atol=1e-5)


@pytest.mark.parametrize("suffix", [".h5mu", ".h5ad", ".csv"])
def test_write_keeps_fractions_with_any_type_names(case, tmp_path, suffix):
    tissue, path = nc.io.join({"rna": case[0].copy()}), tmp_path / f"result{suffix}"
    nc.tl.deconvolve_spots(tissue, {"atlas": case[1]}, label="type")
    nc.write(tissue, path)
    if suffix == ".csv":
        saved = pd.read_csv(path, index_col=0).filter(like=KEY)
        saved.columns = saved.columns.str.removeprefix(f"{KEY}:")
    else:
        saved = nc.read(path).obsm[KEY]
    assert list(saved.columns) == list(tissue.obsm[KEY].columns) == TYPE_NAMES
    np.testing.assert_allclose(saved, tissue.obsm[KEY].loc[saved.index])


@needs_data
def test_deconvolve_spots_localizes_the_types_of_a_pancreatic_tumor():
    case = DATA / "sections" / "pdac_A"
    spots = ad.read_h5ad(case / "rna.h5ad")
    references = {"atlas": DATA / "references" / "pdac_indrop.h5ad"}
    nc.tl.deconvolve_spots(spots, references, label="cell_type")
    fractions = spots.obsm["fractions_cell_type"]
    means = fractions.groupby(pd.read_csv(case / "truth.csv", index_col=0)["region"]).mean()
    peaks = {"Cancer": "Cancer", "Ductal": "Duct Epithelium", "Acinar": "Pancreatic"}
    assert {name: means.filter(like=name).sum(axis=1).idxmax() for name in peaks} == peaks
    assert fractions["RBCs"].mean() < 0.02
    assert fractions["RBCs"].max() < 0.1
