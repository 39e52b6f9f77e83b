"""Deconvolution through the command line, a sample sheet and the report."""

import pandas as pd
import pytest
from spot_cases import make_spot_case

import napari_cosmos as nc
from napari_cosmos.cli import main
from napari_cosmos.pipeline.batch.rows import build_run_config
from napari_cosmos.pipeline.batch.sheet import read_rows


@pytest.fixture
def spots(tmp_path, monkeypatch):
    spots, reference, _ = make_spot_case()
    monkeypatch.chdir(tmp_path)
    spots.write("spots.h5ad")
    reference.write("atlas.h5ad")
    return spots


def test_deconvolve_command_matches_api_and_is_reported(spots, tmp_path, capsys):
    options = "--reference atlas.h5ad --label type --observations bins -o out.h5mu"
    assert main(["deconvolve", "spots.h5ad", *options.split()]) == 0
    assert "Estimated the fractions" in capsys.readouterr().out
    nc.tl.deconvolve_spots(spots, {"atlas": "atlas.h5ad"}, label="type")
    result = nc.read("out.h5mu")
    expected = spots.obsm["fractions_type"]
    assert result.obsm["fractions_type"].to_numpy() == pytest.approx(expected.to_numpy(), abs=1e-5)
    assert nc.pp.detect_observation_unit(result).name == "bins"
    assert main(["report", "out.h5mu", "-o", "report.html"]) == 0
    assert "Fractions of type" in (tmp_path / "report.html").read_text()


def test_sheet_gives_shared_columns_to_both_methods(spots, tmp_path):
    row = {"sample": "a", "files": "spots.h5ad", "method": "cosmos, Deconvolve", "device": "cpu"}
    pd.DataFrame([row | {"reference": "atlas.h5ad", "label": "type"}]).to_csv("s.csv", index=False)
    groups = build_run_config(read_rows(tmp_path / "s.csv")[0], tmp_path, 1).groups
    expected = {"reference": [str(tmp_path / "atlas.h5ad")], "label": "type", "device": "cpu"}
    assert (groups["deconvolve"], groups["cosmos"]) == (expected, {"device": "cpu"})
    assert "stabmap" not in groups
