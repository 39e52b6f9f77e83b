"""Several sections in one model, and a model applied to a new section."""

import pickle
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from support import FAST_SETTINGS, INJECTION_STRINGS, compute_ari

import napari_cosmos as nc
from napari_cosmos.cli import main


def simulate_section(seed, *, effect=0.0, n_cells=1500, top=1.0):
    """Simulate per-feature capture rates, and crop to the `top` fraction of the height."""
    tissue, rng = (
        nc.datasets.synthetic_tissue(n_cells, image=False, seed=seed),
        np.random.default_rng(seed),
    )
    for assay in tissue.mod.values():
        rates = np.exp(rng.normal(-effect, effect, assay.n_vars)).clip(max=1)
        assay.X = sp.csr_matrix(rng.binomial(assay.X.toarray().astype(int), rates), dtype="float32")
    height = tissue.obsm["spatial"][:, 1]
    return nc.io.join(tissue, without=tissue.obs_names[height > np.quantile(height, top)])


def score_domains(tissue):
    return compute_ari(tissue.obs["region"], tissue.obs["cosmos_domain"])


@pytest.mark.slow
@pytest.mark.parametrize("top", [1, 0.5], ids=["alike", "one lacks regions"])
def test_cosmos_corrects_a_simulated_batch_effect(top):
    tissue = nc.io.join_sections(
        {"a": simulate_section(0), "b": simulate_section(1, effect=0.7, top=top)}
    )
    nc.tl.cosmos(tissue, n_domains=6, correct_sections=False)
    assert score_domains(tissue) < 0.7
    nc.tl.cosmos(tissue, n_domains=6)
    assert score_domains(tissue) > 0.88


@pytest.mark.slow
def test_overlapping_sections_share_no_edges():
    flipped = simulate_section(1)
    flipped.obsm["spatial"] = flipped.obsm["spatial"].max(axis=0) - flipped.obsm["spatial"]
    tissue = nc.io.join_sections({"a": simulate_section(0), "b": flipped})
    nc.set_sections(tissue, None)
    nc.tl.cosmos(tissue, n_domains=6)
    assert score_domains(tissue) < 0.6
    nc.tl.cosmos(tissue, n_domains=6, section="section", correct_sections=False)
    assert score_domains(tissue) > 0.88
    separate_domains = tissue.obs["cosmos_domain"].copy()
    nc.set_sections(tissue, "section", offsets={"a": (0, 0), "b": (3, 3)})
    nc.tl.domains(tissue, n_domains=6)
    assert compute_ari(separate_domains, tissue.obs["cosmos_domain"]) > 0.999


def test_cosmos_handles_a_single_cell_section():
    tissue = simulate_section(0, n_cells=300)
    tissue.obs["slide"] = ["lone", *["main"] * 299]
    nc.tl.cosmos(tissue, section="slide", preset="paper", n_domains=3, **FAST_SETTINGS)
    assert tissue.obs["cosmos_domain"].notna().all()


@pytest.fixture(scope="module")
def saved_model(tmp_path_factory):
    """Return a result with domains named after their regions, and its model's path."""
    tissue, path = (
        simulate_section(0, n_cells=2500),
        tmp_path_factory.mktemp("model") / "tonsil.cosmos",
    )
    nc.tl.cosmos(tissue, n_domains=6)
    names = pd.crosstab(tissue.obs["cosmos_domain"], tissue.obs["region"]).idxmax(axis=1)
    nc.tl.rename_domains(tissue, names.astype(str).to_dict())
    nc.tl.save_model(tissue, path)
    return tissue, path


@pytest.mark.slow
@pytest.mark.parametrize("top", [1, 0.5], ids=["alike", "lacks regions"])
def test_apply_model_transfers_domain_names(saved_model, top, monkeypatch):
    source, path = saved_model
    new = simulate_section(2, effect=0.5, top=top)
    renamed = nc.io.join({"second": new["protein"], "first": new["rna"][:, ::-1].copy()})
    monkeypatch.setattr("napari_cosmos.core.cosmos.ensemble.Ensemble.train_epochs", None)
    nc.tl.apply_model(renamed, path)
    actual = renamed.obs["cosmos_domain"]
    assert (actual.astype(str) == new.obs["region"].astype(str)).mean() > 0.92
    assert list(actual.cat.categories) == list(source.obs["cosmos_domain"].cat.categories)
    assert list(renamed.uns["cosmos_domain_colors"]) == list(source.uns["cosmos_domain_colors"])
    times = [
        t.obs.groupby("region", observed=True)["cosmos_pseudotime"].median()
        for t in (source, renamed)
    ]
    assert (times[0] - times[1]).abs().max() < 0.1
    np.testing.assert_allclose(renamed.obs.filter(like="_weight_").sum(axis=1), 1, atol=1e-5)


