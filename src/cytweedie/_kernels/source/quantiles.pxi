# The smallest y whose cdf reaches a probability, or whose sf falls to it.

cdef const double SMALLEST = 5e-324
cdef const double LARGEST = 1.7976931348623157e308


cdef inline bint is_reached(Tails at, double probability, bint upper) noexcept nogil:
    """Compared as `cdf` and `sf` return it, so that a jump's own value maps back to the jump."""
    return exp(at.log_sf) <= probability if upper else exp(at.log_cdf) >= probability


cdef double first_guess(double z, double mu, double phi, double p) noexcept nogil:
    """At the normal score z. As in Wilson and Hilferty (1931), y^(1 - p/3) is nearly unskewed.

    The limits on the spread and the shift are choices that keep a very skewed law's guess finite.
    """
    cdef double spread = exp(smaller(0.5 * log_dispersion_at(mu, phi, p), 0.5))
    cdef double shift = spread * (z - p * spread / 6), power = 1 - p / 3
    if power != 0:
        shift = log1p(larger(power * shift, -0.9)) / power
    return smaller(larger(mu * exp(shift), SMALLEST), LARGEST)


cdef double count_quantile(
    Workspace* w, double probability, bint upper, double guess, double mu, double phi
) noexcept nogil:
    """At p = 1: step out from the guess by doubling, then bisect."""
    cdef double low = 0, high = INFINITY, count = larger(floor(guess), 1), step = 1
    while low < count < high:
        if is_reached(poisson_tails(w, count, mu, phi), probability, upper):
            high = count
        else:
            low = count
        count = low + step if high == INFINITY else larger(high - step, floor(0.5 * (low + high)))
        step *= 2
    return high * phi


cdef double solve_tail(
    Workspace* w, double target, bint upper, double y, double mu, double phi, double p, bint rough
) noexcept nogil:
    """The y at which the log of a tail equals `target`, starting from the given y.

    It is Newton's method for log(-log tail) against log y, which is near linear in both tails.
    Each value narrows a bracket. If a step leaves that, or is not under half the step before last,
    the search bisects instead; while the bracket is open on one side, it doubles its reach.
    """
    cdef double low = 0, high = INFINITY, reach = 2, step = INFINITY, older = INFINITY
    cdef double log_tail, miss, newton, trial
    # A last step must be short beside the distribution's width, or a spike's.
    cdef double spread = vexp(0.5 * smaller(log_dispersion_at(mu, phi, p), 0))
    cdef double last_step = (1e-3 if rough else 1e-5) * spread * sqrt(smaller(p - 1, 1))
    cdef double last_miss = 1e-3 if rough else 1e-7  # that step squares it
    cdef Tails at
    while True:
        at = tails(w, y, mu, phi, p)
        log_tail = at.log_sf if upper else at.log_cdf
        if log_tail != log_tail:
            return NAN
        if (log_tail > target) == upper:
            low = y
        else:
            high = y
        miss = log(log_tail / target)
        if fabs(miss) < 4e-16:
            return y
        newton = miss * log_tail * exp(log_tail - log_density(w, y, mu, phi, p, EXACT) - log(y))
        newton = newton if upper else -newton
        trial = y + y * expm1(newton) if fabs(newton) < 0.5 else y * exp(newton)
        if fabs(miss) < last_miss and fabs(newton) < last_step and low <= trial <= high:
            return trial
        if not (low < trial < high and fabs(newton) < 0.5 * older):
            if low == 0 or high == INFINITY:
                trial = smaller(larger(y * exp(reach if low else -reach), SMALLEST), LARGEST)
                reach *= 2
            else:
                trial = 0.5 * low + 0.5 * high if high < 2 * low else sqrt(low) * sqrt(high)
            if not low < trial < high:
                return high if low else 0.
        older, step = step, fabs(log_ratio(trial, y))
        y = trial


cdef double quantile(
    Workspace* w, double probability, double mu, double phi, double p, bint upper, bint rough
) noexcept nogil:
    """A `rough` quantile has about six digits, for a caller that squares its error."""
    if is_undefined(probability, mu, phi, p) or not 0 <= probability <= 1:
        return NAN
    # Solve in the smaller tail.
    cdef bint flipped = probability > 0.5
    cdef double target = log1p(-probability) if flipped else log(probability)
    cdef bint in_upper = upper != flipped
    cdef double sign = -1. if in_upper else 1.
    if p == 0:
        return mu + sign * sqrt(phi) * normal_quantile(target)
    if target == -INFINITY or mu == 0:
        return INFINITY if in_upper and mu > 0 else 0.
    if p < 2 and is_reached(tails(w, 0, mu, phi, p), probability, upper):
        return 0
    # Below x = 0.01 the guess is good enough for the rough score's error to show.
    cdef bint narrow = log_dispersion_at(mu, phi, p) < -4.6
    cdef double score = normal_quantile(target) if narrow else rough_normal_quantile(target)
    cdef double guess = first_guess(sign * score, mu, phi, p)
    if p > 1:
        return solve_tail(w, target, in_upper, guess, mu, phi, p, rough)
    if mu / phi < 1e15:
        return count_quantile(w, probability, upper, guess / phi, mu, phi)
    return guess  # exact to rounding by now
