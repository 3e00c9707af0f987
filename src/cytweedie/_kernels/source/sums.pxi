# The pass over a model's rows: each block is read once and serves every request.
#
# A request about the design begins with these scalars, all for phi = 1:
#     half the deviance, its two derivatives in p, Pearson's statistic, the sum of row weights,
#     and for EXPECTED the weighted sum of the means.
# A request about the normaliser returns its Jet in (log phi, p).


include "counts.pxi"


cdef struct Responses:
    # A block's rows, and those among them whose y is not zero.
    double[BLOCK] product  # room for `mass`
    double[BLOCK] nonzero_y
    double[BLOCK] log_y
    double[BLOCK] log_weight
    double[BLOCK] count
    int[BLOCK] index
    int n
    int n_nonzero
    const double* y
    const double* mass  # weight times frequency
    const double* frequency  # these two may be NULL
    const double* claims


cdef inline double safe_log(double x) noexcept nogil:
    """vlog, for subnormal numbers too."""
    cdef bint tiny = x < 1e-300
    return vlog(x * (18446744073709551616. if tiny else 1.)) - (64 * LOG_2 if tiny else 0.)


cdef inline const double* from_row(const double* values, Py_ssize_t start) noexcept nogil:
    if values == NULL:
        return NULL
    return values + start


cdef void load_responses(Responses* r, const Rows* rows, Py_ssize_t start, int n) noexcept nogil:
    cdef int i
    r.n = n
    r.y = rows.y + start
    r.frequency = from_row(rows.frequencies, start)
    r.claims = from_row(rows.claims, start)
    # The last block is a guide to this one, and only speed depends on it.
    cdef int kept = (
        find_few_nonzero(n, r.y, r.index) if 4 * r.n_nonzero < n else find_nonzero(n, r.y, r.index)
    )
    r.n_nonzero = kept
    gather(kept, r.index, r.y, r.nonzero_y)
    for i in range(kept):
        r.log_y[i] = safe_log(fabs(r.nonzero_y[i]))
        r.log_weight[i] = 0
        r.count[i] = 1
    cdef const double* weight = from_row(rows.weights, start)
    r.mass = r.frequency if weight == NULL else weight
    if r.mass == NULL:
        for i in range(n):
            r.product[i] = 1
        r.mass = r.product
    if weight != NULL:
        gather(kept, r.index, weight, r.log_weight)
        for i in range(kept):
            r.log_weight[i] = safe_log(r.log_weight[i])
    if r.frequency != NULL:
        gather(kept, r.index, r.frequency, r.count)
    if weight != NULL and r.frequency != NULL:
        for i in range(n):
            r.product[i] = weight[i] * r.frequency[i]
        r.mass = r.product


cdef struct RowTerms:
    # Derivatives are those of minus half the deviance, in the linear predictor.
    double[BLOCK] score
    double[BLOCK] score_slope  # in p
    double[BLOCK] weight


