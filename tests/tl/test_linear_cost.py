"""Work and memory grow linearly with regions and labels. Nothing here is timed."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import shapely
from support import build_square_grid, build_tissue_at

import napari_cosmos as nc
from napari_cosmos.core.statistics.ranks import Scores
from napari_cosmos.pl import html_report


def add_each_region(tissue, _):
    for name, region in nc.tl.regions(tissue).items():
        nc.tl.add_region(tissue, f"{name} copy", region)


def export_and_import(tissue, directory):
    nc.io.write_regions(tissue, directory / "regions.geojson")
    nc.tl.set_regions(tissue, nc.io.read_regions(tissue, directory / "regions.geojson"))


OPERATIONS = {
    "add": add_each_region,
    "agreement": lambda tissue, _: nc.tl.region_agreement(tissue, "side"),
    "summaries": lambda tissue, _: [nc.tl.summarize(tissue, n) for n in nc.tl.regions(tissue)],
    "geojson": export_and_import,
    "report": lambda tissue, directory: nc.pl.report(tissue, directory / "report.html"),
}


def make_tissue(region_count):
    tissue = build_tissue_at(build_square_grid(12))
    tissue.obs["side"] = ["a", "b"] * 72
    centers = shapely.points(np.random.default_rng(0).uniform(2, 9, (region_count, 2)))
    areas = shapely.buffer(centers, 2)
    nc.tl.set_regions(tissue, {f"region {index}": area for index, area in enumerate(areas)})
    return tissue


@pytest.mark.slow
@pytest.mark.parametrize("operation", OPERATIONS)
def test_region_operations_parse_a_linear_amount_of_json(operation, monkeypatch, tmp_path):
    lengths, loads = [], json.loads
    monkeypatch.setattr(json, "loads", lambda s, **kw: lengths.append(len(s)) or loads(s, **kw))
    totals = []
    for region_count in (3, 30):
        tissue = make_tissue(region_count)
        lengths.clear()
        OPERATIONS[operation](tissue, tmp_path)
        totals.append(sum(lengths))
    assert 0 < totals[1] < 12 * totals[0]


def test_region_cache_is_isolated_between_tissues():
    first, second = make_tissue(2), make_tissue(3)
    nc.tl.add_region(first, "cells", list(first.obs_names[:4]))
    nc.tl.regions(first)["cells"].clear()
    assert len(nc.tl.regions(second)) == 3
    assert nc.tl.regions(first)["cells"] == list(first.obs_names[:4])


def test_report_ranks_the_features_once(monkeypatch, tmp_path):
    calls, from_values = [], Scores.from_values
    monkeypatch.setattr(Scores, "from_values", lambda *a: calls.append(a) or from_values(*a))
    nc.pl.report(make_tissue(5), tmp_path / "report.html")
    assert len(calls) == 1


def make_labeled_tissue(label_count):
    tissue = build_tissue_at(build_square_grid(50))
    tissue.obs["stabmap_type"] = pd.Categorical(np.arange(2500) % label_count).map("type {}".format)
    return tissue


@pytest.mark.slow
def test_report_memory_is_linear_in_labels(tmp_path):
    nc.pl.report(make_labeled_tissue(2), tmp_path / "imports.html")
    peaks = []
    for label_count in (30, 120):
        tissue = make_labeled_tissue(label_count)
        tracemalloc.start()
        try:
            nc.pl.report(tissue, tmp_path / f"{label_count}.html")
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert peaks[1] < 4 * peaks[0]
    assert "The 91 rarest of 120 labels are pooled" in (tmp_path / "120.html").read_text()


def test_report_pooling_keeps_the_contacts_of_frequent_labels():
    tissue = make_labeled_tissue(40)
    axes = html_report._build_contact_section(tissue, "stabmap_type").figure.axes[0]
    names = [text.get_text() for text in axes.get_yticklabels()][:-1]
    expected = nc.tl.contacts(tissue, "stabmap_type").pivot(columns="neighbour", values="z")
    np.testing.assert_allclose(axes.images[0].get_array()[:-1, :-1], expected.loc[names, names])


def test_contacts_figure_has_a_bounded_size():
    tables = (nc.tl.contacts(make_labeled_tissue(count), "stabmap_type") for count in (50, 150))
    np.testing.assert_array_equal(*(nc.pl.contacts(table).get_size_inches() for table in tables))
