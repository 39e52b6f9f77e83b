import numpy as np
import pytest
import shapely
from spot_cases import make_fraction_tissue

import napari_cosmos as nc

KEY = "fractions_type"


def test_compute_region_composition_averages_overlapping_regions():
    tissue = make_fraction_tissue()
    with pytest.raises(nc.CosmosError, match="no regions"):
        nc.tl.compute_region_composition(tissue, KEY)
    boxes = {"left": (-1, -1, 450, 950), "top": (-1, -1, 950, 250)}
    nc.tl.set_regions(tissue, {name: shapely.box(*box) for name, box in boxes.items()})
    (x, y), fractions = nc.coordinates(tissue).T, tissue.obsm[KEY]
    expected = [fractions[x < 450].mean(), fractions[y < 250].mean()]
    np.testing.assert_allclose(nc.tl.compute_region_composition(tissue, KEY), expected)
    widths = [bar.get_width() for bar in nc.pl.region_composition(tissue, KEY).axes[0].patches]
    np.testing.assert_allclose(widths, np.transpose(expected).ravel())


def test_build_fraction_modality_gives_domains_of_composition():
    tissue = make_fraction_tissue()
    is_left = nc.coordinates(tissue)[:, 0] < 450
    fractions = tissue.obsm[KEY] / 4 + np.where(is_left[:, None], [0.75, 0, 0, 0], [0, 0.75, 0, 0])
    fractions.iloc[0] = np.nan
    tissue.obsm[KEY] = fractions
    tissue = nc.io.with_modality(tissue, "fractions", nc.tl.build_fraction_modality(tissue, KEY))
    nc.tl.cosmos(tissue, n_domains=2, modalities=["fractions"], preset="averaging")
    is_first = tissue.obs["cosmos_domain"] == tissue.obs["cosmos_domain"].iloc[1]
    assert (is_first == (is_left == is_left[1])).mean() > 0.95


def test_fraction_pies_have_wedge_areas_proportional_to_fractions():
    tissue = make_fraction_tissue()
    figure = nc.pl.fraction_pies(tissue, KEY, crop=(-40, 40, -40, 40))
    paths = figure.axes[0].collections[-1].get_paths()
    _, *areas = (shapely.Polygon(path.vertices).area for path in paths)
    np.testing.assert_allclose(
        np.divide(areas, sum(areas)), tissue.obsm[KEY].loc["spot0"], atol=0.01
    )
