# C is smooth in p as well as t, so one atlas of polynomials in both serves every call.
#
# Each doubling of q = p - 1 is cut into sixteen bands, and each band into cells along t. A cell is
# built when a row first needs it, and kept for the life of the process. It is a pure function of
# its position, so no result depends on which call or thread built it. Rows outside the atlas, or
# in a cell that fails its check, go back to the series. The whole atlas would take 55 MB.

cdef extern from *:
    """
    /* No lock is taken, so a fork at any moment leaves the child a sound atlas. */
    #if defined(_MSC_VER)
    #include <intrin.h>
    #define cytweedie_publish(slot, cell) \
        (_InterlockedCompareExchangePointer((slot), (cell), NULL) == NULL)
    #if defined(_M_ARM64)
    #define cytweedie_published(slot) ((void*)__ldar64((unsigned __int64 volatile*)(slot)))
    #else
    #define cytweedie_published(slot) (*(void* volatile*)(slot))
    #endif
    #else
    #define cytweedie_publish(slot, cell) __sync_bool_compare_and_swap((slot), NULL, (cell))
    #define cytweedie_published(slot) __atomic_load_n((slot), __ATOMIC_ACQUIRE)
    #endif
    """
    bint publish "cytweedie_publish"(void** slot, void* cell) noexcept nogil  # if it is empty
    void* published "cytweedie_published"(void** slot) noexcept nogil

cdef enum:
    BAND_SHIFT = 48  # leaves a double's exponent and four more bits
    BANDS = 96
    BAND_CELLS = 800
    # A cell's patches, of C and of its two first derivatives. Reading one gives its own slopes.
    OF_VALUE = 0
    OF_T = 1
    OF_P = 2

# Below this q the cells are so small that few rows would ever share one.
cdef const double ATLAS_LEAST_Q = 0.0625
cdef const double ATLAS_MOST_Q = 4.0
cdef const double ATLAS_REACH = 12.0  # in t
cdef const double TABLE_TOLERANCE = 1e-13
# At a cell's corner, where errors are largest. A zero of one derivative sets no scale of its own.
cdef const double CORNER_TOLERANCE = 3e-11

cdef void* atlas[BANDS * BAND_CELLS]  # slot 0 is beyond the reach, and takes the rows outside
cdef Patch[3] no_cell  # holds NaN


cdef void prepare_atlas() noexcept nogil:
    cdef int k
    for k in range(3):
        no_cell[k].at[0][0] = no_cell[k].at[1][0] = NAN
    atlas[0] = no_cell


prepare_atlas()


cdef struct Band:
    double number
    double least  # q
    double half_width
    double cells_per_unit  # of t


cdef inline bint in_atlas(double t, double p) noexcept nogil:
    return (fabs(t) < ATLAS_REACH) & (p >= 1 + ATLAS_LEAST_Q) & (p < 1 + ATLAS_MOST_Q)


cdef inline Band band_of(double p) noexcept nogil:
    """C is analytic within pi min(q, 1/2) of the t axis. Cells are a sixth as wide."""
    cdef Band band
    cdef Bits q, first, number, octave
    q.real, first.real, number.real = p - 1, ATLAS_LEAST_Q, ROUNDER
    number.integer += (q.integer - first.integer) >> BAND_SHIFT
    band.number = number.real - ROUNDER
    octave.integer = q.integer >> 52 << 52
    band.half_width = octave.real * (1. / 32)
    q.integer = q.integer >> BAND_SHIFT << BAND_SHIFT
    band.least = q.real
    band.cells_per_unit = larger(2 / band.least, 3)
    return band


cdef inline double place_in(Band band, double p) noexcept nogil:
    return ((p - 1) - band.least) / band.half_width - 1


cdef Jet sample_cell(Workspace* w, Band band, int cell, double z, double v) noexcept nogil:
    set_power(w, (1 + (band.least + band.half_width)) + band.half_width * v)
    return correction_jet(w, (cell + 0.5 * z) / band.cells_per_unit)


