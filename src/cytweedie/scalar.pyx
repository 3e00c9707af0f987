"""The deviance and the exact log-density of one row, for compiled callers.

Cython modules `cimport` them; numba and ctypes take their addresses from this module.
"""

from cytweedie._kernels.dispatch cimport active


cdef double unit_deviance(double y, double mu, double p) noexcept nogil:
    return active().deviance(y, mu, p)


cdef double logpdf(double y, double mu, double phi, double p) noexcept nogil:
    return active().log_density(y, mu, phi, p)
