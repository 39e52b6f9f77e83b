import io

import numpy as np
import pytest
from matplotlib.colors import to_rgba_array
from PIL import Image

import napari_cosmos as nc
from napari_cosmos.data.columns import get_colors
from napari_cosmos.pl import spots
from napari_cosmos.pl.drawing import render_png


@pytest.mark.parametrize("kind", ["map", "umap"])
def test_rasterized_spots_match_vector_discs(kind, monkeypatch):
    tissue = nc.datasets.synthetic_tissue(6000, n_genes=2, n_proteins=2, image=False)
    tissue.obsm["flat"] = tissue.obsm["spatial"].copy()
    tissue.obsm["flat"][0] = np.nan

    def render_pixels():
        if kind == "map":
            figure = nc.pl.spatial(tissue, "region")
        else:
            figure = nc.pl.umap(tissue, "region", embedding="flat")
        return np.asarray(Image.open(io.BytesIO(render_png(figure))))

    discs = render_pixels()
    monkeypatch.setattr(spots, "MAX_DISC_COUNT", 100)
    raster = render_pixels()
    assert (raster != discs).any()
    for color in np.rint(255 * to_rgba_array(get_colors(tissue, "region"))):
        assert (raster[(discs == color).all(axis=2)] == color).all(axis=1).mean() > 0.9
