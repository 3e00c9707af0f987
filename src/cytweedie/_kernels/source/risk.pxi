# Limited means, stop-loss premiums, tail means and the continuous ranked probability score.
#
# All come from the excess on the far side of y from the mean: E max(y - Y, 0) below it, and
# E max(Y - y, 0) above. That is computed directly, by the same routes as the tails. A very skewed
# Y has a limited mean far below both y and mu, and then that is computed directly instead.

# No excess is within the range of doubles past this d / (2 phi), by Chernoff's bound.
cdef const double VANISHING_DEVIANCE = 1600.0
# From this count on, the lattice at p = 1 moves an excess by less than 2e-12 of itself.
cdef const double SMOOTH_COUNT = 1e14


cdef struct Split:
    # The mean, split at y.
    double limited  # E min(Y, y)
    double stop_loss  # E max(Y - y, 0)
    double excess


cdef inline Split from_excess(double excess, double y, double mu) noexcept nogil:
    cdef Split result
    result.excess = excess
    result.limited = smaller(y, mu) - excess
    result.stop_loss = larger(mu - y, 0) + excess
    return result


cdef inline Split from_limited(double limited, double y, double mu) noexcept nogil:
    cdef Split result
    result.limited = smaller(limited, smaller(y, mu))
    result.excess = smaller(y, mu) - result.limited
    result.stop_loss = mu - result.limited
    return result


cdef double normal_excess(double y, double mu, double phi) noexcept nogil:
    """The standard deviation times pdf(z) - z sf(z), at z deviations from the mean."""
    cdef double z = sqrt(deviance_over(y, mu, phi, 0, 2)), rest = 0
    cdef int k
    if z < 6:  # the difference loses a factor of about z^2
        return sqrt(phi) * (exp(-0.5 * z * z - LOG_SQRT_2PI) - 0.5 * z * erfc(z * sqrt(0.5)))
    # Laplace's continued fraction for Mills' ratio is 1 / (z + rest). From z = 6, twenty terms
    # give `rest` to 1e-15.
    for k in range(20, 0, -1):
        rest = k / (z + rest)
    return times_exp(sqrt(phi) * rest / (z + rest), -0.5 * z * z - LOG_SQRT_2PI)


cdef double log_gamma_excess(
    Workspace* w, double shape, double z, double log_z, double gap, double slack
) noexcept nogil:
    """The excess of a gamma variable over z, or of a Poisson count with mean z over a level.

    For the first, gap = shape - z and slack = 0. For the second, gap = level - z, and the shape is
    the count at which its sum starts, `slack` above the level. A negative gap asks for the gamma's
    upper excess, or the count's lower one. Gaps are passed in because they would cancel here.
    """
    cdef bint lower = uses_lower(shape, z)
    cdef double ratio, factor, log_shape = log(shape), raised = shape + lower
    if shape > 1e7:  # the recurrences would turn the rounding of z into sqrt(z) times as much
        ratio = NAN
    elif lower:
        lower_ratios(1, &raised, z, &ratio)
    else:
        upper_ratios(1, &raised, z, &ratio)
    if ratio != ratio:
        ratio = contour_ratio(w, raised, z, -(gap + slack + lower))
    # From the ratio at shape + 1, the lower excess does not cancel at small z.
    factor = z + slack - gap * z * ratio / raised if lower else shape + gap * ratio
    cdef double result = log(larger(factor, 0)) - (
        poisson_divergence(shape, z, gap + slack, log_shape - log_z)
        + stirling_error(shape, log_shape) + 0.5 * log_shape + LOG_SQRT_2PI
    )
    if lower == (gap >= 0):
        return result
    return log(larger(exp(result) - fabs(gap), 0))


