"""The kernels, compiled for any processor of this architecture."""

include "source/all.pxi"
