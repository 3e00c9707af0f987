# For one p, C depends on t alone, so many rows can share polynomials in it. A cell is cut from the
# atlas, or else fitted to the series, when a row first needs it. A cell that fails its check holds
# NaN, and its rows go back to the series.

cdef enum:
    MAX_CELLS = 32768

cdef const double DERIVATIVE_TOLERANCE = 1e-11


cdef inline double cells_per_unit(double p, int width) noexcept nogil:
    """C is analytic within pi min(p - 1, 1/2) of the axis; cells are a quarter as wide.

    Near p = 1 its derivatives have higher poles there, and need narrower cells.
    """
    if in_atlas(0, p):
        return band_of(p).cells_per_unit
    return larger((1.25 if width == 1 else 2.) / (p - 1), 2.5)


cdef inline int cell_count(double p, int width) noexcept nogil:
    """Enough for |t| < 64, where there is room."""
    return 2 * <int>smaller(64 * cells_per_unit(p, width), MAX_CELLS // 2)


cdef bint open_table(Table* table, double p, int width) noexcept nogil:
    if table.p == p and table.width == width:
        return True
    free(table.starts)
    free(table.pool)
    table.width = width
    table.cells_per_unit = cells_per_unit(p, width)
    table.n_cells = cell_count(p, width)
    table.used = 2 * NODES * width
    table.capacity = 8 * table.used
    table.starts = <int32_t*>calloc(table.n_cells, sizeof(int32_t))
    table.pool = <double*>malloc(table.capacity * sizeof(double))
    table.p = NAN
    if table.starts == NULL or table.pool == NULL:
        return False
    # Cell 0 takes the rows that are out of range, and holds NaN like a cell that failed.
    cdef int k
    for k in range(table.used):
        table.pool[k] = NAN
    table.starts[0] = NODES * width
    table.p = p
    return True


cdef inline void sample(Workspace* w, int cell, double z, double* out) noexcept nogil:
    cdef double t = (cell - w.table.n_cells // 2 + 0.5 * z) / w.table.cells_per_unit
    cdef Jet jet
    if w.table.width == 1:
        out[0] = correction(w, t)
    else:
        jet = correction_jet(w, t)
        memcpy(out, &jet, sizeof(Jet))


cdef void fit_line(Workspace* w, int cell, double* c) noexcept nogil:
    cdef Table* table = &w.table
    cdef int n, k, output
    set_power(w, table.p)
    cdef double[NODES][OUTPUTS] values
    cdef double[OUTPUTS] check
    for k in range(NODES):
        sample(w, cell, chebyshev_nodes[k], values[k])
    # The error of interpolation is largest at the cell's edge, which is not a node.
    sample(w, cell, 1, check)
    cdef double coefficient, error, least, allowed
    cdef bint passed = True
    for output in range(1 if table.width == 1 else OUTPUTS):
        least, error = fabs(check[output]), 0
        for n in range(NODES):
            least = smaller(least, fabs(values[n][output]))
            coefficient = 0
            for k in range(NODES):
                coefficient += chebyshev_transform[n][k] * (values[k][output] - check[output])
            error += coefficient
            for k in range(n + 1):
                c[k * table.width + output] += coefficient * chebyshev_powers[n][k]
        c[output] += check[output]
        allowed = (DERIVATIVE_TOLERANCE if output else TABLE_TOLERANCE) * larger(least, 1)
        # Near p = 1, rounding t to a double moves C by more than that.
        passed &= fabs(error) < allowed * larger(0.01 / w.q, 1)
    if not passed:
        c[0] = NAN


cdef int32_t build_cell(Workspace* w, int cell) noexcept nogil:
    """Returns where its coefficients start, or 0 (where the pool holds NaN) without memory."""
    cdef Table* table = &w.table
    cdef int size = NODES * table.width
    cdef double* c
    if table.used + size > table.capacity:
        c = <double*>realloc(table.pool, 2 * table.capacity * sizeof(double))
        if c == NULL:
            return 0
        table.pool = c
        table.capacity *= 2
    c = table.pool + table.used
    memset(c, 0, size * sizeof(double))
    if not cut_atlas(cell - table.n_cells // 2, table.p, table.width, c):
        fit_line(w, cell, c)
    table.starts[cell] = table.used
    table.used += size
    return table.starts[cell]


cdef bint table_pays(
    int n, const double* t, double p, int width, double expected_rows
) noexcept nogil:
    """Whether the call will have more rows like these than its cells would have nodes.

    Cutting a cell from the atlas costs only as much as a few rows do there.
    """
    if expected_rows < 2 * NODES or not p > 1:
        return False
    if expected_rows > 2 * NODES * cell_count(p, width):
        return True
    cdef double low = INFINITY, high = -INFINITY
    cdef int i
    for i in range(n):
        low = smaller(low, t[i])
        high = larger(high, t[i])
    cdef double cost = 4 if in_atlas(low, p) and in_atlas(high, p) else 2 * NODES
    return expected_rows > cost * ((high - low) * cells_per_unit(p, width) + 1)


cdef bint find_cells(
    Workspace* w, int n, const double* t, double p, int width, double expected_rows,
    int32_t* cells, Output z,
) noexcept nogil:
    """Each row's cell, and its place there; False to use no table."""
    if not (table_pays(n, t, p, width, expected_rows) and open_table(&w.table, p, width)):
        return False
    cdef double position, nearest, scale = w.table.cells_per_unit, half = w.table.n_cells // 2
    cdef Py_ssize_t i
    for i in range(n):
        position = t[i] * scale
        position = position if fabs(position) < half - 1 else -half
        nearest = (position + ROUNDER) - ROUNDER
        z[i] = 2 * (position - nearest)
        cells[i] = <int32_t>(nearest + half)
    return True


cdef inline const double* coefficients_of(Workspace* w, int cell) noexcept nogil:
    cdef int32_t start = w.table.starts[cell]
    if not start:
        start = build_cell(w, cell)  # which may move the pool
    return w.table.pool + start


cdef inline bint read_cubics(
    const Table* table, int n, const int32_t* cells, const double* z4, Output cubic
) noexcept nogil:
    """False if some cell has yet to be built. With no call in it, the loop stays in registers."""
    cdef const int32_t* starts = table.starts
    cdef const double* pool = table.pool
    cdef const double* c
    cdef Py_ssize_t i, k, start, unbuilt = 0
    for i in range(n):
        start = starts[cells[i]]
        unbuilt |= start - 1
        c = pool + start
        for k in range(4 // QUARTET):
            (<Quartet*>&cubic[4 * i])[k] = quartet(c, k) + z4[i] * (
                quartet(c + 4, k) + z4[i] * quartet(c + 8, k)
            )
    return unbuilt >= 0


cdef void read_lines(
    Workspace* w, int n, const int32_t* cells, const double* z, Output out
) noexcept nogil:
    """In the two stages of `read_patches`."""
    cdef double[4 * BLOCK] cubic
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = (z[i] * z[i]) * (z[i] * z[i])
    if not read_cubics(&w.table, n, cells, out, cubic):
        for i in range(n):
            coefficients_of(w, cells[i])
        read_cubics(&w.table, n, cells, out, cubic)
    for i in range(n):
        out[i] = cubic_at(&cubic[4 * i], z[i])


cdef void add_corrections(
    Workspace* w, int n, const double* t, const double* p, double expected_rows, Output out
) noexcept nogil:
    """Add C where t is not NaN.

    `expected_rows` is how many of the whole call's share each p, or 0 to sum the series.
    """
    cdef int32_t[BLOCK] cells
    cdef double[BLOCK] z
    cdef double[OUTPUTS][BLOCK] read
    cdef double* values = read[0]
    cdef Py_ssize_t i
    if find_cells(w, n, t, p[0], 1, expected_rows, cells, z):
        read_lines(w, n, cells, z, values)
    elif expected_rows:
        read_atlas(n, t, p, 1, read)
    else:
        fill(n, NAN, values)
    for i in range(n):
        values[i] = values[i] if t[i] == t[i] else 0.
    for i in range(n if may_hold_nan(n, values) else 0):
        if values[i] != values[i]:
            set_power(w, p[i])
            values[i] = correction(w, t[i])
    for i in range(n):
        out[i] += values[i]


cdef inline Jet direct_jet(Workspace* w, double t, double p) noexcept nogil:
    if t != t:
        return flat_jet(0)
    set_power(w, p)
    return correction_jet(w, t)


cdef inline void read_line_jets(
    Workspace* w, int n, const int32_t* cells, const double* z, int outputs, Output out
) noexcept nogil:
    """At least the first `outputs` fields of each Jet."""
    cdef const Lanes* c
    cdef Lanes even, odd
    cdef double square
    cdef int i, k, lane
    for i in range(n):
        c = <const Lanes*>coefficients_of(w, cells[i])
        square = z[i] * z[i]
        for lane in range((outputs + LANES - 1) // LANES):
            even = c[(NODES - 2) * (WIDEST // LANES) + lane]
            odd = c[(NODES - 1) * (WIDEST // LANES) + lane]
            for k in range(NODES // 2 - 2, -1, -1):
                even = even * square + c[2 * k * (WIDEST // LANES) + lane]
                odd = odd * square + c[(2 * k + 1) * (WIDEST // LANES) + lane]
            (<Lanes*>(out + i * WIDEST))[lane] = even + odd * z[i]


cdef void find_correction_jets(
    Workspace* w, int n, const double* t, const double* p, double expected_rows, double* out
) noexcept nogil:
    """The same with derivatives: a Jet every WIDEST doubles, zero where t is NaN."""
    cdef int32_t[BLOCK] cells
    cdef double[BLOCK] z
    cdef double[OUTPUTS][BLOCK] read
    cdef int i, k
    if find_cells(w, n, t, p[0], WIDEST, expected_rows, cells, z):
        read_line_jets(w, n, cells, z, OUTPUTS, out)
    elif expected_rows:
        read_atlas(n, t, p, OUTPUTS, read)
        for i in range(n):
            for k in range(OUTPUTS):
                out[i * WIDEST + k] = read[k][i]
    for i in range(n):
        if not expected_rows or isnan(out[i * WIDEST]):
            (<Jet*>(out + i * WIDEST))[0] = direct_jet(w, t[i], p[i])


cdef void find_correction_slopes(
    Workspace* w, int n, const double* t, const double* p, double expected_rows,
    double[OUTPUTS][BLOCK] out,
) noexcept nogil:
    """The first three fields of those Jets, each as an array."""
    cdef int32_t[BLOCK] cells
    cdef double[BLOCK] z
    cdef double[BLOCK * WIDEST] jets
    cdef Jet jet
    cdef Py_ssize_t i
    cdef int k
    if find_cells(w, n, t, p[0], WIDEST, expected_rows, cells, z):
        read_line_jets(w, n, cells, z, 3, jets)
        for i in range(n):
            for k in range(3):
                out[k][i] = jets[i * WIDEST + k]
    else:
        read_atlas(n, t, p, 3, out)
    for k in range(3):
        for i in range(n):
            out[k][i] = out[k][i] if t[i] == t[i] else 0.
    for i in range(n if may_hold_nan(n, out[0]) else 0):
        if isnan(out[0][i]):
            jet = direct_jet(w, t[i], p[i])
            out[0][i], out[1][i], out[2][i] = jet.value, jet.t, jet.p