cdef void fit_patch(
    Band band, const Patch* values, const Patch* by_t, const Patch* by_p, Patch* out
) noexcept nogil:
    """From Chebyshev series. Integrating the slopes' keeps the values' rounding out of them."""
    cdef int j, k
    out.at[0][0] = values.at[0][0]
    for k in range(1, NODES):
        out.at[0][k] = integrated(by_t.at[0], 1, NODES, k) * (0.5 / band.cells_per_unit)
    for j in range(1, CROSS_NODES):
        for k in range(NODES):
            out.at[j][k] = integrated(&by_p.at[0][k], NODES, CROSS_NODES, j) * band.half_width
    to_powers(out)


cdef bint passes_check(
    Workspace* w, Band band, int cell, const Patch* patches, const double* scales
) noexcept nogil:
    cdef Places corner
    cdef Jet exact
    cdef double[OUTPUTS][BLOCK] read
    cdef double expected, allowed
    cdef int k, output, outputs
    corner.patch[0] = patches
    for k in range(8):  # each corner, as a Jet and as a gradient are read
        corner.z[0], corner.v[0], outputs = (k & 2) - 1, (k & 4) // 2 - 1, 3 if k & 1 else OUTPUTS
        if outputs == OUTPUTS:
            exact = sample_cell(w, band, cell, corner.z[0], corner.v[0])
        read_jets(1, &corner, &band.cells_per_unit, &band.half_width, outputs, read)
        for output in range(outputs):
            expected = (<double*>&exact)[output]
            allowed = CORNER_TOLERANCE * larger(fabs(scales[output]), fabs(expected))
            allowed = allowed if output else TABLE_TOLERANCE * larger(fabs(expected), 1)
            if not fabs(read[output][0] - expected) < allowed:
                return False
    return True


cdef bint fit_cell(Band band, int cell, Patch* patches) noexcept nogil:
    cdef Patch[OUTPUTS] series  # in the order of a Jet's fields
    cdef double[OUTPUTS] scales
    cdef Workspace w
    cdef Jet jet
    cdef int j, k, output
    open_workspace(&w)
    w.terms_to_keep = KEPT_TERMS
    for j in range(CROSS_NODES):
        for k in range(NODES):
            jet = sample_cell(&w, band, cell, chebyshev_nodes[k], cross_nodes[j])
            for output in range(OUTPUTS):
                series[output].at[j][k] = (<double*>&jet)[output]
    for output in range(OUTPUTS):
        to_chebyshev(&series[output])
        scales[output] = larger(fabs(series[output].at[0][0]), 1)
    fit_patch(band, &series[0], &series[1], &series[2], &patches[OF_VALUE])
    fit_patch(band, &series[1], &series[3], &series[4], &patches[OF_T])
    fit_patch(band, &series[2], &series[4], &series[5], &patches[OF_P])
    cdef bint passed = passes_check(&w, band, cell, patches, scales)
    close_workspace(&w)
    return passed


cdef void settle(void** slot, Patch* cell, void* memory) noexcept nogil:
    """Threads that want one cell at once each build it, and the first to finish keeps its own."""
    if not publish(slot, cell) or cell == &no_cell[0]:
        free(memory)


