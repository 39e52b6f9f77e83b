import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage.transform import AffineTransform
from support import (
    DATA,
    build_coordinate_image,
    build_square_grid,
    build_stained_section,
    build_tissue_at,
    needs_data,
    sample_image_at_cells,
)

import napari_cosmos as nc
from napari_cosmos.data.tissue import estimate_spacing

pytestmark = pytest.mark.filterwarnings("ignore::napari_cosmos.CosmosWarning")
IMAGE, SPOTS = build_stained_section()
poses = st.builds(
    lambda angle, scale, mirror, shift: AffineTransform(
        rotation=angle, scale=(scale * mirror, scale), translation=(shift, -2 * shift)
    ),
    st.floats(0, 6.28),
    st.floats(0.05, 40),
    st.sampled_from([1, -1]),
    st.floats(-5000, 5000),
)


def make_misaligned_tissue(pose, image=IMAGE, spots=SPOTS):
    nc.histology.add_image(tissue := build_tissue_at(pose(spots)), image)
    return tissue


def compute_max_error_in_spacings(tissue, spots=SPOTS):
    actual = AffineTransform(nc.histology.images(tissue)[0].matrix)(spots)
    xy = tissue.obsm["spatial"]
    return np.linalg.norm(actual - xy, axis=1).max() / estimate_spacing(xy)


@given(poses)
def test_fit_landmarks_recovers_pose_from_noisy_points(pose):
    tissue, landmarks = (
        make_misaligned_tissue(pose),
        np.array([(40, 50), (360, 110), (170, 230), (190, 130)]),
    )
    clicks = landmarks + np.random.default_rng(0).normal(0, 1.5, landmarks.shape)
    fit = nc.histology.fit_landmarks(tissue, clicks, pose(landmarks))
    nc.histology.align(tissue, fit)
    assert compute_max_error_in_spacings(tissue) < 1
    expected = np.linalg.norm(AffineTransform(fit.matrix)(clicks) - pose(landmarks), axis=1)
    np.testing.assert_allclose(fit.residuals, expected, rtol=1e-6)


def test_fit_landmarks_reports_outlier_and_supports_stretch():
    stretched = AffineTransform(scale=(1, 1.7))
    tissue, landmarks = make_misaligned_tissue(stretched), SPOTS[::40]
    assert nc.histology.fit_landmarks(tissue, landmarks, stretched(landmarks)).residuals.max() > 8
    fit = nc.histology.fit_landmarks(tissue, landmarks, stretched(landmarks), stretch=True)
    assert fit.residuals.max() < 1e-6
    with_outlier = landmarks + 60 * (np.arange(len(landmarks)) == 4)[:, None]
    assert (
        "Pair 5 is furthest" in nc.histology.fit_landmarks(tissue, landmarks, with_outlier).summary
    )


@pytest.mark.parametrize(
    ("landmarks", "message"),
    [
        ([(0, 0), (1, 1)], r"on_image.*at least 3.*\(2, 2\)"),
        ([(0, 0), (1, 1), (3, 3)], "on_image are on one line"),
    ],
)
def test_fit_landmarks_rejects_degenerate_points(landmarks, message):
    with pytest.raises(nc.CosmosError, match=message):
        nc.histology.fit_landmarks(make_misaligned_tissue(AffineTransform()), landmarks, landmarks)


@settings(max_examples=8)
@given(poses)
@pytest.mark.slow
def test_fit_outline_recovers_pose_without_mutation(pose):
    tissue = make_misaligned_tissue(pose)
    before = nc.histology.images(tissue)[0].matrix
    fit = nc.histology.fit_outline(tissue)
    np.testing.assert_array_equal(nc.histology.images(tissue)[0].matrix, before)
    nc.histology.align(tissue, fit)
    assert compute_max_error_in_spacings(tissue) < 1
    assert fit.summary.endswith("%.")


@pytest.mark.slow
def test_fit_outline_reports_ambiguous_fit():
    image = np.pad(np.zeros((160, 160), np.uint8), 40, constant_values=250)
    square = make_misaligned_tissue(AffineTransform(), image, build_square_grid(20) * 8 + 44)
    assert "Another orientation" in nc.histology.fit_outline(square).summary
    assert (
        "poor" in nc.histology.fit_outline(make_misaligned_tissue(AffineTransform(), image)).summary
    )
    with pytest.raises(nc.CosmosError, match="No tissue stands out"):
        nc.histology.fit_outline(make_misaligned_tissue(AffineTransform(), np.zeros((50, 50))))


@needs_data
@pytest.mark.parametrize("files", [["her2st_C5.h5ad", "her2st_C5_HE.jpg"], ["dlpfc_151675"]])
def test_fit_outline_recovers_pose_of_real_sections(files):
    tissue = nc.read(*(DATA / "tissue" / name for name in files))
    spots = AffineTransform(nc.histology.images(tissue)[0].matrix).inverse(tissue.obsm["spatial"])
    tissue.obsm["spatial"] = AffineTransform(rotation=2.2, scale=(-0.3, 0.3))(
        tissue.obsm["spatial"]
    )
    nc.histology.align(tissue, nc.histology.fit_outline(tissue))
    assert compute_max_error_in_spacings(tissue, spots) < 1


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (nc.histology.flip, np.fliplr),
        (lambda tissue: nc.histology.flip(tissue, vertical=True), np.flipud),
        (nc.histology.turn, lambda image: np.rot90(image, -1)),
    ],
)
def test_flip_and_turn_match_numpy(transform, expected):
    spots, image = np.array([[30, 5], [70, 20], [45, 50]]), build_coordinate_image()
    tissue = make_misaligned_tissue(AffineTransform(), image, spots)
    transform(tissue)
    expected_image = expected(image)
    columns, rows = (spots + (np.array(expected_image.shape[1::-1]) - (100, 60)) // 2).T
    assert sample_image_at_cells(tissue) == expected_image[rows, columns, :2].tolist()
    np.testing.assert_array_equal(tissue.obsm["spatial"], spots)


def test_align_persists_without_changing_visium_library(tmp_path):
    tissue = build_tissue_at([[20, 10], [90, 100], [150, 30]])
    entry = {
        "images": {"hires": build_coordinate_image()},
        "scalefactors": {"tissue_hires_scalef": 0.5},
    }
    tissue.uns["spatial"] = {"slide": entry}
    nc.histology.align(tissue, [[2, 0, -20], [0, 2, 0]])
    nc.write(tissue, tmp_path / "r.h5mu")
    reopened = nc.read(tmp_path / "r.h5mu")
    assert sample_image_at_cells(reopened) == [[20, 5], [55, 50], [85, 15]]
    assert reopened.uns["spatial"]["slide"]["scalefactors"] == entry["scalefactors"]
    with pytest.raises(nc.CosmosError, match=r"matrix must be an invertible.*\[0.0, 0.0, 0.0\]"):
        nc.histology.align(tissue, np.diag([1, 0, 1]))
