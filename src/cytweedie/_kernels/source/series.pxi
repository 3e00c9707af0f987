# The series for 1 < p < 2, over the number j of gamma jumps. With m = 1 / (x c) its peak,
#
#     exp C = sqrt(1 / (2 pi m q)) sum exp(-s(j) - s(j a) - poisson_divergence(j, m) / q),
#
# where s is Stirling's error. No exponent that matters is large, so nothing cancels.
#
# The series, and summing it around its peak, are from Dunn and Smyth (2005, Series evaluation of
# Tweedie exponential dispersion model densities). Its terms are in the form of stirling.pxi.

# Terms are dropped once they are proven to be below exp(-NEGLIGIBLE) of the largest.
cdef const double NEGLIGIBLE = 39.0


cdef struct Window:
    # The terms j = first + k stride, for k below count, a multiple of WIDEST.
    double m
    double log_m
    double first
    double first_gap  # first - m, which stays exact when first is too large to be
    double stride
    int count
    int start  # of its terms in the workspace


cdef inline double reach_above(double m, double bound) noexcept nogil:
    """A d with poisson_divergence(m + d, m) >= bound, by Bernstein's inequality."""
    return bound * (1. / 3) + sqrt(bound * (bound * (1. / 9) + 2 * m))


cdef inline double reach_below(double m, double bound) noexcept nogil:
    """A d with poisson_divergence(m - d, m) >= bound."""
    return sqrt(2 * bound * m)


cdef inline void span(Window* window, double below, double above) noexcept nogil:
    """Cover from `below` under the integer beneath m to `above` over the next one."""
    cdef double base = floor(window.m)
    cdef double steps_down = floor(smaller(below, base - 1) / window.stride)
    window.first = base - steps_down * window.stride
    window.first_gap = (base - window.m) - steps_down * window.stride
    if base < 1:
        steps_down = -1
        window.first = 1
        window.first_gap = 1 - window.m
    window.count = (<int>(steps_down + (above + 1) / window.stride) + WIDEST) // WIDEST * WIDEST


cdef inline Window series_window(Workspace* w, double t) noexcept nogil:
    """The divergence is convex in j, so it grows at least as fast from an integer as from m."""
    cdef Window window
    window.log_m = -t - w.log_c
    window.m = vexp(window.log_m)
    window.stride = 1
    cdef double bound = NEGLIGIBLE * w.q
    cdef double above = reach_above(window.m, bound)
    cdef double size = window.m / w.q
    if window.log_m < 0:
        above = smaller(above, bound / -window.log_m)
    elif size > 50:
        # Terms near j = 1 are negligible, so by Poisson summation a stride h errs by
        # exp(-size (1 - cos(2 pi q / h))). This h keeps that below exp(-46).
        window.stride = larger(floor(2 * PI * w.q / (sqrt(92 / size) * (1 + 5 / size))), 1)
    span(&window, reach_below(window.m, bound), above)
    return window


cdef void make_terms(
    Workspace* w, int start, int count, double first, double stride
) noexcept nogil:
    cdef Terms* terms = &w.terms
    cdef double j, log_j, a = w.a, log_a = w.log_c - w.log_q
    cdef int k
    for k in range(start, start + count):
        j = first + (k - start) * stride
        log_j = vlog(j)
        terms.log_j[k] = log_j
        terms.count_error[k] = stirling_error(j, log_j)
        terms.shape_error[k] = stirling_error(j * a, log_j + log_a)


cdef void make_slopes(
    Workspace* w, int start, int count, double first, double stride
) noexcept nogil:
    cdef Terms* terms = &w.terms
    cdef double a = w.a, log_a = w.log_c - w.log_q
    cdef Dual slopes
    cdef int k
    for k in range(start, start + count):
        slopes = stirling_error_slopes((first + (k - start) * stride) * a, terms.log_j[k] + log_a)
        terms.shape_first[k] = slopes.first
        terms.shape_second[k] = slopes.second


