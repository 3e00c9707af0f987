# The Gini index G = E|Y - Y'| / (2 mu) of two independent copies, which the CRPS needs. It depends
# only on p and t = log(phi mu^(p-2)). Its complement, 1 - G = E min(Y, Y') / mu, matters when it
# is small, so the functions here return the log odds of G, from which both follow.
#
# E|X| is the integral of 2 (1 - Re cf(v)) / (pi v^2) over v > 0 (von Bahr and Esseen, 1965). With
# v = tan(u) over the jumps' scale, and nu = 1 / (x q), the cf of Y - Y' is exp(-A), where
# A = 2 nu (1 - cos(u)^a cos(a u)) / a. Integrating by parts gives
#
#     G = (2 / pi) integral over (0, pi/2) of exp(-A) cos(u)^a sin(u / q) / sin(u) du,
#
# and 1 - G is the same with 1 - exp(-A). The midpoint rule runs over s, where tan(u) = sinh(s).


cdef inline double sine(double angle) noexcept nogil:
    cdef double turns = (angle * (0.5 / PI) + ROUNDER) - ROUNDER
    cdef double reduced = angle - turns * (2 * PI)
    reduced = copysign(smaller(fabs(reduced), PI - fabs(reduced)), reduced)
    return reduced * (1 + cosine_series(reduced * reduced, 2))


cdef double gini_integral(double t, double p, bint complement) noexcept nogil:
    """The log of G, or of 1 - G. Panels of nodes are added until the rest is negligible."""
    cdef double q = p - 1, a = jump_shape(p)
    cdef double by_a = 1 / a, by_q = 1 / q, size = fabs(a), log_two_nu = LOG_2 - t - vlog(q)
    cdef double deviation = sqrt(2) * vexp(-0.5 * t) * by_q  # of Y - Y', over the jumps' scale
    # The rule is exact but for the mass of |Y - Y'| beyond 2 pi / step. This allows for 8.5
    # deviations, for a dozen jumps more, and for the exponential tail of a jump.
    cdef double step = 2 * PI / (8.5 * deviation + 12 * larger(a, 0) + 28)
    cdef double shift = t * complement_decay(p) if complement else 0.  # keeps terms in range
    cdef double[PANEL] term, bound, exponent
    cdef double s, drop, decay, u, log_cosh, half, steady, ripple, growth, scale, weight
    cdef double first = 0.5, total = 0
    cdef int k
    while True:
        for k in range(PANEL):
            s = (first + k) * step
            drop, decay = vexpm1(-s), vexp(-smaller(s, FAR))
            u = vangle(-drop * (2 + drop), 2 * decay)
            log_cosh = vlog1p(0.5 * drop * (drop / decay if s < 1 else 2 + drop))
            log_cosh += 0. if s < 1 else s
            # A = scale * (steady + ripple). Above p = 2 it grows without bound, through `growth`.
            half = sine(0.5 * a * u)
            drop = vexpm1(-size * log_cosh)
            steady = -drop * fabs(by_a)
            ripple = (1 + drop if a > 0 else 1.) * 2 * half * half * by_a
            growth = log_two_nu + larger(-a, 0) * log_cosh
            scale = vexp(smaller(growth, FAR))
            exponent[k] = larger(scale * (steady + ripple), 1e-200)
            if complement:
                weight = -vexpm1(-exponent[k]) / exponent[k] * (steady + ripple)
                weight *= relative_to_top(smaller(growth, FAR) + shift - log_cosh * by_q)
            else:
                weight = relative_to_top(-exponent[k] - log_cosh * by_q)
            bound[k] = weight / sine(u)
            term[k] = bound[k] * sine(u * by_q)
        total += weighted_sum(PANEL, term, NULL)
        first += PANEL
        if complement and s > NEGLIGIBLE + 7 and exponent[PANEL - 1] > NEGLIGIBLE:
            total += term[PANEL - 1] / expm1(step * by_q)  # the rest is a geometric series
            break
        if a > 1 and not complement:
            # A has troughs where a u is a multiple of 2 pi, so bound it by its steady part.
            if scale * steady + log_cosh * by_q > NEGLIGIBLE - log(sine(u) * smaller(total, 1)):
                break
            # Skip towards the next one: sqrt(A) has a slope of at most deviation / sqrt(2) in v.
            drop = sqrt(2) * (sqrt(exponent[PANEL - 1]) - sqrt(NEGLIGIBLE)) / deviation
            if drop > 0:
                first = larger(first, floor(asinh(sinh(s) + drop) / step) - 0.5)
        elif not bound[PANEL - 1] > 1e-17 * total:
            break
    return log(total * step * (2 / PI)) - shift