cdef const Patch* build_atlas_cell(int slot, double p) noexcept nogil:
    cdef void* memory = malloc(3 * sizeof(Patch) + 64)
    if memory == NULL:
        return no_cell
    cdef Patch* patches = <Patch*>aligned(memory)
    cdef bint passed = fit_cell(band_of(p), slot % BAND_CELLS - BAND_CELLS // 2, patches)
    settle(&atlas[slot], patches if passed else &no_cell[0], memory)
    return <const Patch*>published(&atlas[slot])


cdef inline const Patch* atlas_cell(int slot, double p) noexcept nogil:
    cdef void* known = published(&atlas[slot])
    return <const Patch*>known if known != NULL else build_atlas_cell(slot, p)


cdef void find_places(
    int n, const double* t, const double* p, Places* places, Output cells_per_unit,
    Output half_width,
) noexcept nogil:
    cdef int32_t[BLOCK] slots
    cdef double position, nearest, slot
    cdef Band band
    cdef Py_ssize_t i
    for i in range(n):
        band = band_of(p[i])
        cells_per_unit[i], half_width[i] = band.cells_per_unit, band.half_width
        position = t[i] * band.cells_per_unit
        nearest = (position + ROUNDER) - ROUNDER
        places.z[i], places.v[i] = 2 * (position - nearest), place_in(band, p[i])
        slot = band.number * BAND_CELLS + (nearest + BAND_CELLS // 2)
        slots[i] = <int32_t>(slot if in_atlas(t[i], p[i]) else 0.)
    for i in range(n):
        places.patch[i] = atlas_cell(slots[i], p[i])


cdef void read_jets(
    int n, const Places* places, const double* cells_per_unit, const double* half_width,
    int outputs, double[OUTPUTS][BLOCK] out,
) noexcept nogil:
    """The first 1, 3 or all of a Jet's fields."""
    cdef double[BLOCK] unused
    cdef Py_ssize_t i
    if outputs != 3:
        read_patches(n, places, out[0])
    if outputs == 3:
        read_slopes(n, places, OF_VALUE, out[0], out[1], out[2])
        for i in range(n):
            out[1][i] *= 2 * cells_per_unit[i]
            out[2][i] /= half_width[i]
    elif outputs == OUTPUTS:
        read_slopes(n, places, OF_P, out[2], unused, out[5])
        read_slopes(n, places, OF_T, out[1], out[3], out[4])
        for i in range(n):
            out[3][i] *= 2 * cells_per_unit[i]
            out[4][i] /= half_width[i]
            out[5][i] /= half_width[i]


cdef void read_atlas(
    int n, const double* t, const double* p, int outputs, double[OUTPUTS][BLOCK] out
) noexcept nogil:
    """Those fields of C's Jet, with a value of NaN where the atlas does not serve."""
    cdef Places places
    cdef double[BLOCK] cells_per_unit, half_width
    find_places(n, t, p, &places, cells_per_unit, half_width)
    read_jets(n, &places, cells_per_unit, half_width, outputs, out)


cdef bint cut_atlas(int cell, double p, int width, double* out) noexcept nogil:
    """A cell at one p, as a table's polynomials in z. False where the atlas does not serve."""
    cdef Band band = band_of(p)
    if not in_atlas(cell / band.cells_per_unit, p):
        return False
    cdef const Patch* patches = atlas_cell(
        <int>band.number * BAND_CELLS + cell + BAND_CELLS // 2, p
    )
    if patches == &no_cell[0]:
        return False
    cdef double[3][NODES + 1] values
    cdef double[3][NODES] slopes
    cdef double v = place_in(band, p), by_p = 1 / band.half_width
    cdef Section s
    cdef int k, which
    for which in range(1 if width == 1 else 3):
        for k in range(NODES // QUARTET):
            s = section(patches + which, 0, k, v)
            (<Quartet*>values[which])[k], (<Quartet*>slopes[which])[k] = s.value, s.slope
    values[OF_T][NODES] = 0
    if width == 1:
        memcpy(out, values[OF_VALUE], NODES * sizeof(double))
    for k in range(0 if width == 1 else NODES):
        (<Jet*>(out + k * width))[0] = Jet(
            values[OF_VALUE][k], values[OF_T][k], values[OF_P][k],
            values[OF_T][k + 1] * (2 * (k + 1) * band.cells_per_unit),
            slopes[OF_T][k] * by_p, slopes[OF_P][k] * by_p,
        )
    return True
