"""napari layers as views of a tissue. Nothing here needs Qt."""
