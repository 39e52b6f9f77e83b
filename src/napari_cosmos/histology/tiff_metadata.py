"""Select the main image of a TIFF file, and read its pixel size and its channels."""

import math
from typing import Any, NamedTuple
from xml.etree import ElementTree

# The symbols of OME, and the free text of ImageJ, in lower case and without a plural "s".
MICRONS_PER_UNIT = {
    name: microns
    for microns, names in {
        1e-6: "pm",
        1e-4: "å angstrom",
        1e-3: "nm nanometer nanometre",
        1.0: r"μm um \u00b5m micron micrometer micrometre",
        1e3: "mm millimeter millimetre",
        1e4: "cm centimeter centimetre",
        1e5: "dm",
        1e6: "m meter metre",
        25_400.0: "in inch inche",
    }.items()
    for name in names.split()
}
# By value of the ResolutionUnit tag.
RESOLUTION_UNITS = {2: "in", 3: "cm", 4: "mm", 5: "um"}
# Programs write 72 or 300 dpi as a default. No microscope is that coarse.
MAX_PIXEL_MICRONS = 10


class ChannelLabel(NamedTuple):
    name: str = ""
    color: str = ""


def read_channel_labels(file: Any, series: Any) -> list[ChannelLabel]:
    """Return the names and colors of OME, QPTIFF or ImageJ, or nothing."""
    for pixels in _find_series_pixels(file, series):
        labels = [_parse_ome_channel(channel) for channel in pixels.findall("{*}Channel")]
        if not is_multifile_ome(file):
            return labels
        own_uuid = ElementTree.fromstring(file.pages.first.description).get("UUID")
        planes = pixels.findall("{*}TiffData")
        own = {
            int(each.get("FirstC", 0)) for each in planes if each.findtext("{*}UUID") == own_uuid
        }
        return [label for index, label in enumerate(labels) if index in own]
    if file.is_qpi:
        descriptions = (page.aspage().description for page in series.pages)
        return [_parse_qptiff_channel(text) for text in descriptions if text.startswith("<")]
    names = (file.imagej_metadata or {}).get("Labels", [])
    return [ChannelLabel(name) for name in ([names] if isinstance(names, str) else names)]


def _parse_ome_channel(channel: ElementTree.Element) -> ChannelLabel:
    # A signed RGBA integer. The default, -1, is white.
    rgb = int(channel.get("Color", -1)) % 2**32 >> 8
    return ChannelLabel(channel.get("Name", ""), f"#{rgb:06x}" if 0 < rgb < 2**24 - 1 else "")


def _parse_qptiff_channel(description: str) -> ChannelLabel:
    root = ElementTree.fromstring(description)
    # The name is that of the fluorophore, which several cycles share.
    name = (root.findtext("Biomarker") or "").strip() or root.findtext("Name") or ""
    rgb = (root.findtext("Color") or "").split(",")
    return ChannelLabel(name, f"#{bytes(map(int, rgb)).hex()}" if len(rgb) == 3 else "")


def select_main_series(file: Any) -> Any:
    """Return the series with the most pixels, as a label or an overview may come first."""
    return max(file.series, key=lambda series: math.prod(_get_plane_shape(series)))


def is_multifile_ome(file: Any) -> bool:
    return len({element.text for element in _find_ome_elements(file, "UUID")}) > 1


def read_pixel_size(file: Any, series: Any) -> float | None:
    """Return the pixel width of `series` in micrometers, if the file states it."""
    for pixels in _find_series_pixels(file, series):
        unit = _get_unit_microns(pixels.get("PhysicalSizeXUnit", "um"))
        if microns := float(pixels.get("PhysicalSizeX", 0)) * unit:
            return microns
    if file.is_svs and series.mpp:
        return series.mpp[0]
    page = series.keyframe
    unit_name = (file.imagej_metadata or {}).get("unit") or RESOLUTION_UNITS.get(
        page.resolutionunit
    )
    unit = _get_unit_microns(str(unit_name))
    microns = unit / (page.resolution[0] or math.inf)
    is_print_unit = unit in (MICRONS_PER_UNIT["in"], MICRONS_PER_UNIT["cm"])
    if is_print_unit and microns >= MAX_PIXEL_MICRONS:
        microns = 0
    # Some scanners state the size only in their own metadata, which tifffile parses.
    return microns or (series.mpp[0] if series.mpp and series.mpp[0] < MAX_PIXEL_MICRONS else None)


def _find_series_pixels(file: Any, series: Any) -> list[ElementTree.Element]:
    return [
        pixels
        for pixels in _find_ome_elements(file, "Pixels")
        if tuple(int(pixels.get(f"Size{axis}", 0)) for axis in "YX") == _get_plane_shape(series)
    ]


def _get_unit_microns(name: str) -> float:
    # Case folding maps the micro sign to the Greek letter.
    return MICRONS_PER_UNIT.get(name.strip().casefold().removesuffix("s"), 0)


def _get_plane_shape(series: Any) -> tuple[int, int]:
    return series.keyframe.imagelength, series.keyframe.imagewidth


def _find_ome_elements(file: Any, tag: str) -> list[ElementTree.Element]:
    page = file.pages.first
    return ElementTree.fromstring(page.description).findall(f".//{{*}}{tag}") if page.is_ome else []
