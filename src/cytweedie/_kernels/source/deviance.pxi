# The unit deviance is d = 2 mu^c G, with c = 2 - p and G a function of y / mu alone.
# With r = log(y / mu), delta = y / mu - 1 and E(e) = expm1(e r) / e,
#
#     G = (E(c) - delta) / (c - 1) = ((y / mu) E(c - 1) - delta) / c.
#
# The first form is used from p = 1.5 up and the second below, so neither divides by zero.
# E and delta both begin with r, so each is taken less that tangent, and nothing cancels at y = mu.

# Vector loops leave rows outside these bounds to the scalar functions, which work in logs.
cdef const double ORDINARY = 1e70
cdef const double ORDINARY_EXPONENT = 230.0
cdef enum:
    AHEAD = 16  # rows between requests to memory; more at once would fill its queue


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
    double at_zero  # G at y = 0, if there is a deviance there


cdef inline Form form_of(double p) noexcept nogil:
    cdef Form f
    f.p = p
    f.second = 1. if p < 1.5 else 0.
    f.e = (2 - f.second) - p
    f.e = 1e-100 if f.e == 0 else f.e
    f.by_e = 1 / f.e
    f.by_divisor = 1 / ((1 + f.second) - p)
    f.at_zero = 1 / (2 - p)
    f.at_zero = f.at_zero if p < 2 else NAN
    return f


cdef inline double form_factor(double ratio, double one, Form f) noexcept nogil:
    """What multiplies E."""
    return f.second * ratio + (1 - f.second) * one


cdef inline Dual shape_derivatives(
    double shape, double r, double factor, double excess, Form f
) noexcept nogil:
    """G and its derivatives in p. `excess` is the factor times expm1(e r)."""
    cdef Dual e = relative_exp(f.e * r, factor, excess)
    cdef double first = (shape - r * r * e.first) * f.by_divisor
    return dual(shape, first, (r * r * r * e.second + 2 * first) * f.by_divisor)


cdef inline Dual positive_shape(double ratio, double delta, Logarithm r, Form f) noexcept nogil:
    cdef double factor = form_factor(ratio, 1, f), z = f.e * r.value
    cdef double curved = exp_above_tangent(z)
    cdef double shape = fabs(f.by_divisor * (  # so that zero has no sign
        factor * curved * f.by_e + (f.second * delta * r.value - r.below_tangent)
    ))
    return shape_derivatives(shape, r.value, factor, factor * (z + curved), f)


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
        s.shape = zero_shape(f)
        if y > 0:
            s.shape = positive_shape(s.ratio, s.delta, vlog_near_one(s.ratio, s.delta), f)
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
    s.shape = shape_derivatives((excess * f.by_e - s.delta) * f.by_divisor, r, factor, excess, f)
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


