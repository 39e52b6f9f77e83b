"""Run the rows of a sample sheet on Dask."""
