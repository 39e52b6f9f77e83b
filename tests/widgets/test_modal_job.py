"""A job behind a progress dialog."""

import time

from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QApplication, QProgressDialog, QWidget

from napari_cosmos.widgets.modal_job import run_modal_job


def test_modal_job_does_not_depend_on_the_active_window(qapp, monkeypatch):
    window, owned_dialogs = QWidget(), []
    monkeypatch.setattr(QApplication, "activeWindow", lambda: window)
    # Deleting `window` here would hang the test if it owned the dialog.
    QTimer.singleShot(0, lambda: owned_dialogs.extend(window.findChildren(QProgressDialog)))
    assert run_modal_job("Opening", lambda: time.sleep(0.05) or "done") == "done"
    assert owned_dialogs == []
