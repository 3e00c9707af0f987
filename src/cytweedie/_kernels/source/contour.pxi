# The inverse Laplace transform along its path of steepest descent, which is smooth through p = 2.
# Above p = 2 it is the path of Zolotarev (1986, One-dimensional Stable Distributions).
#
# With y = mu = 1, nu = 1 / (x q) and zeta = r exp(i u), the exponent is -nu W, where
# W = 1 - zeta - (zeta^-a - 1) / a is real on the path r = (sin(a u) / (a sin u))^q. Let E be the
# mean over u when nu W is a standard exponential variable. Integrating by parts gives
#
#     y f(y) = nu E[Im zeta] / pi                        (above p = 2, Zolotarev's integral)
#     tail   = exp(-d / (2 phi)) E[angle] / pi
#     excess = y exp(-d / (2 phi)) E[K] / (pi nu),       K = Im zeta / |zeta - pole|^2
#
# where the angle is that of zeta seen from the pole at (y / mu)^q, and the excess is the mean
# distance of Y beyond y, on the side away from mu. All three integrands are positive.
# The path is the whole contour from p = 1.5 up. Below, it leaves out other saddle points.
#
# The trapezoid rule runs over s, where u(s) makes log W about 2 s on the left and s on the right.
# The integrand is then analytic within pi/4 of the axis, and a step h errs by exp(-pi^2 / (2 h))
# (Trefethen and Weideman, 2014, The exponentially convergent trapezoidal rule).

cdef const double CONTOUR_STEP = 0.125
cdef const double CONTOUR_NEGLIGIBLE = 35.0
# Factors beyond exp(+-FAR) are carried as logarithms.
cdef const double FAR = 130.0
# At smaller t, either y = mu and the normal limit is exact, or the deviance swamps any mean.
cdef const double LEAST_T = -200.0


cdef enum Integrand:
    HEIGHT
    LEFT_ANGLE
    RIGHT_ANGLE
    EXCESS
    LIMITED


cdef struct Angle:
    double sinc  # sin(u) / u
    double sinc_excess  # sinc - 1
    double log_sinc
    double versine  # 1 - cos u
    double cot_excess  # u cot u - 1


cdef inline Angle measure(double u, double supplement) noexcept nogil:
    """Functions of 0 <= u < pi with relative accuracy at both ends."""
    cdef Angle result
    cdef bint acute = u <= supplement
    cdef double reduced = smaller(u, supplement)
    cdef double sinc_excess = cosine_series(reduced * reduced, 2)
    cdef double cos_excess = cosine_series(reduced * reduced, 1)
    cdef double share = reduced / u
    result.sinc = (1 + sinc_excess) * (1. if acute else share)
    result.sinc_excess = sinc_excess if acute else result.sinc - 1
    result.versine = -cos_excess if acute else 2 + cos_excess
    result.log_sinc = vlog_near_one(result.sinc, result.sinc_excess).value
    result.cot_excess = -(result.versine + result.sinc_excess) / result.sinc
    return result


cdef inline double sinc_derivative(double u, int order) noexcept nogil:
    """The integral of x^order cos(u x + order pi / 2) over (0, 1), by its series, for |u| < pi."""
    cdef int k, start = order % 2
    cdef double result = 0
    for k in range(15, -1, -1):
        result = 1. / (2 * k + start + order + 1) - result * u * u * (
            1. / ((2 * k + start + 1) * (2 * k + start + 2))
        )
    return result * (u if start else 1.) * (1. if order % 4 == 0 or order % 4 == 3 else -1.)


cdef struct Path:
    Dual q
    Dual by_q
    Dual log_q
    Dual a
    double end  # of the range of u
    double part_gap  # pi less |a| times that
    double stretch


cdef inline Path path_of(double p) noexcept nogil:
    cdef Path path
    path.q = dual(p - 1, 1, 0)
    path.by_q = reciprocal(path.q)
    path.log_q = logarithm(path.q)
    path.a = dual((2 - p) * path.by_q.value, path.by_q.first, path.by_q.second)
    path.end = PI / larger(path.a.value, 1)
    path.part_gap = PI * (path.by_q.value if p > 2 else larger(1 - path.a.value, 0))
    path.stretch = larger(p - 1, 1)
    return path


