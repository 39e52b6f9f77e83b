"""The anatomy of a synthetic, tonsil-like section of width ASPECT and height 1."""

from dataclasses import dataclass

import numpy as np

ASPECT = 1.45
OUTSIDE = -1


@dataclass(frozen=True)
class Region:
    name: str
    cell_type: str
    density: float
    eosin: float
    hematoxylin: float
    nucleus_radius: float
    """As a fraction of the mean distance between cells."""
    elongation: float


REGIONS = (
    Region("Epithelium", "Epithelial cell", 0.80, 0.62, 0.26, 0.25, 1.2),
    Region("T zone", "T cell", 0.95, 0.34, 0.22, 0.27, 1.1),
    Region("Mantle", "Naive B cell", 1.30, 0.26, 0.42, 0.31, 1.0),
    Region("Germinal centre", "Germinal B cell", 0.90, 0.20, 0.12, 0.26, 1.1),
    Region("Stroma", "Fibroblast", 0.58, 0.36, 0.03, 0.17, 1.9),
    Region("Muscle", "Muscle cell", 0.58, 0.95, 0.06, 0.16, 2.4),
)
EPITHELIUM, T_ZONE, MANTLE, GERMINAL_CENTER, STROMA, MUSCLE = range(len(REGIONS))

# x, y and radius
FOLLICLES = ((0.31, 0.45, 0.135), (0.80, 0.40, 0.150), (1.16, 0.47, 0.115))
CRYPT_X = 0.545


def find_region_indices(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the index into `REGIONS` at each point, or `OUTSIDE`."""
    x, y = (
        x + 0.012 * np.sin(17 * y + 5 * x) + 0.005 * np.sin(43 * y - 11 * x + 1),
        y + 0.012 * np.sin(13 * x - 4 * y + 2) + 0.005 * np.sin(37 * x + 9 * y),
    )
    relative_x = (x - ASPECT / 2) / (ASPECT / 2)
    depth = y - (0.07 + 0.17 * relative_x**2 + 0.015 * np.sin(9 * x))
    crypt = np.exp(-(((x - CRYPT_X - 0.1 * (y - 0.2)) / 0.05) ** 2))
    base_depth = y + 0.04 * relative_x**2 + 0.02 * np.sin(5 * x + 1)

    region = np.select([base_depth > 0.83, base_depth > 0.69], [MUSCLE, STROMA], T_ZONE)
    for center_x, center_y, radius in FOLLICLES:
        region[np.hypot(x - center_x, (y - center_y) / 1.12) < radius] = MANTLE
        # The mantle is thickest on the side that faces the surface.
        inner = np.hypot(x - center_x, (y - center_y - 0.1 * radius) / 1.1)
        region[inner < 0.62 * radius] = GERMINAL_CENTER
    region[depth < 0.095 + 0.25 * crypt**0.6] = EPITHELIUM
    is_outside = np.abs(relative_x / 0.95) ** 4 + np.abs((y - 0.48) / 0.49) ** 5 > 1
    region[is_outside | (depth < 0.2 * crypt**5)] = OUTSIDE
    return region


def generate_cells(cell_count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Generate `cell_count` positions on jittered hexagonal grids, and their regions."""
    density = np.array([region.density for region in REGIONS] + [0.0])
    grid_x, grid_y = np.meshgrid(np.linspace(0, ASPECT, 290), np.linspace(0, 1, 200))
    # Oversample, as the count in each region is approximate.
    weighted_area = density[find_region_indices(grid_x, grid_y)].mean() * ASPECT
    cells_per_area = (1.03 * cell_count + 40) / weighted_area
    positions, regions = [], []
    for index, region in enumerate(REGIONS):
        pitch = np.sqrt(2 / np.sqrt(3) / (cells_per_area * region.density))
        x, y = np.meshgrid(np.arange(0, ASPECT, pitch), np.arange(0, 1, pitch * np.sqrt(3) / 2))
        x[::2] += pitch / 2
        xy = np.column_stack([x.ravel(), y.ravel()]) + rng.normal(0, 0.17 * pitch, (x.size, 2))
        positions.append(xy[find_region_indices(*xy.T) == index])
        regions.append(np.full(len(positions[-1]), index))
    indices = rng.choice(sum(map(len, positions)), cell_count, replace=False)
    return np.concatenate(positions)[indices], np.concatenate(regions)[indices]
