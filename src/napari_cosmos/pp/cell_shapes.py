"""The shape in which each cell or bin is drawn."""

import re

import numpy as np
from mudata import MuData

from ..data.outlines import fill_missing_outlines, get_outlines, list_outline_kinds
from ..data.section_record import get_section_rows
from ..data.tissue import coordinates

DISC, SQUARE = "disc", "square"
SAMPLE_SIZE = 500
# Visium HD and Stereo-seq name a bin after its position in the grid.
BIN_NAME = re.compile(r"(?:s_\d{3}um_|bin\d*_)?(\d+)_(\d+)")
# Relative to the side of a bin.
MAX_GRID_ERROR = 0.2


def list_cell_shapes(tissue: MuData) -> list[str]:
    """List the available shapes other than discs, the default first."""
    if kinds := list_outline_kinds(tissue):
        return kinds
    is_named = tissue.n_obs > 0 and BIN_NAME.match(str(tissue.obs_names[0]))
    return [SQUARE] if is_named and _fit_squares(tissue) is not None else []


def get_cell_shapes(tissue: MuData, shape: str, diameter: float) -> np.ndarray:
    """Return each cell's vertices relative to its position. One with no outline gets a circle."""
    if shape == SQUARE and (squares := _fit_squares(tissue)) is not None:
        return squares
    return fill_missing_outlines(get_outlines(tissue, shape), diameter)


def _fit_squares(tissue: MuData) -> np.ndarray | None:
    """Return each bin's corners, if the positions in each section follow from the names."""
    xy, sections = coordinates(tissue), get_section_rows(tissue).values()
    squares, codes = [], np.zeros(tissue.n_obs, np.int16)
    for index, rows in enumerate(sections):
        sample, codes[rows] = np.random.default_rng(0).choice(rows, SAMPLE_SIZE), index
        matches = [BIN_NAME.match(str(name)) for name in tissue.obs_names[sample]]
        grid = np.array([match.groups() for match in matches if match], np.int64)
        if len(grid) < len(sample) or np.linalg.matrix_rank(grid := grid - grid[0]) < 2:
            return None
        grid, offsets = grid // np.gcd.reduce(grid, axis=None), xy[sample] - xy[sample[0]]
        steps = np.linalg.lstsq(grid, offsets)[0]
        if np.abs(grid @ steps - offsets).max() > MAX_GRID_ERROR * np.hypot(*steps.T).min():
            return None
        squares.append((np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]]) @ steps / 2).astype("f4"))
    if len(squares) == 1:
        return np.broadcast_to(squares[0], (tissue.n_obs, 4, 2))
    return np.array(squares)[codes]