cdef inline void make_node(
    Panel* panel, int k, double s, Path path, bint with_derivatives
) noexcept nogil:
    cdef Dual q = path.q, by_q = path.by_q, log_q = path.log_q, a = path.a
    cdef double size = fabs(a.value), end = path.end, stretch = path.stretch

    # u / (end - u) = stretch ((1 + exp(s))^(1 / stretch) - 1), held short of the end by `excess`.
    cdef double softplus = larger(s, 0) + vlog1p(vexp(-fabs(s)))
    cdef double growth = smaller(softplus / stretch, FAR)
    cdef double excess = softplus / stretch - growth
    cdef double odds = stretch * vexpm1(growth)
    cdef double rest = end / (1 + odds)
    cdef double u = odds * rest
    cdef double log_speed = vlog(rest * rest / end) + growth + (s - softplus)

    cdef Angle whole = measure(u, (PI - end) + rest)
    cdef Angle part = measure(size * u, path.part_gap + size * rest)
    cdef Dual part_angle = affine(u, a, 0)
    cdef double z = part_angle.value
    cdef double sinc_first = sinc_derivative(z, 1), sinc_second = sinc_derivative(z, 2)
    cdef Dual sinc = compose(dual(part.sinc, sinc_first, sinc_second), part_angle)
    cdef Dual sinc_slope = compose(dual(sinc_first, sinc_second, sinc_derivative(z, 3)), part_angle)
    cdef Dual cot_excess = times(times(part_angle, sinc_slope), reciprocal(sinc))
    cot_excess.value = part.cot_excess
    cdef Dual half_sinc = compose(
        dual(
            1 + cosine_series(0.25 * z * z, 2),
            sinc_derivative(0.5 * z, 1),
            sinc_derivative(0.5 * z, 2),
        ),
        affine(0.5, part_angle, 0),
    )

    cdef Dual log_r = times(q, affine(1, with_log(part.log_sinc, sinc), -whole.log_sinc))
    cdef Dual log_r_slope = times(q, affine(1 / u, cot_excess, -whole.cot_excess / u))
    # W r^a = (1 - cos(a u)) / a + 1 - sinc(a u) u cot u + (r^a - 1) / (a q).
    cdef Dual tilt = times(a, log_r)
    cdef Dual level = times(affine(0.5 * u, part_angle, 0), times(half_sinc, half_sinc))
    level = minus(level, dual(part.sinc_excess, sinc.first, sinc.second))
    level = minus(level, affine(whole.cot_excess, sinc, 0))
    cdef bint near_poisson = q.value < 0.125
    cdef double rise = vexpm1(-log_r.value if near_poisson else tilt.value)
    level = plus(level, times(times(by_q, log_r), compose(relative_exp(tilt.value, 1, rise), tilt)))
    # That sum loses a factor 1 / q. Near p = 1, where no derivatives are asked for, regroup it.
    cdef double regrouped = part.versine / a.value + (
        part.sinc * (whole.versine + rise / (1 - q.value))
        + (part.sinc_excess - whole.sinc_excess) / a.value
    ) / whole.sinc
    level.value = regrouped if near_poisson else level.value
    cdef Dual log_level = minus(minus(logarithm(level), tilt), log_q)
    cdef Dual log_height = affine(1, minus(log_r, log_q), vlog(u * whole.sinc))
    # dW/du = Im zeta (1 + (d log r / du)^2) / q.
    cdef Dual log_slope = plus(
        minus(log_height, log_q), logarithm(affine(1, times(log_r_slope, log_r_slope), 1))
    )

    panel.log_level[k] = log_level.value + q.value * excess
    panel.log_slope[k] = log_slope.value + log_speed + q.value * excess
    panel.log_height[k] = log_height.value + (q.value - 1) * excess
    panel.log_radius[k] = log_r.value + q.value * excess
    panel.sine[k] = u * whole.sinc
    panel.log_sine_excess[k] = excess
    panel.versine[k] = whole.versine
    if with_derivatives:
        panel.level_first[k] = log_level.first
        panel.level_second[k] = log_level.second
        panel.weight_first[k] = log_slope.first + log_height.first
        panel.weight_second[k] = log_slope.second + log_height.second


cdef const Panel* fetch_panel(
    Contour* contour, double p, int64_t index, bint with_derivatives
) noexcept nogil:
    cdef int k, slot = index & (KEPT_PANELS - 1)
    cdef PanelTag* tag = &contour.tags[slot]
    cdef Panel* panel = &contour.panels[slot]
    cdef double start = index * PANEL * CONTOUR_STEP
    if tag.p == p and tag.index == index and (tag.has_derivatives or not with_derivatives):
        return panel
    cdef Panel full
    cdef Path path = path_of(p)
    if tag.p != p or tag.index != index:
        for k in range(PANEL):
            make_node(panel, k, start + k * CONTOUR_STEP, path, False)
    if with_derivatives:
        # The values stay those of the loop above, which the compiler may round differently.
        for k in range(PANEL):
            make_node(&full, k, start + k * CONTOUR_STEP, path, True)
        memcpy(panel.level_first, full.level_first, 4 * sizeof(full.level_first))
    tag.p = p
    tag.index = index
    tag.has_derivatives = with_derivatives
    return panel


