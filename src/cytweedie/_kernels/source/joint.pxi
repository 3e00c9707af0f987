# Sums for models with more parameters of variance than one phi.
#
# With a linear predictor s = Z gamma for log phi, a request about the design has each weight
# multiplied by exp(origin - s). Its answer goes on, at the rows' own phi, with
#     the normaliser's Jet, padded to SCALARS;
#     the table of design.pxi for Z: the score in gamma, its derivative in p, and the information;
#     Z' diag(score in eta) X at phi = exp(origin), a row for each raw column of Z. A row has X's
#     dense lanes and then its other raw columns. If Z has a category, the constant's row is left
#     empty, since it is the sum of that category's rows.
#
# A request for LEVERAGE differentiates log det(X'WX + S) through W, given the inverse of that
# matrix. It returns the derivatives in log W and in p, padded to SCALARS, and then those in the
# raw coefficients and in minus gamma.


cdef void divide_by_dispersions(
    const DesignBlock* z, const Responses* r, const Request* request, Output s, Output mass
) noexcept nogil:
    cdef int i
    linear_predictor(z, request.dispersion, s)
    for i in range(r.n):
        mass[i] = r.mass[i] * vexp(request.origin - s[i])


cdef inline void add_design_rows(
    const DesignBlock* x, const double* weight, const int32_t* targets, Py_ssize_t width,
    double* sums,
) noexcept nogil:
    """Add each row, as `weigh_rows` weighed it, to the row of sums that `targets` gives it."""
    cdef Py_ssize_t lanes = x.rows.dense_lanes, skipped = x.rows.n_dense + 1
    cdef Py_ssize_t i, k, n_codes = x.rows.n_codes
    cdef const int32_t* codes = x.codes
    cdef double* out
    cdef double value
    for i in range(x.n):
        out, value = sums + targets[i] * width, weight[i]
        if lanes == WIDEST:
            add_scaled(WIDEST, 1, x.weighted + i * WIDEST, out)
        else:
            add_scaled(lanes, 1, x.weighted + i * lanes, out)
        for k in range(n_codes):
            out[lanes - skipped + codes[k * BLOCK + i]] += value
    for i in range(0 if x.rows.sparse_starts == NULL else x.n):
        add_sparse_row(x, i, weight[i], sums + targets[i] * width + lanes)


cdef inline void add_sparse_row(
    const DesignBlock* x, Py_ssize_t i, double scale, double* out
) noexcept nogil:
    cdef const Rows* rows = x.rows
    cdef Py_ssize_t k
    for k in range(rows.sparse_starts[x.start + i], rows.sparse_starts[x.start + i + 1]):
        out[rows.sparse_columns[k]] += scale * rows.sparse_values[k]


cdef void add_column_sums(
    const DesignBlock* x, const double* values, double* of_dense, double* of_others
) noexcept nogil:
    """X' values, by raw column."""
    cdef const Rows* rows = x.rows
    cdef Py_ssize_t i, k
    for k in range(rows.n_dense + 1):
        of_dense[k] += weighted_sum(x.n, values, x.dense + k * COLUMN)
    for i in range(x.n):
        for k in range(rows.n_codes):
            of_others[x.codes[k * BLOCK + i]] += values[i]
    for i in range(0 if rows.sparse_starts == NULL else x.n):
        add_sparse_row(x, i, values[i], of_others + rows.n_dense + 1)


