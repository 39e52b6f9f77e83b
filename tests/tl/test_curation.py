from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.manifold import trustworthiness
from support import FAST_SETTINGS, RESULTS, compute_ari

import napari_cosmos as nc
from napari_cosmos.data.hidden_labels import get_hidden_labels
from napari_cosmos.tl import embedding_layout

DOMAIN = "cosmos_domain"


def get_label_state(tissue, key=DOMAIN):
    colors = dict(zip(tissue.obs[key].cat.categories, tissue.uns[f"{key}_colors"], strict=True))
    return tissue.obs[key].astype(str).tolist(), colors


def test_undo_reverts_edits_and_colors_in_order(trained):
    states = [get_label_state(trained)]
    nc.tl.rename_domains(trained, {1: "Cortex"})
    states.append(get_label_state(trained))
    nc.tl.merge_domains(trained, ["3", "2"], name="Deep")
    states.append(get_label_state(trained))
    left = trained.obsm["spatial"][:, 0] < np.median(trained.obsm["spatial"][:, 0])
    nc.tl.split_domain(trained, "Deep", by=left)
    labels, colors = get_label_state(trained)
    old = pd.Series(states[0][0])
    expected = old.replace({"1": "Cortex", "2": "Deep", "3": "Deep"})
    assert labels == expected.mask((expected == "Deep") & left, "Deep.2").tolist()
    assert (colors["Cortex"], colors["Deep"]) == (states[0][1]["1"], states[0][1]["3"])
    assert len(set(colors.values())) == 5
    for earlier in reversed(states):
        nc.tl.undo(trained)
        assert get_label_state(trained) == earlier
    nc.tl.domains(trained, n_domains=3)
    assert nc.tl.runs(trained) == {}


def test_split_domain_accepts_any_column_and_embedding(tissue):
    tissue.obs["cluster"], truth = 7, tissue.obs["region"] == "Stroma"
    tissue["rna"].obsm["X_pca"] = np.random.default_rng(0).normal(truth * 9.0, 1, (3, 400)).T
    nc.tl.split_domain(tissue, 7, key="cluster", embedding="rna:X_pca")
    assert compute_ari(truth, tissue.obs["cluster"]) == 1
    nc.tl.pseudotime(tissue, root_in={"region": "Stroma"}, embedding="rna:X_pca")
    times = tissue.obs["rna:X_pca_pseudotime"]
    assert times[truth].max() < times[~truth].min()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda t: nc.tl.rename_domains(t, {"1": "2"}), "names={'1': '2'} duplicates"),
        (lambda t: nc.tl.rename_domains(t, {"1": " "}), "name must not be empty"),
        (lambda t: nc.tl.merge_domains(t, ["1", "9"]), "no label '9'"),
        (lambda t: nc.tl.merge_domains(t, ["1"]), "at least two"),
        (
            lambda t: nc.tl.split_domain(t, "1", by={DOMAIN: "2"}),
            "some cells of label='1', but not all",
        ),
        (nc.tl.undo, "nothing to undo"),
        (lambda t: nc.tl.restore_run(t, "x"), "no run 'x'"),
    ],
)
def test_invalid_edit_preserves_labels(trained, edit, message):
    before = get_label_state(trained)
    with pytest.raises(nc.CosmosError, match=message):
        edit(trained)
    assert get_label_state(trained) == before


@pytest.mark.slow
@pytest.mark.parametrize(
    "rerun",
    [lambda t: nc.tl.domains(t, n_domains=1), lambda t: nc.tl.cosmos(t, seed=1, **FAST_SETTINGS)],
)
def test_new_run_backs_up_curated_domains_after_reopening(trained, tmp_path, rerun):
    nc.tl.rename_domains(trained, {"1": "L2/3"})
    nc.write(trained, tmp_path / "r.h5mu")
    with pytest.warns(nc.CosmosWarning, match="kept as the run 'curated'"):
        rerun(reopened := nc.read(tmp_path / "r.h5mu"))
    assert "L2/3" not in get_label_state(reopened)[1]
    nc.write(reopened, tmp_path / "s.h5mu")
    nc.tl.restore_run(reopened := nc.read(tmp_path / "s.h5mu"), "curated")
    assert get_label_state(reopened) == get_label_state(trained)
    np.testing.assert_array_equal(reopened.obsm["X_cosmos"], trained.obsm["X_cosmos"])
    rerun(reopened)
    assert list(nc.tl.runs(reopened)) == ["curated"]


