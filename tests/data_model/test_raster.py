import numpy as np
import pandas as pd

from napari_cosmos.data.raster import rasterize_spots
from napari_cosmos.data.transforms import apply_affine
from napari_cosmos.data.voronoi_raster import build_voronoi_raster


def sample_pixels(raster, colors, xy):
    columns, rows = np.rint(apply_affine(np.linalg.inv(raster.matrix), xy)).astype(int).T
    return raster.paint(colors)[rows, columns] / 255


def test_rasterize_spots_averages_each_pixel():
    rng = np.random.default_rng(0)
    xy, colors = rng.uniform(-50, 50, (5000, 2)), rng.random((5000, 4))
    is_visible = rng.random(5000) < 0.8
    raster = rasterize_spots(xy, is_visible, diameter=1, pixel_size=4)
    xy, visible_colors = xy[is_visible], colors[is_visible]
    weighted = pd.DataFrame(
        np.c_[visible_colors[:, :3] * visible_colors[:, 3:], visible_colors[:, 3]]
    )
    expected = weighted.groupby(list((xy // 4).T)).transform("mean").to_numpy(copy=True)
    expected[:, :3] /= expected[:, 3:]
    np.testing.assert_allclose(sample_pixels(raster, colors, xy), expected, atol=0.51 / 255)


def test_rasterize_spots_draws_nearest_disk():
    colors = np.array([[1.0, 0, 0, 1], [0, 0, 1, 1]])
    raster = rasterize_spots(
        np.array([[0.5, 0.5], [7.5, 0.5]]), np.ones(2, bool), diameter=10, pixel_size=1
    )
    positions = [[-4.5, 0.5], [3.5, 0.5], [4.5, 0.5], [7.5, 5.5], [-4.5, 5.5]]
    assert sample_pixels(raster, colors, positions).tolist() == [
        *colors[[0, 0, 1, 1]].tolist(),
        [0] * 4,
    ]


def test_voronoi_raster_covers_every_cell_of_long_section():
    xy = np.indices((1450, 3), float).reshape(2, -1).T
    assert set(np.unique(build_voronoi_raster(xy).cell_rows)) >= set(range(len(xy)))
