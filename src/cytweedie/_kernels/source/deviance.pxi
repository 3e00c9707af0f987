# The unit deviance is d = 2 mu^c G, with c = 2 - p and G a function of y / mu alone.
# With r = log(y / mu), delta = y / mu - 1 and E(e) = expm1(e r) / e,
#
#     G = (E(c) - delta) / (c - 1) = ((y / mu) E(c - 1) - delta) / c.
#
# The first form is used from p = 1.5 up and the second below, so neither divides by zero.

# Vector loops leave rows outside these bounds to the scalar functions, which work in logs.
cdef const double ORDINARY = 1e70
cdef const double ORDINARY_EXPONENT = 230.0


cdef inline bint is_ordinary(double x) noexcept nogil:
    return (x > 1 / ORDINARY) & (x < ORDINARY)


cdef inline double inner_exponent(double p) noexcept nogil:
    """The e of E(e). A tiny number stands in for zero, where E tends to r."""
    cdef double e = (1. if p < 1.5 else 2.) - p
    return 1e-100 if e == 0 else e


cdef inline double outer_divisor(double p) noexcept nogil:
    return (2. if p < 1.5 else 1.) - p


cdef inline double inner_excess(double ratio, double r, double p) noexcept nogil:
    return (ratio if p < 1.5 else 1.) * vexpm1(inner_exponent(p) * r)


cdef inline double closed_shape(double excess, double delta, double p) noexcept nogil:
    return (excess * (1 / inner_exponent(p)) - delta) * (1 / outer_divisor(p))


cdef inline double deviance_shape(
    double ratio, double delta, double excess, double p
) noexcept nogil:
    """G. The closed form loses a factor 2 / delta, so its binomial series serves near y = mu."""
    cdef double series = 1
    cdef int k
    for k in range(9, -1, -1):
        series = 1 - ((p + k) * (1. / (k + 3))) * delta * series
    series *= 0.5 * delta * delta
    cdef double closed = closed_shape(excess, ratio - 1, p)
    return series if fabs(delta) * larger(fabs(p) * (1. / 3), 1) < 1. / 32 else closed


cdef inline Dual shape_derivatives(
    double shape, double r, double one, double excess, double p
) noexcept nogil:
    """G and its derivatives in p; `one` is the factor that `excess` has beside its expm1."""
    cdef Dual e = relative_exp(inner_exponent(p) * r, one, excess)
    cdef double inverse = 1 / outer_divisor(p)
    cdef double first = (shape - r * r * e.first) * inverse
    return dual(shape, first, (r * r * r * e.second + 2 * first) * inverse)


cdef inline Dual positive_shape(double ratio, double delta, double r, double p) noexcept nogil:
    cdef double excess = inner_excess(ratio, r, p)
    cdef double shape = deviance_shape(ratio, delta, excess, p)
    return shape_derivatives(shape, r, ratio if p < 1.5 else 1., excess, p)


cdef inline Dual zero_shape(double p) noexcept nogil:
    """G at y = 0."""
    return reciprocal(dual(2 - p, -1, 0))


cdef inline Dual with_mean_power(Dual shape, double log_mu) noexcept nogil:
    """The derivatives in p of mu^c G, over mu^c."""
    return times(dual(1, -log_mu, log_mu * log_mu), shape)


cdef struct Scaled:
    # G, y / mu, delta and 1, all over a common factor that keeps them finite.
    Dual shape
    double ratio
    double delta
    double one
    double log_factor  # of that factor times mu^c


cdef Scaled scaled_shape(double y, double mu, double p) noexcept nogil:
    """For any y >= 0 and mu > 0."""
    cdef Scaled s
    cdef double c = 2 - p
    cdef double r = log_ratio(y, mu) if y > 0 else 0.
    s.log_factor = c * log(mu)
    s.one = 1
    if fabs(r) * (fabs(c) + 1) < 2 * ORDINARY_EXPONENT:
        s.ratio = y / mu
        s.delta = (y - mu) / mu
        s.shape = positive_shape(s.ratio, s.delta, r, p) if y > 0 else zero_shape(p)
        return s
    cdef double top = larger(larger(r, c * r), 0)
    cdef double power = 1
    if top == c * r:
        s.log_factor = c * log(y)
    else:
        s.log_factor += top
        power = exp(c * r - top)
    s.one = exp(-top)
    s.ratio = exp(r - top)
    s.delta = s.ratio - s.one
    cdef double z = inner_exponent(p) * r
    cdef double one = s.ratio if p < 1.5 else s.one
    cdef double excess = one * expm1(z) if z < 1 else power - one
    s.shape = shape_derivatives(closed_shape(excess, s.delta, p), r, one, excess, p)
    return s