cdef inline double complement_decay(double p) noexcept nogil:
    """At large x, 1 - G falls as x to minus this power."""
    return 1 / larger(p - 2, 1)


cdef double lattice_gini(double t, double p) noexcept nogil:
    """The log odds at and near p = 1, where of two totals the one with more jumps is the larger.

    With Poisson probabilities P_j, the counts' own index is the sum of P_j (P_j + P_(j+1)). Two
    totals of j jumps each add P_j^2 gamma(j a + 1/2) / (sqrt(pi) gamma(j a) rate a).
    """
    cdef double log_rate = -t - log(2 - p), rate = exp(log_rate), by_a = (p - 1) / (2 - p)
    # Squares of P_j have the width sqrt(rate / 2), and 1.5 steps to a width err by exp(-44).
    cdef double stride = floor(sqrt(rate / 4.5)) if rate > NEGLIGIBLE else 1.
    cdef double below = floor(smaller(reach_below(rate, NEGLIGIBLE / 2), floor(rate) - 1))
    cdef double first = floor(rate) - below, first_gap = (floor(rate) - rate) - below
    cdef int k, count = <int>((reach_above(rate, NEGLIGIBLE / 2) - first_gap) / stride) + 1
    cdef double[MAX_TERMS] term
    cdef double j, log_j, by_shape, ties, divergence
    count = (count + WIDEST - 1) // WIDEST * WIDEST
    for k in range(count):
        j = first + k * stride
        log_j = vlog(j)
        by_shape = by_a / j
        ties = sqrt(j * by_a / PI) / rate * vexp(by_shape * (by_shape * by_shape / 192 - 0.125))
        divergence = poisson_divergence(j, rate, first_gap + k * stride, log_j - log_rate)
        term[k] = (
            relative_to_top(-2 * (divergence + stirling_error(j, log_j))) / (2 * PI * j)
            * (1 + rate / (j + 1) + ties)
        )
    cdef double jumps = stride * weighted_sum(count, term, NULL), none = exp(-2 * rate)
    return log((jumps + none * (1 + rate)) / (-expm1(-2 * rate) - none * rate - jumps))


cdef double gini_curve(Workspace* w, double t, double p, double unused) noexcept nogil:
    """The log odds at a moderate t."""
    cdef double rate = exp(-t) / (2 - p)
    # Totals of j and j + 1 jumps are out of order with probability exp(-a / (4 j + 2)).
    # The lattice serves if that is below exp(-34), or 2e-15, at the counts that are likely.
    if p < 1.5 and (2 - p) / (p - 1) > 34 * (4 * (rate + reach_above(rate, 3)) + 2):
        return lattice_gini(t, p)
    cdef bint complement = t > larger(p - 2, 0)  # G is about 1/2 there
    cdef double part = gini_integral(t, p, complement)
    return (log_complement(part) - part) * (1. if complement else -1.)


cdef double gini_log_odds(Workspace* w, double t, double p, bint shared) noexcept nogil:
    """`shared` says that many rows have this p."""
    if t < -50:  # the normal limit, G = sqrt(x / pi), whose relative error is of the order x p^2
        return 0.5 * (t - log(PI)) + exp(0.5 * t) / sqrt(PI)
    # Past this t, the power law of 1 - G is exact to exp(-45).
    cdef double held = smaller(t, 45 / (fabs(p - 3) / (p - 2) if p > 2.5 else 1.))
    cdef double result = NAN
    if shared:
        result = read_curve(w, gini_curve, held, p, 0, CURVE_CELLS_PER_UNIT)
    if result != result:
        result = gini_curve(w, held, p, 0)
    if held == t:
        return result
    cdef double log_rest = -log_add(0, result) - (t - held) * complement_decay(p)
    return log_complement(log_rest) - log_rest
