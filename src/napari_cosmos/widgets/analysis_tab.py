"""The Plots tab, whose analyses each open a plot under the canvas."""

from functools import partial
from pathlib import Path

from qtpy.QtWidgets import QCheckBox, QSpinBox, QWidget

from .. import tl
from ..data.columns import is_quantity, list_embeddings
from ..data.section_record import get_section_column
from ..data.tissue import IMPUTED_PREFIX, PSEUDOTIME, is_projected, is_trained
from ..layers import analyses
from ..layers.execution import PendingUpdate, bind_update
from ..operations.calls import TISSUE, build_call
from ..pl.colors import DEPTH_PREFIX, get_title
from ..pl.display_names import get_embedding_title
from ..pl.domain_figures import get_2d_embedding
from ..tl.embedding_layout import get_umap_key
from ..tl.gene_set_libraries import ENRICHR_SITES, get_default_library
from ..tl.spatial_domains import get_pseudotime_column
from .file_dialogs import ask_for_file
from .group_plot_box import GroupPlotBox, set_ranked_items
from .plot_dock import show_plot
from .plot_tab import ScatterTab
from .qt_utils import (
    ChoiceBox,
    create_button,
    create_form_layout,
    create_row,
    ignore_wheel,
    set_tooltip,
)
from .selection_panel import SelectionPanel

CHOOSE_FILE = ""


