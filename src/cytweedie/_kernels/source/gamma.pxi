# The incomplete gamma function at one z and many shapes, for shapes from 1/3 up.
# Each result is the tail on the far side of z from the mean, over z^shape exp(-z) / shape!.
# Below the mean it is a series (DLMF 8.7.1), and above it Legendre's continued fraction.

cdef enum:
    STEPS = 8  # of a recurrence between divisions
    MAX_ROUNDS = 24  # of STEPS each; shapes that need more go to the contour integral

cdef const double SMALLEST_SHAPE = 1. / 3


cdef inline bint uses_lower(double shape, double z) noexcept nogil:
    """The continued fraction is slow below 4, where the upper tail is large anyway."""
    return z < larger(shape, 4)


cdef inline double lower_share(double shape, double z) noexcept nogil:
    return 1. if uses_lower(shape, z) else 0.


cdef void lower_ratios(int n, const double* shape, double z, Output ratio) noexcept nogil:
    """sum z^k / ((shape + 1) ... (shape + k)); NaN where that is slow."""
    cdef double[MAX_TERMS] term, scale
    cdef double numerator, denominator, power, factor, done = 0
    cdef int i, k
    for i in range(n):
        scale[i] = 1 / (shape[i] + 1)
        ratio[i] = 1
        term[i] = lower_share(shape[i], z)
    while True:
        for i in range(n):
            numerator, denominator, power = ratio[i], 1, term[i]
            for k in range(1, STEPS + 1):
                factor = (shape[i] + (done + k)) * scale[i]
                power *= z * scale[i]
                numerator = numerator * factor + power
                denominator *= factor
            denominator = 1 / denominator
            ratio[i] = numerator * denominator
            power *= denominator
            term[i] = power if power > 1e-17 else 0.
        done += STEPS
        if weighted_sum(n, term, NULL) == 0 or done == MAX_ROUNDS * STEPS:
            break
    for i in range(n):
        ratio[i] = ratio[i] if term[i] == 0 else NAN


cdef void upper_ratios(int n, const double* shape, double z, Output ratio) noexcept nogil:
    """shape / (z + 1 - shape + 1 (shape - 1) / (z + 3 - shape + ...)); NaN where that is slow."""
    cdef double[MAX_TERMS] earlier_top, earlier_bottom, change
    cdef double top, bottom, old_top, old_bottom, a, b, alpha, done = 0, scale = 1 / z
    cdef int i, k
    for i in range(n):
        ratio[i] = earlier_bottom[i] = z / (z - smaller(shape[i], z) + 1)
        earlier_top[i] = 0
    while True:
        for i in range(n):
            alpha = shape[i] if shape[i] <= z else 1.
            top, bottom, old_top, old_bottom = ratio[i], 1, earlier_top[i], earlier_bottom[i]
            for k in range(1, STEPS + 1):
                a = ((done + k) * scale) * ((alpha - (done + k)) * scale)
                b = (z - alpha + (2 * (done + k) + 1)) * scale
                top, old_top = b * top + a * old_top, top
                bottom, old_bottom = b * bottom + a * old_bottom, bottom
            bottom = 1 / bottom
            ratio[i] = top * bottom
            earlier_top[i] = old_top * bottom
            earlier_bottom[i] = old_bottom * bottom
            change[i] = fabs(earlier_top[i] - ratio[i] * earlier_bottom[i])
            change[i] = change[i] if change[i] > 1e-15 * earlier_top[i] else 0.
        done += STEPS
        if weighted_sum(n, change, NULL) == 0 or done == MAX_ROUNDS * STEPS:
            break
    for i in range(n):
        ratio[i] *= (shape[i] * scale) * (1. if change[i] == 0 else NAN)


cdef double contour_ratio(Workspace* w, double shape, double z, double gap) noexcept nogil:
    """For z near the shape, given gap = z - shape."""
    cdef double log_shape = log(shape)
    cdef Integrand side = LEFT_ANGLE if uses_lower(shape, z) else RIGHT_ANGLE
    return exp(
        log_mean(w, 2, side, -log_shape, vlog1p(gap / shape))
        + stirling_error(shape, log_shape) + 0.5 * log_shape + LOG_SQRT_2PI
    )


cdef void gamma_ratios(
    Workspace* w, int n, const double* shape, double z, Output ratio
) noexcept nogil:
    """For ascending shapes, a multiple of WIDEST in number."""
    cdef double[MAX_TERMS] lower
    cdef int i, split = 0
    while split < n and not uses_lower(shape[split], z):
        split += 1
    cdef int start = split // WIDEST * WIDEST
    if split > 0:
        upper_ratios((split + WIDEST - 1) // WIDEST * WIDEST, shape, z, ratio)
    if split < n:
        lower_ratios(n - start, shape + start, z, lower)
        for i in range(split, n):
            ratio[i] = lower[i - start]
    if may_hold_nan(n, ratio):
        for i in range(n):
            if ratio[i] != ratio[i]:
                ratio[i] = contour_ratio(w, shape[i], z, z - shape[i])


cdef struct Tails:
    double log_cdf
    double log_sf


cdef inline Tails tails_from(double log_tail, bint is_lower) noexcept nogil:
    cdef Tails result
    log_tail = smaller(log_tail, 0)
    cdef double other = log_complement(log_tail)
    result.log_cdf = log_tail if is_lower else other
    result.log_sf = other if is_lower else log_tail
    return result


cdef Tails gamma_tails(Workspace* w, double shape, double z, double log_z) noexcept nogil:
    cdef double ratio, log_shape = log(shape)
    if uses_lower(shape, z):
        lower_ratios(1, &shape, z, &ratio)
    else:
        upper_ratios(1, &shape, z, &ratio)
    if ratio != ratio:
        ratio = contour_ratio(w, shape, z, z - shape)
    return tails_from(
        log_poisson(shape, log_shape, stirling_error(shape, log_shape), z, log_z) + log(ratio),
        uses_lower(shape, z),
    )
