"""The named channels of a tissue's multiplexed images."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from mudata import MuData

from ..data.anndata_adapter import accept_anndata
from ..data.tissue import make_unused_name
from .pyramids import open_pyramid
from .record import list_tissue_images
from .tissue_image import TissueImage

# MERSCOPE and Xenium write a file for each channel. The first group is the channel.
CHANNEL_FILE = re.compile(
    r"(?i).*mosaic_(.+)_z\d+\.tiff?|.*morphology_focus_(\d{4})\.ome\.tiff?|ch(\d{4}.*)\.ome\.tiff?"
)
NUCLEAR_STAIN = re.compile(r"(?i)dapi|hoechst|dna")
NUCLEAR_COLOR = "#4060ff"
COLORS = ("#00ff00", "#ff00ff", "#ffff00", "#ff4000", "#00ffff", "#ffffff")
CONTRAST_PERCENTILES = (1, 99.8)


@dataclass(frozen=True, eq=False)
class Channel:
    """One channel of an image. Its pixels are read only when they are used."""

    name: str
    color: str
    image: TissueImage
    """The image whose alignment it shares."""
    path: Path
    index: int

    @property
    def levels(self) -> list[Any]:
        """The lazy arrays of the image's z plane, from the finest to the coarsest."""
        pyramid = open_pyramid(self.path)
        return pyramid.get_levels(min(self.image.z_index, pyramid.z_count - 1), self.index)


def estimate_contrast(pixels: np.ndarray) -> tuple[float, float]:
    """Return limits that leave out the unscanned background and the brightest specks."""
    values = pixels[:: len(pixels) // 512 + 1, :: pixels.shape[1] // 512 + 1]
    values = values[np.isfinite(values) & (values != 0)]
    low, high = np.percentile(values, CONTRAST_PERCENTILES) if values.size else (0, 1)
    return (float(low), float(high)) if low < high else (min(float(low), 0), abs(float(high)) or 1)


def _list_channel_files(path: Path) -> dict[Path, str]:
    """Map `path`, and the files that differ from it only in their channel, to that channel."""

    def split_name(file: Path) -> tuple[str, str]:
        if not (match := CHANNEL_FILE.fullmatch(file.name)) or not (group := match.lastindex):
            return file.name, ""
        return file.name[: match.start(group)] + "*" + file.name[match.end(group) :], match[group]

    pattern, channel = split_name(path)
    names = {
        file: split_name(file) for file in (sorted(path.parent.iterdir()) if channel else [path])
    }
    return {file: name for file, (other, name) in names.items() if other == pattern}


def list_image_channels(image: TissueImage) -> list[Channel]:
    if image.path is None or image.is_missing:
        return []
    channels: dict[str, Channel] = {}
    for path, file_channel in _list_channel_files(image.path).items():
        pyramid = open_pyramid(path)
        if pyramid.levels[0].shape[:2] != image.shape:
            continue
        for index, (name, color) in enumerate(pyramid.channels):
            default = image.name if len(pyramid.channels) == 1 else f"Channel {index + 1}"
            name = make_unused_name(name or file_channel or default, channels)
            is_nuclear = NUCLEAR_STAIN.search(name)
            color = color or (NUCLEAR_COLOR if is_nuclear else COLORS[len(channels) % len(COLORS)])
            channels[name] = Channel(name, color, image, path, index)
    return list(channels.values())


@accept_anndata
def list_channels(tissue: MuData) -> list[Channel]:
    """List the channels of a tissue's fluorescence or mass images, without reading their pixels.

    Parameters
    ----------
    tissue
        A MuData or an AnnData.

    Returns
    -------
    For each channel, an object with its `name`, `color`, `image` and lazy `levels`. RGB images
    have none.
    """
    return [each for image in list_tissue_images(tissue) for each in list_image_channels(image)]