cdef void add_cross_products(
    DesignBlock* x, const DesignBlock* z, const double* weight, double* sums
) noexcept nogil:
    cdef const Rows* other = z.rows
    cdef double[BLOCK] product
    cdef double* out
    cdef double value
    cdef Py_ssize_t i, k, entry, skipped = x.rows.dense_lanes - x.rows.n_dense - 1
    cdef Py_ssize_t width = skipped + x.rows.n_raw
    for k in range(other.n_codes > 0, other.n_dense + 1):
        for i in range(x.n):
            product[i] = weight[i] * z.dense[k * COLUMN + i]
        out = sums + k * width
        add_column_sums(x, product, out + <int>CONSTANT_LANE, out + skipped)
    if other.n_codes:
        weigh_rows(x, weight, weight, weight)
    for k in range(other.n_codes):
        add_design_rows(x, weight, z.codes + k * BLOCK, width, sums)
    for i in range(0 if other.sparse_starts == NULL else x.n):
        for entry in range(other.sparse_starts[z.start + i], other.sparse_starts[z.start + i + 1]):
            out = sums + (other.n_dense + 1 + other.sparse_columns[entry]) * width
            value = weight[i] * other.sparse_values[entry]
            for k in range(x.rows.n_dense + 1):
                out[CONSTANT_LANE + k] += value * x.dense[k * COLUMN + i]
            for k in range(x.rows.n_codes):
                out[skipped + x.codes[k * BLOCK + i]] += value
            if x.rows.sparse_starts != NULL:
                add_sparse_row(x, i, value, out + x.rows.dense_lanes)


cdef void add_joint_sums(
    Workspace* w, DesignBlock* x, DesignBlock* z, const Responses* r, const Request* request,
    double* sums,
) noexcept nogil:
    cdef double[BLOCK] eta, s, mass, t
    cdef double[BLOCK * WIDEST] jets
    cdef RowTerms mean, dispersion
    cdef Jet row, total = flat_jet(0)
    cdef double precision = exp(-request.origin)
    cdef int i, k
    divide_by_dispersions(z, r, request, s, mass)
    linear_predictor(x, request.coefficients, eta)
    mean_terms(r, mass, request, x.rows.link, eta, &mean, sums, &dispersion)
    sums[4] += weighted_sum(r.n, mean.weight, NULL)
    add_products(x, mean.score, mean.score_slope, mean.weight, sums + <int>SCALARS)
    sums += <int>SCALARS + x.rows.n_raw * x.rows.lanes

    for i in range(r.n):
        dispersion.score[i] *= precision
        dispersion.score_slope[i] *= precision
        dispersion.weight[i] = dispersion.score[i]
    for k in range(r.n_nonzero):
        t[k] = s[r.index[k]] - r.log_weight[k] + (request.p - 2) * r.log_y[k]
    find_jets(w, r, request.normaliser, request.p, t, x.rows.n, jets)
    for k in range(r.n_nonzero):
        row = normaliser_jet(&jets[k * WIDEST], t[k], r.log_y[k])
        add_jet(&total, r.count[k], row)
        i = r.index[k]
        dispersion.score[i] += r.count[k] * row.t
        dispersion.score_slope[i] += r.count[k] * row.tp
        dispersion.weight[i] -= r.count[k] * row.tt
    for k in range(OUTPUTS):
        sums[k] += (<double*>&total)[k]
    sums += <int>SCALARS
    add_products(z, dispersion.score, dispersion.score_slope, dispersion.weight, sums)
    add_cross_products(x, z, mean.score, sums + z.rows.n_raw * z.rows.lanes)


cdef void dense_quadratic_forms(
    const DesignBlock* x, const double* table, Output out
) noexcept nogil:
    """Four vectors of rows at a time. It may read past the last row, but not past the block."""
    cdef Lanes a, b, c, d
    cdef const Lanes* column
    cdef const double* row
    cdef Lanes* total
    cdef Py_ssize_t j, k, i = 0
    memset(out, 0, BLOCK * sizeof(double))
    while i < x.n:
        total = <Lanes*>(out + i)
        for j in range(x.rows.n_dense + 1):
            row = table + j * x.rows.lanes + <int>CONSTANT_LANE
            a = b = c = d = row[0] * (<const Lanes*>x.dense)[0]
            for k in range(1, j + 1):
                column = <const Lanes*>(x.dense + k * COLUMN + i)
                a += row[k] * column[0]
                b += row[k] * column[1]
                c += row[k] * column[2]
                d += row[k] * column[3]
            column = <const Lanes*>(x.dense + j * COLUMN + i)
            total[0] += a * column[0]
            total[1] += b * column[1]
            total[2] += c * column[2]
            total[3] += d * column[3]
        i += 4 * LANES


