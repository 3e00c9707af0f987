# Products with a block of the design, whose categories stay as codes.
#
# X'WX goes into a table with a row for each raw column. A row's first lanes hold X'score,
# X'(d score / dp), and the products with the constant and the dense columns. The lanes after them
# hold products with earlier sparse columns and categories. The largest category needs no lanes,
# because its own block is diagonal and equals its product with the constant.

cdef enum:
    CONSTANT_LANE = 2
    TOGETHER = 4  # dense columns whose sums stay in registers at once


cdef struct DesignBlock:
    const Rows* rows
    Py_ssize_t start
    int n
    double* dense  # centred, BLOCK apart, the constant first
    int32_t* codes  # BLOCK apart
    double* weighted  # each row's dense lanes


cdef bint open_design(DesignBlock* x, const Rows* rows) noexcept nogil:
    cdef int i
    x.rows = rows
    x.dense = <double*>calloc((rows.n_dense + TOGETHER) * BLOCK, sizeof(double))
    x.codes = <int32_t*>malloc((rows.n_codes + 1) * BLOCK * sizeof(int32_t))
    x.weighted = <double*>calloc(rows.dense_lanes * BLOCK, sizeof(double))
    if x.dense == NULL or x.codes == NULL or x.weighted == NULL:
        close_design(x)
        return False
    for i in range(BLOCK):
        x.dense[i] = 1
    return True


cdef void close_design(DesignBlock* x) noexcept nogil:
    free(x.dense)
    free(x.codes)
    free(x.weighted)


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
    const Column* column, Py_ssize_t start, int n, int32_t* out
) noexcept nogil:
    cdef Py_ssize_t i
    cdef const char* data = column.data + start * column.itemsize
    if column.itemsize == 1:
        for i in range(n):
            out[i] = (<const int8_t*>data)[i]
    elif column.itemsize == 2:
        for i in range(n):
            out[i] = (<const int16_t*>data)[i]
    else:
        memcpy(out, data, n * sizeof(int32_t))


cdef void load_design(DesignBlock* x, Py_ssize_t start, int n) noexcept nogil:
    cdef const Rows* rows = x.rows
    cdef int k
    x.start = start
    x.n = n
    for k in range(rows.n_dense):
        load_dense(&rows.dense[k], start, n, rows.centres[k], x.dense + (k + 1) * BLOCK)
    for k in range(rows.n_codes):
        load_codes(&rows.codes[k], start, n, x.codes + k * BLOCK)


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
        values = x.dense + k * BLOCK
        for i in range(n):
            eta[i] += beta[k] * values[i]
    for k in range(rows.n_codes):
        values = beta + rows.first_column[k]
        codes = x.codes + k * BLOCK
        for i in range(n):
            eta[i] += values[codes[i]]
    if rows.sparse_starts != NULL:
        values = beta + rows.n_dense + 1
        starts = rows.sparse_starts + x.start
        for i in range(n):
            for entry in range(starts[i], starts[i + 1]):
                eta[i] += values[rows.sparse_columns[entry]] * rows.sparse_values[entry]


cdef inline void add_scaled(int lanes, double scale, const double* row, double* out) noexcept nogil:
    cdef int k
    for k in range(lanes // LANES):
        (<Lanes*>out)[k] += scale * (<const Lanes*>row)[k]


cdef void add_dense_products(const DesignBlock* x, double* sums) noexcept nogil:
    cdef const Rows* rows = x.rows
    cdef double[TOGETHER][2 * LANES] kept
    cdef Lanes left, right, a0, a1, b0, b1, c0, c1, d0, d1
    cdef const double* column
    cdef Py_ssize_t i, width = rows.dense_lanes
    cdef int k, first = 0, lane, needed
    while first <= rows.n_dense:
        column = x.dense + first * BLOCK
        needed = min(CONSTANT_LANE + first + TOGETHER, CONSTANT_LANE + rows.n_dense + 1)
        lane = 0
        while lane < needed:
            memset(kept, 0, sizeof(kept))
            a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = (<Lanes*>kept[0])[0]
            for i in range(x.n):
                left = (<const Lanes*>(x.weighted + i * width + lane))[0]
                a0 += column[i] * left
                b0 += column[BLOCK + i] * left
                c0 += column[2 * BLOCK + i] * left
                d0 += column[3 * BLOCK + i] * left
                if lane + LANES < needed:
                    right = (<const Lanes*>(x.weighted + i * width + lane))[1]
                    a1 += column[i] * right
                    b1 += column[BLOCK + i] * right
                    c1 += column[2 * BLOCK + i] * right
                    d1 += column[3 * BLOCK + i] * right
            (<Lanes*>kept[0])[0], (<Lanes*>kept[0])[1] = a0, a1
            (<Lanes*>kept[1])[0], (<Lanes*>kept[1])[1] = b0, b1
            (<Lanes*>kept[2])[0], (<Lanes*>kept[2])[1] = c0, c1
            (<Lanes*>kept[3])[0], (<Lanes*>kept[3])[1] = d0, d1
            for k in range(min(TOGETHER, rows.n_dense + 1 - first)):
                add_scaled(
                    min(2 * LANES, width - lane), 1, kept[k], sums + (first + k) * rows.lanes + lane
                )
            lane += 2 * LANES
        first += TOGETHER


cdef inline void add_category_products(
    const DesignBlock* x, int n_codes, int width, double* sums
) noexcept nogil:
    cdef const Rows* rows = x.rows
    cdef const int32_t* codes = x.codes
    cdef const int32_t* first_column = rows.first_column
    cdef const int32_t* first_lane = rows.first_lane
    cdef const double* weighted = x.weighted
    cdef double* cell
    cdef double weight
    cdef Py_ssize_t i, lanes = rows.lanes
    cdef int k, earlier
    for i in range(x.n):
        weight = weighted[CONSTANT_LANE]
        for k in range(n_codes):
            cell = sums + (first_column[k] + codes[k * BLOCK + i]) * lanes
            add_scaled(width, 1, weighted, cell)
            for earlier in range(k):
                cell[first_lane[earlier] + codes[earlier * BLOCK + i]] += weight
        weighted += width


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
                cell = sums + (rows.first_column[k] + x.codes[k * BLOCK + i]) * rows.lanes
                cell[rows.dense_lanes + columns[entry]] += product


cdef void add_products(
    DesignBlock* x, const double* score, const double* score_slope, const double* weight,
    double* sums,
) noexcept nogil:
    cdef const Rows* rows = x.rows
    cdef double* weighted = x.weighted
    cdef const double* dense = x.dense
    cdef Py_ssize_t i, k, n_dense = rows.n_dense, width = rows.dense_lanes
    for i in range(x.n):
        weighted[0] = score[i]
        weighted[1] = score_slope[i]
        weighted[CONSTANT_LANE] = weight[i]
        for k in range(1, n_dense + 1):
            weighted[CONSTANT_LANE + k] = weight[i] * dense[k * BLOCK + i]
        weighted += width
    add_dense_products(x, sums)
    # A constant width lets the compiler drop the innermost loop.
    if width == WIDEST:
        add_category_products(x, rows.n_codes, WIDEST, sums)
    else:
        add_category_products(x, rows.n_codes, width, sums)
    if rows.sparse_starts != NULL:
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
    close_design(&x)
    return True