class AnalysisTab(QWidget):
    def __init__(self, panel: SelectionPanel) -> None:
        super().__init__()
        self.panel = panel
        self.groups = GroupPlotBox(panel)
        self.weights_button = create_button(
            "Weights", "Each modality's weight and depth, by label."
        )
        self.contacts_button = create_button(
            "Contacts", "Adjacency between labels, within the selection if there is one."
        )
        self.proportions_button = create_button(
            "Proportions", "The proportion of each label in each section."
        )
        self.embedding = ChoiceBox(min_length=4)
        self.umap_button = create_button("UMAP", "The embedding, linked both ways with the tissue.")
        self.root_button = create_button("Click a cell", "Then click where pseudotime starts.")
        self.root_in_button = create_button(
            "In selection", "Start at the selection's outermost point."
        )
        self.gradient = ChoiceBox(min_length=2)
        self.p_exponent = QSpinBox()
        self.p_exponent.setPrefix("P < 1e-")
        self.p_exponent.setRange(1, 300)
        self.p_exponent.setValue(10)
        set_tooltip(self.p_exponent, "P value threshold for association with the gradient.")
        ignore_wheel(self.p_exponent)
        self.features_button = create_button(
            "Features", "A heat map of the features that correlate with the gradient."
        )
        self.gradient_sets_button = create_button("Enrichment", "Gene sets in each direction.")
        self.marker_sets_button = create_button("Gene sets", "Of the selection's markers.")
        self.trends_button = create_button(
            "Trends", "Along the selected path, or through the selection."
        )
        self.imputed = QCheckBox("Trends of imputed features")
        set_tooltip(self.imputed, "Test the references' features instead of measured ones.")
        self.sets = ChoiceBox({None: "GO processes (online)", CHOOSE_FILE: "A GMT file…"})
        organisms = {organism: organism.capitalize() for organism in ENRICHR_SITES}
        self.organism = ChoiceBox(organisms, "The organism whose GO library is downloaded.")

        self._form = form = create_form_layout(self)
        form.addRow(self.groups)
        form.addRow("Labels", create_row(self.weights_button, self.contacts_button))
        form.addRow("Sections", self.proportions_button)
        form.addRow("Embedding", create_row(self.embedding, (self.umap_button, 0)))
        form.addRow("Root", create_row(self.root_button, self.root_in_button))
        form.addRow("Gradient", self.gradient)
        form.addRow("", self.p_exponent)
        form.addRow("", create_row(self.features_button, self.gradient_sets_button))
        form.addRow("Selection", create_row(self.marker_sets_button, self.trends_button))
        form.addRow("", self.imputed)
        form.addRow("Library", self.sets)
        form.addRow("Organism", self.organism)

        panel.refreshed.connect(self._refresh_controls)
        self.sets.activated.connect(self._choose_sets)
        self.sets.currentIndexChanged.connect(
            lambda: form.setRowVisible(self.organism, self.sets.currentData() is None)
        )
        self.umap_button.clicked.connect(self._show_umap)
        self.root_button.clicked.connect(self._ask_for_root)
        self.root_in_button.clicked.connect(lambda: self._set_root(None))
        for button, build_analysis in {
            self.weights_button: lambda: analyses.build_weights(panel.labels_key),
            self.contacts_button: lambda: analyses.build_contacts(panel.labels_key, panel.where),
            self.proportions_button: lambda: analyses.build_proportions(panel.labels_key),
            self.features_button: self._build_associations,
            self.gradient_sets_button: lambda: self._build_gene_sets(self._build_associations()),
            self.marker_sets_button: lambda: self._build_gene_sets(panel.build_marker_analysis()),
            self.trends_button: self._build_trends,
        }.items():
            panel.connect_analysis(button, build_analysis)

    def _refresh_controls(self) -> None:
        tissue, selected = self.panel.tissue, self.panel.selection is not None
        umap_keys = set(map(get_umap_key, tissue.obsm))
        keys = [key for key in list_embeddings(tissue) if key not in umap_keys]
        set_ranked_items(self.embedding, {key: get_embedding_title(tissue, key) for key in keys})
        numeric_keys = [key for key, values in tissue.obs.items() if is_quantity(values)]
        numeric_keys.sort(key=lambda key: key != PSEUDOTIME)
        set_ranked_items(self.gradient, {key: get_title(key, tissue) for key in numeric_keys})
        self.root_button.setText(f"Click a {self.panel.unit.removesuffix('s')}")
        has_labels = bool(self.panel.labels_key)
        self._form.setRowVisible(self.proportions_button, get_section_column(tissue) is not None)
        self._form.setRowVisible(self.imputed, is_projected(tissue))
        for widget, is_enabled in {
            self.proportions_button: has_labels,
            self.weights_button: has_labels and is_trained(tissue),
            self.contacts_button: has_labels,
            self.umap_button: keys,
            self.root_button: keys,
            self.root_in_button: keys and selected,
            self.features_button: numeric_keys,
            self.gradient_sets_button: numeric_keys,
            self.marker_sets_button: selected,
            self.trends_button: selected or self.panel.selector.line is not None,
            self.imputed: is_projected(tissue),
        }.items():
            widget.setEnabled(bool(is_enabled))

    def _build_associations(self) -> analyses.Analysis:
        max_p = float(f"1e-{self.p_exponent.value()}")
        return analyses.build_associated_features(self.gradient.currentData(), max_p)

    def _build_gene_sets(self, source_analysis: analyses.Analysis) -> analyses.Analysis:
        if (path := self.sets.currentData()) is not None:
            return analyses.build_gene_sets(source_analysis, path, None)
        organism = self.organism.currentData()
        return analyses.build_gene_sets(source_analysis, get_default_library(organism), organism)

    def _build_trends(self) -> analyses.Analysis:
        """Plot the displayed feature, if there is one."""
        key, tissue = self.panel.color_key or "", self.panel.tissue
        feature = None if key in tissue.obs or key.startswith(DEPTH_PREFIX) else key
        imputed = self.imputed.isEnabled() and (self.imputed.isChecked() or IMPUTED_PREFIX in key)
        return analyses.build_trends(self.panel.selector.line, self.panel.where, feature, imputed)

    def _choose_sets(self) -> None:
        if self.sets.currentData() == CHOOSE_FILE:
            if path := ask_for_file(self, "Gene sets", "GMT (*.gmt *.txt *.gz)"):
                self.sets.insertItem(0, Path(path).name, path)
            self.sets.setCurrentIndex(0)

    def _ask_for_root(self) -> None:
        self.panel.tool_buttons["Pick"].click()
        self.panel.click_handler = self._set_root
        self.panel.progress.set_status("Click where pseudotime starts.")

    def _set_root(self, cell: str | None) -> None:
        embedding = self.embedding.currentData()
        where = None if cell else self.panel.where
        call = build_call(tl.pseudotime, TISSUE, root=cell, root_in=where, embedding=embedding)
        self.panel.compute(call, get_pseudotime_column(embedding))

    def _show_umap(self) -> None:
        panel, embedding = self.panel, self.embedding.currentData()
        color = panel.color_key or panel.labels_key or DEPTH_PREFIX + next(iter(panel.tissue.mod))
        analysis = analyses.build_umap(color, embedding)
        show_tab = partial(show_plot, panel, tab_type=ScatterTab)
        draw_plot = partial(panel.run_analysis, analysis, show_tab)

        def commit_layout(update: PendingUpdate) -> None:
            panel.commit_update(panel.layer, None, update)
            draw_plot()

        if get_2d_embedding(panel.tissue, embedding) is not None:
            draw_plot()
        else:
            job = bind_update(panel.layer, build_call(tl.umap, TISSUE, embedding))
            panel.start_job("computing", job, commit_layout)
