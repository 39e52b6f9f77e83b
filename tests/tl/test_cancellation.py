"""The analyses report progress, which is where a job can be cancelled."""

import numpy as np
import pytest

import napari_cosmos as nc
from napari_cosmos.core.progress import CancelledError, progress_callback


def fit_curve(tissue):
    return nc.tl.principal_curve(tissue, {"region": "Stroma"})


def prepare_call(tissue, name):
    tissue.obs["x"] = tissue.obsm["spatial"][:, 0]
    nc.tl.set_regions(tissue, {label: {"region": label} for label in ("Mantle", "Stroma")})
    markers = nc.tl.markers(tissue, "Mantle")
    if name == "contacts":
        tissue.obs["slide"] = ["a", "b"] * 200
        nc.set_sections(tissue, "slide")
    return {
        "markers": lambda: nc.tl.markers(tissue, "Mantle"),
        "domain_markers": lambda: nc.tl.domain_markers(tissue, "region"),
        "associated_features": lambda: nc.tl.associated_features(tissue, "x"),
        "trends": lambda: nc.tl.trends(tissue, fit_curve(tissue)),
        "contacts": lambda: nc.tl.contacts(tissue, "region"),
        "gene_sets": lambda: nc.tl.gene_sets(
            tissue, markers, {"set": tissue["rna"].var_names[:20]}
        ),
        "region_agreement": lambda: nc.tl.region_agreement(tissue, "region"),
    }[name]


def assert_reports_and_cancels(call):
    reports = []
    with progress_callback(reports.append):
        call()
    fractions = [report.fraction for report in reports]
    assert 0 <= fractions[0] < fractions[-1] <= 1
    assert np.diff(fractions).min() > -1e-9

    def cancel_after_start(progress):
        if progress.fraction > 0:
            raise CancelledError

    with progress_callback(cancel_after_start), pytest.raises(CancelledError):
        call()


@pytest.mark.parametrize(
    "name",
    [
        "markers",
        "domain_markers",
        "associated_features",
        "trends",
        "contacts",
        "gene_sets",
        "region_agreement",
    ],
)
def test_analysis_can_be_cancelled_midway(tissue, name):
    assert_reports_and_cancels(prepare_call(tissue, name))


def test_imputed_trends_can_be_cancelled_midway(projected):
    assert_reports_and_cancels(lambda: nc.tl.trends(projected, fit_curve(projected), imputed=True))


@pytest.mark.slow
def test_report_progress_never_decreases(projected, tmp_path):
    path = tmp_path / "report.html"
    assert_reports_and_cancels(lambda: nc.pl.report(projected, path, overwrite=True))
