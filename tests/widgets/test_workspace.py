"""The dock as a whole: its menu entries, its size and its text."""

import re
import threading
from itertools import product

import pytest
from napari._app_model import get_app_model
from qtpy.QtCore import QEvent, QObject, QPoint, Qt, QTimer
from qtpy.QtWidgets import (
    QAbstractButton,
    QApplication,
    QComboBox,
    QLabel,
    QLineEdit,
    QMessageBox,
    QPushButton,
    QTableView,
    QWidget,
)
from support import build_tissue_at
from window import (
    LAPTOP_WINDOW_SIZE,
    add_tissue,
    get_editor,
    list_overflowing_areas,
    type_names,
    wait_until_idle,
)

import napari_cosmos as nc
from napari_cosmos.layers import hooks
from napari_cosmos.layers.execution import has_unsaved_changes
from napari_cosmos.widgets.page import PageTabs
from napari_cosmos.widgets.workspace import show_workspace

pytestmark = pytest.mark.filterwarnings("ignore::napari_cosmos.CosmosWarning")
TEXT_ROLES = (Qt.ItemDataRole.DisplayRole, Qt.ItemDataRole.AccessibleTextRole)
JARGON = re.compile(r"\bX_|cosmos_|stabmap_|kpx|ENSG|\bcells?\b(?![ _-]type)", re.I)


def visit_pages(workspace, tabs=None):
    """Open each page and each nested tab, and yield its title."""
    tabs = tabs or workspace.pages
    for index in range(tabs.count()):
        tabs.setCurrentIndex(index)
        wait_until_idle(workspace)
        if nested := tabs.currentWidget().findChild(PageTabs):
            yield from visit_pages(workspace, nested)
        else:
            yield tabs.current_title


def list_visible_texts(root):
    """Return the text of every visible label, button, choice and table cell under `root`."""
    texts = []
    for widget in filter(QWidget.isVisible, root.findChildren(QWidget)):
        if isinstance(widget, QLabel | QAbstractButton | QLineEdit):
            texts.append(widget.text())
        elif isinstance(widget, QComboBox):
            texts += map(widget.itemText, range(widget.count()))
        elif isinstance(widget, QTableView):
            model = widget.model()
            for column in range(model.columnCount()):
                texts.append(model.headerData(column, Qt.Orientation.Horizontal))
                for row, role in product(range(model.rowCount()), TEXT_ROLES):
                    texts.append(model.index(row, column).data(role))
    return list(filter(None, texts))


def test_visible_text_names_spots_and_symbols_and_no_internal_keys(viewer, trained):
    rna = trained["rna"]
    rna.var["symbol"] = rna.var_names
    rna.var_names = [f"ENSG{number:011}" for number in range(rna.n_vars)]
    trained.obs["cell_type"] = trained.obs["cell_type"].str.removesuffix(" cell")
    nc.pp.set_observation_unit(trained, "spots")
    nc.tl.keep_run(trained, "first")
    add_tissue(viewer, trained)
    workspace = show_workspace(viewer, "Domains")
    workspace.select_label("2")
    workspace.colors.color_by("Gene001, ENSG00000000000 (rna)")
    texts = {text for _ in visit_pages(workspace) for text in list_visible_texts(workspace)}
    assert {"Spots", "Gene001 (rna)"} <= texts
    assert list(filter(JARGON.search, texts)) == ["Cells"]  # the choice that overrides the unit


def test_menu_entries_open_their_pages_of_one_dock(viewer):
    entries = [
        ("cosmos_panel", "Domains", "CosmosPanel"),
        ("load_panel", "Data", "LoadPanel"),
        ("histology_panel", "Data", "HistologyPanel"),
        ("shuffle_panel", "Data", "ShufflePanel"),
        ("stabmap_panel", "Cell types", "StabMapPanel"),
        ("inspect_panel", "Explore", "QWidget"),
        ("cosmos_panel", "Domains", "CosmosPanel"),
    ]
    workspaces = set()
    for command, title, page_type in entries:
        get_app_model().commands.execute_command(f"napari-cosmos.{command}")
        QApplication.processEvents()
        (workspace,) = viewer.window.dock_widgets.values()
        assert workspace.isVisible()
        assert workspace.pages.current_title == title
        assert type(workspace.pages.get_current_page()).__name__ == page_type
        workspaces.add(workspace)
        workspace.parentWidget().hide()
    assert len(workspaces) == 1


