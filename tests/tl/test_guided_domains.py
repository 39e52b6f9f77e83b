from copy import deepcopy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely
from sklearn.metrics import adjusted_rand_score
from support import build_assay, build_square_grid

import napari_cosmos as nc
from napari_cosmos.core.errors import CosmosError, CosmosWarning
from napari_cosmos.core.guided import features
from napari_cosmos.operations.operation import get_operation

SIDE, NAMES = 28, ["cortex", "Medulla", "capsule", "fat"]
OUTPUTS = ["cosmos_domain", "cosmos_domain_confidence"]
FORMAT_DIRECTORY = Path(__file__).parents[1] / "data"


def build_stripes(seed=0):
    """Return four vertical stripes, each 7 cells wide with its own marker genes."""
    xy, rng = build_square_grid(SIDE), np.random.default_rng(seed)
    stripes = (xy[:, 0] // 7).astype(int)
    rates = np.where(np.arange(40) % 4 == stripes[:, None], 6, 3)
    assay = build_assay(rng.poisson(rates).astype(np.float32))
    assay.obsm["spatial"] = xy
    tissue = nc.io.join({"rna": assay})
    tissue.obs["truth"] = np.array(NAMES)[stripes]
    return tissue


def draw_strokes(names=NAMES, y=4):
    return {name: shapely.box(x := 7 * NAMES.index(name) + 2, y, x + 2, y + 2) for name in names}


def compute_accuracy(tissue):
    return (tissue.obs["cosmos_domain"].astype(str) == tissue.obs["truth"]).mean()


@pytest.fixture(scope="module")
def stripes_update():
    return get_operation(nc.tl.cosmos).compute(build_stripes(), n_domains=2, preset="averaging")


@pytest.fixture
def stripes(stripes_update):
    deepcopy(stripes_update).commit(tissue := build_stripes())
    return tissue


def test_fit_guided_domains_extends_strokes_to_their_regions(stripes):
    unguided = stripes.obs["cosmos_domain"]
    nc.tl.fit_guided_domains(stripes, draw_strokes())
    assert compute_accuracy(stripes) > 0.95
    assert list(stripes.obs["cosmos_domain"].cat.categories) == NAMES
    assert stripes.obs["cosmos_annotation"].value_counts().tolist() == [9] * 4
    assert stripes.obs[nc.tl.runs(stripes)["unguided"]].equals(unguided)
    assert np.isnan(stripes.uns["cosmos"]["guided"]["accuracy"])


def test_fit_guided_domains_gives_one_result_for_each_form_order_and_history(stripes):
    other = stripes[np.random.default_rng(0).permutation(stripes.n_obs)].copy()
    nc.tl.fit_guided_domains(stripes, draw_strokes())
    expected = stripes.obs[OUTPUTS].astype({"cosmos_domain": str})
    other.obs["partial"] = stripes.obs["cosmos_annotation"].astype(object).fillna("")
    series = stripes.obs["cosmos_annotation"].dropna().astype(str)[::-1]
    for annotations in series, "partial", draw_strokes(NAMES[::-1]):
        nc.tl.fit_guided_domains(other, draw_strokes(NAMES[:2], y=20))
        nc.tl.fit_guided_domains(other, annotations)
        actual = other.obs.loc[expected.index, OUTPUTS].astype({"cosmos_domain": str})
        pd.testing.assert_frame_equal(actual, expected, check_exact=True)
    assert list(nc.tl.runs(other)) == ["unguided"]


def test_fit_guided_domains_keeps_wrong_annotation_and_reports_it_in_accuracy(stripes):
    strokes = {n: a | draw_strokes(y=20)[n] for n, a in draw_strokes().items()}
    nc.tl.fit_guided_domains(stripes, strokes)
    assert stripes.uns["cosmos"]["guided"]["accuracy"] == 1
    wrong = draw_strokes(y=12)["cortex"]
    nc.tl.fit_guided_domains(stripes, strokes | {"fat": strokes["fat"] | wrong})
    assert set(stripes.obs.loc[nc.tl.select(stripes, wrong), "cosmos_domain"]) == {"fat"}
    # Leaving out single cells would let the wrong stroke confirm itself.
    record = stripes.uns["cosmos"]["guided"]
    assert record["stroke_count"] == 9
    assert 0.6 < record["accuracy"] <= 8 / 9


def test_fit_guided_domains_has_low_confidence_in_unannotated_regions(stripes):
    nc.tl.fit_guided_domains(stripes, draw_strokes(NAMES[:2]))
    medians = stripes.obs.groupby("truth")["cosmos_domain_confidence"].median()
    assert medians[NAMES[:2]].min() > 0.75
    assert medians[NAMES[2:]].max() < 0.3
    suggested = nc.tl.suggest_annotations(stripes, 2)
    assert set(stripes.obs.loc[suggested.index, "truth"]) == set(NAMES[2:])
    assert np.array_equal(suggested[["x", "y"]], nc.coordinates(stripes, suggested.index))


def test_fit_guided_domains_divides_unannotated_tissue_into_n_domains(stripes):
    nc.tl.fit_guided_domains(stripes, draw_strokes(["Medulla"]), n_domains=4)
    domains = stripes.obs["cosmos_domain"]
    assert list(domains.cat.categories) == ["Medulla", "1", "2", "3"]
    assert adjusted_rand_score(stripes.obs["truth"], domains) > 0.9
    assert (domains[stripes.obs["truth"] == "Medulla"] == "Medulla").mean() > 0.9


def test_correct_locally_changes_only_similar_cells_near_stroke(stripes):
    nc.tl.fit_guided_domains(stripes, draw_strokes())
    nc.tl.merge_domains(stripes, ["cortex", "Medulla"])
    before, stroke = stripes.obs["cosmos_domain"].astype(str), draw_strokes(["Medulla"])
    with pytest.warns(CosmosWarning, match="kept as the run 'curated'"):
        nc.tl.fit_guided_domains(stripes, draw_strokes(["Medulla"], y=22), correct_locally=True)
    nc.tl.fit_guided_domains(stripes, stroke, correct_locally=True)
    is_changed = stripes.obs["cosmos_domain"].astype(str) != before
    assert is_changed.sum() > 40
    assert (stripes.obs["truth"][is_changed] == "Medulla").mean() > 0.9
    assert nc.coordinates(stripes)[is_changed, 1].max() <= 16
    assert list(nc.tl.runs(stripes)) == ["unguided", "curated"]
    nc.tl.clear_annotations(stripes)
    assert stripes.obs["cosmos_domain"].astype(str).equals(before)
    assert "cosmos_annotation" not in stripes.obs


def test_fit_guided_domains_guides_other_section_and_saved_model(stripes, tmp_path):
    nc.tl.fit_guided_domains(stripes, draw_strokes())
    nc.tl.save_model(stripes, tmp_path / "guided.cosmos")
    nc.tl.apply_model(other := build_stripes(1), tmp_path / "guided.cosmos")
    assert compute_accuracy(other) > 0.9

    mirrored = build_stripes(1)
    mirrored.obsm["spatial"] = SIDE - nc.coordinates(mirrored)
    joined = nc.io.join_sections({"a": build_stripes(), "b": mirrored})
    nc.tl.cosmos(joined, n_domains=2, preset="averaging")
    first = joined.obs["truth"][: SIDE**2]
    nc.tl.fit_guided_domains(joined, first.groupby(first, observed=True).sample(5, random_state=0))
    assert compute_accuracy(joined[SIDE**2 :]) > 0.9


@pytest.mark.parametrize("suffix", [".h5mu", ".h5ad"])
def test_fit_guided_domains_repeats_from_saved_result(stripes, tmp_path, suffix):
    nc.tl.fit_guided_domains(stripes, draw_strokes())
    nc.write(stripes, path := tmp_path / f"result{suffix}")
    nc.tl.fit_guided_domains(opened := nc.read(path), "cosmos_annotation")
    pd.testing.assert_frame_equal(
        opened.obs[OUTPUTS], stripes.obs[OUTPUTS], check_categorical=False, check_index_type=False
    )
    assert list(nc.tl.runs(opened)) == ["unguided"]


@pytest.mark.parametrize("name", ["format-1.h5mu", "format-2.h5mu"])
def test_fit_guided_domains_accepts_results_of_earlier_formats(name):
    tissue = nc.read(FORMAT_DIRECTORY / name)
    domains = tissue.obs["cosmos_domain"].astype(str)
    nc.tl.fit_guided_domains(tissue, domains[::3])
    assert (tissue.obs["cosmos_domain"].astype(str) == domains).mean() > 0.8


def test_fit_guided_domains_reuses_features_until_embedding_changes(stripes, monkeypatch):
    calls, compute = [], features.compute_features
    monkeypatch.setattr(features, "compute_features", lambda *a: calls.append(1) or compute(*a))
    for y in 4, 20:
        nc.tl.fit_guided_domains(stripes, draw_strokes(y=y))
    assert len(calls) == 1
    stripes.obsm["X_cosmos"][5] += 1
    nc.tl.fit_guided_domains(stripes, draw_strokes())
    assert len(calls) == 2


def test_fit_guided_domains_names_integer_labels_and_skips_unknown_cells(stripes):
    annotations = pd.Series({"c0001": 1, "c0700": 2, "c0002": np.nan, "other": 3})
    with pytest.warns(CosmosWarning, match="such as 'other'"):
        nc.tl.fit_guided_domains(stripes, annotations)
    assert list(stripes.obs["cosmos_domain"].cat.categories) == ["1", "2"]


@pytest.mark.parametrize(
    ("annotations", "options", "message"),
    [
        ({}, {}, "is empty"),
        (pd.Series({"c0001": None, "c0002": " "}), {}, "is empty"),
        ({"a": ["c0001"], "b": []}, {}, r"\['b'\] selects no cells"),
        ({"": ["c0001"]}, {}, "has no name"),
        ({"a": ["c0001"], "b": ["c0001", "c0002"]}, {}, "'c0001' is both 'a' and 'b'"),
        (pd.Series(["a", "b"], ["c0001", "c0001"]), {}, "two names"),
        (pd.Series(["a", "b"]), {}, "look like 'c0000'"),
        ("absent", {}, "no column 'absent'"),
        (["c0001"], {}, "not list"),
        (draw_strokes(), {"n_domains": 3}, "the 4 annotated names"),
        (draw_strokes(), {"n_domains": 5, "correct_locally": True}, "excludes"),
    ],
)
def test_fit_guided_domains_refuses_bad_annotations_unchanged(
    stripes, annotations, options, message
):
    obs, keys = stripes.obs.copy(), set(stripes.uns)
    with pytest.raises(CosmosError, match=message):
        nc.tl.fit_guided_domains(stripes, annotations, **options)
    assert stripes.obs.equals(obs)
    assert set(stripes.uns) == keys


def test_fit_guided_domains_reports_invalid_entries_of_mapping(stripes):
    with pytest.raises(CosmosError, match="has no name"):
        nc.tl.fit_guided_domains(stripes, {None: ["c0000"], "a": ["c0700"]})
    with pytest.raises(CosmosError, match="as a Series"):
        nc.tl.fit_guided_domains(stripes, {"c0000": 1, "c0700": 2})
    with pytest.warns(CosmosWarning, match="1 cells of .* left out"):
        nc.tl.fit_guided_domains(stripes, {"a": ["c0000", "unknown"], "b": ["c0700"]})


def test_fit_guided_domains_requires_embedding():
    with pytest.raises(CosmosError, match=r"run nc\.tl\.cosmos first"):
        nc.tl.fit_guided_domains(build_stripes(), draw_strokes())


def test_write_protects_annotations_that_tissue_lacks(stripes, tmp_path):
    nc.tl.fit_guided_domains(stripes, draw_strokes())
    other = stripes.copy()
    nc.write(stripes, tmp_path / "result.h5mu")
    nc.tl.fit_guided_domains(other, draw_strokes(y=20))
    with pytest.raises(CosmosError, match="annotations"):
        nc.write(other, tmp_path / "result.h5mu")
