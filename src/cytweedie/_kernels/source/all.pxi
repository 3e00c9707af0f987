# Every kernel, in the order of their dependence. Each instruction set's module includes this.

from cpython.pycapsule cimport PyCapsule_New
from libc.math cimport (
    INFINITY, NAN, asinh, copysign, cos, erfc, exp, expm1, fabs, floor, isnan, log, log1p, rint,
    sin, sinh, sqrt,
)
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint64_t
from libc.stdlib cimport calloc, free, malloc, realloc
from libc.string cimport memcpy, memset

from cytweedie._kernels.domain cimport *
from cytweedie._kernels.interface cimport *
from cytweedie._kernels.requests cimport *

include "remainders.pxi"
include "elementary.pxi"
include "reductions.pxi"
include "calculus.pxi"
include "stirling.pxi"
include "zeros.pxi"
include "deviance.pxi"
include "workspace.pxi"
include "expansion_polynomials.pxi"
include "expansion.pxi"
include "series.pxi"
include "contour.pxi"
include "correction.pxi"
include "polynomials.pxi"
include "atlas.pxi"
include "table.pxi"
include "density.pxi"
include "derivatives.pxi"
include "gamma.pxi"
include "normal.pxi"
include "tails.pxi"
include "random.pxi"
include "intervals.pxi"
include "recorded.pxi"
include "differences.pxi"
include "quantiles.pxi"
include "sampling.pxi"
include "curves.pxi"
include "gini.pxi"
include "risk.pxi"
include "surfaces.pxi"
include "shared_tails.pxi"
include "evaluate.pxi"
include "design.pxi"
include "sums.pxi"

cdef Kernels kernels = Kernels(
    evaluate, release, release_shared, weighted_sum, may_hold_nan, widen, narrow, unit_deviance,
    scalar_log_density, add_sums, predict, lattice, correlate,
)
capsule = PyCapsule_New(&kernels, "cytweedie.Kernels", NULL)
