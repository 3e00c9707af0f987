# Products with a block of the design, whose categories stay as codes.
#
# X'WX goes into a table with a row for each raw column. A row's first lanes hold X'score,
# X'(d score / dp), and the products with the constant and the dense columns. The lanes after them
# hold products with earlier sparse columns and categories. The largest category needs no lanes,
# because its own block is diagonal and equals its product with the constant.

cdef enum:
    TOGETHER = 4  # dense columns whose sums stay in registers at once
    # Between dense columns. At a power of two, all of a row's values would share a few cache sets.
    COLUMN = BLOCK + WIDEST


cdef struct DesignBlock:
    const Rows* rows
    Py_ssize_t start
    int n
    void* memory
    double* dense  # centred, COLUMN apart, the constant first
    int32_t* codes  # BLOCK apart: each category's raw column, and then each one's lane
    double* weighted  # each row's dense lanes
    const double* coefficients  # those of `eta`, or NULL
    double[BLOCK] eta


cdef bint open_design(DesignBlock* x, const Rows* rows) noexcept nogil:
    cdef int i
    x.rows = rows
    cdef size_t n_dense = rows.n_dense + WIDEST
    x.memory = calloc((n_dense + rows.dense_lanes + rows.n_codes + 1) * COLUMN, sizeof(double))
    if x.memory == NULL:
        return False
    x.dense = aligned(x.memory)
    x.weighted = x.dense + n_dense * COLUMN
    x.codes = <int32_t*>(x.weighted + rows.dense_lanes * BLOCK)
    for i in range(BLOCK):
        x.dense[i] = 1
    return True


cdef inline void load_dense(
    const Column* column, Py_ssize_t start, int n, double centre, Output out
) noexcept nogil:
    cdef Py_ssize_t i, stride = column.stride
    cdef const char* data = column.data + start * stride
    if column.itemsize == sizeof(float):
        for i in range(n):
            out[i] = (<const float*>(data + i * stride))[0] - centre
    elif stride == sizeof(double):
        for i in range(n):
            out[i] = (<const double*>data)[i] - centre
    else:
        for i in range(n):
            out[i] = (<const double*>(data + i * stride))[0] - centre


cdef inline void load_codes(
    const Column* column, Py_ssize_t start, int n, int32_t first, int32_t* out
) noexcept nogil:
    cdef Py_ssize_t i
    cdef const char* data = column.data + start * column.itemsize
    if column.itemsize == 1:
        for i in range(n):
            out[i] = first + (<const int8_t*>data)[i]
    elif column.itemsize == 2:
        for i in range(n):
            out[i] = first + (<const int16_t*>data)[i]
    else:
        for i in range(n):
            out[i] = first + (<const int32_t*>data)[i]


cdef void load_design(DesignBlock* x, Py_ssize_t start, int n) noexcept nogil:
    cdef const Rows* rows = x.rows
    cdef int32_t* lanes = x.codes + rows.n_codes * BLOCK
    cdef int k
    x.start = start
    x.n = n
    x.coefficients = NULL
    for k in range(rows.n_dense):
        load_dense(&rows.dense[k], start, n, rows.centres[k], x.dense + (k + 1) * COLUMN)
    for k in range(rows.n_codes):
        load_codes(&rows.codes[k], start, n, rows.first_column[k], x.codes + k * BLOCK)
        load_codes(&rows.codes[k], start, n, rows.first_lane[k], lanes + k * BLOCK)


cdef void linear_predictor(const DesignBlock* x, const double* beta, Output eta) noexcept nogil:
    cdef const Rows* rows = x.rows
    cdef const double* values
    cdef const int32_t* codes
    cdef const int64_t* starts
    cdef Py_ssize_t i, entry, n = x.n
    cdef int k
    for i in range(n):
        eta[i] = beta[0]
    if rows.offset != NULL:
        values = rows.offset + x.start
        for i in range(n):
            eta[i] += values[i]
    for k in range(1, rows.n_dense + 1):
        values = x.dense + k * COLUMN
        for i in range(n):
            eta[i] += beta[k] * values[i]
    for k in range(rows.n_codes):
        codes = x.codes + k * BLOCK
        for i in range(n):
            eta[i] += beta[codes[i]]
    if rows.sparse_starts != NULL:
        values = beta + rows.n_dense + 1
        starts = rows.sparse_starts + x.start
        for i in range(n):
            for entry in range(starts[i], starts[i + 1]):
                eta[i] += values[rows.sparse_columns[entry]] * rows.sparse_values[entry]


