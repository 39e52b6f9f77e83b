import pytest

import napari_cosmos as nc
from napari_cosmos.core.errors import CosmosError, CosmosWarning


def test_markers_compares_a_nested_group_with_the_rest_of_the_outer_one(tissue):
    outer = nc.tl.select(tissue, {"region": "Mantle"})
    inner, rest = outer[:10], outer[10:]
    assert nc.tl.markers(tissue, inner, against=outer).equals(
        nc.tl.markers(tissue, inner, against=rest)
    )
    assert nc.tl.markers(tissue, outer, against=inner).equals(
        nc.tl.markers(tissue, rest, against=inner)
    )
    with pytest.raises(CosmosError, match="same cells"):
        nc.tl.markers(tissue, outer, against=outer)


def test_markers_between_whole_sections_ranks_without_p_values():
    cohort = nc.datasets.synthetic_cohort(n_cells=100, n_genes=40)
    with pytest.warns(CosmosWarning, match="compare_expression") as caught:
        table = nc.tl.markers(cohort, {"condition": "treated"})
    assert len(caught) == 1
    assert table[["p", "fdr"]].isna().all(axis=None)
    assert table["score"].is_monotonic_decreasing
    assert table["score"].iloc[0] > 0
    assert nc.pl.markers(table).axes
    assert nc.tl.markers(cohort, cohort.obs_names[::2])["fdr"].notna().all()
