"""A user who knows the true regions, and annotates them with the window's default brush."""

import numpy as np
from scipy.spatial import KDTree

# The brush's diameter is the larger of these, in cell spacings and in tissue widths.
BRUSH_SPACINGS, BRUSH_FRACTION = 2, 1 / 80
STROKE_FRACTION = 1 / 6
ANGLES = np.linspace(0, np.pi, 8, endpoint=False)


class SimulatedUser:
    """`regions` holds each cell's true region, or -1 if it has none."""

    def __init__(self, xy, regions, seed, stroke_fraction=STROKE_FRACTION):
        self.xy, self.regions, self.rng = xy, regions, np.random.default_rng(seed)
        self.tree, width = KDTree(xy), np.ptp(xy, axis=0).max()
        spacing = np.median(self.tree.query(xy[:: len(xy) // 2000 + 1], [4])[0])
        self.radius = max(BRUSH_SPACINGS * spacing, BRUSH_FRACTION * width) / 2
        self.half_length = stroke_fraction * width / 2

    def draw_stroke(self, center):
        """Return the cells of a straight stroke through `center` that lie in its region.

        It takes the direction that covers most of them, and at most half of the region.
        """
        rows = np.flatnonzero(self.regions == self.regions[center])
        offsets = (self.xy[rows] - self.xy[center]) @ [1, 1j]
        rotated = offsets * np.exp(1j * ANGLES)[:, None]
        masks = (abs(rotated.real) <= self.half_length) & (abs(rotated.imag) <= self.radius)
        mask = masks[masks.sum(axis=1).argmax()]
        return rows[mask][abs(offsets[mask]).argsort()[: max(len(rows) // 2, 1)]]

    def draw_in_each_region(self, candidate_count=1):
        """Return a stroke for each region, at the most interior of some random cells of it."""
        strokes = []
        for region in range(self.regions.max() + 1):
            rows = self.rng.permutation(np.flatnonzero(self.regions == region))[:candidate_count]
            depths = KDTree(self.xy[self.regions != region]).query(self.xy[rows], 5)[0].mean(axis=1)
            strokes.append(self.draw_stroke(rows[depths.argmax()]))
        return strokes
