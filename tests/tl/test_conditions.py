"""Tests between conditions, their designs, and the cohort of saved results."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from anndata import AnnData

import napari_cosmos as nc
from napari_cosmos.pl.report_sections import build_condition_sections

ANIMALS = [f"M{number}" for number in range(1, 9)]
MEDULLA = {"layer": "Medulla"}


@pytest.fixture
def cohort():
    return nc.datasets.synthetic_cohort(n_cells=200, n_genes=60)


def annotate(tissue, **columns):
    nc.tl.annotate_sections(tissue, pd.DataFrame(columns, ANIMALS))


def test_compare_expression_finds_change_only_in_its_domain(cohort):
    table = nc.tl.compare_expression(cohort, condition="condition", sample="animal", where=MEDULLA)
    changed = table[table["feature"].str.fullmatch(r"Gene\d")]
    assert (changed["fdr"] < 0.05).sum() >= 8
    assert changed["log2_fold_change"].median() == pytest.approx(np.log2(3), abs=0.35)
    assert (table["fdr"] < 0.05).sum() <= len(changed) + 1
    elsewhere = nc.tl.compare_expression(cohort, "condition", where={"layer": "Cortex"})
    assert elsewhere["fdr"].min() > 0.05
    sets = {"changed": list(changed["feature"]), "other": [f"Gene{n}" for n in range(40, 50)]}
    assert nc.tl.gene_sets(cohort, table, sets).index[0] == "changed"
    assert "treated over control" in nc.pl.volcano(table).axes[0].get_xlabel()


def test_compare_expression_of_intensities_matches_paired_linear_model(cohort):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(cohort.n_obs, 3)) + rng.normal(size=(8, 3)).repeat(200, axis=0)
    tissue = nc.io.with_modality(cohort, "scores", AnnData(values, cohort.obs[[]]))
    table = nc.tl.compare_expression(
        tissue, "layer", "animal", groups=("Core", "Cortex"), modalities=["scores"]
    )
    cells = tissue.obs.assign(y=values[:, 1]).query("layer != 'Medulla'")
    means = cells.groupby(["animal", "layer"], observed=True)["y"].mean().reset_index()
    expected = smf.ols("y ~ animal + core", means.assign(core=1 * (means.layer == "Core"))).fit()
    assert table.loc["1 (scores)", "score"] == pytest.approx(expected.tvalues["core"], abs=1e-4)
    assert table.loc["1 (scores)", "p"] == pytest.approx(expected.pvalues["core"], abs=1e-4)


def test_compare_proportions_matches_linear_model_with_covariates(cohort):
    annotate(cohort, age=[3, 9, 4, 7, 5, 8, 2, 6], batch=[1, 2, 3, 1, 2, 3, 1, 2])
    table = nc.tl.compare_proportions(cohort, "condition", key="layer", covariates=["age", "batch"])
    samples = cohort.obs.groupby("animal")[["condition", "age", "batch"]].first()
    count = (cohort.obs["layer"] == "Core").groupby(cohort.obs["animal"]).sum()
    samples["y"] = np.log2((count + 0.5) / (200 - count + 0.5))
    expected = smf.ols("y ~ age + C(batch) + condition", samples).fit()
    term = "condition[T.treated]"
    assert table.loc["Core", "log2_odds_ratio"] == pytest.approx(expected.params[term])
    assert table.loc["Core", "p"] == pytest.approx(expected.pvalues[term])
    points = nc.pl.sample_proportions(table).axes[0].collections[0].get_offsets()
    assert np.reshape(points[:, 1], (4, 3))[:, 2].tolist() == pytest.approx(list(count[:4] / 200))


def test_comparison_takes_the_control_as_reference(cohort):
    annotate(cohort, group=["Case"] * 4 + ["Healthy"] * 4)
    table = nc.tl.compare_proportions(cohort, "group", key="layer")
    assert set(zip(table["tested"], table["reference"], strict=True)) == {("Case", "Healthy")}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"condition": "single"}, "1 sample.* each group needs 2"),
        ({"sample": "condition"}, "each group needs 2"),
        ({"covariates": ["age", "site"]}, "confounded with 'site':"),
        ({"covariates": "layer"}, "'layer' needs one value"),
        ({"condition": "layer"}, "groups must be"),
        ({"min_cells": 1000}, "min_cells=1000"),
    ],
)
@pytest.mark.filterwarnings("ignore::napari_cosmos.CosmosWarning")
def test_comparison_refuses_invalid_design(cohort, options, message):
    annotate(cohort, single=list("abbbbbbb"), site=list("xxyyzzzz"), age=[3, 9, 4, 7, 5, 8, 2, 6])
    with pytest.raises(nc.CosmosError, match=message):
        nc.tl.compare_expression(cohort, **{"condition": "condition"} | options)


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_annotate_sections_reads_table_as_users_save_it(cohort, tmp_path, separator):
    rows = [("Sex", "Mouse", "Age"), *((s, f" m{n}", n) for n, s in enumerate("FMFMFMFMF", 1))]
    lines = [separator.join(map(str, row)) for row in (*rows, ("F", "M10", "unknown"))]
    (path := tmp_path / "mice.csv").write_text("\n".join(["Study 4", "", *lines, lines[1], ""]))
    nc.tl.annotate_sections(cohort, path)
    first = cohort.obs.groupby("animal").first()
    assert (list(first["Sex"]), list(first["Age"])) == (list("FMFMFMFM"), list(range(1, 9)))


@pytest.mark.parametrize(
    ("index", "message"), [(ANIMALS[1:], "no row for .* M1"), ([*ANIMALS, "M2"], "different rows")]
)
def test_annotate_sections_refuses_ambiguous_table(cohort, index, message):
    with pytest.raises(nc.CosmosError, match=message):
        nc.tl.annotate_sections(cohort, pd.DataFrame({"age": range(len(index))}, index))
    assert "age" not in cohort.obs


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_read_cohort_gives_the_results_of_the_cells(cohort, tmp_path, workers):
    for name in ANIMALS:
        cohort["rna"][cohort.obs["animal"] == name].write(tmp_path / f"{name}.h5ad")
    summed = nc.read_cohort(tmp_path, "layer", workers=workers)
    assert summed.shape == (24, 60)
    for compare, options in (
        (nc.tl.compare_expression, {"where": MEDULLA}),
        (nc.tl.compare_proportions, {"key": "layer"}),
    ):
        actual = compare(summed, "condition", "sample", **options)
        expected = compare(cohort, "condition", "animal", **options)
        assert sorted(actual["p"]) == pytest.approx(sorted(expected["p"]))


def test_read_cohort_refuses_domains_of_separate_runs(trained, tmp_path):
    nc.tl.keep_run(trained, "first")
    for name in "ab":
        nc.write(trained, tmp_path / f"{name}.h5mu")
    for key in ("cosmos_domain", nc.tl.runs(trained)["first"]):
        with pytest.raises(nc.CosmosError, match="trained alone"):
            nc.read_cohort(tmp_path, key, workers=1)


def test_report_compares_conditions(cohort, tmp_path):
    nc.pl.report(cohort, tmp_path / "report.html", condition="condition")
    page = (tmp_path / "report.html").read_text()
    assert "Gene1 (rna)" in page.partition("Expression by condition")[2]
    assert "rna_counts" in page.partition("Spatially variable features")[2]


def test_comparison_pools_the_sections_of_a_patient_by_default(cohort):
    annotate(cohort, patient=list("aabbccdd"), group=list("xxxxyyyy"), donor=["one"] * 8)
    samples = nc.tl.compare_proportions(cohort, "group", key="layer").attrs["samples"]
    assert [each["sample"] for each in samples] == list("abcd")


@pytest.mark.parametrize("feature_count", [1, 2])
def test_compare_expression_keeps_the_change_of_a_small_panel(cohort, feature_count):
    rates = np.where(cohort.obs["condition"] == "treated", 8, 2)[:, None]
    counts = np.random.default_rng(0).poisson(rates, (cohort.n_obs, feature_count))
    tissue = nc.io.with_modality(cohort, "virus", AnnData(counts, cohort.obs[[]]))
    table = nc.tl.compare_expression(tissue, "condition", modalities=["virus"])
    np.testing.assert_allclose(table["log2_fold_change"], 2, atol=0.15)


def test_annotate_sections_does_not_match_row_numbers(cohort):
    cohort.obs["slide"] = cohort.obs["animal"].cat.codes
    nc.set_sections(cohort, "slide")
    table = pd.DataFrame({"Slide": range(7, -1, -1), "age": range(17, 9, -1), "note": ""})
    nc.tl.annotate_sections(cohort, table := table.sort_values("age").iloc[[1, 0, *range(2, 8)]])
    assert list(cohort.obs["age"]) == list(cohort.obs["slide"] + 10)
    with pytest.raises(nc.CosmosError, match="both the index and number"):
        nc.tl.annotate_sections(cohort, table.rename(columns={"Slide": "number"}))


def test_report_compares_each_condition_with_the_reference(cohort):
    annotate(cohort, dose=["high"] * 3 + ["low"] * 3 + ["vehicle"] * 2)
    tissue = nc.io.join(cohort["rna"][:, :2].copy())
    tissue.obs = cohort.obs
    assert [each.title for each in build_condition_sections(tissue, "dose", "animal")] == [
        f"Expression by dose: {level} over vehicle" for level in ("high", "low")
    ]
