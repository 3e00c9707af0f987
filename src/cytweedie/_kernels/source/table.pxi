# For one p, C depends on t alone, so many rows can share polynomials fitted to it.
# Cells are built when a row first needs them. A cell that fails its check holds NaN, and its
# rows go back to the series.

cdef enum:
    NODES = 12  # a cell's polynomial has degree 11
    MAX_CELLS = 32768

cdef const double TABLE_TOLERANCE = 1e-13
cdef const double DERIVATIVE_TOLERANCE = 1e-11

# In a cell's own variable, from -1 to 1. Filled once, at import.
cdef double[NODES] chebyshev_nodes
cdef double[NODES][NODES] chebyshev_transform  # values to Chebyshev coefficients
cdef double[NODES][NODES] chebyshev_powers  # T_n as a polynomial


cdef void prepare_chebyshev() noexcept nogil:
    cdef int n, k
    for n in range(NODES):
        chebyshev_nodes[n] = cos(PI * (n + 0.5) / NODES)
        for k in range(NODES):
            chebyshev_transform[n][k] = cos(PI * n * (k + 0.5) / NODES) * (2. if n else 1.) / NODES
            if n < 2:
                chebyshev_powers[n][k] = k == n
            else:
                chebyshev_powers[n][k] = (
                    (2 * chebyshev_powers[n - 1][k - 1] if k else 0.) - chebyshev_powers[n - 2][k]
                )


cdef inline double cells_per_unit(double p, int width) noexcept nogil:
    """C is analytic within pi min(p - 1, 1/2) of the axis; cells are a quarter as wide.

    Near p = 1 its derivatives have higher poles there, and need narrower cells.
    """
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


cdef int32_t build_cell(Workspace* w, int cell) noexcept nogil:
    """Returns where its coefficients start, or 0 (where the pool holds NaN) without memory."""
    cdef Table* table = &w.table
    cdef int n, k, output, size = NODES * table.width
    cdef double* c
    if table.used + size > table.capacity:
        c = <double*>realloc(table.pool, 2 * table.capacity * sizeof(double))
        if c == NULL:
            return 0
        table.pool = c
        table.capacity *= 2
    c = table.pool + table.used
    memset(c, 0, size * sizeof(double))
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
    table.starts[cell] = table.used
    table.used += size
    return table.starts[cell]


cdef bint table_pays(
    int n, const double* t, double p, int width, double expected_rows
) noexcept nogil:
    """Whether the call will have more rows like these than its cells would have nodes."""
    if expected_rows < 2 * NODES or not p > 1:
        return False
    if expected_rows > 2 * NODES * cell_count(p, width):
        return True
    cdef double low = INFINITY, high = -INFINITY
    cdef int i
    for i in range(n):
        low = smaller(low, t[i])
        high = larger(high, t[i])
    return expected_rows > 2 * NODES * ((high - low) * cells_per_unit(p, width) + 1)


cdef bint find_cells(
    Workspace* w, int n, const double* t, double p, int width, double expected_rows,
    int32_t* starts, Output z,
) noexcept nogil:
    """Where each row's coefficients start, and its place in their cell; False to use no table."""
    if not (table_pays(n, t, p, width, expected_rows) and open_table(&w.table, p, width)):
        return False
    set_power(w, p)
    cdef const int32_t* known = w.table.starts
    cdef double position, nearest, scale = w.table.cells_per_unit, half = w.table.n_cells // 2
    cdef int32_t start
    cdef Py_ssize_t i
    for i in range(n):
        position = t[i] * scale
        position = position if fabs(position) < half - 1 else -half
        nearest = (position + ROUNDER) - ROUNDER
        z[i] = 2 * (position - nearest)
        starts[i] = <int32_t>(nearest + half)
    for i in range(n):
        start = known[starts[i]]
        starts[i] = start if start else build_cell(w, starts[i])
    return True


cdef void read_table(
    int n, const double* pool, const int32_t* starts, const double* z, Output out
) noexcept nogil:
    """Rows have different coefficients, so vectors run first across a row's, then across rows."""
    cdef double[4 * BLOCK] cubic
    cdef const double* c
    cdef Py_ssize_t i
    cdef int k
    for i in range(n):
        out[i] = (z[i] * z[i]) * (z[i] * z[i])
    for i in range(n):
        c = pool + starts[i]
        for k in range(4 // QUARTET):
            (<Quartet*>&cubic[4 * i])[k] = (<const Quartet*>c)[k] + out[i] * (
                (<const Quartet*>(c + 4))[k] + out[i] * (<const Quartet*>(c + 8))[k]
            )
    for i in range(n):
        c = &cubic[4 * i]
        out[i] = c[0] + z[i] * (c[1] + z[i] * (c[2] + z[i] * c[3]))


cdef void add_corrections(
    Workspace* w, int n, const double* t, const double* p, double expected_rows, Output out
) noexcept nogil:
    """Add C where t is not NaN. `expected_rows` is for the whole call, or 0 to use no table."""
    cdef int32_t[BLOCK] starts
    cdef double[BLOCK] z, values
    cdef Py_ssize_t i
    if find_cells(w, n, t, p[0], 1, expected_rows, starts, z):
        read_table(n, w.table.pool, starts, z, values)
    else:
        for i in range(n):
            values[i] = NAN
    for i in range(n):
        values[i] = values[i] if t[i] == t[i] else 0.
    for i in range(n if may_hold_nan(n, values) else 0):
        if values[i] != values[i]:
            set_power(w, p[i])
            values[i] = correction(w, t[i])
    for i in range(n):
        out[i] += values[i]


cdef void find_correction_jets(
    Workspace* w, int n, const double* t, const double* p, double expected_rows, double* out
) noexcept nogil:
    """The same with derivatives: a Jet every WIDEST doubles, zero where t is NaN."""
    cdef int32_t[BLOCK] starts
    cdef double[BLOCK] z
    cdef bint tabled = find_cells(w, n, t, p[0], WIDEST, expected_rows, starts, z)
    cdef const Lanes* c
    cdef Lanes even, odd
    cdef Jet jet
    cdef double square
    cdef int i, k, lane
    for i in range(n):
        if not tabled or isnan(w.table.pool[starts[i]]):
            jet = flat_jet(0)
            if t[i] == t[i]:
                set_power(w, p[i])
                jet = correction_jet(w, t[i])
            memcpy(out + i * WIDEST, &jet, sizeof(Jet))
            continue
        c = <const Lanes*>(w.table.pool + starts[i])
        square = z[i] * z[i]
        for lane in range((OUTPUTS + LANES - 1) // LANES):
            even = c[(NODES - 2) * (WIDEST // LANES) + lane]
            odd = c[(NODES - 1) * (WIDEST // LANES) + lane]
            for k in range(NODES // 2 - 2, -1, -1):
                even = even * square + c[2 * k * (WIDEST // LANES) + lane]
                odd = odd * square + c[(2 * k + 1) * (WIDEST // LANES) + lane]
            (<Lanes*>(out + i * WIDEST))[lane] = even + odd * z[i]
