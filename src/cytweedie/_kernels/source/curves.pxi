# With p and a probability fixed, a measure of the whole distribution, over mu, depends only on
# t = log(phi mu^(p-2)). So the rows of a large call can share Chebyshev series fitted to it. Each
# is fitted when a row first needs it. If it fails its check, at a kink say, its rows go direct.

cdef enum:
    CURVE_CELLS = 4096
    CURVE_ROWS = 512  # typical data touch 10 to 20 cells, each of which costs as much as 14 rows

# For a function that is analytic within 1 of the axis, such cells err by less than 1e-14.
cdef const double CURVE_CELLS_PER_UNIT = 4.0
# Just above the rounding error of the direct values at p = 1000.
cdef const double CURVE_TOLERANCE = 3e-12

ctypedef double (*Curve)(Workspace* w, double t, double p, double probability) noexcept nogil


cdef struct CurveCell:
    double p
    double[NODES] coefficients  # the first is NaN after a failed check


cdef inline double chebyshev_sum(const double* coefficients, double z) noexcept nogil:
    """By Clenshaw's recurrence."""
    cdef double last = 0, before = 0
    cdef int k
    for k in range(NODES - 1, 0, -1):
        last, before = coefficients[k] + 2 * z * last - before, last
    return coefficients[0] + z * last - before


cdef void fit_curve(
    Workspace* w, Curve curve, double centre, double half, double p, double probability,
    Output coefficients,
) noexcept nogil:
    cdef double[NODES] values
    cdef double left = curve(w, centre - half, p, probability)
    cdef double right = curve(w, centre + half, p, probability)
    cdef int k
    for k in range(NODES):
        values[k] = curve(w, centre + half * chebyshev_nodes[k], p, probability) - left
    for k in range(NODES):
        coefficients[k] = weighted_sum(NODES, values, chebyshev_transform[k])
    coefficients[0] += left
    cdef double error = (
        fabs(chebyshev_sum(coefficients, -1) - left) + fabs(chebyshev_sum(coefficients, 1) - right)
        + fabs(coefficients[NODES - 1]) + fabs(coefficients[NODES - 2])
    )
    if not error < CURVE_TOLERANCE:
        coefficients[0] = NAN


cdef double read_curve(
    Workspace* w, Curve curve, double t, double p, double probability, double cells_per_unit
) noexcept nogil:
    """NaN where no cell serves. A call must keep to one curve, probability and size of cell."""
    cdef double position = t * cells_per_unit, index = rint(position)
    if not (fabs(index) < CURVE_CELLS // 2 and fabs(t) < 64):
        return NAN
    if w.curve == NULL:
        w.curve = calloc(CURVE_CELLS, sizeof(CurveCell))
        if w.curve == NULL:
            return NAN
    cdef CurveCell* cell = <CurveCell*>w.curve + (<int>index + CURVE_CELLS // 2)
    if cell.p != p:
        fit_curve(
            w, curve, index / cells_per_unit, 0.5 / cells_per_unit, p, probability,
            cell.coefficients,
        )
        cell.p = p
    return chebyshev_sum(cell.coefficients, 2 * (position - index))
