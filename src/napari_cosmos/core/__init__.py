"""All numerics, on arrays. This package also runs on Python 3.12 with no anndata."""
