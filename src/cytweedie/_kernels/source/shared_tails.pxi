# The surfaces of the tails and the risk measures, and how a large call reads them.
#
# At one p, a tail at y depends on t = log(phi y^(p-2)) and on r = log(y / mu). In place of r
# comes s = r sqrt(1 + exp(-t)), which counts standard deviations where the distribution is narrow.
# The mean lies on the edge of a square, so a kink there does no harm.

# A few times the rounding error of the direct values.
cdef const double SURFACE_TOLERANCE = 2e-13
# Past this |t|, rounding a node's y to a double would spoil that.
cdef const double SURFACE_REACH = 12.0
# Below this power, quantiles rise in steps too sharp for a square.
cdef const double SMOOTH_QUANTILES = 1.2
# The sizes of squares, here and below, are choices that affect only speed. Smaller squares cost
# more to fit. Larger ones fail their checks, and then their rows go direct.
cdef const double ODDS_SQUARES_PER_UNIT = 0.75  # for a tail mean, in the log odds of its level
cdef const double GINI_SQUARES_PER_UNIT = 2.5  # in t, and in log(p - 1)


cdef inline double squares_per_t(double p) noexcept nogil:
    return larger(1.5 / (p - 1), 3)


cdef inline double squares_per_s(double p) noexcept nogil:
    return 1.25 * larger(p - 1, 1)


cdef struct Node:
    # A value and a law of mean 1, at which a surface is sampled.
    double y
    double phi


cdef Node node_at(double first, double second, double p) noexcept nogil:
    cdef double t = second / squares_per_t(p)
    cdef double r = first / (squares_per_s(p) * sqrt(1 + exp(-t)))
    return Node(exp(r), exp(t + (2 - p) * r))


cdef double log_odds_surface(Workspace* w, double first, double second, double p) noexcept nogil:
    """log(cdf / sf), from which either tail follows with its relative accuracy."""
    cdef Node node = node_at(first, second, p)
    cdef Tails at = tails(w, node.y, 1, node.phi, p)
    return at.log_cdf - at.log_sf


cdef double excess_surface(Workspace* w, double first, double second, double p) noexcept nogil:
    cdef Node node = node_at(first, second, p)
    return log(split_mean(w, node.y, 1, node.phi, p, False).excess)


cdef double limited_surface(Workspace* w, double first, double second, double p) noexcept nogil:
    cdef Node node = node_at(first, second, p)
    return log(split_mean(w, node.y, 1, node.phi, p, True).limited)


cdef double tail_mean_surface(Workspace* w, double first, double second, double p) noexcept nogil:
    """In the log odds of the probability given Y > 0, and in t at the mean."""
    cdef double phi = exp(second / squares_per_t(p))
    cdef double positive = -expm1(-1 / (phi * (2 - p))) if p < 2 else 1.
    return log(tail_mean(w, 1 - positive / (1 + exp(first / ODDS_SQUARES_PER_UNIT)), 1, phi, p))


cdef double gini_surface(Workspace* w, double first, double second, double unused) noexcept nogil:
    cdef double p = 1 + exp(second / GINI_SQUARES_PER_UNIT)
    return gini_log_odds(w, first / GINI_SQUARES_PER_UNIT, p, False) if p <= MAX_POWER else NAN


cdef void dispersions_at_means(const Block* b, Output t) noexcept nogil:
    """log(phi mu^(p-2)); NaN for a row that must go direct."""
    cdef const double* mu = b.mu
    cdef const double* phi = b.phi
    cdef const double* p = b.p
    cdef double value
    cdef Py_ssize_t i
    for i in range(b.n):
        value = vlog(phi[i]) + (p[i] - 2) * vlog(mu[i])
        t[i] = value if is_ordinary(mu[i]) & is_ordinary(phi[i]) & (p[i] > 1) else NAN