cdef struct Quadrature:
    # The sum is exp(top) * total, over the panels from first to last.
    double top
    double total
    int64_t first
    int64_t last


cdef inline double pole_nearness(double distance, double versine) noexcept nogil:
    """(The larger of |zeta| and the pole, over |zeta - pole|)^2, at the log of their ratio."""
    cdef double gap = vexpm1(-fabs(distance))
    return 1 / (gap * gap + 2 * (1 + gap) * versine)


cdef void limited_terms(
    const Panel* panel, double q, double t, double log_pole, Output exponent, Output factor,
    Output size,
) noexcept nogil:
    """For the integral of (1 - exp(-nu W)) K dW, which from p = 1.5 up gives the limited mean.

    That of K dW alone is pi min(y, mu) / y. Above p = 2 the integrand falls slowly on the right,
    so its limit for a pole at zero is taken out. By parts, that limit gives the mean E of
    pi - u + q r^(-1/q) sin(u / q).

    Just above p = 2 those two parts cancel over a long stretch, and then part again. So `size`
    adds their magnitudes, and the sum is cut off only where that is negligible.
    """
    cdef double[PANEL] level, held
    cdef double distance, supplement, angle, near, by_parts, taken_out = q > 1
    cdef const double* excess = &panel.log_sine_excess[0]
    cdef int k
    for k in range(PANEL):
        level[k] = vexp(larger(panel.log_level[k] - t, -FAR))
        held[k] = smaller(panel.log_level[k] - t, 0)
        distance = log_pole - panel.log_radius[k]
        near = relative_to_top(-2 * larger(distance, 0)) * pole_nearness(distance, panel.versine[k])
        exponent[k] = panel.log_slope[k] - panel.log_radius[k] - excess[k] + held[k]
        factor[k] = (
            q * panel.sine[k] * (near - taken_out) * -vexpm1(-level[k]) / smaller(level[k], 1)
        )
        size[k] = fabs(factor[k])
    if not taken_out:
        return
    for k in range(PANEL):
        supplement = vangle(panel.sine[k], panel.versine[k] - 1)
        angle = smaller(PI - supplement, PI * (q - 1) + supplement) / q  # or its supplement
        by_parts = relative_to_top(panel.log_radius[k] - t - held[k] - level[k]) * (
            supplement + q * vexp(excess[k] - panel.log_radius[k] / q)
            * angle * (1 + cosine_series(angle * angle, 2))
        )
        factor[k] += by_parts
        size[k] += by_parts


cdef inline double add_panel(
    Quadrature* result, const Panel* panel, Integrand integrand, double q, double t, double log_pole
) noexcept nogil:
    """Returns the size of the panel's terms, in the units of result.total."""
    cdef double[PANEL] exponent, factor, size
    cdef double distance, run, side = 1. if integrand == RIGHT_ANGLE else -1.
    cdef int k
    for k in range(PANEL):
        exponent[k] = panel.log_slope[k] - t - vexp(panel.log_level[k] - t)
    if integrand == HEIGHT:
        for k in range(PANEL):
            exponent[k] += panel.log_height[k]
            factor[k] = 1
    elif integrand == EXCESS:
        for k in range(PANEL):
            distance = log_pole - panel.log_radius[k]
            factor[k] = panel.sine[k] * pole_nearness(distance, panel.versine[k])
            exponent[k] -= panel.log_radius[k] + panel.log_sine_excess[k] + 2 * larger(distance, 0)
    elif integrand == LIMITED:
        limited_terms(panel, q, t, log_pole, exponent, factor, size)
    else:
        for k in range(PANEL):
            distance = log_pole - panel.log_radius[k]
            run = side * (vexpm1(smaller(distance, FAR)) + panel.versine[k])
            factor[k] = vangle(panel.sine[k], run)
            exponent[k] -= (panel.log_sine_excess[k] + larger(distance - FAR, 0)) * (0.5 + side / 2)
    cdef double top = largest(PANEL, exponent)
    if top > result.top:
        result.total *= relative_to_top(result.top - top)
        result.top = top
    for k in range(PANEL):
        exponent[k] = vexp(larger(exponent[k] - result.top, -3 * FAR))
    cdef double share = weighted_sum(PANEL, exponent, factor)
    result.total += share
    return weighted_sum(PANEL, exponent, size) if integrand == LIMITED else fabs(share)


