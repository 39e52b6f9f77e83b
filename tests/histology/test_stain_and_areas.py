import imageio.v3 as iio
import numpy as np
import pytest
from scipy.spatial import KDTree
from skimage.color import rgb2hed
from skimage.transform import AffineTransform
from support import build_square_grid, build_stained_section, build_tissue_at, compute_ari

import napari_cosmos as nc
from napari_cosmos.cli import main
from napari_cosmos.data.voronoi_raster import OUTSIDE, build_voronoi_raster
from napari_cosmos.histology import stain

IMAGE, SPOTS = build_stained_section()


@pytest.fixture
def stained():
    nc.histology.add_image(tissue := build_tissue_at(SPOTS), IMAGE)
    return tissue


def test_morphology_matches_patch_statistics(stained):
    actual = nc.histology.morphology(stained).to_df()
    hematoxylin = rgb2hed(IMAGE)[..., 0]
    patches = [hematoxylin[y - 4 : y + 5, x - 4 : x + 5] for x, y in SPOTS.astype(int)]
    for measure, function in (("mean", np.mean), ("spread", np.std)):
        values = np.array(list(map(function, patches)))
        expected = (values - values.mean()) / values.std(ddof=1)
        np.testing.assert_allclose(actual[f"haematoxylin {measure} near"], expected, atol=1e-3)


def test_morphology_is_independent_of_tiles_and_pose(stained, monkeypatch):
    expected = nc.histology.morphology(stained).X
    monkeypatch.setattr(stain, "TILE_SIDE", 64)
    pose = AffineTransform(rotation=1, scale=(-3.001, 3.001))
    nc.histology.add_image(rotated := build_tissue_at(pose(SPOTS)), IMAGE, matrix=pose.params)
    np.testing.assert_allclose(nc.histology.morphology(rotated).X, expected, atol=1e-3)


def test_morphology_rejects_misaligned_image(stained):
    nc.histology.turn(stained)
    with pytest.raises(nc.CosmosError, match="cells lie off image"):
        nc.histology.morphology(stained)
    with pytest.warns(nc.CosmosWarning):
        nc.histology.add_image(stained, IMAGE[:50])
    with pytest.raises(nc.CosmosError, match="Align image 2"):
        nc.histology.morphology(stained)


def test_morphology_resolves_boundary_absent_from_counts(stained, tmp_path):
    stained["rna"].write_h5ad(tmp_path / "rna.h5ad")
    iio.imwrite(tmp_path / "he.png", IMAGE)
    output_path = str(tmp_path / "out.h5mu")
    assert main(["run", str(tmp_path), "--morphology", "--n-domains", "2", "-o", output_path]) == 0
    obs = nc.read(output_path).obs.assign(left=SPOTS[:, 0] < 150)
    assert compute_ari(obs["left"], obs["cosmos_domain"]) > 0.7


def test_voronoi_raster_assigns_nearest_cell():
    raster = build_voronoi_raster(SPOTS, 500)
    pixels = np.argwhere(np.ones_like(raster.cell_rows))[:, ::-1]
    xy, cell_rows = AffineTransform(raster.matrix)(pixels), raster.cell_rows.ravel()
    distance = KDTree(SPOTS).query(xy)[0]
    assert (cell_rows[distance < 4] != OUTSIDE).all()
    assert (cell_rows[distance > 9] == OUTSIDE).all()
    excess = np.linalg.norm(xy - SPOTS[cell_rows], axis=1) - distance
    assert excess[cell_rows != OUTSIDE].max() < 1.5 * raster.matrix[0, 0]


def test_voronoi_raster_paints_outlines_and_filled_regions():
    xy = build_square_grid(10)
    raster = build_voronoi_raster(xy, 400)
    colors = np.where(xy[:, :1] < 5, [1, 0, 0, 1], [0, 0, 1, 1])
    line = np.column_stack([np.linspace(0, 9, 300), np.full(300, 4.5)])
    columns, rows = np.rint(AffineTransform(raster.matrix).inverse(line)).astype(int).T
    assert (raster.paint(colors, "regions")[rows, columns, 3] == 255).all()
    outlines = raster.paint(colors, "outlines")[rows, columns]
    assert np.abs(line[outlines[:, 3] > 0, 0] - 4.5).max() < 0.1
    assert set(map(tuple, outlines)) == {(0, 0, 0, 0), (255, 0, 0, 255), (0, 0, 255, 255)}
