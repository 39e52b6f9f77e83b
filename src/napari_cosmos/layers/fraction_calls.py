"""The calls behind the figures and the modality of a layer's cell-type fractions."""

from collections.abc import Mapping

from napari.components import ViewerModel
from napari.layers import Points

from .. import io, pl, tl
from ..data.columns import FRACTIONS_PREFIX
from ..data.regions import Where
from ..operations.calls import TABLE, TISSUE, build_call
from .analyses import Analysis
from .execution import record_calls
from .points import get_layer_tissue, show_results
from .raster_view import get_viewport


def build_label_composition(key: str, groupby: str) -> Analysis:
    table = build_call(tl.composition, TISSUE, key, groupby, into=TABLE)
    return Analysis("Composition", [table], build_call(pl.composition, TISSUE, key, groupby))


def build_region_composition(key: str, regions: Mapping[str, Where] | None) -> Analysis:
    table = build_call(tl.compute_region_composition, TISSUE, key, regions=regions, into=TABLE)
    figure = build_call(pl.region_composition, TISSUE, key, regions=regions)
    return Analysis("Composition", [table], figure)


def build_pie_map(key: str, layer: Points, viewer: ViewerModel) -> Analysis:
    """Plot the spots that are in view."""
    view, margin = get_viewport(viewer, layer), layer.size.mean()
    (left, top), (right, bottom) = (view.low - margin).tolist(), (view.high + margin).tolist()
    figure = build_call(pl.fraction_pies, TISSUE, key, crop=[left, right, top, bottom])
    return Analysis("Fractions", [], figure)


def add_fraction_modality(layer: Points, key: str) -> str:
    """Add or replace the modality of `obsm[key]`, record the call, and return its name."""
    name = f"{key.removeprefix(FRACTIONS_PREFIX)} fractions"
    assay = build_call(tl.build_fraction_modality, TISSUE, key)
    call = build_call(io.with_modality, TISSUE, name, assay, into=TISSUE)
    show_results(layer, call.run({TISSUE: get_layer_tissue(layer)}))
    record_calls(layer, [call])
    return name