cdef double mixture_excess(
    Workspace* w, double t, double r, double log_rate, bint lower
) noexcept nogil:
    """The log of the lower or upper excess over y, at r = log(y / mu). It omits the atom."""
    cdef Mixture mix
    open_mixture(w, &mix, t, r, log_rate, lower)
    cdef double[MAX_TERMS] raised, ratio, exponent
    cdef double z = mix.z, side = lower, share, gap, own, other
    cdef double unit = z if lower else 1.  # y, or the jumps' scale: either may dwarf the other
    cdef double by_unit = 1 / unit, z_in_units = 1. if lower else z
    cdef int k, count = mix.count // WIDEST * WIDEST
    for k in range(count):
        share = lower_share(mix.shape[k], z)
        raised[k] = mix.shape[k] + share
        exponent[k] = mix.log_count[k] + (mix.log_gamma[k] if share == side else 0.)
    gamma_ratios(w, count, raised, z, ratio)
    cdef double top = largest(count, exponent)
    for k in range(count):  # as in log_gamma_excess
        share, gap = lower_share(mix.shape[k], z), mix.shape[k] - z
        own = z_in_units * (1 - gap * ratio[k] / raised[k])
        own = own if share == 1 else (mix.shape[k] + gap * ratio[k]) * by_unit
        other = relative_to_top(mix.log_gamma[k]) * own + (-gap if lower else gap) * by_unit
        ratio[k] = own if share == side else other
        exponent[k] = relative_to_top(exponent[k] - top)
    cdef double result = top + log(larger(weighted_sum(count, exponent, ratio), 0))
    result -= 0. if lower else mix.log_z

    # Outside the window on the saturated side, a total counts as its mean.
    cdef double j = mix.first if lower else mix.first + count, turn = z / w.a, rest
    if not mix.saturates or j == 1:
        return result
    if not lower and mix.log_count[count - 1] + log(j / turn) < result - NEGLIGIBLE:
        return result
    rest = log_gamma_excess(w, j, mix.rate, log_rate, -turn * expm1(-r), j - turn) - log(turn)
    if lower:
        rest += log_complement(-mix.rate - rest)
    return log_add(result, rest)


cdef Split from_jumps(
    double log_excess, double y, double mu, double phi, double p, bint for_limited
) noexcept nogil:
    """From the lower excess over y without the atom, whose share would cancel in a limited mean."""
    cdef Tails atom = zero_tails(mu, phi, p)
    if not for_limited:
        return from_excess(y * (exp(log_excess) + exp(atom.log_cdf)), y, mu)
    log_excess -= atom.log_sf
    return from_limited(times_exp(y, atom.log_sf + log_complement(log_excess)), y, mu)


cdef Split poisson_split(
    Workspace* w, double y, double mu, double phi, bint for_limited
) noexcept nogil:
    cdef double count = count_below(y, phi), slack = smaller(count + 1 - y / phi, 1)
    if count == 0 and (y < mu or for_limited):
        return from_jumps(-INFINITY, y, mu, phi, 1, for_limited)
    cdef double log_excess = log_gamma_excess(
        w, count + 1, larger(mu / phi, 1e-300), log_ratio(mu, phi), (y - mu) / phi, slack
    )
    return from_excess(times_exp(phi, log_excess), y, mu)


cdef Split split_mean(
    Workspace* w, double y, double mu, double phi, double p, bint for_limited
) noexcept nogil:
    """Chooses the route. Only one side need have full relative accuracy: the limited mean if
    `for_limited`, and otherwise the excess and the stop-loss premium.
    """
    if fabs(y) == INFINITY or (p != 0 and (y <= 0 or mu == 0)):
        return from_excess(0, y, mu)
    if p == 0:
        return from_excess(normal_excess(y, mu, phi), y, mu)
    cdef double deviance = deviance_over(y, mu, phi, p, 1)
    if deviance > VANISHING_DEVIANCE:
        return from_excess(0, y, mu)
    if p == 1 and y / phi < SMOOTH_COUNT:
        return poisson_split(w, y, mu, phi, for_limited)
    cdef double t = log_dispersion_at(y, phi, p), r = log_ratio(y, mu), log_value, log_rate
    if p == 2 and gamma_serves(y, mu, phi):
        log_value = log_gamma_excess(w, 1 / phi, y / mu / phi, r - t, (mu - y) / mu / phi, 0)
        return from_excess(times_exp(mu, log_value + t), y, mu)
    p = larger(p, 1.0000000000000002)  # the next double serves for large counts
    set_power(w, p)
    if not (contour_serves(p, t) or t < -log(SMOOTH_COUNT)):
        log_rate = log_jump_rate(mu, phi, p)
        if r < 0 or (for_limited and r + log_rate < 0):  # y is below one jump's mean
            log_value = mixture_excess(w, t, r, log_rate, True)
            return from_jumps(log_value, y, mu, phi, p, for_limited)
        return from_excess(times_exp(y, mixture_excess(w, t, r, log_rate, False)), y, mu)
    # Taking the excess from min(y, mu) loses at most a factor exp(depth): three digits at 7.
    # The excess's own integrand is level over that depth, so 20 is a choice that bounds its cost.
    cdef double depth = t + w.log_q - larger(w.q * r, 0)
    if depth > (7 if for_limited else 20):
        log_value = log_mean(w, p, LIMITED, t, w.q * r) - deviance
        log_value = log_add(log_value, log_shortfall(y, mu, phi, p) - larger(r, 0))
        return from_limited(times_exp(y, log_value), y, mu)
    # Where log_mean holds t back, y = mu and the excess is proportional to sqrt(x).
    log_value = log_mean(w, p, EXCESS, t, w.q * r) + 0.5 * (t + larger(t, LEAST_T)) + w.log_q
    return from_excess(times_exp(y, log_value - deviance), y, mu)


