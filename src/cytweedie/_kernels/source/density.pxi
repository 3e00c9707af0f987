# log f = -d / (2 phi) + N. The normaliser N = C - t / 2 - log y - log(2 pi) / 2 is free of mu.
# Without C this is the saddlepoint approximation (Daniels, 1954; for these models, Jorgensen, 1997,
# The Theory of Dispersion Models).

# Below this power C is steep in t, so t is formed without the rounding error of log y.
cdef const double STEEP_POWER = 1.125
# y / phi is a count if it is this close to one, relatively: a few roundings of either.
cdef const double COUNT_TOLERANCE = 1e-15


cdef inline double saddlepoint_normaliser(double t, double log_y) noexcept nogil:
    return -0.5 * t - log_y - LOG_SQRT_2PI


cdef double log_dispersion_at(double y, double phi, double p) noexcept nogil:
    """t = log(phi y^(p-2)), for any positive y and phi."""
    if p < STEEP_POWER:
        return log_ratio(phi, y) + (p - 1) * log(y)
    return log(phi) + (p - 2) * log(y)


cdef inline double count_below(double y, double phi) noexcept nogil:
    """floor(y / phi), allowing for rounding."""
    cdef double count = y / phi
    cdef double nearest = rint(count)
    return nearest if fabs(count - nearest) <= COUNT_TOLERANCE * count else floor(count)


cdef inline bint is_count(double y, double phi) noexcept nogil:
    cdef double count = count_below(y, phi)
    return count >= 1 and not y / phi - count > COUNT_TOLERANCE * count


cdef inline bint is_outside(double y, double mu, double p) noexcept nogil:
    """Whether y is outside the support, for p >= 1."""
    return y < 0 or y == INFINITY or (y == 0 and p >= 2) or (y > 0 and mu == 0)


cdef double exact_normaliser(Workspace* w, double y, double phi, double p) noexcept nogil:
    cdef double t = log_dispersion_at(y, phi, p)
    if p > 1:
        set_power(w, p)
        return saddlepoint_normaliser(t, log(y)) + correction(w, t)
    if not is_count(y, phi):
        return -INFINITY
    return 0.5 * t - LOG_SQRT_2PI - stirling_error(count_below(y, phi), -t)


cdef double log_density(
    Workspace* w, double y, double mu, double phi, double p, Method method
) noexcept nogil:
    """For one row of any kind."""
    if is_undefined(y, mu, phi, p):
        return NAN
    if p != 0 and is_outside(y, mu, p):
        return -INFINITY
    cdef double result = -deviance_over(y, mu, phi, p, 1)
    if p == 0:
        return result - 0.5 * log(phi) - LOG_SQRT_2PI
    if y == 0:
        return result
    if method == SADDLEPOINT:
        return result + saddlepoint_normaliser(log_dispersion_at(y, phi, p), log(y))
    return result + exact_normaliser(w, y, phi, p)


cdef double scalar_log_density(double y, double mu, double phi, double p) noexcept nogil:
    cdef Workspace w
    open_workspace(&w)
    cdef double result = log_density(&w, y, mu, phi, p, EXACT)
    close_workspace(&w)
    return result


cdef double saddlepoint_error(
    Workspace* w, double y, double mu, double phi, double p
) noexcept nogil:
    if is_undefined(y, mu, phi, p):
        return NAN
    if p == 0 or y == 0 or is_outside(y, mu, p):
        return 0
    cdef double t = log_dispersion_at(y, phi, p)
    if p == 1:
        return saddlepoint_normaliser(t, log(y)) - exact_normaliser(w, y, phi, p)
    set_power(w, p)
    return -correction(w, t)


cdef void find_scales(const Block* b, double sign, Output log_mu, Output scale) noexcept nogil:
    """sign * mu^c / phi, or NaN for a row that the scalar functions must take."""
    cdef const double* phi = b.phi
    cdef const double* p = b.p
    cdef bint shared = b.same_phi and b.same_p
    cdef Py_ssize_t i
    mean_powers(b, scale_factor(sign, phi[0], p[0]) if shared else 1, log_mu, scale)
    for i in range(0 if shared else b.n):
        scale[i] *= scale_factor(sign, phi[i], p[i])


cdef inline double scale_factor(double sign, double phi, double p) noexcept nogil:
    cdef double factor = sign / phi
    return factor if is_ordinary(phi) & (p >= 1) & (p <= MAX_POWER) else NAN


cdef inline double if_wanted(double t, double y, double value) noexcept nogil:
    return t if (y > 0) & (value == value) else NAN


cdef void log_dispersions(
    const Block* b, const double* log_y, const double* values, Output t
) noexcept nogil:
    """t for each row; NaN where y is zero or the row's value is NaN."""
    cdef Py_ssize_t i
    cdef const double* y = b.y
    cdef const double* phi = b.phi
    cdef const double* p = b.p
    cdef double log_phi = vlog(phi[0])
    cdef double slope = p[0] - 2
    # With a small log phi, log y is as small as t is, and so is its rounding error.
    if b.same_p and b.same_phi and (p[0] >= STEEP_POWER or fabs(log_phi) < 2):
        for i in range(b.n):
            t[i] = if_wanted(log_phi + slope * log_y[i], y[i], values[i])
    elif b.same_p and p[0] >= STEEP_POWER:
        for i in range(b.n):
            t[i] = if_wanted(vlog(phi[i]) + slope * log_y[i], y[i], values[i])
    else:
        for i in range(b.n):
            t[i] = phi[i] / y[i]
        for i in range(b.n):
            t[i] = if_wanted(vlog(t[i]) + (p[i] - 1) * log_y[i], y[i], values[i])


