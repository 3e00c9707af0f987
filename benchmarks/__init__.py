"""Timings beside other packages: `pytest benchmarks`. To add one, see comparison.py."""