cdef void add_deviance(
    const Responses* r, double p, const double* log_mu, const double* scale, Output delta,
    double* scalars, RowTerms* by_row,
) noexcept nogil:
    """Set delta = y / mu - 1 and add up the deviance. scale is mass * mu^c.

    Unless `by_row` is NULL, its scores become each row's half deviance and that one's slope in p.
    """
    cdef double[3][BLOCK] shape
    cdef double[BLOCK] kept_log_mu, kept_scale, kept_delta, zero_scale, moment
    cdef Dual row
    cdef Form f = form_of(p)
    cdef double log_ratio, ratio, curved
    cdef int i, kept = r.n_nonzero
    gather(kept, r.index, log_mu, kept_log_mu)
    gather(kept, r.index, scale, kept_scale)
    for i in range(kept):
        log_ratio = r.log_y[i] - kept_log_mu[i]
        curved = exp_above_tangent(log_ratio)
        kept_delta[i] = log_ratio + curved
        ratio = vexp_in_range(log_ratio)
        row = positive_shape(ratio, kept_delta[i], Logarithm(log_ratio, curved), f)
        row = with_mean_power(row, kept_log_mu[i])
        shape[0][i] = row.value if fabs(log_ratio) * (fabs(2 - p) + 1) < LARGEST_EXPONENT else NAN
        shape[1][i] = row.first
        shape[2][i] = row.second
    for i in range(kept if p < 1 else 0):
        if r.nonzero_y[i] < 0:
            shape[0][i] = 1 / (2 - p) + (1 + kept_delta[i]) / (1 - p)
            kept_delta[i] = -2 - kept_delta[i]
    for i in range(3):
        scalars[i] += weighted_sum(kept, shape[i], kept_scale)
    if kept < r.n:
        # Zeros share one shape, so only the moments of log mu are needed.
        for i in range(r.n):
            delta[i] = -1
            zero_scale[i] = scale[i] * (1. if r.y[i] == 0 else 0.)
            moment[i] = -zero_scale[i] * log_mu[i]
        row = times(zero_shape(f), dual(
            weighted_sum(r.n, zero_scale, NULL),
            weighted_sum(r.n, moment, NULL),
            -weighted_sum(r.n, moment, log_mu),
        ))
        scalars[0] += row.value
        scalars[1] += row.first
        scalars[2] += row.second
    scatter(kept, r.index, kept_delta, delta)
    if by_row != NULL:
        row = zero_shape(f)
        for i in range(r.n if kept < r.n else 0):
            by_row.score[i] = scale[i] * row.value
            by_row.score_slope[i] = scale[i] * (row.first - row.value * log_mu[i])
        for i in range(kept):
            by_row.score[r.index[i]] = kept_scale[i] * shape[0][i]
            by_row.score_slope[r.index[i]] = kept_scale[i] * shape[1][i]


cdef inline void find_log_means(
    int n, double link, const double* eta, Output log_mu, Output slope
) noexcept nogil:
    """With their slopes in eta."""
    cdef double value
    cdef int i
    if link == 0:
        for i in range(n):
            log_mu[i] = eta[i]
            slope[i] = 1
    else:
        for i in range(n):
            value = safe_log(eta[i]) / link
            log_mu[i] = value if eta[i] > 0 else NAN
            slope[i] = 1 / (link * eta[i])


cdef void mean_terms(
    const Responses* r, const double* mass, const Request* request, double link, const double* eta,
    RowTerms* terms, double* scalars, RowTerms* deviances,
) noexcept nogil:
    cdef double[BLOCK] log_mu, slope, scale, delta
    cdef double p = request.p, exponent, value
    cdef double bend = p - 1 + link if request.kind == OBSERVED else 0.
    cdef int i, n = r.n
    find_log_means(n, link, eta, log_mu, slope)
    for i in range(n):
        exponent = (2 - p) * log_mu[i]
        value = mass[i] * vexp(exponent)
        scale[i] = value if exponent < LARGEST_EXPONENT else NAN
    add_deviance(r, p, log_mu, scale, delta, scalars, deviances)
    if request.kind == DEVIANCE_ALONE:
        scalars[4] += weighted_sum(n, scale, NULL)
        return
    for i in range(n):
        terms.score[i] = scale[i] * delta[i] * slope[i]
        terms.score_slope[i] = -log_mu[i] * terms.score[i]
        terms.weight[i] = scale[i] * slope[i] * slope[i] * (1 + bend * delta[i])
        scale[i] *= delta[i]
    scalars[3] += weighted_sum(n, scale, delta)
    if request.kind == EXPECTED:
        for i in range(n):
            scale[i] = vexp(log_mu[i])
        scalars[5] += weighted_sum(n, scale, mass)


