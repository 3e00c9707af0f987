# The standard normal distribution, in logs.


cdef double normal_log_cdf(double z) noexcept nogil:
    cdef double w
    if z > 0:
        return log1p(-0.5 * erfc(z * sqrt(0.5)))
    if z > -37:
        return log(0.5 * erfc(-z * sqrt(0.5)))
    # erfc is about to underflow, and the asymptotic series of Mills' ratio is exact by now.
    w = 1 / (z * z)
    return (
        -0.5 * z * z - log(-z) - LOG_SQRT_2PI
        + log1p(-w * (1 - 3 * w * (1 - 5 * w * (1 - 7 * w * (1 - 9 * w)))))
    )


cdef inline double rough_normal_quantile(double log_probability) noexcept nogil:
    """Within 0.003 for probabilities up to 1/2 (Abramowitz and Stegun, 26.2.22)."""
    cdef double t = sqrt(-log_probability) * sqrt(2)
    return (2.30753 + 0.27061 * t) / (1 + t * (0.99229 + 0.04481 * t)) - t


cdef double normal_quantile(double log_probability) noexcept nogil:
    """For probabilities up to 1/2, by Halley's method, whose error goes 3e-3, 1e-9, 0."""
    if log_probability == -INFINITY or log_probability == -LOG_2:
        return 0. if log_probability == -LOG_2 else -INFINITY
    cdef double z = rough_normal_quantile(log_probability), log_cdf, slope, step
    cdef int _
    for _ in range(2):
        log_cdf = normal_log_cdf(z)
        if z < -1e4:
            z -= (log_cdf - log_probability) / -z if log_cdf > -INFINITY else 0.
            continue
        slope = exp(-0.5 * z * z - LOG_SQRT_2PI - log_cdf)
        step = (log_cdf - log_probability) / slope
        z -= step / (1 + 0.5 * step * (z + slope))
    return z
