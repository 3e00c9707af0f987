# Exact draws. For 1 <= p <= 2, Y is a Poisson number of gamma jumps, or a limit of that.
# Any other row inverts its cdf.

# Below this rate a search from zero is quicker than rejection.
cdef const double SEARCH_RATE = 24.0
cdef const double LARGEST_RATE = 1e15  # counts must stay exact


cdef inline double normal_draw(double seed, uint64_t k) noexcept nogil:
    """Box and Muller's, from numbers k and k + 1."""
    cdef double angle = PI * (uniform_draw(seed, k) - 0.5)
    return (
        sqrt(-2 * vlog(uniform_draw(seed, k + 1)))
        * angle * (1 + cosine_series(angle * angle, 2))
    )


cdef inline double gamma_attempt(double shape, double seed, uint64_t attempt) noexcept nogil:
    """Marsaglia and Tsang's, or NaN if rejected."""
    cdef uint64_t k = GAMMA_STREAM + 4 * attempt
    cdef double d = shape + (2. / 3 if shape < 1 else -1. / 3)
    cdef double z = normal_draw(seed, k)
    cdef double step = z / sqrt(9 * d)
    cdef double cube = (1 + step) * (1 + step) * (1 + step)
    # Their test, with d (cube - 1 - log cube) in the form that does not cancel.
    cdef double gap = -d * step * (3 + step * (3 + step))
    cdef double log_chance = 0.5 * z * z - poisson_divergence(d, d * cube, gap, -vlog(cube))
    cdef bint accepted = (step > -1) & (vlog(uniform_draw(seed, k + 2)) < log_chance)
    # A shape below 1 is drawn one higher, and scaled down.
    cdef double log_boost = vlog(uniform_draw(seed, k + 3)) / shape
    cdef double boost = vexp(0.5 * log_boost if shape < 1 else 0.)
    return d * cube * boost * boost if accepted else NAN


cdef inline double poisson_by_search(double rate, double at_zero, double uniform) noexcept nogil:
    cdef double count = 0, term = at_zero
    while uniform > term and term > 1e-20:
        uniform -= term
        count += 1
        term *= rate / count
    return count


cdef double poisson_by_rejection(double rate, double seed) noexcept nogil:
    """Hörmann's transformed rejection (PTRS), for rates from 10. The constants are his."""
    cdef double b = 0.931 + 2.53 * sqrt(rate)
    cdef double a = -0.059 + 0.02483 * b
    cdef double u, v, edge, count, log_count, log_mass
    cdef uint64_t k = COUNT_STREAM
    while True:
        u, v = uniform_draw(seed, k) - 0.5, uniform_draw(seed, k + 1)
        k += 2
        edge = 0.5 - fabs(u)
        count = floor(rate) + floor((2 * a / edge + b) * u + (rate - floor(rate)) + 0.43)
        if edge >= 0.07 and v <= 0.9277 - 3.6224 / (b - 2):
            return count
        if count < 0 or (edge < 0.013 and v > edge):
            continue
        log_mass = -rate
        if count > 0:
            log_count = vlog(count)
            log_mass = log_poisson(
                count, log_count, stirling_error(count, log_count), rate, vlog(rate)
            )
        if vlog(v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (edge * edge) + b)) <= log_mass:
            return count


cdef void draw_block(Workspace* w, const Block* b, Output out) noexcept nogil:
    cdef double[BLOCK] log_mu, scale, rate, at_zero, count, shape
    cdef const double* seed = b.y
    cdef const double* mu = b.mu
    cdef const double* phi = b.phi
    cdef const double* p = b.p
    cdef double jump
    cdef uint64_t attempt
    cdef Py_ssize_t i, n = b.n
    find_scales(b, 1, log_mu, scale)
    for i in range(n):
        rate[i] = scale[i] / (2 - p[i])
        at_zero[i] = vexp(-smaller(larger(rate[i], 0), SEARCH_RATE))
        count[i] = uniform_draw(seed[i], COUNT_STREAM)
    for i in range(n):
        if 0 < rate[i] < SEARCH_RATE:
            count[i] = poisson_by_search(rate[i], at_zero[i], count[i])
        else:
            count[i] = poisson_by_rejection(rate[i], seed[i]) if 0 < rate[i] < LARGEST_RATE else NAN
    for i in range(n):
        shape[i] = scale[i] if p[i] == 2 else count[i] * (2 - p[i]) / (p[i] - 1)
        out[i] = gamma_attempt(shape[i] if shape[i] > 0 else 1., seed[i], 0)
    for i in range(n):
        attempt = 0
        while out[i] != out[i] and 0 < shape[i] < INFINITY:
            attempt += 1
            out[i] = gamma_attempt(shape[i], seed[i], attempt)
    for i in range(n):
        jump = out[i] * (mu[i] * (p[i] - 1) / scale[i])
        jump = 0. if shape[i] == 0 else jump
        jump = jump if shape[i] == shape[i] else NAN
        out[i] = count[i] * phi[i] if p[i] == 1 else jump
    for i in range(n if may_hold_nan(n, out) else 0):
        if p[i] == 0 and not is_undefined(0, mu[i], phi[i], 0):
            out[i] = mu[i] + sqrt(phi[i]) * normal_draw(seed[i], 0)
        elif out[i] != out[i]:
            out[i] = quantile(
                w, uniform_draw(seed[i], QUANTILE_STREAM), mu[i], phi[i], p[i], False, False
            )