cdef void least_squares_terms(
    const Responses* r, const double* eta, RowTerms* terms, double* scalars
) noexcept nogil:
    """At p = 0 with the identity link, where means may have either sign."""
    cdef double[BLOCK] residual
    cdef int i
    for i in range(r.n):
        residual[i] = r.y[i] - eta[i]
        terms.score[i] = r.mass[i] * residual[i]
        terms.score_slope[i] = 0
        terms.weight[i] = r.mass[i]
    cdef double squares = weighted_sum(r.n, terms.score, residual)
    scalars[0] += 0.5 * squares
    scalars[3] += squares
    scalars[5] += weighted_sum(r.n, eta, r.mass)


cdef void add_design_sums(
    DesignBlock* x, const Responses* r, const Request* request, double* sums
) noexcept nogil:
    cdef const double* eta
    cdef RowTerms terms
    cdef int i, n = r.n
    if request.kind == EVERY_ROW or request.kind == POSITIVE_ROWS:
        for i in range(n):
            terms.weight[i] = terms.score[i] = request.kind == EVERY_ROW or r.y[i] > 0
            terms.score_slope[i] = r.mass[i]  # so that this lane has each column's exposure
    else:
        eta = shared_predictor(x, request.coefficients)
        if request.p == 0 and x.rows.link == 1:
            least_squares_terms(r, eta, &terms, sums)
        else:
            mean_terms(r, r.mass, request, x.rows.link, eta, &terms, sums, NULL)
    if request.kind == SQUARED_SCORE:
        for i in range(n):
            terms.weight[i] = terms.score[i] * terms.score[i]
        for i in range(0 if r.frequency == NULL else n):
            terms.weight[i] /= r.frequency[i]
    if request.kind != DEVIANCE_ALONE:
        sums[4] += weighted_sum(n, terms.weight, NULL)
        add_products(x, terms.score, terms.score_slope, terms.weight, sums + <int>SCALARS)


cdef inline void log_dispersions_from(
    const Responses* r, double p, double log_phi, Output t
) noexcept nogil:
    cdef int i
    for i in range(r.n_nonzero):
        t[i] = log_phi - r.log_weight[i] + (p - 2) * r.log_y[i]


cdef void find_jets(
    Workspace* w, const Responses* r, Sum kind, double p, const double* t, double total_rows,
    double* jets,
) noexcept nogil:
    """Of what this kind of normaliser adds to the saddlepoint's, WIDEST apart."""
    cdef double[BLOCK] powers
    cdef int i, n = r.n_nonzero
    if n <= 0:
        return
    if kind == SADDLEPOINT_NORMALISER:
        memset(jets, 0, n * WIDEST * sizeof(double))
    elif kind == COUNT_NORMALISER:
        for i in range(n):
            count_correction_jet(t[i], p, r.claims[r.index[i]], jets + i * WIDEST)
    else:
        w.terms_to_keep = KEPT_TERMS
        for i in range(n):
            powers[i] = p
        total_rows = total_rows * n / r.n if kind == NORMALISER else 0
        find_correction_jets(w, n, t, powers, total_rows, jets)


cdef inline void add_jet(Jet* total, double count, Jet row) noexcept nogil:
    total.value += count * row.value
    total.t += count * row.t
    total.p += count * row.p
    total.tt += count * row.tt
    total.tp += count * row.tp
    total.pp += count * row.pp


cdef void add_normaliser_sums(
    Workspace* w, const Responses* r, const Request* request, double total_rows, double* sums
) noexcept nogil:
    cdef double[BLOCK] t
    cdef double[BLOCK * WIDEST] jets
    cdef Jet total = flat_jet(0)
    cdef int i
    log_dispersions_from(r, request.p, request.origin, t)
    find_jets(w, r, request.kind, request.p, t, total_rows, jets)
    for i in range(r.n_nonzero):
        add_jet(&total, r.count[i], normaliser_jet(&jets[i * WIDEST], t[i], r.log_y[i]))
    for i in range(OUTPUTS):
        sums[i] += (<double*>&total)[i]


