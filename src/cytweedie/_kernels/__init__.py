"""Compiled kernels. Nothing here is public; `cytweedie.scalar` is the `cimport` interface."""
