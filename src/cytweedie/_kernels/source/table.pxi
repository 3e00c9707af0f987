# For one p, C depends on t alone, so many rows can share polynomials fitted to it.
# Cells are built when a row first needs them. A cell that fails its check holds NaN, and its
# rows go back to the series.

cdef enum:
    NODES = 12  # a cell's polynomial has degree 11
    MAX_CELLS = 32768
    OUTPUTS = 6  # the fields of a Jet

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


cdef inline double cells_per_unit(double p) noexcept nogil:
    """C is analytic within pi min(p - 1, 1/2) of the axis; cells are a quarter as wide."""
    return 1.25 / smaller(p - 1, 0.5)


cdef inline int cell_count(double p) noexcept nogil:
    """Enough for |t| < 64, where there is room."""
    return 2 * <int>smaller(64 * cells_per_unit(p), MAX_CELLS // 2)


cdef bint open_table(Table* table, double p, int width) noexcept nogil:
    if table.p == p and table.width == width:
        return True
    free(table.starts)
    free(table.pool)
    table.width = width
    table.cells_per_unit = cells_per_unit(p)
    table.n_cells = cell_count(p)
    table.used = NODES * width
    table.capacity = 16 * table.used
    table.starts = <int32_t*>calloc(table.n_cells, sizeof(int32_t))
    table.pool = <double*>malloc(table.capacity * sizeof(double))
    table.p = p if table.starts != NULL and table.pool != NULL else NAN
    return table.p == p


cdef inline double polynomial(const double* c, Py_ssize_t step, double z) noexcept nogil:
    cdef double z2 = z * z
    cdef double z4 = z2 * z2
    return (c[0] + c[step] * z + z2 * (c[2 * step] + c[3 * step] * z)) + z4 * (
        (c[4 * step] + c[5 * step] * z + z2 * (c[6 * step] + c[7 * step] * z))
        + z4 * (c[8 * step] + c[9 * step] * z + z2 * (c[10 * step] + c[11 * step] * z))
    )


cdef inline void sample(Workspace* w, int cell, double z, double* out) noexcept nogil:
    cdef double t = (cell - w.table.n_cells // 2 + 0.5 + 0.5 * z) / w.table.cells_per_unit
    cdef Jet jet
    if w.table.width == 1:
        out[0] = correction(w, t)
    else:
        jet = correction_jet(w, t)
        memcpy(out, &jet, sizeof(Jet))


cdef int32_t build_cell(Workspace* w, int cell) noexcept nogil:
    """Returns where its coefficients start, or 0 without memory."""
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
        least = fabs(check[output])
        for n in range(NODES):
            least = smaller(least, fabs(values[n][output]))
            coefficient = 0
            for k in range(NODES):
                coefficient += chebyshev_transform[n][k] * (values[k][output] - check[output])
            for k in range(n + 1):
                c[k * table.width + output] += coefficient * chebyshev_powers[n][k]
        error = fabs(polynomial(c + output, table.width, 1))
        c[output] += check[output]
        allowed = (DERIVATIVE_TOLERANCE if output else TABLE_TOLERANCE) * larger(least, 1)
        # Near p = 1, rounding t to a double moves C by more than that.
        passed &= error < allowed * larger(0.01 / w.q, 1)
    if not passed:
        c[0] = NAN
    table.starts[cell] = table.used
    table.used += size
    return table.starts[cell]


cdef inline const double* find_cell(Workspace* w, double t, double* z) noexcept nogil:
    """The coefficients that serve t, or NULL."""
    cdef double position = t * w.table.cells_per_unit
    cdef int half = w.table.n_cells // 2
    if not fabs(position) < half - 1:
        return NULL
    cdef int cell = <int>(position + half)
    cdef int32_t start = w.table.starts[cell]
    if start == 0:
        start = build_cell(w, cell)
    z[0] = 2 * (position - (cell - half)) - 1
    return w.table.pool + start if start and w.table.pool[start] == w.table.pool[start] else NULL


cdef bint table_pays(int n, const double* t, double p, double expected_rows) noexcept nogil:
    """Whether the call will have more rows like these than its cells would have nodes."""
    if expected_rows < 2 * NODES:
        return False
    if expected_rows > 2 * NODES * cell_count(p):
        return True
    cdef double low = INFINITY, high = -INFINITY
    cdef int i
    for i in range(n):
        low = smaller(low, t[i])
        high = larger(high, t[i])
    return expected_rows > 2 * NODES * ((high - low) * cells_per_unit(p) + 1)


cdef void add_corrections(
    Workspace* w, int n, const double* t, const double* p, double expected_rows, double* out
) noexcept nogil:
    """Add C where t is not NaN. `expected_rows` is for the whole call, or 0 to use no table."""
    cdef bint tabled = table_pays(n, t, p[0], expected_rows) and open_table(&w.table, p[0], 1)
    cdef const double* c
    cdef double z = 0
    cdef int i
    if tabled:
        set_power(w, p[0])
    for i in range(n):
        c = find_cell(w, t[i], &z) if tabled else NULL
        if c != NULL:
            out[i] += polynomial(c, 1, z)
        elif t[i] == t[i]:
            set_power(w, p[i])
            out[i] += correction(w, t[i])


cdef void find_correction_jets(
    Workspace* w, int n, const double* t, const double* p, double expected_rows, double* out
) noexcept nogil:
    """The same with derivatives: a Jet every WIDEST doubles, zero where t is NaN."""
    cdef bint tabled = table_pays(n, t, p[0], expected_rows) and open_table(&w.table, p[0], WIDEST)
    cdef const Lanes* c
    cdef Lanes even, odd
    cdef Jet jet
    cdef double z = 0
    cdef int i, k, lane
    if tabled:
        set_power(w, p[0])
    for i in range(n):
        c = <const Lanes*>find_cell(w, t[i], &z) if tabled else NULL
        if c == NULL:
            jet = flat_jet(0)
            if t[i] == t[i]:
                set_power(w, p[i])
                jet = correction_jet(w, t[i])
            memcpy(out + i * WIDEST, &jet, sizeof(Jet))
            continue
        for lane in range((OUTPUTS + LANES - 1) // LANES):
            even = c[(NODES - 2) * (WIDEST // LANES) + lane]
            odd = c[(NODES - 1) * (WIDEST // LANES) + lane]
            for k in range(NODES // 2 - 2, -1, -1):
                even = even * (z * z) + c[2 * k * (WIDEST // LANES) + lane]
                odd = odd * (z * z) + c[(2 * k + 1) * (WIDEST // LANES) + lane]
            (<Lanes*>(out + i * WIDEST))[lane] = even + odd * z