cdef void add_histogram(const Responses* r, const Request* request, double* sums) noexcept nogil:
    """Of t at phi = 1. A row is shared between the two nearest points, which keeps its mean."""
    cdef double[BLOCK] t
    cdef double position
    cdef Py_ssize_t point
    cdef int i
    log_dispersions_from(r, request.p, -request.origin, t)
    for i in range(r.n_nonzero):
        position = smaller(larger(t[i] / request.step, 0), request.size - 2)
        point = <Py_ssize_t>position
        sums[point] += r.count[i] * (point + 1 - position)
        sums[point + 1] += r.count[i] * (position - point)


cdef void lattice(double p, Py_ssize_t first, double step, int n, double* out) noexcept nogil:
    """C at t = (first + k) step."""
    cdef Workspace w
    cdef int k
    open_workspace(&w)
    set_power(&w, p)
    w.terms_to_keep = KEPT_TERMS
    for k in range(n):
        out[k] = correction(&w, (first + k) * step)
    close_workspace(&w)


cdef void correlate(
    int n_bins, const double* histogram, int n_shifts, const double* values, Output out
) noexcept nogil:
    """out[k] += sum over j of histogram[j] values[j + k]: every phi at once."""
    cdef const double* rows[4]
    cdef double[4] counts
    cdef Py_ssize_t j = 0, k
    while j < n_bins:
        for k in range(4):  # filled bins at a time, which spares most reads and writes of `out`
            while j < n_bins and histogram[j] == 0:
                j += 1
            rows[k], counts[k] = values + min(j, n_bins - 1), histogram[j] if j < n_bins else 0.
            j += 1
        for k in range(n_shifts):
            out[k] += (counts[0] * rows[0][k] + counts[1] * rows[1][k]) + (
                counts[2] * rows[2][k] + counts[3] * rows[3][k]
            )


include "joint.pxi"


cdef bint add_sums(
    void** scratches, const Rows* rows, Py_ssize_t start, Py_ssize_t stop,
    int n_requests, const Request* requests, double* sums,
) noexcept nogil:
    """Has a scratch for each request. Returns False without memory."""
    cdef DesignBlock x, z
    cdef Responses responses
    cdef const Request* request
    cdef int k, n, owner
    cdef bint needs_design = False
    for k in range(n_requests):
        needs_design |= requests[k].kind < NORMALISER
        if NORMALISER <= requests[k].kind <= SERIES_NORMALISER or requests[k].dispersion != NULL:
            if workspace(&scratches[k]) == NULL:
                return False
    if not open_design(&x, rows):
        return False
    z.memory, responses.n_nonzero = NULL, 0
    if rows.dispersion != NULL and not open_design(&z, rows.dispersion):
        free(x.memory)
        return False
    while start < stop:
        n = min(stop - start, BLOCK)
        load_responses(&responses, rows, start, n)
        if needs_design:
            load_design(&x, start, n)
        if rows.dispersion != NULL:
            load_design(&z, start, n)
        for k in range(n_requests):
            request = &requests[k]
            if request.kind == LEVERAGE:
                add_leverage_sums(&x, &z, &responses, request, sums + request.start)
            elif request.dispersion != NULL:
                add_joint_sums(
                    <Workspace*>scratches[k], &x, &z, &responses, request, sums + request.start
                )
            elif request.kind < NORMALISER:
                add_design_sums(&x, &responses, request, sums + request.start)
            elif request.kind == HISTOGRAM:
                add_histogram(&responses, request, sums + request.start)
            else:
                owner = k  # of the table, which neighbours at one power share
                while owner and requests[owner - 1].kind == request.kind:
                    if requests[owner - 1].p != request.p:
                        break
                    owner -= 1
                add_normaliser_sums(
                    <Workspace*>scratches[owner], &responses, request, rows.n,
                    sums + request.start,
                )
        start += n
    free(x.memory)
    free(z.memory)
    return True
