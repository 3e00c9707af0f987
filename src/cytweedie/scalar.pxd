"""The `cimport` interface. Both functions return NaN for impossible arguments."""

cdef double unit_deviance(double y, double mu, double p) noexcept nogil
cdef double logpdf(double y, double mu, double phi, double p) noexcept nogil
