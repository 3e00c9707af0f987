# What is built from the tails at one observation: its rounded probability and its residual.

cdef enum:
    MOST_FINE_PIECES = 256  # of a step in `log_rounded`; a choice, which bounds a row's cost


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
    # The difference would lose over three digits: the step is fine, or lies between spikes.
    # Integrate the density instead, halving the pieces until two results agree.
    cdef double result = NAN, before
    cdef int pieces = 1
    while pieces <= MOST_FINE_PIECES:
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


cdef enum:
    GAUSS = 5  # nodes of the rule below
    MOST_PIECES = 27  # of a step; with more, two tails are cheaper
    # Below the atlas, so few rows get no table. Two tails then cost less than three pieces.
    UNTABLED_ROWS = 4000

# Gauss and Legendre's rule on (-1, 1), with weights that add up to 1.
cdef double[GAUSS] GAUSS_NODES = [
    -0.906179845938664, -0.5384693101056831, 0, 0.5384693101056831, 0.906179845938664
]
cdef double[GAUSS] GAUSS_WEIGHTS = [
    0.11846344252809454, 0.23931433524968324, 64. / 225, 0.23931433524968324, 0.11846344252809454
]


cdef void integrate_steps(
    Workspace* w, const Block* rows, int pieces, Output out
) noexcept nogil:
    """log P(round(Y) = rows.y), by quadrature in log y. NaN where the rule cannot be trusted.

    The same nodes give the integrand's Legendre coefficients of degrees 3 and 4. With those below
    the limits here, the rule errs by under 1e-10 on an exponential or on a Gaussian peak.
    """
    cdef double[BLOCK] y, centre, half, first, values, total, cubic, quartic, doubt
    cdef Block nodes = rows[0]
    cdef double x, term, by_cubic, by_quartic, weight
    cdef int i, k, piece, n = rows.n
    nodes.y = y
    for i in range(n):
        half[i] = 0.5 * vlog1p(1 / (rows.y[i] - 0.5)) / pieces
        centre[i] = vlog(rows.y[i] - 0.5) + half[i]
        total[i] = doubt[i] = 0
    for piece in range(pieces):
        for i in range(n):
            cubic[i] = quartic[i] = 0
        for k in range(GAUSS):
            x, weight = GAUSS_NODES[k], GAUSS_WEIGHTS[k]
            by_cubic = 3.5 * x * (5 * x * x - 3)
            by_quartic = 9. / 8 * ((35 * x * x - 30) * x * x + 3)
            for i in range(n):
                y[i] = vexp(centre[i] + half[i] * (2 * piece + x))
            log_density_block(w, &nodes, values)
            for i in range(0 if piece or k else n):
                first[i] = values[i]
            for i in range(n):
                term = weight * y[i] * vexp(values[i] - first[i])
                total[i] += term
                cubic[i] += term * by_cubic
                quartic[i] += term * by_quartic
        for i in range(n):
            doubt[i] += fabs(cubic[i]) / 1e-2 + fabs(quartic[i]) / 1e-3
    for i in range(n):
        term = first[i] + vlog(2 * half[i] * total[i])
        out[i] = term if (doubt[i] < total[i]) & (total[i] < 1e100) else NAN


cdef void log_step_probabilities(
    Workspace* w, const Block* b, const double* count, const double* mu, const double* phi,
    Output out,
) noexcept nogil:
    """log P(round(Y) = count) for counts from 1, in the rows whose mu is not NaN.

    Each step is integrated in 1, 3, 9 or 27 pieces: the fewest that `integrate_steps` can trust.
    The rows that remain take a difference of two tails.
    """
    cdef double[5][BLOCK] kept
    cdef double[BLOCK] needed
    cdef int[BLOCK] index
    cdef Block rows = b[0]
    cdef int i, pieces = 1
    rows.y, rows.mu, rows.phi, rows.p = kept[0], kept[1], kept[2], kept[3]
    rows.same_phi, rows.method, rows.total_rows = False, EXACT, GAUSS * b.total_rows
    for i in range(b.n):
        # Spikes are sqrt((p - 1) phi y^p) wide, and a piece may not be so long as to skip one.
        needed[i] = 0.5 / sqrt((b.p[i] - 1) * phi[i] * vexp(b.p[i] * vlog(count[i] - 0.25)))
        needed[i] = needed[i] if mu[i] == mu[i] else NAN
    cdef bint is_tabled = b.p[0] >= 1 + ATLAS_LEAST_Q or b.total_rows > UNTABLED_ROWS
    while pieces <= (MOST_PIECES if is_tabled or not b.same_p else 1):
        rows.n = 0
        for i in range(b.n):
            index[rows.n] = i
            rows.n += needed[i] <= pieces
        if rows.n:
            gather(rows.n, index, count, kept[0])
            gather(rows.n, index, mu, kept[1])
            gather(rows.n, index, phi, kept[2])
            gather(rows.n, index, b.p, kept[3])
            integrate_steps(w, &rows, pieces, kept[4])
        for i in range(rows.n):
            out[index[i]] = kept[4][i]
            needed[index[i]] = NAN if kept[4][i] == kept[4][i] else 0.
        pieces *= 3
    for i in range(b.n):
        if needed[i] == needed[i]:
            out[i] = log_rounded(w, count[i], mu[i], phi[i], b.p[i], 1)
