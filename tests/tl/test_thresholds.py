import numpy as np
import pytest

import napari_cosmos as nc
from napari_cosmos.core.errors import CosmosError
from napari_cosmos.pl.color_options import ColorOptions


def test_select_by_thresholds_combines_modalities(tissue):
    gene, protein = tissue["rna"].X.toarray()[:, 0], tissue["protein"].X.toarray()[:, 2]
    limit = np.median(protein)
    cells = nc.tl.select_by_thresholds(
        tissue, above={"Gene001": 0}, at_most={"Protein03": limit}, values="raw"
    )
    assert 0 < len(cells) < tissue.n_obs
    assert cells.equals(tissue.obs_names[(gene > 0) & (protein <= limit)])


@pytest.mark.parametrize("key", ["Gene001", "Depth of rna"])
def test_select_by_thresholds_uses_the_displayed_values(tissue, key):
    values = ColorOptions(smooth=6).build_coloring(tissue, key).values
    cells = nc.tl.select_by_thresholds(tissue, above={key: values.mean()}, smooth=6)
    assert cells.equals(tissue.obs_names[values > values.mean()])


def test_select_by_thresholds_excludes_missing_values_and_ignores_rounding(tissue):
    tissue.obs["share"] = np.resize(np.float32([0.1, np.nan]), tissue.n_obs)
    assert nc.tl.select_by_thresholds(tissue, at_most={"share": 0.1}).equals(tissue.obs_names[::2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "threshold"),
        ({"above": {"Gene001": "1"}}, "above"),
        ({"above": {"region": 1}}, "region"),
    ],
)
def test_select_by_thresholds_rejects_invalid_input(tissue, options, message):
    with pytest.raises(CosmosError, match=message):
        nc.tl.select_by_thresholds(tissue, **options)
