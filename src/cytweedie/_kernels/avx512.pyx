"""The kernels, compiled for AVX-512."""

include "source/all.pxi"