cdef void read_at_responses(
    Workspace* w, const Block* b, Surface surface, Output out
) noexcept nogil:
    """A surface in s and t, at each row's y; NaN for a row that must go direct."""
    cdef double[BLOCK] first, second
    cdef const double* y = b.y
    cdef Ratios ratios
    cdef double t, p = b.p[0], per_s = squares_per_s(p), per_t = squares_per_t(p)
    cdef Py_ssize_t i
    find_ratios(b, &ratios)
    dispersions_at_means(b, second)
    for i in range(b.n):
        t = second[i] + (p - 2) * ratios.log[i]
        first[i] = per_s * ratios.log[i] * sqrt(1 + vexp(-t))
        second[i] = per_t * t if is_ordinary(y[i]) & (fabs(t) < SURFACE_REACH) else NAN
    read_surface(w, b, surface, SURFACE_TOLERANCE, first, second, out)
    for i in range(b.n):
        out[i] = out[i] if fabs(out[i]) < 2 * ORDINARY_EXPONENT else NAN


cdef void read_tails(Workspace* w, const Block* b, Output out) noexcept nogil:
    cdef double odds, sign = 1. if b.operation in (CDF, LOG_CDF) else -1.
    cdef Py_ssize_t i
    read_at_responses(w, b, log_odds_surface, out)
    if b.operation in (CDF, SF):
        for i in range(b.n):
            out[i] = 1 / (1 + vexp_in_range(-sign * out[i]))
        return
    for i in range(b.n):
        odds = sign * out[i]
        out[i] = smaller(odds, 0) - vlog1p(vexp_in_range(-fabs(odds)))


cdef void read_splits(Workspace* w, const Block* b, Output out) noexcept nogil:
    """The limited mean or the stop-loss premium; for the CRPS, the excess."""
    cdef const double* y = b.y
    cdef const double* mu = b.mu
    cdef Py_ssize_t i
    if b.operation == LIMITED_MEAN:
        read_at_responses(w, b, limited_surface, out)
    else:
        read_at_responses(w, b, excess_surface, out)
    for i in range(b.n):
        out[i] = mu[i] * vexp_in_range(out[i])
    for i in range(b.n if b.operation == LIMITED_MEAN else 0):
        out[i] = from_limited(out[i], y[i], mu[i]).limited
    for i in range(b.n if b.operation == STOP_LOSS else 0):
        out[i] = from_excess(out[i], y[i], mu[i]).stop_loss


cdef void read_tail_means(Workspace* w, const Block* b, Output out) noexcept nogil:
    cdef double[BLOCK] first, second
    cdef const double* probability = b.y
    cdef const double* mu = b.mu
    cdef double odds, p = b.p[0], by_c = 1 / (2 - p) if p < 2 else INFINITY
    cdef double per_t = squares_per_t(p)
    cdef Py_ssize_t i
    dispersions_at_means(b, second)
    for i in range(b.n):
        odds = -vexpm1(-vexp(-second[i]) * by_c) / (1 - probability[i]) - 1
        first[i] = ODDS_SQUARES_PER_UNIT * vlog(odds) if is_ordinary(odds) else NAN
        second[i] *= per_t
    read_surface(w, b, tail_mean_surface, CURVE_TOLERANCE, first, second, out)
    for i in range(b.n):
        out[i] = mu[i] * vexp(out[i])


cdef void read_ginis(Workspace* w, const Block* b, Output out) noexcept nogil:
    cdef double[BLOCK] first, second
    cdef const double* p = b.p
    cdef Py_ssize_t i
    dispersions_at_means(b, first)
    for i in range(b.n):
        first[i] *= GINI_SQUARES_PER_UNIT
        second[i] = GINI_SQUARES_PER_UNIT * vlog(p[i] - 1)
    read_surface(w, b, gini_surface, CURVE_TOLERANCE, first, second, out)


cdef void read_shared(Workspace* w, const Block* b, Output out) noexcept nogil:
    """Results from a surface, or NaN. The CRPS gets a part of its own: see `crps`."""
    fill(b.n, NAN, out)
    if b.total_rows < SURFACE_ROWS:
        return
    if not b.same_p:
        if b.operation == CRPS:
            read_ginis(w, b, out)
    elif not 1 < b.p[0] <= MAX_POWER:
        return
    elif b.operation in (CDF, SF, LOG_CDF, LOG_SF):
        read_tails(w, b, out)
    elif b.operation in (LIMITED_MEAN, STOP_LOSS, CRPS):
        read_splits(w, b, out)
    elif b.operation == TAIL_MEAN and not b.same_y and b.p[0] >= SMOOTH_QUANTILES:
        read_tail_means(w, b, out)
