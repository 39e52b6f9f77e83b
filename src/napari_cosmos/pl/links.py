"""The features and labels that parts of a figure show, so that a click can select them."""

from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backend_bases import MouseEvent
from matplotlib.collections import PathCollection
from matplotlib.transforms import Bbox

# An attribute of an artist: the link of a text, or those of its points or boxes.
LINKS = "_napari_cosmos_links"
UNBOUNDED = (-float("inf"), float("inf"))


@dataclass(frozen=True)
class Link:
    key: str
    """A feature, or a column of `obs`."""
    label: str | None = None
    """One label of that column."""


def link_box(
    axes: Axes, link: Link, x: Sequence[float] = UNBOUNDED, y: Sequence[float] = UNBOUNDED
) -> None:
    """Link the part of `axes` within the data limits `x` and `y`."""
    vars(axes).setdefault(LINKS, []).append((Bbox([[x[0], y[0]], [x[1], y[1]]]), link))


def link_text(text: Artist, link: Link) -> None:
    vars(text)[LINKS] = link


def link_points(points: PathCollection, links: Sequence[Link]) -> None:
    vars(points)[LINKS] = links


def link_tick_labels(axis: Axis, links: Sequence[Link]) -> None:
    for tick, link in zip(axis.get_major_ticks(len(links)), links, strict=True):
        link_text(tick.label1, link)


def link_features(axes: Axes, keys: Sequence[str], direction: str) -> None:
    """Link the tick labels at 0, 1, ... along "x" or "y", and their columns or rows."""
    link_tick_labels(getattr(axes, f"{direction}axis"), links := list(map(Link, keys)))
    for index, link in enumerate(links):
        link_box(axes, link, **{direction: (index - 0.5, index + 0.5)})


def find_link(event: MouseEvent) -> Link | None:
    for axes in event.canvas.figure.axes:
        ticks = (*axes.xaxis.majorTicks, *axes.yaxis.majorTicks)
        for text in (axes.title, *axes.texts, *(tick.label1 for tick in ticks)):
            if LINKS in vars(text) and text.contains(event)[0]:
                return vars(text)[LINKS]
    if event.inaxes is None:
        return None
    for points in event.inaxes.collections:
        if LINKS in vars(points) and len(indices := points.contains(event)[1].get("ind", ())):
            return vars(points)[LINKS][min(indices)]
    boxes = vars(event.inaxes).get(LINKS, [])
    return next((link for box, link in boxes if box.contains(event.xdata, event.ydata)), None)