cdef inline double table_rows(const Block* b) noexcept nogil:
    """How many rows of the call share each p; 0 to sum the series."""
    return 0 if b.method != EXACT else b.total_rows if b.same_p else 1


cdef void poisson_normalisers(const Block* b, const double* t, Output out) noexcept nogil:
    cdef Py_ssize_t i
    cdef const double* y = b.y
    cdef const double* phi = b.phi
    cdef double count, nearest, value
    for i in range(b.n):
        count = y[i] / phi[i]
        nearest = (count + ROUNDER) - ROUNDER
        value = 0.5 * t[i] - LOG_SQRT_2PI - stirling_error(nearest, -t[i])
        value = value if fabs(count - nearest) <= COUNT_TOLERANCE * count else NAN
        out[i] += value if y[i] > 0 else 0.


cdef void ordinary_log_densities(
    Workspace* w, const Block* b, const double* log_mu, const double* scale, Output out
) noexcept nogil:
    cdef double[BLOCK] log_y, t
    cdef Ratios ratios
    cdef const double* p = b.p
    cdef Py_ssize_t i
    times_shapes(b, scale, &ratios, out)
    for i in range(0 if b.same_p else b.n):
        out[i] = out[i] if p[i] > 1 else NAN
    for i in range(b.n):
        log_y[i] = log_mu[i] + ratios.log[i]
    log_dispersions(b, log_y, out, t)
    if b.same_p and p[0] == 1 and b.method != SADDLEPOINT:
        poisson_normalisers(b, t, out)
        return
    for i in range(b.n):
        out[i] += saddlepoint_normaliser(t[i], log_y[i]) if t[i] == t[i] else 0.
    if b.method != SADDLEPOINT:
        add_corrections(w, b.n, t, p, table_rows(b), out)


cdef void sparse_log_densities(
    Workspace* w, const Block* b, const double* log_mu, const double* scale, Output out
) noexcept nogil:
    cdef double[BLOCK] kept_log_mu, kept_scale, kept_out
    cdef Nonzero rest
    times_zero_shapes(b, scale, out)
    keep_nonzero(b, &rest)
    gather(rest.block.n, rest.index, log_mu, kept_log_mu)
    gather(rest.block.n, rest.index, scale, kept_scale)
    ordinary_log_densities(w, &rest.block, kept_log_mu, kept_scale, kept_out)
    scatter(rest.block.n, rest.index, kept_out, out)


cdef void saddlepoint_error_block(Workspace* w, const Block* b, Output out) noexcept nogil:
    cdef double[BLOCK] log_y, t
    cdef const double* y = b.y
    cdef Py_ssize_t i
    find_scales(b, 0, t, out)  # zero, or NaN for the scalar function
    for i in range(b.n):
        log_y[i] = vlog(y[i])
        out[i] = out[i] if is_ordinary(y[i]) & (b.p[i] > 1) else NAN
    log_dispersions(b, log_y, out, t)
    add_corrections(w, b.n, t, b.p, table_rows(b), out)
    for i in range(b.n):
        out[i] = -out[i]
        if out[i] != out[i]:
            out[i] = saddlepoint_error(w, y[i], b.mu[i], b.phi[i], b.p[i])


cdef void normal_log_densities(const Block* b, Output out) noexcept nogil:
    cdef Py_ssize_t i
    cdef const double* y = b.y
    cdef const double* mu = b.mu
    cdef const double* phi = b.phi
    cdef double gap, value
    for i in range(b.n):
        gap = y[i] - mu[i]
        value = -0.5 * (gap * gap / phi[i] + vlog(phi[i])) - LOG_SQRT_2PI
        out[i] = value if is_ordinary(phi[i]) & (fabs(gap) < ORDINARY) else NAN


cdef void log_density_block(Workspace* w, const Block* b, Output out) noexcept nogil:
    cdef double[BLOCK] log_mu, scale
    cdef const double* y = b.y
    cdef Py_ssize_t i
    if b.same_p and b.p[0] == 0:
        normal_log_densities(b, out)
    elif b.same_p and not 1 <= b.p[0] <= MAX_POWER:
        fill(b.n, NAN, out)
    else:
        find_scales(b, -1, log_mu, scale)
        if is_mostly_zero(b):
            sparse_log_densities(w, b, log_mu, scale, out)
        else:
            ordinary_log_densities(w, b, log_mu, scale, out)
    if may_hold_nan(b.n, out):
        for i in range(b.n):
            if out[i] != out[i]:
                out[i] = log_density(w, y[i], b.mu[i], b.phi[i], b.p[i], b.method)