def test_apply_model_reproduces_the_training_embedding(saved_model):
    duplicate = simulate_section(0, n_cells=2500)
    nc.tl.apply_model(duplicate, saved_model[0], correct_sections=False)
    np.testing.assert_allclose(
        duplicate.obsm["X_cosmos_inputs"], saved_model[0].obsm["X_cosmos_inputs"], atol=1e-4
    )
    assert (
        np.corrcoef(duplicate.obsm["X_cosmos"].ravel(), saved_model[0].obsm["X_cosmos"].ravel())[
            0, 1
        ]
        > 0.98
    )
    assert (duplicate.obs["cosmos_domain"] == saved_model[0].obs["cosmos_domain"]).mean() > 0.98


@pytest.mark.parametrize("kind", ["peaks", "normalized", "rna"])
def test_apply_model_accepts_a_saved_result(kind, tmp_path):
    tissue, new = simulate_section(0, n_cells=400), simulate_section(0, n_cells=400)
    for each in (tissue, new):
        each["rna"].uns["cosmos_kind"] = kind
    nc.tl.cosmos(tissue, n_domains=4, n_variable_genes=100, **FAST_SETTINGS)
    nc.tl.rename_domains(tissue, dict(zip("1234", INJECTION_STRINGS, strict=True)))
    nc.write(tissue, tmp_path / "result.h5mu")
    nc.tl.apply_model(new, tmp_path / "result.h5mu", correct_sections=False)
    assert (new.obs["cosmos_domain"] == tissue.obs["cosmos_domain"]).mean() > 0.9


def test_apply_model_accepts_format_1():
    new = nc.datasets.synthetic_tissue(1000, n_genes=60, n_proteins=16, image=False, seed=1)
    nc.tl.apply_model(new, Path(__file__).parents[1] / "data" / "format-1.cosmos")
    assert (new.obs["cosmos_domain"].astype(str) == new.obs["region"].astype(str)).mean() > 0.85


def test_apply_model_rejects_incompatible_sections(saved_model):
    new = simulate_section(2, n_cells=300)
    with pytest.raises(nc.CosmosError, match="needs protein and rna"):
        nc.tl.apply_model(nc.io.join({"rna": new["rna"]}), saved_model[1])
    with pytest.raises(nc.CosmosError, match="lacks 200 of the model's 300"):
        nc.tl.apply_model(nc.io.join(new.mod | {"rna": new["rna"][:, :100].copy()}), saved_model[1])
    with pytest.warns(nc.CosmosWarning, match="lacks 10 of"):
        nc.tl.apply_model(nc.io.join(new.mod | {"rna": new["rna"][:, 10:].copy()}), saved_model[1])
    new["rna"].X = new["rna"].X.log1p()
    with pytest.raises(nc.CosmosError, match="already normalised"):
        nc.tl.apply_model(new, saved_model[1])
    assert "cosmos_domain" not in new.obs


class PicklePayload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("suffix", [".cosmos", ".h5mu"])
def test_apply_model_executes_no_pickle(saved_model, tissue, tmp_path, suffix):
    bare, inside = tmp_path / f"bare{suffix}", tmp_path / f"inside{suffix}"
    bare.write_bytes(payload := pickle.dumps(PicklePayload(tmp_path / "ran")))
    (nc.tl.save_model if suffix == ".cosmos" else nc.write)(saved_model[0], inside)
    with h5py.File(inside, "r+") as file:
        trained = file["model/trained" if suffix == ".cosmos" else "uns/cosmos/trained"]
        del trained["parameters"]
        trained["parameters"] = np.void(payload)
    for path in (bare, inside):
        with pytest.raises(nc.CosmosError):
            nc.tl.apply_model(tissue, path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_run_command_saves_and_applies_a_multi_section_model(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("left", "right", "new")):
        nc.write(simulate_section(seed, effect=0.3 * seed, n_cells=800), f"{name}.h5mu")
    run = "run left.h5mu right.h5mu --sections --n-domains 6 --save-model m.cosmos -o both.h5mu"
    assert main(run.split()) == 0
    assert main(["run", "new.h5mu", "--model", "m.cosmos", "-o", "applied.h5mu"]) == 0
    assert "by a saved model" in capsys.readouterr().out
    both, applied = nc.read("both.h5mu"), nc.read("applied.h5mu")
    assert list(nc.tl.proportions(both).index) == ["left", "right"]
    pooled = pd.concat(
        [each.obs[["region", "cosmos_domain"]] for each in (both, applied)], ignore_index=True
    )
    assert compute_ari(pooled["region"], pooled["cosmos_domain"]) > 0.8

    nc.set_sections(both, None)
    nc.write(both, "stacked.h5ad")
    assert (
        main(["run", "stacked.h5ad", "--section", "section", "--n-domains", "6", "-o", "c.h5mu"])
        == 0
    )
    assert compute_ari(both.obs["cosmos_domain"], nc.read("c.h5mu").obs["cosmos_domain"]) == 1
    assert main(["run", "new.h5mu", "--model", "m.cosmos", "--n-domains", "3", "-o", "x.csv"]) == 1
    assert "--n-domains cannot be set" in capsys.readouterr().err
