import threading

import pytest

from napari_cosmos.core.progress import (
    has_progress_callback,
    progress_callback,
    progress_range,
    report_progress,
)


def test_nested_ranges_compose():
    reports = []
    with progress_callback(reports.append):
        with progress_range(0.5, 1, "Outer"), progress_range(0, 0.5, "Inner"):
            report_progress("Step", 0.5)
        report_progress("Last", 1)
    assert [(each.stage, each.fraction) for each in reports] == [("Outer", 0.625), ("Last", 1)]


def test_callback_is_removed_after_an_error():
    with pytest.raises(KeyError), progress_callback(print), progress_range(0, 1):
        raise KeyError
    assert not has_progress_callback()


def test_callback_receives_only_its_own_thread():
    reports = []
    with progress_callback(reports.append):
        (thread := threading.Thread(target=report_progress, args=("Other", 0))).start()
        thread.join()
    assert reports == []