cdef void mean_powers(const Block* b, double factor, Output log_mu, Output out) noexcept nogil:
    """factor * mu^c, or NaN for a row that the scalar functions must take.

    Here and below, short loops let the processor overlap more rows than one long one would.
    """
    cdef const double* mu = b.mu
    cdef const double* p = b.p
    cdef double exponent, power
    cdef Py_ssize_t i, k, line, whole = b.n // AHEAD * AHEAD
    # A block is too short for the processor to see what is read next, so it is told meanwhile.
    for k in range(whole // AHEAD):
        for line in range(AHEAD // WIDEST):
            prefetch(b.y + k * AHEAD + line * WIDEST)
            prefetch(mu + BLOCK + k * AHEAD + line * WIDEST)
        for i in range(AHEAD):
            log_mu[k * AHEAD + i] = vlog(mu[k * AHEAD + i])
    for i in range(whole, b.n):
        log_mu[i] = vlog(mu[i])
    for i in range(b.n):
        exponent = (2 - p[i]) * log_mu[i]
        power = factor * vexp_in_range(exponent)
        out[i] = power if is_ordinary(mu[i]) & (fabs(exponent) < ORDINARY_EXPONENT) else NAN


cdef struct Ratios:
    double[BLOCK] ratio
    double[BLOCK] delta
    double[BLOCK] log  # r
    double[BLOCK] below_tangent


cdef void find_ratios(const Block* b, Ratios* out) noexcept nogil:
    cdef const double* y = b.y
    cdef const double* mu = b.mu
    cdef double inverse
    cdef Logarithm r
    cdef Py_ssize_t i
    for i in range(b.n):
        inverse = 1 / mu[i]
        out.ratio[i] = y[i] * inverse
        out.delta[i] = (y[i] - mu[i]) * inverse
    for i in range(b.n):
        r = vlog_near_one(out.ratio[i], out.delta[i])
        out.log[i], out.below_tangent[i] = r.value, r.below_tangent


cdef inline Dual ordinary_shape(const Ratios* s, Py_ssize_t i, double y, Form f) noexcept nogil:
    """G for row i, whose value is NaN if the scalar functions must take it."""
    cdef Dual zero = zero_shape(f)
    cdef Dual g = positive_shape(s.ratio[i], s.delta[i], Logarithm(s.log[i], s.below_tangent[i]), f)
    cdef bint ordinary = is_ordinary(y) & (fabs(s.log[i]) * (fabs(2 - f.p) + 1) < ORDINARY_EXPONENT)
    g.value = g.value if ordinary else NAN
    return dual(
        zero.value if y == 0 else g.value,
        zero.first if y == 0 else g.first,
        zero.second if y == 0 else g.second,
    )


cdef void times_shapes(
    const Block* b, const double* scale, Ratios* ratios, Output out
) noexcept nogil:
    cdef const double* y = b.y
    cdef const double* p = b.p
    cdef Form f = form_of(p[0])
    cdef Py_ssize_t i
    find_ratios(b, ratios)
    if b.same_p:
        for i in range(b.n):
            out[i] = scale[i] * ordinary_shape(ratios, i, y[i], f).value
    else:
        for i in range(b.n):
            out[i] = scale[i] * ordinary_shape(ratios, i, y[i], form_of(p[i])).value


cdef void times_zero_shapes(const Block* b, const double* scale, Output out) noexcept nogil:
    cdef const double* p = b.p
    cdef double at_zero = form_of(p[0]).at_zero
    cdef Py_ssize_t i
    if b.same_p:
        for i in range(b.n):
            out[i] = scale[i] * at_zero
    else:
        for i in range(b.n):
            out[i] = scale[i] * form_of(p[i]).at_zero


cdef void ordinary_deviances(const Block* b, Output out) noexcept nogil:
    cdef double[BLOCK] log_mu, scale, kept_scale, kept_out
    cdef const double* p = b.p
    cdef Ratios ratios
    cdef Nonzero rest
    cdef Py_ssize_t i
    mean_powers(b, 1, log_mu, scale)
    for i in range(b.n):
        scale[i] *= 2. if (p[i] >= 1) | (p[i] < 0) else NAN
    if not is_mostly_zero(b):
        times_shapes(b, scale, &ratios, out)
        return
    times_zero_shapes(b, scale, out)
    keep_nonzero(b, &rest)
    gather(rest.block.n, rest.index, scale, kept_scale)
    times_shapes(&rest.block, kept_scale, &ratios, kept_out)
    scatter(rest.block.n, rest.index, kept_out, out)


cdef void deviance_block(const Block* b, Output out) noexcept nogil:
    cdef Py_ssize_t i
    cdef const double* y = b.y
    cdef const double* mu = b.mu
    cdef double gap
    if not b.same_p or b.p[0] != 0:
        ordinary_deviances(b, out)
    else:
        for i in range(b.n):
            gap = y[i] - mu[i]
            out[i] = gap * gap if fabs(gap) < INFINITY else NAN
    if may_hold_nan(b.n, out):
        for i in range(b.n):
            if out[i] != out[i]:
                out[i] = unit_deviance(y[i], mu[i], b.p[i])
