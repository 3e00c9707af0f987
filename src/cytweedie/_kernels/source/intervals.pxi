# What is built from the tails at one observation: its rounded probability and its residual.

cdef enum:
    MAX_PIECES = 256


cdef double log_integral(
    Workspace* w, double y, double width, int pieces, double mu, double phi, double p
) noexcept nogil:
    """Of the density around y, by the three-point Gauss rule on each piece."""
    cdef double total = -INFINITY, step = width / pieces, at
    cdef int piece, node
    for piece in range(pieces):
        for node in range(-1, 2):
            at = y + step * (piece + 0.5 * (1 - pieces) + node * sqrt(0.15))
            total = log_add(
                total, log_density(w, at, mu, phi, p, EXACT) + log(5. / 18 if node else 8. / 18)
            )
    return total + log(step)


cdef double log_rounded(
    Workspace* w, double y, double mu, double phi, double p, double step
) noexcept nogil:
    """log(F(y + step / 2) - F(y - step / 2))."""
    if not 0 < step < INFINITY:
        return NAN
    cdef Tails low = tails(w, y - 0.5 * step, mu, phi, p)
    cdef Tails high = tails(w, y + 0.5 * step, mu, phi, p)
    cdef bint from_left = high.log_cdf < low.log_sf
    cdef double outer = high.log_cdf if from_left else low.log_sf
    cdef double gap = (low.log_cdf if from_left else high.log_sf) - outer
    if outer == -INFINITY:
        return outer
    if not gap > -1e-3 or p == 1 or (p != 0 and y <= 0.5 * step):
        return outer + log_complement(gap)
    # The difference would cancel: the step is fine, or lies in a gap between spikes.
    cdef double result = NAN, before
    cdef int pieces = 1
    while pieces <= MAX_PIECES:
        before, result = result, log_integral(w, y, step, pieces, mu, phi, p)
        if not fabs(result - before) > 1e-10 * larger(fabs(result), 1) and pieces > 1:
            break
        pieces *= 2
    return result


cdef double quantile_residual(
    Workspace* w, double y, double mu, double phi, double p, double seed
) noexcept nogil:
    """The normal score of F(y), drawn evenly across the jump where F has one at y."""
    cdef double uniform = uniform_draw(seed, RESIDUAL_STREAM)
    cdef Tails below, at = tails(w, y, mu, phi, p)
    if at.log_cdf != at.log_cdf:
        return NAN
    if (y == 0 and has_atom(p)) or (p == 1 and is_count(y, phi)):
        below = tails(w, y - 0.5 * phi if y else -1., mu, phi, p)
        at.log_cdf = log_add(log(uniform) + at.log_cdf, log1p(-uniform) + below.log_cdf)
        at.log_sf = log_add(log(uniform) + at.log_sf, log1p(-uniform) + below.log_sf)
    if at.log_cdf < at.log_sf:
        return normal_quantile(at.log_cdf)
    return -normal_quantile(at.log_sf)
