"""The colours of categories."""

import colorsys
from collections.abc import Mapping
from typing import Any

from matplotlib.colors import is_color_like, to_hex

# Okabe and Ito's colours, which are colorblind-safe, and then some of Tol's.
# Pinks come late, as they have low contrast on H&E.
BASE_PALETTE = (
    *("#0072b2", "#e69f00", "#009e73", "#f0e442", "#5e3fbe", "#56b4e9", "#d55e00"),
    *("#aadd99", "#cc79a7", "#666611", "#99eeee", "#882255", "#ffccbb", "#ee3377"),
)
MISSING_COLOR = "#80808059"
UNASSIGNED_COLOR = "#a0a0a0"
HUE_STEP = 0.381966  # the golden angle


def build_palette(count: int) -> list[str]:
    generated = (
        to_hex(colorsys.hsv_to_rgb(n * HUE_STEP % 1, (0.45, 0.9)[n % 2], (0.95, 0.8, 0.6)[n % 3]))
        for n in range(count - len(BASE_PALETTE))
    )
    return [*BASE_PALETTE[:count], *generated]


def get_saved_colors(uns: Mapping[str, Any], key: str, count: int) -> list[str] | None:
    saved = list(uns.get(f"{key}_colors", ()))[:count]
    is_valid = len(saved) == count and all(map(is_color_like, saved))
    return list(map(to_hex, saved)) if is_valid else None
