"""The kernels, compiled for AVX2 with FMA."""

include "source/all.pxi"
