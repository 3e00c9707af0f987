# The correction C to the saddlepoint density, as a series in small x = phi y^(p-2).
# The coefficient of x^n is a polynomial of degree n in v = (p - 1)(p - 2).


cdef inline double expansion_limit(double p) noexcept nogil:
    """Below this x, the expansion is exact to rounding.

    The first omitted term is about x^13 / 156 near p = 2 and 12! (x v)^13 far above it.
    Near p = 1 the expansion misses a ripple of height exp(-2 pi^2 (p - 1) / x).
    """
    return smaller(1 / (12.5 + 80 * larger((p - 1) * (p - 2), 0)), (p - 1) * 0.4)


cdef inline Dual expansion_coefficient(int n, double p) noexcept nogil:
    cdef const double* row = &EXPANSION_POLYNOMIALS[(n - 1) * (n + 2) // 2]
    cdef Dual v = dual((p - 1) * (p - 2), 2 * p - 3, 2)
    cdef Dual result = dual(0, 0, 0)
    cdef int k
    for k in range(n, -1, -1):
        result = affine(1, times(result, v), row[k])
    return result


cdef double expansion(Workspace* w, double x) noexcept nogil:
    cdef int n
    cdef double result = 0
    if w.expansion_orders == 0:
        for n in range(EXPANSION_TERMS):
            w.expansion[0][n] = expansion_coefficient(n + 1, w.p).value
        w.expansion_orders = 1
    for n in range(EXPANSION_TERMS - 1, -1, -1):
        result = (result + w.expansion[0][n]) * x
    return result


cdef Jet expansion_jet(Workspace* w, double x) noexcept nogil:
    cdef Jet result = flat_jet(expansion(w, x))
    cdef Dual coefficient
    cdef int n
    if w.expansion_orders == 1:
        for n in range(EXPANSION_TERMS):
            coefficient = expansion_coefficient(n + 1, w.p)
            w.expansion[1][n] = coefficient.first
            w.expansion[2][n] = coefficient.second
        w.expansion_orders = 3
    for n in range(EXPANSION_TERMS, 0, -1):
        result.t = (result.t + n * w.expansion[0][n - 1]) * x
        result.tt = (result.tt + n * n * w.expansion[0][n - 1]) * x
        result.p = (result.p + w.expansion[1][n - 1]) * x
        result.tp = (result.tp + n * w.expansion[1][n - 1]) * x
        result.pp = (result.pp + w.expansion[2][n - 1]) * x
    return result
