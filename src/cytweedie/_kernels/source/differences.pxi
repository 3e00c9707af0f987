# The derivatives of a recorded value's log-probability, by central differences of values that use
# no table of latent means. Those are smooth to about 1e-13.

# In units of each parameter's own scale. They balance truncation against that noise, for a slope
# of second order and for a curvature of fourth order.
cdef const double SLOPE_STEP = 2e-5
cdef const double CURVATURE_STEP = 2e-3


cdef struct Stencil:
    const Block* block
    double[3][BLOCK] scale  # over which the function changes, in log mu, log phi and p


cdef void open_stencil(const Block* b, Stencil* s) noexcept nogil:
    """The scales are orders of magnitude. The floor of 1e-4 keeps a step well above rounding."""
    cdef double log_mu, deviation
    cdef int i
    s.block = b
    for i in range(b.n):
        log_mu = log(larger(b.mu[i], b.extra[i]))
        deviation = sqrt(b.phi[i]) * exp((0.5 * b.p[i] - 1) * log_mu)  # over the mean
        s.scale[0][i] = larger(smaller(deviation, 1 / larger(b.p[i] - 1, 1)), 1e-4)
        # Towards p = 1 the density breaks into spikes, which move with phi.
        s.scale[1][i] = smaller(2 * sqrt(b.p[i] - 1), 1)
        s.scale[2][i] = smaller(2 * (b.p[i] - 1), 1 / (1 + fabs(log_mu)))


cdef void moved_values(
    Workspace* w, const Stencil* s, int j, int k, double distance, Output out
) noexcept nogil:
    """The log-probabilities with parameters j and k moved together; the two may be one."""
    cdef double[BLOCK] mu, phi, p
    cdef const Block* b = s.block
    cdef Block moved = b[0]
    cdef double[3] move
    cdef int i
    move[0] = move[1] = move[2] = 0
    move[j] = move[k] = distance
    for i in range(b.n):
        mu[i] = b.mu[i] * vexp(move[0] * s.scale[0][i])
        phi[i] = b.phi[i] * vexp(move[1] * s.scale[1][i])
        # The largest power leaves no room above it, so its stencil lies just below.
        p[i] = smaller(b.p[i], MAX_POWER - 2 * fabs(move[2]) * s.scale[2][i])
        p[i] += move[2] * s.scale[2][i]
    moved.mu, moved.phi, moved.p = mu, phi, p
    moved.operation, moved.total_rows, moved.same_p = LOG_RECORDED, 1, b.same_p and not move[2]
    recorded_block(w, &moved, out)


cdef void find_curvatures(
    Workspace* w, const Stencil* s, int j, int k, const double* centre, Output out
) noexcept nogil:
    """The second derivative along that move, in units of the scales."""
    cdef double[BLOCK] values
    cdef double weight
    cdef int i, steps
    memset(out, 0, s.block.n * sizeof(double))
    for steps in range(-2, 3):
        if not steps:
            continue
        moved_values(w, s, j, k, steps * CURVATURE_STEP, values)
        weight = (16. if steps * steps == 1 else -1.) / (12 * CURVATURE_STEP * CURVATURE_STEP)
        for i in range(s.block.n):
            out[i] += weight * (values[i] - centre[i])


cdef void find_hessians(Workspace* w, const Stencil* s, double* out) noexcept nogil:
    """A mixed derivative is half of the curvature along a joint move, less the two own ones."""
    cdef double[3][BLOCK] own
    cdef double[BLOCK] joint
    cdef double* entry = out + D_MU_MU * BLOCK
    cdef int i, j, k
    for j in range(3):
        find_curvatures(w, s, j, j, out, own[j])
    for j in range(3):
        for k in range(j, 3):
            if k > j:
                find_curvatures(w, s, j, k, out, joint)
            for i in range(s.block.n):
                entry[i] = own[j][i] if k == j else 0.5 * (joint[i] - own[j][i] - own[k][i])
                entry[i] /= s.scale[j][i] * s.scale[k][i]
            entry += BLOCK


cdef void recorded_derivatives_block(Workspace* w, const Block* b, double* out) noexcept nogil:
    cdef double[BLOCK] above, below
    cdef Block centre = b[0]
    cdef Stencil s
    cdef int i, k
    centre.operation, centre.total_rows = LOG_RECORDED, 1
    recorded_block(w, &centre, out)
    open_stencil(b, &s)
    for k in range(3):
        moved_values(w, &s, k, k, SLOPE_STEP, above)
        moved_values(w, &s, k, k, -SLOPE_STEP, below)
        for i in range(b.n):
            out[(D_MU + k) * BLOCK + i] = (above[i] - below[i]) / (2 * SLOPE_STEP * s.scale[k][i])
    if b.operation == LOG_RECORDED_DERIVATIVES:
        find_hessians(w, &s, out)
    for i in range(b.n):
        for k in range(1, 1 if fabs(out[i]) < INFINITY else output_count(b.operation)):
            out[k * BLOCK + i] = 0. if out[i] == out[i] else NAN
