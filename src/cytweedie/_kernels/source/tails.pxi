# Both tails, in logs. The smaller is always computed directly and the other from it.
#
# For 1 < p < 2, Y is a Poisson number of gamma jumps, and a tail is the Poisson mixture of gamma
# tails. That serves while few terms matter; otherwise the contour integral does.


cdef inline bint contour_serves(double p, double t) noexcept nogil:
    """Whether the next saddle point's relative height is below exp(-45)."""
    cdef double q = p - 1
    if p >= 1.75:  # it is off the path, and jumps have shapes below SMALLEST_SHAPE
        return True
    cdef double half_turn = sin(PI * smaller(q, 0.5))
    return 2 * half_turn * half_turn * vexp(-t) / (q * (2 - p)) > 45


cdef inline double log_jump_rate(double mu, double phi, double p) noexcept nogil:
    """The log of the Poisson mean, mu^c / (phi c)."""
    return -log_dispersion_at(mu, phi, p) - vlog(2 - p)


cdef inline double jump_shape(double p) noexcept nogil:
    """For formulas that divide by it, and have the gamma law as their limit at p = 2."""
    return (2 - p) / (p - 1) if p != 2 else 1e-30


cdef inline bint gamma_serves(double y, double mu, double phi) noexcept nogil:
    """At p = 2, whether the incomplete gamma function's recurrences are quick."""
    return 1e-2 < phi < 1 / SMALLEST_SHAPE and is_ordinary(y / mu)


cdef struct Mixture:
    # The numbers of jumps that matter on one side of y: `count` of them, from `first`.
    double first
    int count
    bint saturates  # whether those beyond, towards that side, put nearly all their mass there
    double rate
    double z  # y over the jumps' scale
    double log_z
    double[MAX_TERMS] shape
    double[MAX_TERMS] log_count  # the Poisson probability
    double[MAX_TERMS] log_gamma  # z^shape exp(-z) / shape!


