from .domain_figures import contacts, proportions, region_agreement, stability, umap, weights
from .drawing import save
from .feature_figures import gene_sets, heatmap, markers, trends
from .figures import compare, spatial
from .html_report import report
from .stabmap_figures import connections, imputation_check, joint_umap

__all__ = [
    "compare",
    "connections",
    "contacts",
    "gene_sets",
    "heatmap",
    "imputation_check",
    "joint_umap",
    "markers",
    "proportions",
    "region_agreement",
    "report",
    "save",
    "spatial",
    "stability",
    "trends",
    "umap",
    "weights",
]
