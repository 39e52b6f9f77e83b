"""Analyses of a tissue."""

from ..data.regions import add_region, regions, select, set_regions
from .condition_tests import compare_expression, compare_proportions
from .curation import (
    hide_domains,
    merge_domains,
    recolor_domains,
    rename_domains,
    reorder_domains,
    split_domain,
    undo,
)
from .embedding_layout import umap
from .fraction_analyses import build_fraction_modality, compute_region_composition
from .gene_scores import score_genes
from .gene_set_enrichment import gene_sets
from .gradients import associated_features, trends
from .group_summary import group_means
from .guided_domains import clear_annotations, fit_guided_domains, suggest_annotations
from .kept_runs import keep_run, remove_run, restore_run, runs
from .label_statistics import composition, contacts, proportions
from .ligand_receptor import score_ligand_receptor_pairs
from .marker_tests import domain_markers, markers
from .modality_agreement import correlate_modalities, map_disagreement
from .model_inference import apply_model
from .projection.deconvolution import deconvolve_spots
from .projection.enrichment import enrichment
from .projection.imputation import impute
from .projection.imputation_check import check_imputation
from .projection.integration import connections, stabmap
from .projection.label_transfer import project
from .projection.marker_check import check_reference_fit
from .projection.reference_layout import joint_umap, place
from .projection.sources import READINGS
from .pseudobulk import aggregate_counts
from .region_summary import agreement, region_agreement, summarize
from .saved_models import save_model
from .section_annotations import annotate_sections
from .spatial_autocorrelation import find_spatially_variable_features
from .spatial_distances import compute_co_occurrence, measure_border_distance
from .spatial_domains import cosmos, domains, pseudotime, stability
from .spatial_paths import along_path, principal_curve
from .thresholds import select_by_thresholds

__all__ = [
    "READINGS",
    "add_region",
    "aggregate_counts",
    "agreement",
    "along_path",
    "annotate_sections",
    "apply_model",
    "associated_features",
    "build_fraction_modality",
    "check_imputation",
    "check_reference_fit",
    "clear_annotations",
    "compare_expression",
    "compare_proportions",
    "composition",
    "compute_co_occurrence",
    "compute_region_composition",
    "connections",
    "contacts",
    "correlate_modalities",
    "cosmos",
    "deconvolve_spots",
    "domain_markers",
    "domains",
    "enrichment",
    "find_spatially_variable_features",
    "fit_guided_domains",
    "gene_sets",
    "group_means",
    "hide_domains",
    "impute",
    "joint_umap",
    "keep_run",
    "map_disagreement",
    "markers",
    "measure_border_distance",
    "merge_domains",
    "place",
    "principal_curve",
    "project",
    "proportions",
    "pseudotime",
    "recolor_domains",
    "region_agreement",
    "regions",
    "remove_run",
    "rename_domains",
    "reorder_domains",
    "restore_run",
    "runs",
    "save_model",
    "score_genes",
    "score_ligand_receptor_pairs",
    "select",
    "select_by_thresholds",
    "set_regions",
    "split_domain",
    "stability",
    "stabmap",
    "suggest_annotations",
    "summarize",
    "trends",
    "umap",
    "undo",
]
