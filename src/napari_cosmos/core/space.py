"""Spatial neighbors, tiles and samples of cells."""

from functools import cached_property
from itertools import compress

import numpy as np

from .adjacency import find_spatial_edges
from .sampling import clamp_sample_size

SAMPLE_SIZE_FACTOR = 4
SAMPLE_TILE_SIZE = 64


class SpatialIndex:
    """Cells at `xy` in numbered `sections`. No edge or tile spans two sections."""

    def __init__(self, xy: np.ndarray, sections: np.ndarray | None = None) -> None:
        self.xy = xy
        self.sections = np.zeros(len(xy), np.int32) if sections is None else sections

    def __len__(self) -> int:
        return len(self.xy)

    def __getitem__(self, rows: np.ndarray) -> "SpatialIndex":
        """Return the index of the cells at the sorted `rows`."""
        return self if len(rows) == len(self) else SpatialIndex(self.xy[rows], self.sections[rows])

    @cached_property
    def members(self) -> list[np.ndarray]:
        """The row indices of each section."""
        order = np.argsort(self.sections, kind="stable").astype(np.int32)
        return np.split(order, np.flatnonzero(np.diff(self.sections[order])) + 1)

    def list_edges(self, n_neighbors: int) -> np.ndarray:
        if len(self.members) == 1:
            return find_spatial_edges(self.xy, n_neighbors)
        edges = [rows[find_spatial_edges(self.xy[rows], n_neighbors)] for rows in self.members]
        return np.hstack(edges)

    def split_into_tiles(self, size: int) -> list[np.ndarray]:
        """Return near-square tiles of up to `size` cells as sorted row indices, strip by strip."""
        tiles: list[np.ndarray] = []
        for rows in self.members:
            width, height = np.ptp(self.xy[rows], axis=0)
            tile_count = -(-len(rows) // size)
            # Rounded, so that the coordinate unit cannot change the strip count.
            aspect_ratio = float(f"{width / height:.2g}") if height else tile_count
            strip_count = np.clip(round(np.sqrt(tile_count * aspect_ratio)), 1, tile_count)
            rows = rows[np.argsort(self.xy[rows, 0], kind="stable")]
            for strip in np.array_split(rows, strip_count):
                ordered = strip[np.argsort(self.xy[strip, 1], kind="stable")]
                tiles += map(np.sort, np.array_split(ordered, -(-len(strip) // size)))
        return tiles

    def build_minibatches(self, batch_size: int, tile_size: int) -> list[np.ndarray]:
        """Partition the tiles into batches of about `batch_size` cells that span the tissue."""
        batch_count = -(-len(self) // batch_size)
        if batch_count == 1:
            return [np.arange(len(self))]
        tiles = self.split_into_tiles(max(min(tile_size, batch_size // 16), 1))
        # Each batch gets one tile from each run of adjacent tiles.
        batch_indices = np.tile(np.arange(batch_count), (-(-len(tiles) // batch_count), 1))
        assignments = np.random.default_rng(0).permuted(batch_indices, axis=1).ravel()[: len(tiles)]
        batches = (compress(tiles, assignments == index) for index in range(batch_count))
        return [np.sort(np.concatenate(list(batch))) for batch in batches]

    def sample(self, sample_cells: int, tile_size: int = SAMPLE_TILE_SIZE) -> np.ndarray:
        """Return the row indices of small, evenly spread tiles, for fits that need neighbors."""
        if len(self) <= (size := clamp_sample_size(SAMPLE_SIZE_FACTOR * sample_cells)):
            return np.arange(len(self))
        tiles = self.split_into_tiles(min(tile_size, size // 8))
        # Stratified sampling: one tile from each run of adjacent tiles.
        runs = np.array_split(np.arange(len(tiles)), -(-size * len(tiles) // len(self)))
        rng = np.random.default_rng(0)
        return np.sort(np.concatenate([tiles[rng.choice(run)] for run in runs]))