def test_runs_are_compared_restored_and_removed(trained):
    both = trained.obs[RESULTS].copy()
    nc.tl.keep_run(trained, "RNA/protein")
    nc.tl.cosmos(trained, n_domains=4, modalities=["rna"], **FAST_SETTINGS)
    table = nc.tl.agreement(trained, DOMAIN, nc.tl.runs(trained)["RNA/protein"])
    assert table.shape == (4, 5)
    assert table.attrs["ari"] == pytest.approx(compute_ari(both[DOMAIN], trained.obs[DOMAIN]))
    nc.tl.restore_run(trained, "RNA/protein")
    pd.testing.assert_frame_equal(trained.obs[RESULTS], both)
    nc.tl.remove_run(trained, "RNA/protein")
    assert not [key for key in (*trained.obs, *trained.obsm, *trained.uns) if "_run" in key]


def test_read_loads_format_1_regions_and_runs():
    for suffix in ("h5mu", "h5ad"):
        tissue = nc.read(Path(__file__).parents[1] / "data" / f"format-1-curated.{suffix}")
        assert list(nc.tl.regions(tissue)) == ["box", "L2/3"]
        assert list(nc.tl.select(tissue, "L2/3")) == list(nc.tl.select(tissue, {DOMAIN: "Cortex"}))
        nc.tl.restore_run(tissue, "first")
        assert list(tissue.obs[DOMAIN].cat.categories) == ["1", "2", "3"]


@pytest.mark.slow
def test_umap_preserves_neighbors_and_is_cleared_by_a_new_run(trained, monkeypatch):
    monkeypatch.setattr(embedding_layout, "MAX_CELL_COUNT", 250)
    nc.tl.umap(trained)
    assert trustworthiness(trained.obsm["X_cosmos"], trained.obsm["X_cosmos_umap"]) > 0.9
    nc.tl.cosmos(trained, **FAST_SETTINGS)
    with pytest.raises(nc.CosmosError, match="no UMAP"):
        nc.pl.umap(trained)


def test_order_colors_and_hidden_labels_are_saved_and_undone(trained, tmp_path):
    labels, colors = get_label_state(trained)
    nc.tl.hide_domains(trained, [2, "4"])
    nc.tl.recolor_domains(trained, {1: "red"})
    nc.tl.reorder_domains(trained, ["5", "3"])
    nc.write(trained, tmp_path / "edited.h5mu")
    for tissue in (trained, nc.read(tmp_path / "edited.h5mu")):
        assert list(tissue.obs[DOMAIN].cat.categories) == list("53124")
        assert get_label_state(tissue) == (labels, colors | {"1": "#ff0000"})
        assert get_hidden_labels(tissue) == {DOMAIN: ["2", "4"]}
    for _ in range(3):
        nc.tl.undo(trained)
    assert list(trained.obs[DOMAIN].cat.categories) == list("12345")
    assert (get_label_state(trained), get_hidden_labels(trained)) == ((labels, colors), {})


def test_hidden_labels_follow_renames_and_merges_until_reclustering(trained):
    nc.tl.hide_domains(trained, ["1", "2", "3", "4"])
    nc.tl.rename_domains(trained, {"1": "5", "5": "1"})
    nc.tl.merge_domains(trained, ["2", "3"], name="Deep")
    nc.tl.merge_domains(trained, ["4", "1"])
    assert get_hidden_labels(trained) == {DOMAIN: ["5", "Deep"]}
    with pytest.warns(nc.CosmosWarning, match="kept"):
        nc.tl.domains(trained, n_domains=4)
    assert get_hidden_labels(trained) == {}


@pytest.mark.filterwarnings("ignore::napari_cosmos.CosmosWarning")
def test_reclustering_keeps_the_order_of_unchanged_domains(trained):
    nc.tl.reorder_domains(trained, list("53412"))
    before = trained.obs[DOMAIN].copy()
    nc.tl.domains(trained, n_domains=6)
    after = trained.obs[DOMAIN]
    origins = [before[after == label].mode()[0] for label in after.cat.categories]
    assert list(dict.fromkeys(origins)) == list("53412")


@pytest.mark.parametrize(
    ("edit", "argument", "message"),
    [
        (nc.tl.recolor_domains, {"1": "reddish"}, "colors.*reddish"),
        (nc.tl.recolor_domains, {"9": "red"}, "no label '9'"),
        (nc.tl.reorder_domains, ["2", 2], "order=.*more than once"),
        (nc.tl.reorder_domains, "21", "no label '21'"),
        (nc.tl.hide_domains, ["9"], "no label '9'"),
    ],
)
def test_label_edits_reject_invalid_arguments(trained, edit, argument, message):
    with pytest.raises(nc.CosmosError, match=message):
        edit(trained, argument)
