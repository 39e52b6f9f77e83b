"""The calls that reproduce a tissue's regions in an exported script."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mudata import MuData

from ..data.records import get_record
from ..data.regions import add_region, regions, set_regions
from ..data.tissue import REGIONS
from ..operations.calls import TISSUE, Call


@dataclass(frozen=True, eq=False)
class RegionCall(Call):
    record: Mapping[str, Any] = field(default_factory=dict)
    """The tissue's record of regions after this call."""


def build_rule_call(tissue: MuData, name: str, rule: Call) -> RegionCall:
    """Return the call for the region `name`, which was just added with the cells of `rule`."""
    return RegionCall(
        add_region, (TISSUE, name, rule), record=dict(get_record(tissue.uns, REGIONS))
    )


def build_region_calls(tissue: MuData, history: Sequence[Call]) -> list[Call]:
    """Return a call that sets the current regions, unless `history` already ends with them."""
    record = dict(get_record(tissue.uns, REGIONS))
    latest = next((call.record for call in reversed(history) if isinstance(call, RegionCall)), {})
    if not record or record == latest:
        return []
    return [RegionCall(set_regions, (TISSUE, regions(tissue)), record=record)]
