"""Domains under confounders: depth, missing patterns, smooth modalities and unlike sections."""

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA
from support import build_assay, compute_ari

import napari_cosmos as nc

GENE_COUNT = 130


def simulate_stripes(regions, seed=0, fold_change=4.0, min_depth=1.0, cell_count=1200):
    """Simulate a stripe with 10 markers for each of `regions`; depth falls along the stripes."""
    rng = np.random.default_rng(seed)
    xy = rng.random((cell_count, 2))
    truth = np.array(regions)[(xy[:, 0] * len(regions)).astype(int)]
    means = np.where(np.arange(GENE_COUNT) // 10 == truth[:, None], fold_change, 1)
    depth = min_depth ** xy[:, [1]] * rng.lognormal(0, 0.2, (cell_count, 1))
    assay = build_assay(rng.poisson(means * depth).astype(np.float32))
    assay.obsm["spatial"], assay.obs["truth"] = 1000 * xy, pd.Categorical(truth.astype(str))
    return assay


def score_run(assay, **settings):
    nc.tl.cosmos(assay, **settings)
    return compute_ari(assay.obs["truth"], assay.obs["cosmos_domain"])


def join_sections(*sections):
    return anndata.concat(dict(enumerate(sections)), label="slide", index_unique="-")


@pytest.mark.slow
@pytest.mark.parametrize("cause", ["shuffled", "depth"])
def test_cosmos_reports_a_tissue_without_pattern(cause):
    if cause == "depth":
        assay = simulate_stripes([0], min_depth=0.15)
    else:
        assay = simulate_stripes(range(4))
        assay.obsm["spatial"] = np.random.default_rng(0).permutation(assay.obsm["spatial"])
    with pytest.warns(nc.CosmosWarning, match="no spatial pattern"):
        nc.tl.cosmos(assay)
    assert assay.obs["cosmos_domain"].nunique() == 1
    for request in ({"n_domains": 3}, {"resolution": 0.5}):
        nc.tl.domains(assay, **request)
        assert assay.obs["cosmos_domain_confidence"].max() == 0


def test_cosmos_finds_weak_regions_under_a_depth_gradient():
    assay = simulate_stripes(range(3), fold_change=1.8, min_depth=0.25)
    assert score_run(assay, n_domains=3) > 0.85


@pytest.mark.slow
@pytest.mark.parametrize("count", [2, 3, 5, 12])
def test_cosmos_counts_clear_regions(count):
    assay = simulate_stripes(range(count), cell_count=250 * max(count, 4))
    assert score_run(assay) > 0.9
    assert assay.obs["cosmos_domain"].nunique() == count


@pytest.mark.parametrize("seed", range(3))
def test_cosmos_finds_few_domains_in_a_small_faint_tissue(seed):
    assay = simulate_stripes(range(2), seed, fold_change=1.4, cell_count=500)
    assert score_run(assay) > 0.6
    assert assay.obs["cosmos_domain"].nunique() in (2, 3)


def test_cosmos_records_the_chosen_or_requested_smoothing():
    scales = []
    for fold_change, smoothing in [(8, None), (1.6, None), (1.6, 4)]:
        assay = simulate_stripes(range(3), fold_change=fold_change)
        nc.tl.cosmos(assay, smoothing=smoothing, preset="averaging")
        scales.append(assay.uns["cosmos"]["smoothing"])
    assert scales[0] < scales[1]
    assert scales[2] == 4


def test_cosmos_is_unharmed_by_a_smooth_nuisance_modality():
    assay = simulate_stripes(range(4), fold_change=2.5)
    kernel = np.exp(-cdist(assay.obsm["spatial"], assay.obsm["spatial"], "sqeuclidean") / 80**2)
    fields = kernel @ np.random.default_rng(0).normal(size=(assay.n_obs, 16))
    tissue = nc.io.join({"rna": assay, "stain": build_assay(fields, list("ABCDEFGHIJKLMNOP"))})
    assert score_run(tissue, n_domains=4) > score_run(assay, n_domains=4) - 0.03
    assert tissue.obs["cosmos_weight_stain"].mean() < 0.25


@pytest.mark.slow
@pytest.mark.parametrize(
    "layout",
    [
        pytest.param([[0], [0], [1], [2]], id="uniform cores"),
        pytest.param([[0, 1], [1, 2]], id="one shared region"),
        pytest.param([[0, 1], [2, 3], [0, 1]], id="no shared region"),
        pytest.param([[0, 1, 2], [3]], id="uniform beside layered"),
    ],
)
def test_section_correction_keeps_regions_of_one_section(layout):
    sections = (simulate_stripes(each, seed, cell_count=600) for seed, each in enumerate(layout))
    count = len(set().union(*layout))
    assert score_run(join_sections(*sections), n_domains=count, section="slide") > 0.9


@pytest.mark.slow
def test_section_correction_links_many_sections():
    sections = [simulate_stripes(range(3), seed, cell_count=150) for seed in range(22)]
    rng = np.random.default_rng(0)
    for section in sections[::2]:
        section.X[:, 60:] += rng.poisson(2, (section.n_obs, GENE_COUNT - 60))
    joined = join_sections(*sections)
    assert score_run(joined, n_domains=3, section="slide", correct_sections=False) < 0.7
    assert score_run(joined, n_domains=3, section="slide") > 0.85


@pytest.fixture(scope="module")
def model():
    tissue = nc.io.join({"rna": simulate_stripes(range(3), cell_count=2000)})
    nc.tl.cosmos(tissue, n_domains=3)
    return tissue


@pytest.mark.slow
@pytest.mark.parametrize("regions", [["0"], ["1", "2"]])
def test_apply_model_reproduces_part_of_its_section(model, regions):
    part = model["rna"][model.obs["truth"].isin(regions).to_numpy()].copy()
    nc.tl.apply_model(part, model)
    assert (part.obs["cosmos_domain"] == model.obs["cosmos_domain"][part.obs_names]).mean() > 0.97


def test_apply_model_assigns_a_rare_structure_of_its_own_section(monkeypatch):
    monkeypatch.setattr("napari_cosmos.core.cosmos.batch_effects.ANCHOR_COUNT", 60)
    assay = simulate_stripes(range(2))
    assay.X[np.argsort(cdist([[250, 500]], assay.obsm["spatial"])[0])[:10], 50:70] += 10
    nc.tl.cosmos(tissue := nc.io.join({"rna": assay}), n_domains=2, preset="averaging")
    nc.tl.apply_model(assay, tissue)
    assert assay.obs["cosmos_domain"].notna().all()


@pytest.mark.parametrize("regions", [[0, 1, 7], [7]])
def test_apply_model_leaves_unseen_regions_unassigned(model, regions):
    assay = simulate_stripes(regions, seed=1)
    with pytest.warns(nc.CosmosWarning, match="have no domain"):
        nc.tl.apply_model(assay, model)
    is_unseen, is_unassigned = assay.obs["truth"] == "7", assay.obs["cosmos_domain"].isna()
    assert is_unassigned[is_unseen].mean() > 0.8
    assert (is_unassigned & ~is_unseen).mean() < 0.02
    assert assay.obs["cosmos_domain_confidence"][is_unassigned].max() == 0


def test_apply_model_tells_a_faint_unseen_region_from_a_shallow_one(model):
    assay = simulate_stripes([0, 1, 2], seed=1, min_depth=0.3)
    nc.tl.apply_model(assay, model)
    assert assay.obs["cosmos_domain"].isna().mean() < 0.02
    is_unseen = (assay.obs["truth"] == "2").to_numpy() & (assay.obsm["spatial"][:, 1] < 500)
    # A mixture of two known regions, like a layer between them.
    assay.X[is_unseen, :10] += np.random.default_rng(0).poisson(2.5, (is_unseen.sum(), 10))
    with pytest.warns(nc.CosmosWarning, match="have no domain"):
        nc.tl.apply_model(assay, model)
    assert assay.obs["cosmos_domain"][is_unseen].isna().mean() > 0.5


@pytest.mark.slow
def test_apply_model_accepts_only_components_of_the_same_fit():
    first, second = (simulate_stripes(range(3), seed) for seed in (0, 1))

    def reduce_assay(assay, fitted_on):
        scores = PCA(20, random_state=0).fit(np.log1p(fitted_on.X)).transform(np.log1p(assay.X))
        reduced = build_assay(scores, [f"PC{number}" for number in range(1, 21)])
        reduced.obs, reduced.obsm["spatial"] = assay.obs.copy(), assay.obsm["spatial"]
        return nc.io.join({"rna": reduced})

    nc.tl.cosmos(trained := reduce_assay(first, first), n_domains=3)
    with pytest.raises(nc.CosmosError, match="fitted to its own cells"):
        nc.tl.apply_model(reduce_assay(second, second), trained)
    for assay in (first, second):
        nc.tl.apply_model(tissue := reduce_assay(assay, first), trained)
        assert compute_ari(tissue.obs["truth"], tissue.obs["cosmos_domain"].cat.codes) > 0.9