cdef inline double times_exp(double x, double exponent) noexcept nogil:
    """x exp(exponent), although the second factor alone may be out of range."""
    if x == 0:
        return 0
    if fabs(exponent) < LARGEST_EXPONENT:
        return x * exp(exponent)
    return copysign(exp(exponent + log(fabs(x))), x)


cdef double deviance_over(double y, double mu, double phi, double p, double factor) noexcept nogil:
    """factor * d / (2 phi) for any possible arguments."""
    cdef double z
    if p == 0:
        z = (y - mu) / sqrt(phi) if fabs(y - mu) < INFINITY else y / sqrt(phi) - mu / sqrt(phi)
        return 0.5 * factor * z * z
    if mu == 0:
        return 0. if y == 0 else INFINITY
    cdef Scaled s = scaled_shape(larger(y, 0), mu, p)
    cdef double result = times_exp(factor * s.shape.value, s.log_factor - log(phi))
    if y < 0:
        result += times_exp(factor / (1 - p), log(-y) + (1 - p) * log(mu) - log(phi))
    return result


cdef double unit_deviance(double y, double mu, double p) noexcept nogil:
    if y != y or mu != mu or p != p or deviance_fault(y, mu, p) != NO_FAULT:
        return NAN
    return deviance_over(y, mu, 1, p, 2)


cdef inline double ordinary_mean_power(double mu, double log_mu, double p) noexcept nogil:
    """mu^c, or NaN where the scalar functions must take over."""
    cdef double exponent = (2 - p) * log_mu
    cdef double power = vexp(exponent)
    return power if is_ordinary(mu) & (fabs(exponent) < ORDINARY_EXPONENT) else NAN


cdef inline bint is_ordinary_response(double y, double r, double p) noexcept nogil:
    return is_ordinary(y) & (fabs(r) * (fabs(2 - p) + 1) < ORDINARY_EXPONENT)


cdef inline double ordinary_shape(double y, double mu, double p, double* r) noexcept nogil:
    """G, or NaN likewise. Sets r."""
    cdef double inverse = 1 / mu
    cdef double ratio = y * inverse
    r[0] = vlog(ratio)
    cdef double shape = deviance_shape(ratio, (y - mu) * inverse, inner_excess(ratio, r[0], p), p)
    cdef double at_zero = 1 / (2 - p) if p < 2 else NAN
    shape = shape if is_ordinary_response(y, r[0], p) else NAN
    return at_zero if y == 0 else shape


cdef inline void deviance_loop(
    int n, const double* y, const double* mu, const double* p, int p_step, Output out
) noexcept nogil:
    cdef Py_ssize_t i
    cdef double r, power, value
    for i in range(n):
        out[i] = 2 * ordinary_mean_power(mu[i], vlog(mu[i]), p[i * p_step])
    for i in range(n):
        power = p[i * p_step]
        value = out[i] * ordinary_shape(y[i], mu[i], power, &r)
        out[i] = value if (power >= 1) | (power < 0) else NAN


cdef void deviance_block(const Block* b, Output out) noexcept nogil:
    cdef Py_ssize_t i
    cdef const double* y = b.y
    cdef const double* mu = b.mu
    cdef double gap
    if not b.same_p:
        deviance_loop(b.n, y, mu, b.p, 1, out)
    elif b.p[0] != 0:
        deviance_loop(b.n, y, mu, b.p, 0, out)
    else:
        for i in range(b.n):
            gap = y[i] - mu[i]
            out[i] = gap * gap if fabs(gap) < INFINITY else NAN
    if any_nan(b.n, out):
        for i in range(b.n):
            if out[i] != out[i]:
                out[i] = unit_deviance(y[i], mu[i], b.p[i])
