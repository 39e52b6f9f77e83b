import napari_cosmos as nc
from napari_cosmos.layers.region_calls import build_region_calls, build_rule_call
from napari_cosmos.operations.calls import TISSUE, build_call


def test_region_calls_keep_a_rule_until_the_regions_change(tissue):
    nc.tl.set_regions(tissue, {})
    history = build_region_calls(tissue, [])
    rule = build_call(nc.tl.select_by_thresholds, TISSUE, above={"Gene001": 0})
    nc.tl.add_region(tissue, "positive", rule.run({TISSUE: tissue}))
    history.append(build_rule_call(tissue, "positive", rule))
    assert build_region_calls(tissue, history) == []
    nc.tl.set_regions(tissue, {})
    (call,) = build_region_calls(tissue, history)
    assert (call.function, call.arguments) == (nc.tl.set_regions, (TISSUE, {}))
