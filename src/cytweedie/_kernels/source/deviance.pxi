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


cdef struct Form:
    # What G needs to know of p. Choices are made here, because a loop that holds a choice which
    # never changes does not vectorise.
    double p
    double e  # of E(e); a tiny number stands in for zero, where E tends to r
    double by_e
    double by_divisor
    double second  # 1 for the second form, 0 for the first
    double series_scale
    double at_zero  # G at y = 0, if there is a deviance there


cdef inline Form form_of(double p) noexcept nogil:
    cdef Form f
    f.p = p
    f.second = 1. if p < 1.5 else 0.
    f.e = (2 - f.second) - p
    f.e = 1e-100 if f.e == 0 else f.e
    f.by_e = 1 / f.e
    f.by_divisor = 1 / ((1 + f.second) - p)
    f.series_scale = larger(fabs(p) * (1. / 3), 1)
    f.at_zero = 1 / (2 - p)
    f.at_zero = f.at_zero if p < 2 else NAN
    return f


cdef inline double form_factor(double ratio, double one, Form f) noexcept nogil:
    """What multiplies E."""
    return f.second * ratio + (1 - f.second) * one


cdef inline double closed_shape(double excess, double delta, Form f) noexcept nogil:
    """`excess` is that factor times expm1(e r)."""
    return (excess * f.by_e - delta) * f.by_divisor


cdef inline double binomial_pair(double k, double p, double delta, double rest) noexcept nogil:
    """Terms k and k + 1 of a series whose ratio is -delta (p + k) / (k + 3), and the rest."""
    cdef double first = (p + k) * (1 / (k + 3)), second = (p + k + 1) * (1 / (k + 4))
    return (1 - first * delta) + ((first * second) * (delta * delta)) * rest


cdef inline double deviance_shape(double delta, double excess, Form f) noexcept nogil:
    """G. The closed form loses a factor 2 / delta, so its binomial series serves near y = mu."""
    cdef double p = f.p
    cdef double series = 0.5 * delta * delta * binomial_pair(0, p, delta, binomial_pair(
        2, p, delta, binomial_pair(4, p, delta, binomial_pair(6, p, delta, binomial_pair(
            8, p, delta, 1
        )))
    ))
    cdef double closed = closed_shape(excess, delta, f)
    return series if fabs(delta) * f.series_scale < 1. / 32 else closed


cdef inline Dual shape_derivatives(
    double shape, double r, double factor, double excess, Form f
) noexcept nogil:
    """G and its derivatives in p."""
    cdef Dual e = relative_exp(f.e * r, factor, excess)
    cdef double first = (shape - r * r * e.first) * f.by_divisor
    return dual(shape, first, (r * r * r * e.second + 2 * first) * f.by_divisor)


cdef inline Dual positive_shape(double ratio, double delta, double r, Form f) noexcept nogil:
    cdef double factor = form_factor(ratio, 1, f)
    cdef double excess = factor * vexpm1(f.e * r)
    return shape_derivatives(deviance_shape(delta, excess, f), r, factor, excess, f)


cdef inline Dual zero_shape(Form f) noexcept nogil:
    return dual(f.at_zero, f.at_zero * f.at_zero, 2 * f.at_zero * f.at_zero * f.at_zero)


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
    cdef Form f = form_of(p)
    cdef double c = 2 - p
    cdef double r = log_ratio(y, mu) if y > 0 else 0.
    s.log_factor = c * log(mu)
    s.one = 1
    if fabs(r) * (fabs(c) + 1) < 2 * ORDINARY_EXPONENT:
        s.ratio = y / mu
        s.delta = (y - mu) / mu
        s.shape = positive_shape(s.ratio, s.delta, r, f) if y > 0 else zero_shape(f)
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
    cdef double factor = form_factor(s.ratio, s.one, f)
    cdef double excess = factor * expm1(f.e * r) if f.e * r < 1 else power - factor
    s.shape = shape_derivatives(closed_shape(excess, s.delta, f), r, factor, excess, f)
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
        if fabs(y) == INFINITY:
            return INFINITY
        z = (y - mu) / sqrt(phi) if fabs(y - mu) < INFINITY else y / sqrt(phi) - mu / sqrt(phi)
        return 0.5 * factor * z * z
    if mu == 0 or y == mu:
        return 0. if y == mu else INFINITY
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


cdef inline double ordinary_shape(double y, double mu, Form f, double* r) noexcept nogil:
    """G, or NaN likewise. Sets r."""
    cdef double inverse = 1 / mu
    cdef double ratio = y * inverse, delta = (y - mu) * inverse
    r[0] = vlog_near_one(ratio, delta)
    cdef double shape = positive_shape(ratio, delta, r[0], f).value
    shape = shape if is_ordinary_response(y, r[0], f.p) else NAN
    return f.at_zero if y == 0 else shape


cdef inline void deviance_loop(
    int n, const double* y, const double* mu, const double* p, bint same_p, Output out
) noexcept nogil:
    cdef Py_ssize_t i
    cdef double r, value
    cdef Form f = form_of(p[0])
    for i in range(n):
        value = 2 * ordinary_mean_power(mu[i], vlog(mu[i]), p[i])
        out[i] = value if (p[i] >= 1) | (p[i] < 0) else NAN
    for i in range(n):
        out[i] *= ordinary_shape(y[i], mu[i], f if same_p else form_of(p[i]), &r)


cdef void deviance_block(const Block* b, Output out) noexcept nogil:
    cdef Py_ssize_t i
    cdef const double* y = b.y
    cdef const double* mu = b.mu
    cdef double gap
    if not b.same_p:
        deviance_loop(b.n, y, mu, b.p, False, out)
    elif b.p[0] != 0:
        deviance_loop(b.n, y, mu, b.p, True, out)
    else:
        for i in range(b.n):
            gap = y[i] - mu[i]
            out[i] = gap * gap if fabs(gap) < INFINITY else NAN
    if may_hold_nan(b.n, out):
        for i in range(b.n):
            if out[i] != out[i]:
                out[i] = unit_deviance(y[i], mu[i], b.p[i])
