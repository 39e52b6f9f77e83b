"""The tutorials' code runs unchanged, and gives the documented results."""

import re
from pathlib import Path

import pytest
from support import compute_ari, compute_label_accuracy

import napari_cosmos as nc

DOCS = Path(__file__).parents[1] / "docs"


@pytest.fixture
def run_tutorial(tmp_path, monkeypatch):
    def run_tutorial(topic):
        page = (DOCS / f"tutorial-{topic}.md").read_text(encoding="utf-8")
        assert all((DOCS / name).is_file() for name in re.findall(r"\]\(([\w.-]+)[#)]", page))
        monkeypatch.chdir(tmp_path)
        exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), variables := {})
        return variables

    return run_tutorial


def test_domains_tutorial_recovers_regions(run_tutorial):
    obs = run_tutorial("domains")["reopened"].obs
    assert compute_ari(obs["region"], obs["cosmos_domain"]) > 0.8
    assert (obs["region"][obs["cosmos_domain"] == "T zone"] == "T zone").mean() > 0.9
    assert obs["cosmos_domain"][obs["cosmos_pseudotime"].idxmin()] == "T zone"
    assert {path.name for path in Path().glob("*.pdf")} == {"weights.pdf", "domains.pdf"}


def test_regions_tutorial_round_trips_geojson(run_tutorial):
    variables = run_tutorial("regions")
    cells = nc.tl.select(variables["tissue"], "centre")
    assert (variables["tissue"].obs["region"][cells] == "Germinal centre").mean() > 0.9
    assert variables["markers"]["fdr"].iloc[0] < 0.001
    assert list(nc.tl.select(variables["fresh"], "centre")) == list(cells)


def test_projection_tutorial_labels_cells_and_reports_imputation(run_tutorial):
    variables = run_tutorial("projection")
    assert compute_label_accuracy(nc.read("result.h5mu")) > 0.9
    assert variables["gene"].split()[0] not in variables["tissue"]["tissue"].var_names
    page = Path("report.html").read_text(encoding="utf-8")
    assert f'<img alt="{variables["gene"]}"' in page
    assert "mean confidence" in page


@pytest.mark.slow
def test_guided_tutorial_names_the_regions(run_tutorial):
    other = run_tutorial("guided")["other"]
    saved = nc.read("guided.h5mu")
    assert saved.obs["cosmos_annotation"].count() <= 100
    for obs in saved.obs, other.obs:
        assert (obs["cosmos_domain"].astype(str) == obs["region"].astype(str)).mean() > 0.85


def test_cohort_tutorial_finds_the_change_only_in_the_medulla(run_tutorial):
    variables = run_tutorial("cohort")
    found = {name: set(t["feature"][t["fdr"] < 0.05]) for name, t in variables["tables"].items()}
    assert len(found["Medulla"] & {f"Gene{index}" for index in range(10)}) > 5
    assert found["Cortex"] == set()
    assert variables["proportions"]["fdr"].min() > 0.05
