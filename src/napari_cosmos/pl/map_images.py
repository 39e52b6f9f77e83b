"""The histology under a map: the choice of images, and the pixels that a crop needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.path import Path
from matplotlib.transforms import Affine2D
from mudata import MuData
from scipy import ndimage

from ..core.errors import CosmosError
from ..data.transforms import apply_affine, make_resize_transform, make_scaling
from ..histology.record import list_aligned_images, list_tissue_images
from ..histology.tissue_image import TissueImage
from ..pp.section_layout import compute_bounds
from .styling import Style

type Images = bool | str | Sequence[str] | Mapping[str, Mapping[str, Any]]

MIN_IMAGE_SIDE = 2048


@dataclass(frozen=True)
class ImageDisplay:
    """The options of one image, with the meanings of a napari layer's."""

    opacity: float = 1
    contrast_limits: Sequence[float] | None = None
    gamma: float = 1
    cmap: str | Sequence[str] = "gray"
    """For a single channel: a colormap's name, or colors to interpolate."""
    additive: bool = False
    """Whether the image is added to the one before it, as for fluorescence channels."""
    above_cells: bool = False
    matrix: Sequence[Sequence[float]] | None = None
    """Replaces the stored alignment."""

    def convert_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """Return RGB or RGBA bytes."""
        is_rgb = pixels.ndim == 3
        if is_rgb and pixels.dtype == np.uint8 and self.gamma == 1 and not self.contrast_limits:
            return pixels
        low, high = self.contrast_limits or _estimate_limits(pixels)
        values = ((pixels.astype(np.float32) - low) / (high - low)).clip(0, 1) ** self.gamma
        if is_rgb:
            return (values * 255 + 0.5).astype(np.uint8)
        if isinstance(self.cmap, str):
            return Style(cmap=self.cmap).get_colormap("gray")(values, bytes=True)
        return LinearSegmentedColormap.from_list("image", self.cmap)(values, bytes=True)


def _estimate_limits(pixels: np.ndarray) -> tuple[float, float]:
    if pixels.ndim == 3 and pixels.dtype == np.uint8:
        return 0, 255
    min_high = 1 if pixels.ndim == 3 else 1e-9
    return min(float(pixels.min()), 0), max(float(np.percentile(pixels, 99.9)), min_high)


@dataclass(frozen=True, eq=False)
class MapImage:
    pixels: np.ndarray
    """RGB or RGBA bytes."""
    matrix: np.ndarray
    """From (column, row, 1) to the page."""
    opacity: float = 1
    above_cells: bool = False
    outline: np.ndarray | None = None
    """The polygon on the page to which the image is clipped."""

    def draw(self, axes: Axes) -> None:
        transform, zorder = Affine2D(self.matrix) + axes.transData, 1.5 if self.above_cells else 0
        image = axes.imshow(
            self.pixels, alpha=self.opacity, origin="upper", transform=transform, zorder=zorder
        )
        # The clip box stays that of the axes.
        if self.outline is not None:
            image.set_clip_path(Path([*self.outline, self.outline[0]], closed=True), axes.transData)

    def add_image(self, other: MapImage) -> MapImage:
        """Add the colors of `other`, resampled to this image's pixels."""
        to_other = (np.linalg.inv(other.matrix) @ self.matrix)[np.ix_([1, 0, 2], [1, 0, 2])]
        planes = [
            ndimage.affine_transform(
                plane, to_other, 0, self.pixels.shape[:2], order=0, mode="grid-constant"
            )
            for plane in np.moveaxis(other.pixels[..., :3], 2, 0)
        ]
        total = self.pixels[..., :3] * self.opacity + np.dstack(planes) * float(other.opacity)
        return replace(self, pixels=total.clip(0, 255).astype(np.uint8), opacity=1)


def list_corners(box: np.ndarray) -> np.ndarray:
    """List the corners of a minimum and maximum (x, y), in order around the box."""
    return np.column_stack([box[[0, 1, 1, 0], 0], box[[0, 0, 1, 1], 1]])


def read_map_images(
    tissue: MuData,
    images: Images,
    view: np.ndarray,
    page: np.ndarray,
    section_boxes: Mapping[str, np.ndarray],
) -> list[MapImage]:
    """Read the part of each image that `view` maps into the box `page`."""
    drawn: list[MapImage] = []
    previous: TissueImage | None = None
    for image, display in _select_images(tissue, images):
        names = [name for name in image.section_names or [""] if name in section_boxes]
        matrix = view @ image.frame @ (image.matrix if display.matrix is None else display.matrix)
        side = round(MIN_IMAGE_SIDE * (len(names) / len(section_boxes)) ** 0.25)
        if not (names and (window := _read_window(image, matrix, list_corners(page), side))):
            continue
        # Clipped, so that it cannot overlap another section.
        box = compute_bounds(*(section_boxes[name] for name in names))
        outline = apply_affine(view, list_corners(box)) if len(names) < len(section_boxes) else None
        pixels = display.convert_pixels(window[0])
        current = MapImage(pixels, window[1], display.opacity, display.above_cells, outline)
        is_added = display.additive and previous is not None and image.has_common_cells(previous)
        drawn.append(drawn.pop().add_image(current) if is_added else current)
        previous = image
    return drawn


def _select_images(tissue: MuData, images: Images) -> list[tuple[TissueImage, ImageDisplay]]:
    """Resolve the `images` option of `nc.pl.spatial`, from bottom to top."""
    if isinstance(images, bool):
        return [(image, ImageDisplay()) for image in list_aligned_images(tissue) if images]
    if not isinstance(images, Mapping):
        images = {name: {} for name in ([images] if isinstance(images, str) else images)}
    aligned = {image.name: image for image in list_tissue_images(tissue) if image.is_aligned}
    option_names = [each.name for each in fields(ImageDisplay)]
    for name, options in images.items():
        if name not in aligned:
            raise CosmosError(f"There is no aligned image {name!r}; there are {list(aligned)}.")
        for option in set(options) - set(option_names):
            raise CosmosError(f"images has no option {option!r}; use {', '.join(option_names)}.")
    return [(aligned[name], ImageDisplay(**options)) for name, options in images.items()]


def _read_window(
    image: TissueImage, matrix: np.ndarray, corners: np.ndarray, side: int
) -> tuple[np.ndarray, np.ndarray] | None:
    """Read the pixels that cover `corners`, about `side` across if the image has that many.

    `matrix` maps full-resolution pixels to the coordinates of `corners`. Returns the pixels with
    their own such matrix, or None if the image is outside.
    """
    box = compute_bounds(apply_affine(np.linalg.inv(matrix), corners)) + 0.5
    low, high = (box / image.shape[::-1]).clip(0, 1)
    if (low >= high).any():
        return None
    levels = image.levels
    detailed = (v for v in reversed(levels) if ((high - low) * v.shape[1::-1]).max() >= side)
    size = np.array((level := next(detailed, levels[0])).shape[1::-1])
    (left, top), (right, bottom) = (
        np.floor(low * size).astype(int),
        np.ceil(high * size).astype(int),
    )
    step = max(int(max(right - left, bottom - top) // side), 1)
    pixels = image.load(level[top:bottom:step, left:right:step])
    to_full = make_resize_transform(level.shape, image.shape)
    return pixels, matrix @ to_full @ make_scaling(step, (left, top))
