"""A layer for each channel that the user has picked."""

from collections.abc import Iterable
from typing import Any

from napari.components import LayerList
from napari.layers import Image, Layer, Points

from ..histology.channels import Channel, estimate_contrast
from .frames import (
    build_child_layer_options,
    find_child_layers,
    get_world_matrix,
    insert_layer,
    list_transform_events,
    set_world_matrix,
)
from .images import IMAGE, find_image_layer

# Key of `layer.metadata`
CHANNEL = "channel"


def load_levels(channel: Channel) -> list[Any]:
    """Read the coarsest level, which napari needs at once. This can run in a worker."""
    *finer, coarsest = channel.levels
    return [*finer, channel.image.load(coarsest)]


def find_channel_layer(points: Points, layers: Iterable[Layer], channel: Channel) -> Layer | None:
    def is_match(other: Channel) -> bool:
        return (other.path, other.index) == (channel.path, channel.index)

    children = find_child_layers(points, layers, CHANNEL)
    return next((layer for layer in children if is_match(layer.metadata[CHANNEL])), None)


def add_channel_layer(points: Points, layers: LayerList, channel: Channel, levels: list) -> Image:
    """Show the channel instead of its image's grey layer, whose alignment it follows."""
    matrix = channel.image.get_level_matrix(levels[0])
    layer = Image(
        levels if len(levels) > 1 else levels[0],
        name=channel.name,
        rgb=False,
        colormap=channel.color,
        blending="additive",
        contrast_limits=estimate_contrast(levels[-1]),
        **build_child_layer_options(points, matrix, {CHANNEL: channel}),
    )
    if (grey_layer := find_image_layer(channel.image, layers)) is not None:
        grey_layer.visible = False
        for event in list_transform_events(grey_layer):
            event.connect(lambda: set_world_matrix(layer, get_world_matrix(grey_layer)))
    images = (index for index, each in enumerate(layers) if each.metadata.keys() & {IMAGE, CHANNEL})
    insert_layer(layers, max(images, default=-1) + 1, layer)
    return layer
