"""The pipeline from input files to a saved result, for `run`, `project` and batch rows."""
