# One operation on one block of rows.


cdef void widen(int n, const float* values, double* out) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = values[i]


cdef void narrow(int n, const double* values, float* out) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = <float>values[i]


cdef inline double evaluate_row(
    Workspace* w, const Block* b, Py_ssize_t i, double known
) noexcept nogil:
    cdef double y = b.y[i], mu = b.mu[i], phi = b.phi[i], p = b.p[i]
    if b.operation == LOG_ROUNDED:
        return log_rounded(w, y, mu, phi, p, b.extra[i])
    if b.operation == QUANTILE_RESIDUAL:
        return quantile_residual(w, y, mu, phi, p, b.extra[i])
    if b.operation == PPF or b.operation == ISF:
        return quantile(w, y, mu, phi, p, b.operation == ISF, False)
    if b.operation in (LIMITED_MEAN, STOP_LOSS, TAIL_MEAN, CRPS):
        return risk_measure(w, b, i, known)
    cdef Tails at = tails(w, y, mu, phi, p)
    if b.operation == LOG_CDF or b.operation == LOG_SF:
        return at.log_cdf if b.operation == LOG_CDF else at.log_sf
    return exp(at.log_cdf if b.operation == CDF else at.log_sf)


cdef void evaluate(void** scratch, const Block* b, double* out) noexcept nogil:
    cdef Py_ssize_t i
    if b.operation == DEVIANCE:
        deviance_block(b, out)
        return
    cdef Workspace* w = workspace(scratch)
    if w == NULL:
        out[0] = NAN
        return
    w.terms_to_keep = KEPT_TERMS if b.same_p and b.total_rows >= 16 else FEW_TERMS
    if b.operation == LOG_DENSITY:
        log_density_block(w, b, out)
    elif b.operation == DENSITY:
        log_density_block(w, b, out)
        for i in range(b.n):
            out[i] = vexp_unlimited(out[i])
    elif b.operation == LOG_DENSITY_GRADIENT:
        gradient_block(w, b, out)
    elif b.operation == LOG_DENSITY_DERIVATIVES:
        derivatives_block(w, b, out)
    elif b.operation == SADDLEPOINT_ERROR:
        saddlepoint_error_block(w, b, out)
    elif b.operation == DRAW:
        draw_block(w, b, out)
    elif b.operation in (LOG_RECORDED_GRADIENT, LOG_RECORDED_DERIVATIVES):
        recorded_derivatives_block(w, b, out)
    elif is_recorded(b.operation):
        recorded_block(w, b, out)
    else:
        read_shared(w, b, out)
        for i in range(b.n):
            if out[i] != out[i] or b.operation == CRPS:
                out[i] = evaluate_row(w, b, i, out[i])
