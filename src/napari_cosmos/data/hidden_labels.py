"""The labels that maps leave transparent, which are part of the saved view."""

import json
from collections.abc import Iterable

from mudata import MuData

from .tissue import VIEW


def get_hidden_labels(tissue: MuData) -> dict[str, list[str]]:
    """Return the hidden labels of each column that has any."""
    return json.loads(tissue.uns.get(VIEW, "{}")).get("color_options", {}).get("hide", {})


def set_hidden_labels(tissue: MuData, key: str, labels: Iterable[str]) -> None:
    previous = get_hidden_labels(tissue)
    hidden = {column: each for column, each in (previous | {key: list(labels)}).items() if each}
    if hidden != previous:
        view = {"color_by": key} | json.loads(tissue.uns.get(VIEW, "{}"))
        view["color_options"] = view.get("color_options", {}) | {"hide": hidden}
        tissue.uns[VIEW] = json.dumps(view)
