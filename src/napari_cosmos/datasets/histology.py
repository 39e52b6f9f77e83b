"""Render an H&E-like image of the synthetic section."""

import numpy as np
from scipy.ndimage import distance_transform_edt
from skimage.filters import gaussian
from skimage.segmentation import find_boundaries
from skimage.transform import resize
from skimage.util import img_as_ubyte

from .anatomy import ASPECT, MUSCLE, OUTSIDE, REGIONS, STROMA, find_region_indices

HEIGHT = 1100
BACKGROUND_COLOR = np.array([0.965, 0.955, 0.965])
# The optical density of each stain in red, green and blue.
HEMATOXYLIN = np.array([0.92, 1.30, 0.52])
EOSIN = np.array([0.11, 0.95, 0.42])


def render_histology(xy: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Render an RGB image of `HEIGHT` rows, with a nucleus at each of `xy`."""
    shape = (HEIGHT, round(HEIGHT * ASPECT))
    rows, columns = np.indices(shape, dtype=np.float32)
    region = find_region_indices(columns / HEIGHT, rows / HEIGHT)
    inside = region != OUTSIDE
    spacing = np.sqrt(inside.sum() / len(xy))

    def map_attribute(name: str) -> np.ndarray:
        return np.array([getattr(r, name) for r in REGIONS], dtype=np.float32)[region]

    def generate_texture(height: float, width: float) -> np.ndarray:
        coarse = rng.standard_normal((int(shape[0] / height), int(shape[1] / width)), np.float32)
        return resize(coarse, shape, order=1)

    centers = np.clip(np.rint(xy[:, ::-1] * HEIGHT).astype(int), 0, np.array(shape) - 1)
    cell = np.full(shape, -1)
    cell[*centers.T] = np.arange(len(xy))
    nearest = distance_transform_edt(cell < 0, return_distances=False, return_indices=True)
    cell = cell[*nearest]

    fibrous = np.isin(region, (STROMA, MUSCLE))
    angle = rng.normal(0, 0.16, len(xy))[cell] * np.where(fibrous, 1, 8)
    offset = (columns - nearest[1] + 1j * (rows - nearest[0])) * np.exp(-1j * angle)
    stretch = map_attribute("elongation")
    radius = spacing * map_attribute("nucleus_radius") * rng.uniform(0.8, 1.15, len(xy))[cell]
    distance = np.hypot(offset.real / stretch, offset.imag * stretch**0.5)
    nucleus = np.clip(radius + 0.5 - distance, 0, 1)

    grain = generate_texture(1.6, 1.6)
    waves = (rows + 5 * generate_texture(90, 45)).astype(int).clip(0, shape[0] - 1)
    fibers = np.take_along_axis(generate_texture(3, 70), waves, axis=0)
    membranes = find_boundaries(cell, mode="inner")
    cytoplasm = np.where(fibrous, 1 + 0.42 * fibers, 1 - 0.35 * membranes) + 0.14 * grain
    eosin = gaussian(map_attribute("eosin"), 2) * cytoplasm * (1 + 0.08 * generate_texture(70, 70))
    chromatin = rng.uniform(0.6, 1.05, len(xy))[cell] * (1 + 0.2 * grain)
    hematoxylin = gaussian(map_attribute("hematoxylin"), 4) * 0.6 + nucleus * chromatin

    density = sum(
        gaussian(np.maximum(amount, 0) * inside, 0.6)[..., None] * stain
        for amount, stain in ((hematoxylin, HEMATOXYLIN), (eosin, EOSIN))
    )
    return img_as_ubyte(BACKGROUND_COLOR * np.exp(-density))
