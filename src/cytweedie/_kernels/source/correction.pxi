# C(t, p): the exact log-density less the saddlepoint's, at t = log x = log(phi y^(p-2)).

# Above this power the series' derivatives cancel too much, and the contour's take over.
cdef const double SERIES_DERIVATIVES_LIMIT = 1.92


cdef double correction(Workspace* w, double t) noexcept nogil:
    cdef double x = vexp(larger(t, -300))
    if x < w.expansion_limit:
        return expansion(w, x)
    if w.p < 2:
        return series(w, t)
    return -stirling_error(1 / x, -t) if w.p == 2 else contour(w, t)


cdef Jet correction_jet(Workspace* w, double t) noexcept nogil:
    cdef double x = vexp(larger(t, -300))
    if x < w.expansion_limit:
        return expansion_jet(w, x)
    return series_jet(w, t) if w.p < SERIES_DERIVATIVES_LIMIT else contour_jet(w, t)