cdef inline void fetch_terms(Workspace* w, Window* window, bint with_slopes) noexcept nogil:
    cdef Terms* terms = &w.terms
    cdef double last = window.first + (window.count - 1) * window.stride
    window.start = KEPT_TERMS
    if last > w.terms_to_keep:
        make_terms(w, KEPT_TERMS, window.count, window.first, window.stride)
        if with_slopes:
            make_slopes(w, KEPT_TERMS, window.count, window.first, window.stride)
        return
    cdef int k, kept, end = (<int>last + WIDEST - 1) // WIDEST * WIDEST
    if end > w.terms_made:
        make_terms(w, w.terms_made, end - w.terms_made, w.terms_made + 1, 1)
        w.terms_made = end
    if with_slopes and end > w.slopes_made:
        make_slopes(w, w.slopes_made, end - w.slopes_made, w.slopes_made + 1, 1)
        w.slopes_made = end
    if window.stride == 1:
        window.start = <int>window.first - 1
        return
    for k in range(window.count):
        kept = <int>window.first - 1 + k * <int>window.stride
        terms.log_j[KEPT_TERMS + k] = terms.log_j[kept]
        terms.count_error[KEPT_TERMS + k] = terms.count_error[kept]
        terms.shape_error[KEPT_TERMS + k] = terms.shape_error[kept]
        if with_slopes:
            terms.shape_first[KEPT_TERMS + k] = terms.shape_first[kept]
            terms.shape_second[KEPT_TERMS + k] = terms.shape_second[kept]


cdef inline double sum_series(
    Workspace* w, Window* window, Output divergence, Output term
) noexcept nogil:
    """C. Leaves each term, relative to the largest, and its divergence."""
    cdef const double* log_j = &w.terms.log_j[window.start]
    cdef const double* count_error = &w.terms.count_error[window.start]
    cdef const double* shape_error = &w.terms.shape_error[window.start]
    cdef double step, inverse_q = 1 / w.q
    cdef int k, count = window.count // WIDEST * WIDEST
    for k in range(count):
        step = k * window.stride
        divergence[k] = poisson_divergence(
            window.first + step, window.m, window.first_gap + step, log_j[k] - window.log_m
        )
        term[k] = -count_error[k] - shape_error[k] - divergence[k] * inverse_q
    cdef double top = largest(count, term)
    for k in range(count):
        term[k] = relative_to_top(term[k] - top)
    return (
        top + vlog(window.stride * weighted_sum(count, term, NULL))
        - (0.5 * (window.log_m + w.log_q) + LOG_SQRT_2PI)
    )


cdef double series(Workspace* w, double t) noexcept nogil:
    cdef double[MAX_TERMS] divergence, term
    cdef Window window = series_window(w, t)
    fetch_terms(w, &window, False)
    return sum_series(w, &window, divergence, term)


cdef Jet series_jet(Workspace* w, double t) noexcept nogil:
    """C with derivatives at fixed j. They lose a factor m / c^2, so this is not for p near 2."""
    cdef double[MAX_TERMS] divergence, weight
    cdef Window window = series_window(w, t)
    fetch_terms(w, &window, True)
    cdef Jet result = flat_jet(sum_series(w, &window, divergence, weight))
    cdef const double* first = &w.terms.shape_first[window.start]
    cdef const double* second = &w.terms.shape_second[window.start]
    cdef double by_q = 1 / w.q, by_c = 1 / w.c, size = window.m * by_q
    cdef double log_a_first = -by_c - by_q, log_a_second = by_q * by_q - by_c * by_c
    # Slopes are taken from the largest term's, or their variance would cancel near p = 1.
    cdef int k, peak = 0, count = window.count // WIDEST * WIDEST
    while peak < count - 1 and weight[peak] < 1:
        peak += 1
    cdef double gap = (window.first_gap + peak * window.stride) * by_q
    cdef double peak_t = -gap
    cdef double peak_p = by_q * by_q * divergence[peak] + gap * by_c - first[peak] * log_a_first
    cdef double[OUTPUTS][MAX_TERMS] parts
    cdef Jet term
    for k in range(count):
        gap = (window.first_gap + k * window.stride) * by_q
        term.value = weight[k]
        term.t = -gap - peak_t
        term.p = by_q * by_q * divergence[k] + gap * by_c - first[k] * log_a_first - peak_p
        term.tt = 0
        term.tp = gap * by_q
        term.pp = (
            gap * by_c * (by_c - 2 * by_q) - 2 * by_q * by_q * by_q * divergence[k]
            - second[k] * log_a_first * log_a_first - first[k] * log_a_second
        )
        store_term(parts, k, term)
    result.t = peak_t + 0.5
    result.p = peak_p + 0.5 * log_a_first
    result.tt = -size
    result.tp = size * by_c
    result.pp = 0.5 * log_a_second - size * by_c * by_c
    add_log_derivatives(&result, parts, count)
    return result
