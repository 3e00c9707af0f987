"""Chunks of rows, in memory or on Dask, and the rule that pairs rows."""