cdef Quadrature integrate(
    Workspace* w, double p, Integrand integrand, double t, double log_pole
) noexcept nogil:
    """The mean E of the integrand, summed outwards from nu W = 1 until the rest is negligible."""
    cdef Quadrature result
    result.top = -INFINITY
    result.total = 0
    cdef double q = p - 1, guess = t + 2 * vlog(q)
    # Near u = 0, W is u^2 / (2 q); the path ends at pi, or at pi / a.
    guess = 0.5 * guess + vlog(0.45 * larger(1 / q - 1, 1)) if guess < 0 else guess / smaller(q, 1)
    result.first = result.last = <int64_t>floor(guess / (PANEL * CONTOUR_STEP))
    if w.contour == NULL:
        w.contour = <Contour*>malloc(sizeof(Contour))
        if w.contour == NULL:
            result.total = NAN
            return result
        memset(w.contour.tags, 0, sizeof(w.contour.tags))
    cdef double share, cut = vexp(-CONTOUR_NEGLIGIBLE)
    cdef const Panel* panel
    while True:
        panel = fetch_panel(w.contour, p, result.last, False)
        share = add_panel(&result, panel, integrand, q, t, log_pole)
        # Beyond nu W = 50 nothing is left of a mean. At p = 1.5 and below W may level off instead.
        if not (panel.log_level[PANEL - 1] - t < 3.9 and (p > 1.6 or result.last < 20)):
            if not (integrand == LIMITED and share > 8 * cut * fabs(result.total)):
                break
        result.last += 1
    while True:
        result.first -= 1
        panel = fetch_panel(w.contour, p, result.first, False)
        share = add_panel(&result, panel, integrand, q, t, log_pole)
        if not (share > 8 * cut * fabs(result.total) or panel.log_level[0] > t):
            break
    result.total *= CONTOUR_STEP
    return result


cdef inline double one_jump_limit(double q) noexcept nogil:
    """Beyond this t the density is proportional to nu^(1/q), so C is a straight line."""
    return 48 * q


cdef inline double correction_from(Quadrature mean, double t, double held, double q) noexcept nogil:
    return (
        (mean.top - 0.5 * held) + vlog(mean.total * (1 / PI)) + LOG_SQRT_2PI
        + (0.5 - 1 / q) * (t - held)
    )


cdef double contour(Workspace* w, double t) noexcept nogil:
    cdef double held = smaller(t, one_jump_limit(w.q))
    return correction_from(integrate(w, w.p, HEIGHT, held, 0), t, held, w.q)


cdef Jet contour_jet(Workspace* w, double t) noexcept nogil:
    cdef double held = smaller(t, one_jump_limit(w.q))
    cdef Quadrature mean = integrate(w, w.p, HEIGHT, held, 0)
    if w.contour == NULL:
        return flat_jet(NAN)
    cdef Jet term, result = flat_jet(correction_from(mean, t, held, w.q))
    cdef double[OUTPUTS][MAX_TERMS] parts  # the running sums, then one panel's terms
    cdef const Panel* panel
    cdef double level
    cdef int64_t index
    cdef int k, output
    for output in range(OUTPUTS):
        memset(parts[output], 0, PANEL * sizeof(double))
    for index in range(mean.first, mean.last + 1):
        panel = fetch_panel(w.contour, w.p, index, True)
        for k in range(PANEL):
            level = vexp(smaller(panel.log_level[k] - held, 10))
            term.value = relative_to_top(
                panel.log_slope[k] - held - level + panel.log_height[k] - mean.top
            )
            term.t = level
            term.tt = -level
            term.tp = level * panel.level_first[k]
            term.p = panel.weight_first[k] - term.tp
            term.pp = (
                panel.weight_second[k] - term.tp * panel.level_first[k]
                - level * panel.level_second[k]
            )
            store_term(parts, PANEL + k, term)
        for output in range(OUTPUTS):
            for k in range(PANEL):
                parts[output][k] += parts[output][PANEL + k]
    result.t = -1.5
    result.p = (t - held) / (w.q * w.q)
    result.pp = -2 * result.p / w.q
    add_log_derivatives(&result, parts, PANEL)
    return result


cdef double log_mean(
    Workspace* w, double p, Integrand integrand, double t, double log_pole
) noexcept nogil:
    """log(E[integrand] / pi)."""
    cdef Quadrature mean = integrate(w, p, integrand, larger(t, LEAST_T), log_pole)
    return mean.top + log(mean.total * (1 / PI))
