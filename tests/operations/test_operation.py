import inspect

import pandas as pd
import pytest
from support import FAST_SETTINGS

import napari_cosmos as nc
from napari_cosmos.core.progress import CancelledError, progress_callback
from napari_cosmos.operations.calls import TISSUE, build_call
from napari_cosmos.operations.operation import get_operation


def test_compute_leaves_the_tissue_unchanged_until_commit(trained):
    before = trained.obs.copy()
    update = get_operation(nc.tl.domains).compute(trained, n_domains=2)
    pd.testing.assert_frame_equal(trained.obs, before)
    update.commit(trained)
    assert trained.obs["cosmos_domain"].nunique() == 2


def test_read_keys_follow_the_arguments(trained):
    operation = get_operation(nc.tl.rename_domains)
    assert operation.get_read_keys(trained, {}) == ["cosmos_domain"]
    assert operation.get_read_keys(trained, {}, key="region") == ["region"]


@pytest.mark.parametrize("fraction", [0, 0.3, 0.7, 0.95])
def test_cancellation_leaves_the_tissue_unchanged(tissue, fraction):
    def cancel(progress):
        if progress.fraction >= fraction:
            raise CancelledError

    columns, keys = list(tissue.obs), list(tissue.uns)
    with progress_callback(cancel), pytest.raises(CancelledError):
        nc.tl.cosmos(tissue, n_domains=3, **FAST_SETTINGS)
    assert (list(tissue.obs), list(tissue.uns)) == (columns, keys)


def test_signature_of_an_update_returns_none():
    signature = inspect.signature(nc.tl.domains)
    assert signature.return_annotation is None
    assert "n_domains" in signature.parameters


def test_call_is_written_with_its_public_name(tmp_path):
    calls = [
        build_call(nc.write, TISSUE),
        build_call(nc.tl.umap, TISSUE),
        build_call(nc.pl.umap, TISSUE),
    ]
    names = [call.to_source(str, tmp_path).partition("(")[0] for call in calls]
    assert names == ["nc.write", "nc.tl.umap", "nc.pl.umap"]
    with pytest.raises(TypeError, match="print"):
        build_call(print).to_source(str, tmp_path)
