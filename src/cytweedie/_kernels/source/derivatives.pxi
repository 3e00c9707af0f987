# The log-density's gradient and Hessian in (log mu, log phi, p).
# Output k of row i is at out[k * BLOCK + i], in this order:

cdef enum:
    VALUE
    D_MU
    D_PHI
    D_P
    D_MU_MU
    D_MU_PHI
    D_MU_P
    D_PHI_PHI
    D_PHI_P
    D_P_P


cdef inline Jet normaliser_jet(const double* c, double t, double log_y) noexcept nogil:
    """From the Jet of C in (t, p) to that of the normaliser in (log phi, p), as dt/dp = log y."""
    cdef Jet result
    result.value = c[0] + saddlepoint_normaliser(t, log_y)
    result.t = c[1] - 0.5
    result.p = c[2] + log_y * result.t
    result.tt = c[3]
    result.tp = c[4] + log_y * c[3]
    result.pp = c[5] + log_y * (c[4] + result.tp)
    return result


cdef inline double mean_curvature(double one, double ratio, double p) noexcept nogil:
    """The second derivative of d / 2 in log mu, over mu^c."""
    return (2 - p) * one + (p - 1) * ratio


cdef inline void write_kernel_derivatives(
    double* out, double scale, Dual shape, double delta, double curvature, double log_mu
) noexcept nogil:
    """Those of -d / (2 phi), where scale = mu^c / phi."""
    cdef Dual half = affine(scale, with_mean_power(shape, log_mu), 0)
    out[VALUE * BLOCK] = out[D_PHI_PHI * BLOCK] = -half.value
    out[D_PHI * BLOCK] = half.value
    out[D_P * BLOCK] = -half.first
    out[D_PHI_P * BLOCK] = half.first
    out[D_P_P * BLOCK] = -half.second
    out[D_MU * BLOCK] = scale * delta
    out[D_MU_PHI * BLOCK] = -scale * delta
    out[D_MU_P * BLOCK] = -scale * delta * log_mu
    out[D_MU_MU * BLOCK] = -scale * curvature


cdef inline void add_normaliser(double* out, Jet normaliser, double share) noexcept nogil:
    out[VALUE * BLOCK] += share * normaliser.value
    out[D_PHI * BLOCK] += share * normaliser.t
    out[D_P * BLOCK] += share * normaliser.p
    out[D_PHI_PHI * BLOCK] += share * normaliser.tt
    out[D_PHI_P * BLOCK] += share * normaliser.tp
    out[D_P_P * BLOCK] += share * normaliser.pp


cdef void row_derivatives(
    Workspace* w, double y, double mu, double phi, double p, double* out
) noexcept nogil:
    """For one row of any kind. Where the density is zero or mu is, the derivatives are zero."""
    cdef int k
    cdef bint undefined = is_undefined(y, mu, phi, p) or p <= 1
    if undefined or mu == 0 or is_outside(y, mu, p):
        for k in range(DERIVATIVES):
            out[k * BLOCK] = NAN if undefined else 0.
        if not undefined and is_outside(y, mu, p):
            out[VALUE * BLOCK] = -INFINITY
        return
    cdef Scaled s = scaled_shape(y, mu, p)
    write_kernel_derivatives(out, 1, s.shape, s.delta, mean_curvature(s.one, s.ratio, p), log(mu))
    for k in range(DERIVATIVES):
        out[k * BLOCK] = times_exp(out[k * BLOCK], s.log_factor - log(phi))
    # The score can be far smaller than the common factor, so it has its own.
    cdef double score = times_exp(y - mu, (1 - p) * log(mu) - log(phi))
    out[D_MU * BLOCK] = score
    out[D_MU_PHI * BLOCK] = -score
    out[D_MU_P * BLOCK] = 0. if mu == 1 else -score * log(mu)
    out[D_MU_MU * BLOCK] = -times_exp(
        mean_curvature(mu / larger(y, mu), y / larger(y, mu), p),
        log(larger(y, mu)) + (1 - p) * log(mu) - log(phi),
    )
    if y == 0:
        return
    cdef double t = log_dispersion_at(y, phi, p)
    set_power(w, p)
    cdef Jet jet = correction_jet(w, t)
    cdef double[OUTPUTS] c
    memcpy(c, &jet, sizeof(Jet))
    add_normaliser(out, normaliser_jet(c, t, log(y)), 1)


cdef void finish_unusual_rows(Workspace* w, const Block* b, double* out) noexcept nogil:
    cdef int i
    for i in range(b.n if may_hold_nan(b.n, out) else 0):
        if out[i] != out[i]:
            row_derivatives(w, b.y[i], b.mu[i], b.phi[i], b.p[i], out + i)


