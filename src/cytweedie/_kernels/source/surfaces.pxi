# A tail or a risk measure, suitably scaled, is a smooth function of two variables. So the rows of a
# large call can share polynomials fitted to it, on unit squares that are built when a row first
# needs them. If a square fails its check, its rows go direct.

cdef enum:
    SURFACE_WIDTH = 64  # squares along the first variable, centred on zero
    SURFACE_HEIGHT = 256
    OUTSIDE = SURFACE_WIDTH * SURFACE_HEIGHT  # the slot for other rows
    SQUARE_COST = NODES * CROSS_NODES + 4  # in direct values
    SURFACE_ROWS = 4096  # no ordinary data would fill their squares with fewer

ctypedef double (*Surface)(Workspace* w, double first, double second, double p) noexcept nogil


cdef struct Squares:
    # Of a call's one surface. Its threads share them, in the way that they share the atlas.
    void* known[OUTSIDE + 1]


cdef Squares* shared_squares(void** shared) noexcept nogil:
    cdef Squares* squares
    if published(shared) == NULL:
        squares = <Squares*>calloc(1, sizeof(Squares))
        if squares != NULL:
            squares.known[OUTSIDE] = no_cell
        if not publish(shared, squares):
            free(squares)
    return <Squares*>published(shared)


cdef void release_shared(void* shared) noexcept nogil:
    cdef int slot
    for slot in range(OUTSIDE if shared != NULL else 0):
        if (<Squares*>shared).known[slot] != <void*>no_cell:
            free((<Squares*>shared).known[slot])
    free(shared)


cdef bint fit_square(
    Workspace* w, Surface surface, double p, int slot, double tolerance, Patch* patch
) noexcept nogil:
    """Interpolates at Chebyshev nodes, and says whether the result is right at the four corners.

    The tolerance grows with the values, but at most tenfold, since they are logarithms.
    """
    cdef double first = slot % SURFACE_WIDTH - SURFACE_WIDTH // 2 + 0.5
    cdef double second = slot // SURFACE_WIDTH - SURFACE_HEIGHT // 2 + 0.5
    cdef double[4] exact, read
    cdef double least = 10, highest = 0
    cdef Places corners
    cdef int j, k
    for k in range(4):
        corners.patch[k], corners.z[k], corners.v[k] = patch, 2 * (k & 1) - 1, (k & 2) - 1
        exact[k] = surface(w, first + 0.5 * corners.z[k], second + 0.5 * corners.v[k], p)
        least = smaller(least, fabs(exact[k]))
    if not fabs(inline_sum(4, exact, NULL)) < INFINITY:
        return False
    for j in range(CROSS_NODES):
        for k in range(NODES):
            patch.at[j][k] = surface(
                w, first + 0.5 * chebyshev_nodes[k], second + 0.5 * cross_nodes[j], p
            ) - exact[0]
    to_chebyshev(patch)
    patch.at[0][0] += exact[0]
    tolerance *= larger(least, 1)
    # A ripple or a kink could spare the corners, but not the coefficients of highest degree too.
    # Those exceed the error where a series converges well; 30 times is a choice that allows for it.
    for j in range(CROSS_NODES):
        for k in range(0 if j == CROSS_NODES - 1 else NODES - 1, NODES):
            highest = larger(fabs(patch.at[j][k]), highest)
    to_powers(patch)
    read_patches(4, &corners, read)
    for k in range(4):
        if not (fabs(read[k] - exact[k]) < tolerance and highest < 30 * tolerance):
            return False
    return True


cdef bint squares_pay(const Block* b, const int32_t* slots) noexcept nogil:
    """Whether the call has twice as many rows as the squares that it will need have nodes.

    A square that holds only one of a full block's rows is taken to stand for three unseen ones,
    and for more where the rows are fewer. Both factors are choices, which affect only speed.
    """
    cdef int i, inside = 0, seen = 0, lone = 0
    cdef uint8_t[OUTSIDE] visits
    memset(visits, 0, sizeof(visits))
    for i in range(b.n):
        if slots[i] != OUTSIDE:
            inside += 1
            seen += visits[slots[i]] == 0
            lone += (visits[slots[i]] == 0) - (visits[slots[i]] == 1)
            visits[slots[i]] += visits[slots[i]] < 2
    cdef double needed = seen + 3. * lone * BLOCK / max(inside, 1)
    return <double>b.total_rows * inside > 2 * SQUARE_COST * needed * b.n


cdef void read_surface(
    Workspace* w, const Block* b, Surface surface, double tolerance, const double* first,
    const double* second, Output out,
) noexcept nogil:
    """The surface at each row's two variables; NaN where no square serves."""
    cdef int32_t[BLOCK] slots
    cdef Places places
    cdef double column, row, slot
    cdef bint inside, passed
    cdef Py_ssize_t i
    for i in range(b.n):
        column = ((first[i] - 0.5) + ROUNDER) - ROUNDER
        row = ((second[i] - 0.5) + ROUNDER) - ROUNDER
        places.z[i], places.v[i] = 2 * (first[i] - column) - 1, 2 * (second[i] - row) - 1
        slot = (row + SURFACE_HEIGHT // 2) * SURFACE_WIDTH + (column + SURFACE_WIDTH // 2)
        inside = (fabs(column) < SURFACE_WIDTH // 2) & (fabs(row) < SURFACE_HEIGHT // 2)
        slots[i] = <int32_t>(slot if inside else OUTSIDE)
    cdef Squares* squares = shared_squares(b.shared) if squares_pay(b, slots) else NULL
    if squares == NULL:
        fill(b.n, NAN, out)
        return
    cdef void** place
    cdef Patch* patch
    for i in range(b.n):
        place = &squares.known[slots[i]]
        if published(place) == NULL:
            patch = <Patch*>malloc(sizeof(Patch))
            passed = patch != NULL and fit_square(w, surface, b.p[0], slots[i], tolerance, patch)
            settle(place, patch if passed else &no_cell[0], patch)
        places.patch[i] = <const Patch*>published(place)
    read_patches(b.n, &places, out)
