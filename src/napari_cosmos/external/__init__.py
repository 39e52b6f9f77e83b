"""Methods that other libraries provide: Harmony, Leiden and UMAP."""
