# The joint density of an amount and its count of claims, which is one term of the series.


cdef inline void count_correction_jet(double t, double p, double n, double* out) noexcept nogil:
    """The Jet in (t, p) of what takes the place of C, with a = (2 - p) / (p - 1):

    -poisson_divergence(n, m) / (p - 1) - stirling_error(n) - stirling_error(n a)
    + (t + log(a / 2 pi)) / 2
    """
    cdef double q = p - 1, c = 2 - p
    cdef double log_m = -t - vlog(c), log_n = vlog(n), log_a = vlog(c / q)
    cdef double m = vexp(log_m), shape = n * c / q
    cdef double divergence = poisson_divergence(n, m, n - m, log_n - log_m), excess = m - n
    cdef Dual by_shape = stirling_error_slopes(shape, log_n + log_a)
    cdef Dual rest = compose(
        dual(
            0.5 * log_a - stirling_error(shape, log_n + log_a), 0.5 - by_shape.first,
            -by_shape.second,
        ),
        dual(log_a, -1 / c - 1 / q, 1 / (q * q) - 1 / (c * c)),
    )
    cdef double by_p = (divergence / q - excess / c) / q
    out[0] = rest.value - divergence / q - stirling_error(n, log_n) + 0.5 * t - LOG_SQRT_2PI
    out[1] = excess / q + 0.5
    out[2] = rest.first + by_p
    out[3] = -m / q
    out[4] = (m / c - excess / q) / q
    out[5] = rest.second - ((m + excess) / (c * c) + 2 * by_p) / q
