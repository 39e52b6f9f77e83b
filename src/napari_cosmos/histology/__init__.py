"""A tissue's images: adding, aligning and measuring them."""

from .alignment import Alignment, align, fit_landmarks, flip, turn
from .attachment import add_image, assign
from .channels import list_channels
from .intensities import measure_intensities
from .outline_registration import fit_outline
from .record import list_tissue_images as images
from .record import remove_image
from .stain import morphology
from .tissue_image import TissueImage
from .units import microns_per_unit, set_units

__all__ = [
    "Alignment",
    "TissueImage",
    "add_image",
    "align",
    "assign",
    "fit_landmarks",
    "fit_outline",
    "flip",
    "images",
    "list_channels",
    "measure_intensities",
    "microns_per_unit",
    "morphology",
    "remove_image",
    "set_units",
    "turn",
]