cdef inline const double* shared_predictor(DesignBlock* x, const double* beta) noexcept nogil:
    """Successive requests at the same coefficients need it only once."""
    if x.coefficients != beta:
        linear_predictor(x, beta, x.eta)
        x.coefficients = beta
    return x.eta


cdef inline void add_scaled(int lanes, double scale, const double* row, double* out) noexcept nogil:
    cdef int k
    for k in range(lanes // LANES):
        (<Lanes*>out)[k] += scale * (<const Lanes*>row)[k]


cdef inline void add_tile(
    const DesignBlock* x, int first, int lane, bint is_wide, double* sums
) noexcept nogil:
    """TOGETHER columns times two vectors: of one row if `is_wide`, else of successive rows."""
    cdef const double* column = x.dense + first * COLUMN
    cdef const double* row = x.weighted + lane
    cdef double[TOGETHER][2 * LANES] kept
    cdef Lanes left, right, a0, a1, b0, b1, c0, c1, d0, d1
    cdef Py_ssize_t k, i = 0, width = x.rows.dense_lanes, other = 0 if is_wide else 1
    memset(kept, 0, sizeof(kept))
    a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = (<Lanes*>kept[0])[0]
    while i < x.n:
        left = (<const Lanes*>(row + i * width))[0]
        right = (<const Lanes*>(row + (i + other) * width))[1 - other]
        a0 += column[i] * left
        a1 += column[i + other] * right
        b0 += column[COLUMN + i] * left
        b1 += column[COLUMN + i + other] * right
        c0 += column[2 * COLUMN + i] * left
        c1 += column[2 * COLUMN + i + other] * right
        d0 += column[3 * COLUMN + i] * left
        d1 += column[3 * COLUMN + i + other] * right
        i += 1 + other
    (<Lanes*>kept[0])[0], (<Lanes*>kept[0])[1] = a0, a1
    (<Lanes*>kept[1])[0], (<Lanes*>kept[1])[1] = b0, b1
    (<Lanes*>kept[2])[0], (<Lanes*>kept[2])[1] = c0, c1
    (<Lanes*>kept[3])[0], (<Lanes*>kept[3])[1] = d0, d1
    for k in range(min(TOGETHER, x.rows.n_dense + 1 - first)):
        add_scaled(LANES, 1, kept[k], sums + (first + k) * x.rows.lanes + lane)
        add_scaled(
            LANES, 1, &kept[k][LANES], sums + (first + k) * x.rows.lanes + lane + LANES * is_wide
        )


cdef void add_dense_products(const DesignBlock* x, double* sums) noexcept nogil:
    cdef int first = 0, lane, needed
    if x.n % 2:  # tiles read rows in pairs
        memset(x.weighted + x.n * x.rows.dense_lanes, 0, x.rows.dense_lanes * sizeof(double))
    while first <= x.rows.n_dense:
        needed = CONSTANT_LANE + min(first + TOGETHER, x.rows.n_dense + 1)
        lane = 0
        while lane + LANES < needed:
            add_tile(x, first, lane, True, sums)
            lane += 2 * LANES
        if lane < needed:
            add_tile(x, first, lane, False, sums)
        first += TOGETHER


cdef inline void add_cells(
    const DesignBlock* x, int n_codes, int width, double* sums
) noexcept nogil:
    cdef const int32_t* codes = x.codes
    cdef const int32_t* lanes = x.codes + n_codes * BLOCK
    cdef const double* weighted = x.weighted
    cdef double* cell
    cdef double weight
    cdef Py_ssize_t i, k, earlier, n = x.n, row_length = x.rows.lanes
    for i in range(n):
        weight = weighted[CONSTANT_LANE]
        for k in range(n_codes):
            cell = sums + codes[k * BLOCK + i] * row_length
            add_scaled(width, 1, weighted, cell)
            for earlier in range(k):
                cell[lanes[earlier * BLOCK + i]] += weight
        weighted += width


cdef inline void add_category_products(
    const DesignBlock* x, int width, double* sums
) noexcept nogil:
    """With a constant number of categories, the compiler unrolls the loops over them."""
    cdef int n_codes = x.rows.n_codes
    if n_codes == 1:
        add_cells(x, 1, width, sums)
    elif n_codes == 2:
        add_cells(x, 2, width, sums)
    elif n_codes == 3:
        add_cells(x, 3, width, sums)
    elif n_codes == 4:
        add_cells(x, 4, width, sums)
    elif n_codes == 5:
        add_cells(x, 5, width, sums)
    elif n_codes == 6:
        add_cells(x, 6, width, sums)
    elif n_codes:
        add_cells(x, n_codes, width, sums)


cdef void add_sparse_products(const DesignBlock* x, double* sums) noexcept nogil:
    cdef const Rows* rows = x.rows
    cdef const int32_t* columns = rows.sparse_columns
    cdef const double* weighted
    cdef double* cell
    cdef double product
    cdef Py_ssize_t i, entry, earlier, first
    cdef int k
    for i in range(x.n):
        weighted = x.weighted + i * rows.dense_lanes
        first = rows.sparse_starts[x.start + i]
        for entry in range(first, rows.sparse_starts[x.start + i + 1]):
            cell = sums + (rows.n_dense + 1 + columns[entry]) * rows.lanes
            add_scaled(rows.dense_lanes, rows.sparse_values[entry], weighted, cell)
            product = weighted[CONSTANT_LANE] * rows.sparse_values[entry]
            for earlier in range(first, entry + 1):
                cell[rows.dense_lanes + columns[earlier]] += product * rows.sparse_values[earlier]
            for k in range(rows.n_codes):
                cell = sums + x.codes[k * BLOCK + i] * rows.lanes
                cell[rows.dense_lanes + columns[entry]] += product


cdef inline void weigh_first_lanes(
    const DesignBlock* x, const double* score, const double* score_slope, const double* weight,
    Py_ssize_t width, Output out,
) noexcept nogil:
    cdef const double* dense = x.dense
    cdef Py_ssize_t i, k
    for i in range(x.n):
        out[i * width] = score[i]
        out[i * width + 1] = score_slope[i]
        for k in range(WIDEST - CONSTANT_LANE):
            out[i * width + CONSTANT_LANE + k] = weight[i] * dense[k * COLUMN + i]


cdef inline void weigh_later_lanes(
    int n, const double* dense, const double* weight, Py_ssize_t width, Output out
) noexcept nogil:
    cdef Py_ssize_t i, k
    for i in range(n):
        for k in range(WIDEST):
            out[i * width + k] = weight[i] * dense[k * COLUMN + i]


cdef void weigh_rows(
    DesignBlock* x, const double* score, const double* score_slope, const double* weight
) noexcept nogil:
    """Transpose the dense columns into lanes, WIDEST at a time, which vectorises.

    The columns past the last are zero.
    """
    cdef Py_ssize_t group, lane, width = x.rows.dense_lanes
    if width == WIDEST:
        weigh_first_lanes(x, score, score_slope, weight, WIDEST, x.weighted)
        return
    weigh_first_lanes(x, score, score_slope, weight, width, x.weighted)
    for group in range(1, width // WIDEST):
        lane = group * WIDEST
        weigh_later_lanes(
            x.n, x.dense + (lane - <int>CONSTANT_LANE) * COLUMN, weight, width, x.weighted + lane
        )


cdef void add_products(
    DesignBlock* x, const double* score, const double* score_slope, const double* weight,
    double* sums,
) noexcept nogil:
    cdef int width = x.rows.dense_lanes
    weigh_rows(x, score, score_slope, weight)
    if width == WIDEST:
        add_category_products(x, WIDEST, sums)
    else:
        add_category_products(x, width, sums)
    add_dense_products(x, sums)
    if x.rows.sparse_starts != NULL:
        add_sparse_products(x, sums)


cdef bint predict(
    const Rows* rows, Py_ssize_t start, Py_ssize_t stop, const double* beta, double* out
) noexcept nogil:
    cdef DesignBlock x
    if not open_design(&x, rows):
        return False
    while start < stop:
        load_design(&x, start, min(stop - start, BLOCK))
        linear_predictor(&x, beta, out + start)
        start += BLOCK
    free(x.memory)
    return True
