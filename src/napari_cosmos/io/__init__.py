"""Reading, joining and saving tissue sections."""

from ..data.joining import join, with_modality
from .aliases import read_aliases
from .annotation_files import read_annotations
from .concatenation import join_sections
from .gene_symbols import with_gene_symbols
from .geojson import read_regions, write_regions
from .label_exports import export_labels
from .label_masks import read_segmentation
from .outline_files import add_outlines
from .reading import read, read_unplaced
from .references import read_references
from .section_reading import read_sections
from .transcripts import read_transcripts
from .writing import to_anndata, write, write_table

__all__ = [
    "add_outlines",
    "export_labels",
    "join",
    "join_sections",
    "read",
    "read_aliases",
    "read_annotations",
    "read_references",
    "read_regions",
    "read_sections",
    "read_segmentation",
    "read_transcripts",
    "read_unplaced",
    "to_anndata",
    "with_gene_symbols",
    "with_modality",
    "write",
    "write_regions",
    "write_table",
]
