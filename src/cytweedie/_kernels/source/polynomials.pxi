# Polynomials that stand in for a costly function on a cell, in variables that run from -1 to 1.
# They are fitted as Chebyshev series, which is stable, and kept as powers, which is quick to read.

cdef enum:
    NODES = 12  # along z, for degree 11
    CROSS_NODES = 10  # along v, where there are two variables

# Filled once, at import.
cdef double[NODES] chebyshev_nodes
cdef double[NODES][NODES] chebyshev_transform  # values to Chebyshev coefficients
cdef double[CROSS_NODES] cross_nodes
cdef double[CROSS_NODES][CROSS_NODES] cross_transform
cdef double[NODES][NODES] chebyshev_powers  # T_n as a polynomial


cdef void prepare_nodes(int count, double* nodes, double* transform) noexcept nogil:
    cdef int n, k
    for n in range(count):
        nodes[n] = cos(PI * (n + 0.5) / count)
        for k in range(count):
            transform[n * count + k] = cos(PI * n * (k + 0.5) / count) * (2. if n else 1.) / count


cdef void prepare_chebyshev() noexcept nogil:
    cdef int n, k
    prepare_nodes(NODES, chebyshev_nodes, chebyshev_transform[0])
    prepare_nodes(CROSS_NODES, cross_nodes, cross_transform[0])
    for n in range(NODES):
        for k in range(NODES):
            if n < 2:
                chebyshev_powers[n][k] = k == n
            else:
                chebyshev_powers[n][k] = (
                    (2 * chebyshev_powers[n - 1][k - 1] if k else 0.) - chebyshev_powers[n - 2][k]
                )


prepare_chebyshev()


cdef struct Patch:
    # Values at the nodes, or coefficients: first by v, and then by z.
    double[CROSS_NODES][NODES] at


cdef void to_chebyshev(Patch* patch) noexcept nogil:
    cdef Patch half
    cdef int i, j, k
    for j in range(CROSS_NODES):
        for k in range(NODES):
            half.at[j][k] = inline_sum(NODES, patch.at[j], chebyshev_transform[k])
    memset(patch, 0, sizeof(Patch))
    for j in range(CROSS_NODES):
        for i in range(CROSS_NODES):
            for k in range(NODES):
                patch.at[j][k] += cross_transform[j][i] * half.at[i][k]


cdef void to_powers(Patch* patch) noexcept nogil:
    """From Chebyshev coefficients, of which the smallest are added first."""
    cdef Patch half
    cdef int i, j, k
    memset(&half, 0, sizeof(Patch))
    for j in range(CROSS_NODES):
        for i in range(NODES - 1, -1, -1):
            for k in range(NODES):
                half.at[j][k] += patch.at[j][i] * chebyshev_powers[i][k]
    memset(patch, 0, sizeof(Patch))
    for j in range(CROSS_NODES):
        for i in range(CROSS_NODES - 1, j - 1, -1):
            for k in range(NODES):
                patch.at[j][k] += chebyshev_powers[i][j] * half.at[i][k]


cdef inline double integrated(const double* series, int stride, int count, int n) noexcept nogil:
    """Coefficient n >= 1 of the integral of a Chebyshev series."""
    cdef double after = series[(n + 1) * stride] if n + 1 < count else 0.
    return (series[(n - 1) * stride] * (2. if n == 1 else 1.) - after) / (2 * n)


# Rows have different coefficients, so vectors run first across a row's, which leaves a cubic in z,
# and then across rows.


cdef inline Quartet quartet(const double* values, int k) noexcept nogil:
    return (<const Quartet*>values)[k]


cdef inline double cubic_at(const double* c, double z) noexcept nogil:
    return c[0] + z * (c[1] + z * (c[2] + z * c[3]))


cdef struct Places:
    # Each row's polynomial, and its place in the cell.
    const Patch* patch[BLOCK]
    double[BLOCK] z
    double[BLOCK] v