cdef double tail_mean(
    Workspace* w, double probability, double mu, double phi, double p
) noexcept nogil:
    """The least value of y + E max(Y - y, 0) / (1 - q) (Rockafellar and Uryasev, 2002).

    It is reached at the quantile, whose error therefore enters squared.
    """
    if not 0 <= probability <= 1:
        return NAN
    if probability == 0 or (mu == 0 and p != 0):
        return mu
    if probability == 1:
        return INFINITY
    cdef bint upper = probability > 0.5
    cdef double level = 1 - probability if upper else probability
    cdef double y = quantile(w, level, 0. if p == 0 else mu, phi, p, upper, True)
    if p == 0:
        return mu + times_exp(sqrt(phi), -0.5 * y / phi * y - LOG_SQRT_2PI) / (1 - probability)
    # Round up: below the quantile the slope is up to 1 / (1 - q), and above it at most 1.
    y = larger(smaller(y * (1 + 5e-16), LARGEST), y)
    return y + split_mean(w, y, mu, phi, p, False).stop_loss / (1 - probability)


cdef double tail_mean_curve(Workspace* w, double t, double p, double probability) noexcept nogil:
    return log(tail_mean(w, probability, 1, exp(t), p))


cdef inline double tail_mean_cells(const Block* b) noexcept nogil:
    """Cells in a unit of t. Towards p = 1 the quantile moves in steps, whose corners need more.

    Typical data span 4 units, so the cells cost at most a quarter as much as the rows would.
    """
    cdef double wanted = 0.25 / ((b.p[0] - 1) * (b.p[0] - 1))
    return larger(smaller(wanted, smaller(b.total_rows / 256., 256)), CURVE_CELLS_PER_UNIT)


cdef double crps(
    Workspace* w, double y, double mu, double phi, double p, bint shared, double excess,
    double log_odds,
) noexcept nogil:
    """E|Y - y| - E|Y - Y'| / 2 (Gneiting and Raftery, 2007).

    A surface may have given the excess, where rows share p, or else the Gini index's log odds.
    What it has not given is NaN.
    """
    if excess != excess:
        excess = split_mean(w, y, mu, phi, p, False).excess
    if p == 0:
        return fabs(y - mu) + (2 * excess - sqrt(phi) / sqrt(PI))
    if mu == 0:
        return fabs(y)
    if log_odds != log_odds:
        log_odds = gini_log_odds(w, log_dispersion_at(mu, phi, p), p, shared)
    cdef double lesser = times_exp(mu, -fabs(log_odds)) / (1 + exp(-fabs(log_odds)))
    if log_odds < 0:  # lesser is mu G
        return (fabs(y - mu) + (excess - lesser)) + excess
    return ((excess + ((y - mu) - mu if y > mu else -y)) + excess) + lesser  # it is mu (1 - G)


cdef double risk_measure(Workspace* w, const Block* b, Py_ssize_t i, double known) noexcept nogil:
    cdef double y = b.y[i], mu = b.mu[i], phi = b.phi[i], p = b.p[i]
    if is_undefined(y, mu, phi, p):
        return NAN
    cdef bint shared = b.same_p and b.total_rows >= CURVE_ROWS
    cdef double value = NAN
    if b.operation == CRPS:
        value = crps(
            w, y, mu, phi, p, shared, known if b.same_p else NAN, NAN if b.same_p else known
        )
        return larger(value, 0)  # subnormal amounts can round below it
    if b.operation == TAIL_MEAN:
        if shared and b.same_y and p != 0 and mu > 0 and 0 < y < 1:
            value = read_curve(
                w, tail_mean_curve, log_dispersion_at(mu, phi, p), p, y, tail_mean_cells(b)
            )
        return mu * exp(value) if value == value else tail_mean(w, y, mu, phi, p)
    cdef Split split = split_mean(w, y, mu, phi, p, b.operation == LIMITED_MEAN)
    return split.limited if b.operation == LIMITED_MEAN else split.stop_loss