cdef void open_mixture(
    Workspace* w, Mixture* mix, double t, double r, double log_rate, bint lower
) noexcept nogil:
    """At r = log(y / mu)."""
    cdef Window window
    window.log_m = -t - w.log_c
    window.m = vexp(window.log_m)
    window.stride = 1
    cdef double log_z = -t - w.log_q + w.q * r
    cdef double rate = vexp(log_rate)
    # The window below needs z to share m's rounding error, which near p = 1 may span a few terms.
    cdef double z = window.m * w.a * vexp(w.q * r) if window.m > 1 else vexp(log_z)

    # Terms peak at m like the density's. But past `turn`, where a gamma's mean is y, its tail
    # tends to one and only the Poisson probability falls.
    cdef double m = window.m, turn = z / w.a
    cdef double below = reach_below(m, NEGLIGIBLE * w.q), above = reach_above(m, NEGLIGIBLE * w.q)
    cdef bint saturates = turn > floor(m) - below if lower else turn < m + above + 1
    cdef double poisson_peak = m if lower else larger(m, rate)
    if saturates and lower:
        below = larger(below, m - turn + reach_below(z, NEGLIGIBLE) / w.a)
    elif saturates:
        above = larger(above, smaller(
            turn + reach_above(z, NEGLIGIBLE) / w.a,
            poisson_peak + reach_above(poisson_peak, NEGLIGIBLE),
        ) - m)
    span(&window, below, above)
    fetch_terms(w, &window, False)

    cdef const double* log_j = &w.terms.log_j[window.start]
    cdef const double* count_error = &w.terms.count_error[window.start]
    cdef const double* shape_error = &w.terms.shape_error[window.start]
    cdef double j, a = w.a, log_a = w.log_c - w.log_q
    cdef int k
    for k in range(window.count // WIDEST * WIDEST):
        j = window.first + k
        mix.shape[k] = j * a
        mix.log_count[k] = log_poisson(j, log_j[k], count_error[k], rate, log_rate)
        mix.log_gamma[k] = log_poisson(j * a, log_j[k] + log_a, shape_error[k], z, log_z)
    mix.first, mix.count, mix.saturates = window.first, window.count, saturates
    mix.rate, mix.z, mix.log_z = rate, z, log_z


cdef double mixture_tail(
    Workspace* w, double t, double r, double log_rate, bint lower
) noexcept nogil:
    """The log of one tail, at r = log(y / mu)."""
    cdef Mixture mix
    open_mixture(w, &mix, t, r, log_rate, lower)
    cdef double[MAX_TERMS] ratio, exponent
    cdef double z = mix.z, side = lower
    cdef int k, count = mix.count // WIDEST * WIDEST
    for k in range(count):
        exponent[k] = mix.log_count[k] + (
            mix.log_gamma[k] if lower_share(mix.shape[k], z) == side else 0.
        )
    gamma_ratios(w, count, mix.shape, z, ratio)
    cdef double top = largest(count, exponent), complement
    for k in range(count):
        complement = 1 - relative_to_top(mix.log_gamma[k]) * ratio[k]
        ratio[k] = ratio[k] if lower_share(mix.shape[k], z) == side else complement
        exponent[k] = relative_to_top(exponent[k] - top)
    cdef double result = top + log(weighted_sum(count, exponent, ratio))

    # The counts outside the window on the saturated side are a Poisson tail.
    if lower:
        if mix.saturates and mix.first > 1:
            return log_add(result, gamma_tails(w, mix.first, mix.rate, log_rate).log_sf)
        return log_add(result, -mix.rate)
    if mix.saturates and mix.log_count[count - 1] > result - NEGLIGIBLE:
        return log_add(result, gamma_tails(w, mix.first + count, mix.rate, log_rate).log_cdf)
    return result


cdef double log_shortfall(double y, double mu, double phi, double p) noexcept nogil:
    """log(1 - exp(-d / (2 phi))), even where d underflows."""
    cdef Scaled s = scaled_shape(y, mu, p)
    cdef double log_deviance = log(s.shape.value) + s.log_factor - log(phi)
    return log_deviance if log_deviance < -40 else log_complement(-exp(log_deviance))


cdef Tails poisson_tails(Workspace* w, double count, double mu, double phi) noexcept nogil:
    """At a whole count, for the rate mu / phi."""
    cdef double log_rate = log_ratio(mu, phi)
    if count == 0 or mu / phi == INFINITY:
        return tails_from(-mu / phi, True)
    cdef Tails gamma = gamma_tails(w, count + 1, larger(mu / phi, 1e-300), log_rate)
    gamma.log_cdf, gamma.log_sf = gamma.log_sf, gamma.log_cdf
    return gamma


cdef Tails zero_tails(double mu, double phi, double p) noexcept nogil:
    cdef double log_rate = log_jump_rate(mu, phi, p)
    if log_rate < -40:  # the rate is P(Y > 0) to rounding, and may underflow
        return tails_from(log_rate, False)
    return tails_from(-vexp(log_rate) if log_rate < LARGEST_EXPONENT else -exp(log_rate), True)


cdef Tails tails(Workspace* w, double y, double mu, double phi, double p) noexcept nogil:
    """The tail on the far side of y from the mean is tried first, since it is usually the less."""
    cdef Tails result
    cdef double z
    if is_undefined(y, mu, phi, p):
        return tails_from(NAN, True)
    if p == 0:
        z = copysign(sqrt(deviance_over(y, mu, phi, 0, 2)), y - mu)
        result.log_cdf, result.log_sf = normal_log_cdf(z), normal_log_cdf(-z)
        return result
    if is_outside(y, mu, p) or mu == 0:
        return tails_from(-INFINITY, y < 0 or (y == 0 and mu > 0))
    if y == 0:
        return zero_tails(mu, phi, p)
    if p == 1 and y / phi < ORDINARY:
        return poisson_tails(w, count_below(y, phi), mu, phi)

    cdef double deviance = deviance_over(y, mu, phi, p, 1)
    if deviance > 1e290:  # the other factors are lost in its rounding
        return tails_from(-deviance, y < mu)
    cdef double t = log_dispersion_at(y, phi, p), r = log_ratio(y, mu)
    if p == 1:  # counts this large are normal to rounding
        return tails_from(normal_log_cdf(-sqrt(2 * deviance)), y < mu)
    if p == 2 and gamma_serves(y, mu, phi):
        return gamma_tails(w, 1 / phi, y / mu / phi, r - t)
    cdef bint by_contour = contour_serves(p, t)
    cdef double log_tail
    set_power(w, p)
    if r < 0:
        if by_contour:
            log_tail = log_mean(w, p, LEFT_ANGLE, t, w.q * r) - deviance
        else:
            log_tail = mixture_tail(w, t, r, log_jump_rate(mu, phi, p), True)
        # Otherwise the distribution is so skewed that the upper tail is the small one here too.
        # A cdf of at most exp(-0.1), or 0.9, costs its complement no more than a digit.
        if log_tail < -0.1:
            return tails_from(log_tail, True)
    if not by_contour:
        return tails_from(mixture_tail(w, t, r, log_jump_rate(mu, phi, p), False), False)
    log_tail = log_mean(w, p, RIGHT_ANGLE, t, w.q * r) - deviance
    if r < 0:  # the two angles add up to pi
        log_tail = log_add(log_tail, log_shortfall(y, mu, phi, p))
    return tails_from(log_tail, False)