cdef void quadratic_forms(DesignBlock* x, const double* table, Output out) noexcept nogil:
    """Each row's products, times the entries of `table` to which `add_products` adds them."""
    cdef const Rows* rows = x.rows
    cdef const int32_t* lanes = x.codes + rows.n_codes * BLOCK
    cdef const int32_t* columns = rows.sparse_columns
    cdef const double* cell
    cdef const double* dense
    cdef double total, part
    cdef double[LANES] kept
    cdef Lanes by_lane
    cdef Py_ssize_t i, k, earlier, entry, first, lane, n_vectors = rows.dense_lanes // LANES
    dense_quadratic_forms(x, table, out)
    if not rows.n_codes and rows.sparse_starts == NULL:
        return
    weigh_rows(x, x.dense, x.dense, x.dense)  # the first column is the constant
    for i in range(x.n):
        dense, total, by_lane = x.weighted + i * rows.dense_lanes, 0, 0 * (<Lanes*>x.dense)[0]
        for k in range(rows.n_codes):
            cell = table + x.codes[k * BLOCK + i] * rows.lanes
            for lane in range(n_vectors):
                by_lane += (<const Lanes*>cell)[lane] * (<const Lanes*>dense)[lane]
            for earlier in range(k):
                total += cell[lanes[earlier * BLOCK + i]]
        (<Lanes*>kept)[0] = by_lane
        for lane in range(LANES):
            total += kept[lane]
        out[i] += total
    for i in range(0 if rows.sparse_starts == NULL else x.n):
        first = rows.sparse_starts[x.start + i]
        for entry in range(first, rows.sparse_starts[x.start + i + 1]):
            cell = table + (rows.n_dense + 1 + columns[entry]) * rows.lanes
            part = inline_sum(rows.dense_lanes, cell, x.weighted + i * rows.dense_lanes)
            for earlier in range(first, entry + 1):
                part += cell[rows.dense_lanes + columns[earlier]] * rows.sparse_values[earlier]
            for k in range(rows.n_codes):
                cell = table + x.codes[k * BLOCK + i] * rows.lanes
                part += cell[rows.dense_lanes + columns[entry]]
            out[i] += part * rows.sparse_values[entry]


cdef void add_leverage_sums(
    DesignBlock* x, DesignBlock* z, const Responses* r, const Request* request, double* sums
) noexcept nogil:
    """The observed W is the expected one times 1 + bend (y / mu - 1)."""
    cdef double[BLOCK] eta, log_mu, slope, s, scaled_mass, ratio, forms, leverage, by_eta, by_p
    cdef const double* mass = r.mass
    cdef double p = request.p, link = x.rows.link, bend = p - 1 + link, expected
    cdef int i, k
    if request.dispersion != NULL:
        divide_by_dispersions(z, r, request, s, scaled_mass)
        mass = scaled_mass
    linear_predictor(x, request.coefficients, eta)
    find_log_means(r.n, link, eta, log_mu, slope)
    quadratic_forms(x, request.covariance, forms)
    gather(r.n_nonzero, r.index, log_mu, s)
    for k in range(r.n_nonzero):
        s[k] = vexp(r.log_y[k] - s[k])
    memset(ratio, 0, sizeof(ratio))
    scatter(r.n_nonzero, r.index, s, ratio)
    for i in range(r.n):
        expected = forms[i] * mass[i] * vexp((2 - p) * log_mu[i]) * slope[i] * slope[i]
        leverage[i] = expected * (1 + bend * (ratio[i] - 1))
        by_eta[i] = ((2 - p - 2 * link) * leverage[i] - bend * ratio[i] * expected) * slope[i]
        by_p[i] = expected * (ratio[i] - 1) - log_mu[i] * leverage[i]
    sums[0] += weighted_sum(r.n, leverage, NULL)
    sums[1] += weighted_sum(r.n, by_p, NULL)
    sums += <int>SCALARS
    add_column_sums(x, by_eta, sums, sums)
    if request.dispersion != NULL:
        add_column_sums(z, leverage, sums + x.rows.n_raw, sums + x.rows.n_raw)
