"""The frame loop over files and cameras, run locally or on a Dask cluster."""
