# The two pieces of a Poisson probability that do not cancel:
# x log(m) - m - lgamma(x + 1) = -poisson_divergence(x, m) - stirling_error(x) - log(2 pi x) / 2.
# The split is Loader's (2000, Fast and accurate computation of binomial probabilities).

cdef enum:
    STIRLING_SHIFT = 8  # from here on, eight terms of Stirling's series reach 1e-16


cdef inline double stirling_series(double z, int order) noexcept nogil:
    """sum B_2n / (2n (2n - 1) z^(2n-1)), differentiated `order` times in log z."""
    cdef double inverse = 1 / z
    cdef double w = inverse * inverse
    return inverse * (
        (1. / 12) * falling(1, order) + w * (
            (-1. / 360) * falling(3, order) + w * (
                (1. / 1260) * falling(5, order) + w * (
                    (-1. / 1680) * falling(7, order) + w * (
                        (1. / 1188) * falling(9, order) + w * (
                            (-691. / 360360) * falling(11, order) + w * (
                                (1. / 156) * falling(13, order)
                                + w * (-3617. / 122400) * falling(15, order)
                            )
                        )
                    )
                )
            )
        )
    )


cdef inline double falling(double power, int order) noexcept nogil:
    """The factor that differentiating z^-power in log z brings."""
    return 1. if order == 0 else (-power if order == 1 else power * power)


cdef inline double rising_product(double x) noexcept nogil:
    """(x + 1) (x + 2) ... (x + 8), by pairs from both ends."""
    cdef double w = x * (x + 9)
    return ((w + 8) * (w + 14)) * ((w + 18) * (w + 20))


cdef inline double stirling_error(double x, double log_x) noexcept nogil:
    """lgamma(x + 1) - (x + 1/2) log x + x - log(2 pi) / 2."""
    cdef bint small = x < STIRLING_SHIFT
    cdef double low = smaller(x, STIRLING_SHIFT)
    cdef double z = low + STIRLING_SHIFT
    cdef double z4 = (z * z) * (z * z)
    cdef double shift = (
        (low + 0.5) * (vlog(z) - log_x) + (vlog(z4 * z4 / rising_product(low)) - STIRLING_SHIFT)
    )
    return stirling_series(z if small else x, 0) + (shift if small else 0.)


cdef inline Dual stirling_error_slopes(double x, double log_x) noexcept nogil:
    """Its first two derivatives in log x. The value is left at zero."""
    cdef bint small = x < STIRLING_SHIFT
    cdef double z = x + STIRLING_SHIFT if small else x
    cdef double share = x / z
    cdef double first = stirling_series(z, 1) * share
    cdef double second = stirling_series(z, 2) * share * share + first * (1 - share)
    cdef double w = x * (x + 9), spread = x * (2 * x + 9)
    cdef double a = 1 / (w + 8), b = 1 / (w + 14), c = 1 / (w + 18), d = 1 / (w + 20)
    cdef double shift = x * (vlog(z) - log_x) + 0.5 * (share - 1) - spread * (a + b + c + d)
    cdef double bend = (
        x * (share - 1) + 0.5 * (1 - share * share) - 2 * x * x * (a + b + c + d)
        + spread * spread * (a * a + b * b + c * c + d * d)
    )
    return dual(0, first + (shift if small else 0.), second + (shift + bend if small else 0.))


cdef inline double poisson_divergence(
    double x, double m, double gap, double log_x_over_m
) noexcept nogil:
    """x log(x / m) + m - x, given gap = x - m; near x = m through atanh(gap / (x + m))."""
    cdef double s = gap / (x + m)
    cdef double w = smaller(s * s, 0.04)
    cdef double near = gap * s + 2 * x * s * w * atanh_excess(w)
    cdef double far = x * log_x_over_m - gap
    return near if w < 0.04 else far


cdef inline double log_poisson(
    double x, double log_x, double stirling, double m, double log_m
) noexcept nogil:
    """log(m^x exp(-m) / gamma(x + 1)) for x > 0, given stirling_error(x)."""
    return -poisson_divergence(x, m, x - m, log_x - log_m) - stirling - 0.5 * log_x - LOG_SQRT_2PI