cdef inline void fetch_ahead(int n, const Places* places, Py_ssize_t i, int which) noexcept nogil:
    """Many patches together outgrow the nearer caches."""
    cdef const char* start = <const char*>(places.patch[min(i + 3, n - 1)] + which)
    cdef size_t line
    for line in range(sizeof(Patch) // 64):
        prefetch(start + 64 * line)


cdef inline Quartet row_at(const Patch* patch, int j, int k, double z4) noexcept nogil:
    return quartet(patch.at[j], k) + z4 * (
        quartet(&patch.at[j][4], k) + z4 * quartet(&patch.at[j][8], k)
    )


cdef void read_patches(int n, const Places* places, Output out) noexcept nogil:
    cdef double[4 * BLOCK] cubic
    cdef const double* z = &places.z[0]
    cdef const Patch* patch
    cdef Quartet even, odd
    cdef double square
    cdef Py_ssize_t i
    cdef int j, k
    for i in range(n):
        out[i] = (z[i] * z[i]) * (z[i] * z[i])
    for i in range(n):
        fetch_ahead(n, places, i, 0)
        patch, square = places.patch[i], places.v[i] * places.v[i]
        for k in range(4 // QUARTET):
            even = row_at(patch, CROSS_NODES - 2, k, out[i])
            odd = row_at(patch, CROSS_NODES - 1, k, out[i])
            for j in range(CROSS_NODES // 2 - 2, -1, -1):
                even = even * square + row_at(patch, 2 * j, k, out[i])
                odd = odd * square + row_at(patch, 2 * j + 1, k, out[i])
            (<Quartet*>&cubic[4 * i])[k] = even + odd * places.v[i]
    for i in range(n):
        out[i] = cubic_at(&cubic[4 * i], z[i])


cdef struct Section:
    # Of a patch at one v: some of the coefficients in z, and their derivatives in v.
    Quartet value
    Quartet slope


cdef inline Section section(const Patch* patch, int first, int k, double v) noexcept nogil:
    cdef Section s
    cdef int j
    s.slope = quartet(&patch.at[CROSS_NODES - 1][first], k)
    s.value = s.slope * v + quartet(&patch.at[CROSS_NODES - 2][first], k)
    for j in range(CROSS_NODES - 3, -1, -1):
        s.slope = s.slope * v + s.value
        s.value = s.value * v + quartet(&patch.at[j][first], k)
    return s


cdef void read_slopes(
    int n, const Places* places, int which, Output value, Output by_z, Output by_v
) noexcept nogil:
    """With first derivatives, from the patch that is `which` after each row's own."""
    cdef double[3][4 * BLOCK] cubics
    cdef const double* z = &places.z[0]
    cdef const double* c
    cdef const Patch* patch
    cdef Section low, middle, high
    cdef Quartet upper
    cdef double z4
    cdef Py_ssize_t i
    cdef int k
    for i in range(n):
        value[i] = (z[i] * z[i]) * (z[i] * z[i])
    for i in range(n):
        fetch_ahead(n, places, i, which)
        patch, z4 = places.patch[i] + which, value[i]
        for k in range(4 // QUARTET):
            high = section(patch, 8, k, places.v[i])
            middle = section(patch, 4, k, places.v[i])
            low = section(patch, 0, k, places.v[i])
            upper = middle.value + z4 * high.value
            (<Quartet*>&cubics[0][4 * i])[k] = low.value + z4 * upper
            (<Quartet*>&cubics[1][4 * i])[k] = upper + z4 * high.value
            (<Quartet*>&cubics[2][4 * i])[k] = low.slope + z4 * (middle.slope + z4 * high.slope)
    for i in range(n):
        c = &cubics[0][4 * i]
        value[i] = cubic_at(c, z[i])
        by_z[i] = c[1] + z[i] * (
            2 * c[2] + z[i] * (3 * c[3] + 4 * z[i] * cubic_at(&cubics[1][4 * i], z[i]))
        )
    for i in range(n):
        by_v[i] = cubic_at(&cubics[2][4 * i], z[i])