def test_workspace_fits_a_laptop_screen_and_holds_still(viewer, trained, reference):
    viewer.window.resize(*LAPTOP_WINDOW_SIZE)
    nc.tl.project(trained, {"atlas": reference}, label="cell_type")
    name = "WHOLE_TRANSCRIPTOME_OF_MOUSE_MAMMARY_GLAND_SECTION_2"
    tissue = nc.io.with_modality(trained, name, trained["rna"].copy())
    tissue.obs["many"] = [f"A long label {n % 150}" for n in range(tissue.n_obs)]
    add_tissue(viewer, tissue)
    workspace = show_workspace(viewer, "Domains")
    for theme in ("light", "dark"):
        viewer.theme = theme
        for title in visit_pages(workspace):
            assert not list_overflowing_areas(workspace), title
            assert tuple(viewer.window.geometry()[2:]) == LAPTOP_WINDOW_SIZE, title
            assert workspace.width() <= 400, title
    before = workspace.pages.mapTo(workspace, QPoint()), workspace.pages.size()
    workspace.colors.color_by("many")
    workspace.show_error("A long message. " * 60)
    QApplication.processEvents()
    assert (workspace.pages.mapTo(workspace, QPoint()), workspace.pages.size()) == before


class CloseCounter(QObject):
    """Counts and ignores the close events that reach it, so that the fixture can tear down."""

    close_count = 0

    def eventFilter(self, watched, event):
        if is_close := event.type() == QEvent.Type.Close:
            self.close_count += 1
            event.ignore()
        return is_close


def test_closing_asks_only_while_changes_are_unsaved(viewer, trained, mock_file_dialog, tmp_path):
    layer = add_tissue(viewer, trained)
    window = viewer.window._qt_window
    window.installEventFilter(counter := CloseCounter())  # later filters run before it
    workspace = show_workspace(viewer, "Domains")
    workspace.colors.color_by("region")
    workspace.plots.contacts_button.click()
    wait_until_idle(workspace)
    window.close()
    assert counter.close_count == 1
    type_names(get_editor(workspace).table, "Muscle", ["Smooth muscle"])
    wait_until_idle(workspace)
    path = mock_file_dialog(tmp_path / "result.h5mu")
    for choice in (QMessageBox.StandardButton.Cancel, QMessageBox.StandardButton.Save):
        assert not path.exists()
        window.close()
        window.findChildren(QMessageBox)[-1].button(choice).click()
        wait_until_idle(workspace)
        assert counter.close_count == 1
    assert "Smooth muscle" in set(nc.read(path).obs["region"])
    assert not has_unsaved_changes(layer)

    nc.tl.add_region(trained, "box", [(0, 0), (90, 0), (90, 90)])
    viewer.window.remove_dock_widget(workspace)
    window.close()
    assert counter.close_count == 1
    window.findChildren(QMessageBox)[-1].button(QMessageBox.StandardButton.Discard).click()
    assert counter.close_count == 2
    window.removeEventFilter(counter)


def test_reader_keeps_the_event_loop_running_and_can_be_cancelled(viewer, files, monkeypatch):
    released, read_layers = threading.Event(), hooks.read_layers

    def read_when_released(path):
        assert released.wait(10)
        return read_layers(path)

    def respond_to_dialog():
        if (dialog := QApplication.activeModalWidget()) is not None:
            if is_cancelled:
                dialog.findChild(QPushButton).click()
            released.set()

    monkeypatch.setattr(hooks, "read_layers", read_when_released)
    timer = QTimer(interval=20, timeout=respond_to_dialog)
    timer.start()
    for is_cancelled in (True, False):
        released.clear()
        viewer.open(files[0], plugin="napari-cosmos")
        assert len(viewer.layers) == (0 if is_cancelled else 1)
    timer.stop()


def test_scale_bar_is_shown_only_for_lengths(viewer, tissue):
    scale_bar = viewer.canvas.overlays.scale_bar
    nc.histology.set_units(tissue, 0.5)
    add_tissue(viewer, tissue)
    assert scale_bar.visible
    in_pixels = add_tissue(viewer, build_tissue_at(tissue.obsm["spatial"] * 1000))
    assert not scale_bar.visible
    viewer.layers.remove(in_pixels)
    assert scale_bar.visible