cdef inline void kernel_derivatives_loop(
    const Block* b, bint same_p, const double* log_mu, const double* scale, Output log_y, Output out
) noexcept nogil:
    cdef const double* y = b.y
    cdef const double* p = b.p
    cdef Ratios ratios
    cdef Form f = form_of(p[0])
    cdef Py_ssize_t i
    find_ratios(b, &ratios)
    for i in range(b.n):
        f = f if same_p else form_of(p[i])
        log_y[i] = log_mu[i] + ratios.log[i]
        write_kernel_derivatives(
            out + i, scale[i] if p[i] > 1 else NAN, ordinary_shape(&ratios, i, y[i], f),
            ratios.delta[i], mean_curvature(1, ratios.ratio[i], f.p), log_mu[i],
        )


cdef void derivatives_block(Workspace* w, const Block* b, Output out) noexcept nogil:
    cdef double[BLOCK] log_mu, scale, log_y, t, share
    cdef double[BLOCK * WIDEST] jets
    cdef Py_ssize_t i
    find_scales(b, 1, log_mu, scale)
    if b.same_p:
        kernel_derivatives_loop(b, True, log_mu, scale, log_y, out)
    else:
        kernel_derivatives_loop(b, False, log_mu, scale, log_y, out)
    log_dispersions(b, log_y, out, t)
    for i in range(b.n):
        share[i] = 1. if t[i] == t[i] else 0.
        log_y[i] = log_y[i] if t[i] == t[i] else 0.
    cdef double rows = table_rows(b) * weighted_sum(b.n, share, NULL) / b.n
    find_correction_jets(w, b.n, t, b.p, rows, jets)
    for i in range(b.n):
        t[i] = t[i] if t[i] == t[i] else 0.
    for i in range(b.n):
        add_normaliser(out + i, normaliser_jet(&jets[i * WIDEST], t[i], log_y[i]), share[i])
    finish_unusual_rows(w, b, out)


cdef inline void write_kernel_gradient(
    double* out, double scale, Dual shape, double delta, double log_mu
) noexcept nogil:
    out[VALUE * BLOCK] = -scale * shape.value
    out[D_MU * BLOCK] = scale * delta
    out[D_PHI * BLOCK] = scale * shape.value
    out[D_P * BLOCK] = -scale * with_mean_power(shape, log_mu).first


cdef void ordinary_gradients(
    Workspace* w, const Block* b, const double* log_mu, const double* scale, Output out
) noexcept nogil:
    cdef double[BLOCK] log_y, t
    cdef double[OUTPUTS][BLOCK] c
    cdef const double* y = b.y
    cdef const double* p = b.p
    cdef Ratios ratios
    cdef Form f = form_of(p[0])
    cdef double slope
    cdef Py_ssize_t i
    find_ratios(b, &ratios)
    for i in range(b.n if b.same_p else 0):
        write_kernel_gradient(
            out + i, scale[i], ordinary_shape(&ratios, i, y[i], f), ratios.delta[i], log_mu[i]
        )
    for i in range(0 if b.same_p else b.n):
        write_kernel_gradient(
            out + i, scale[i], ordinary_shape(&ratios, i, y[i], form_of(p[i])), ratios.delta[i],
            log_mu[i],
        )
    for i in range(b.n):
        log_y[i] = log_mu[i] + ratios.log[i]
    log_dispersions(b, log_y, out, t)
    find_correction_slopes(w, b.n, t, p, table_rows(b), c)
    for i in range(b.n):  # as in normaliser_jet
        slope = c[1][i] - 0.5
        out[i] += c[0][i] + saddlepoint_normaliser(t[i], log_y[i]) if t[i] == t[i] else 0.
        out[D_PHI * BLOCK + i] += slope if t[i] == t[i] else 0.
        out[D_P * BLOCK + i] += c[2][i] + log_y[i] * slope if t[i] == t[i] else 0.


cdef void gradient_block(Workspace* w, const Block* b, Output out) noexcept nogil:
    cdef double[BLOCK] log_mu, scale, kept_log_mu, kept_scale
    cdef double[GRADIENT * BLOCK] kept_out
    cdef const double* p = b.p
    cdef Nonzero rest
    cdef Py_ssize_t i
    find_scales(b, 1, log_mu, scale)
    for i in range(b.n):
        scale[i] = scale[i] if p[i] > 1 else NAN
    if is_mostly_zero(b):
        for i in range(b.n):
            write_kernel_gradient(out + i, scale[i], zero_shape(form_of(p[i])), -1, log_mu[i])
        keep_nonzero(b, &rest)
        gather(rest.block.n, rest.index, log_mu, kept_log_mu)
        gather(rest.block.n, rest.index, scale, kept_scale)
        ordinary_gradients(w, &rest.block, kept_log_mu, kept_scale, kept_out)
        for i in range(GRADIENT):
            scatter(rest.block.n, rest.index, &kept_out[i * BLOCK], out + i * BLOCK)
    else:
        ordinary_gradients(w, b, log_mu, scale, out)
    finish_unusual_rows(w, b, out)
