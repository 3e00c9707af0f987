# Values recorded as whole steps: K = round(Y), in units of the step, for p > 1.
#
# A model's mean is that of K. Where the step is coarse this is far from the *latent* mean, that
# of Y, which is therefore solved for.

cdef enum:
    HARMONICS = 24  # of a Fourier series, taken at a time
    MOST_HARMONICS = 16 * HARMONICS  # about the cost of one tail near p = 1
    MOST_ITERATIONS = 200  # towards a latent mean; bisection alone would need 57
    FIRST_STEPS = 64  # beyond which a power law's next correction is a billionth of its tail
    MOST_TAILS = 100000  # a sum of tails needs 16 for each step of standard deviation

# Euler's transformation: the binomial average of the last twelve partial sums. It errs by 1e-11
# on an alternating series with smooth terms. Filled once, at import.
cdef double[HARMONICS + 2] euler_weights


cdef void prepare_euler() noexcept nogil:
    cdef int k, order = HARMONICS // 2 - 1
    cdef double share = 0.5 ** order
    for k in range(HARMONICS + 2):
        euler_weights[k] = k <= order + 1
    for k in range(order):
        euler_weights[order + 2 + k] = euler_weights[order + 1 + k] - share
        share *= (order - k) / (k + 1.)


prepare_euler()


cdef struct Turn:
    double cosine_less_one
    double sine


cdef inline Turn turn_by(double angle) noexcept nogil:
    cdef double half_turns = (angle * (1 / PI) + ROUNDER) - ROUNDER
    cdef double rest = angle - half_turns * PI
    cdef bint is_odd = half_turns != 2 * ((0.5 * half_turns + ROUNDER) - ROUNDER)
    cdef double cosine = cosine_series(rest * rest, 1)
    cdef double sine = rest * (1 + cosine_series(rest * rest, 2))
    return Turn(-2 - cosine if is_odd else cosine, -sine if is_odd else sine)


cdef struct LatentFamily:
    # The laws of Y that differ only in their means. Means and values are always counted in steps.
    double p
    double log_phi  # of Y in steps, which is that of Y times step^(p-2)
    # Tails are taken in units where a step is `unit` and the dispersion is `phi`. Those are steps,
    # unless a large p would put the dispersion beyond the range of doubles.
    double unit
    double phi


cdef inline Tails tails_in_steps(
    Workspace* w, double y, double mu, LatentFamily law
) noexcept nogil:
    return tails(w, y * law.unit, mu * law.unit, law.phi, law.p)


cdef inline double variance_in_steps(double mu, LatentFamily law) noexcept nogil:
    return exp(law.log_phi + law.p * log(mu))


cdef struct Moments:
    # Of K.
    double log_mean
    double slope  # of that, in the log of the latent mean; NaN if it is not known
    double variance


cdef Moments moments_by_fourier(double mu, LatentFamily law) noexcept nogil:
    """From the Fourier series of the rounding error e = K - Y. NaN where that converges slowly.

    e is the sum of (-1)^j sin(2 pi j Y) / (pi j), so its moments follow from the characteristic
    function, exp(mu ((1 - i t scale)^-shape - 1) / (shape scale)) for gamma jumps of that shape
    and scale. The same formula holds from p = 2 up.
    """
    cdef double[HARMONICS] error, product, square  # terms of E e, E (Y - mu) e / mu and E e^2
    cdef double q = law.p - 1, shape = jump_shape(law.p)
    cdef double log_index = law.log_phi + q * log(mu)  # of dispersion: variance over mean
    # The scale is squared below. Past exp(300) steps it no longer affects the rounding error, so
    # the member of the family that has this scale stands in.
    cdef double held = smaller(log_index, 300), scale = q * exp(held)
    cdef double rate = mu * exp((held - log_index) / q) / (scale * shape)
    cdef double variance = mu * exp(log_index), bias = 0, cross = 0, spread = 1. / 12
    cdef double j, x, growth, size, real, imaginary, tapered, doubt
    cdef Turn jump, whole
    # A peak this narrow has no harmonic that has died away by the last one.
    cdef int k, done = MOST_HARMONICS if variance < 1e-5 and scale < 1e-2 else 0
    while done < MOST_HARMONICS:
        for k in range(HARMONICS):
            j = done + k + 1
            x = 2 * PI * j * scale
            growth = vexpm1(-0.5 * shape * vlog1p(x * x))
            jump = turn_by(shape * vangle(x, 1))
            real = growth + (1 + growth) * jump.cosine_less_one
            imaginary = (1 + growth) * jump.sine
            size = vexp(rate * real) * (2 * (k & 1) - 1) / (PI * j)
            whole = turn_by(smaller(rate * imaginary, 1e15))
            error[k] = size * whole.sine
            square[k] = size * (1 + whole.cosine_less_one) / (PI * j)
            product[k] = size * (
                whole.sine * (1 + real - x * imaginary)
                + (1 + whole.cosine_less_one) * (imaginary + x * (1 + real))
            ) / (1 + x * x) - error[k]
        done += HARMONICS
        # Two moves of the taper, since one may leave the sum unchanged by accident.
        tapered = inline_sum(HARMONICS, error, euler_weights)
        doubt = fabs(tapered - inline_sum(HARMONICS, error, &euler_weights[1]))
        doubt += 0.1 * fabs(tapered - inline_sum(HARMONICS, error, &euler_weights[2]))
        # While a jump's phase has yet to unwind, small terms can be followed by larger ones.
        x = 2 * PI * done * scale
        if shape * vangle(1, x) > PI:
            doubt += vexp(rate * vexpm1(-0.5 * shape * vlog1p(x * x))) - vexp(-rate)
        if doubt < 1e-10 * smaller(mu, 1):
            bias += tapered
            cross = mu * (cross + inline_sum(HARMONICS, product, euler_weights))
            spread += inline_sum(HARMONICS, square, euler_weights)
            # In an exponential family, d E K / d mu = Cov(K, Y) / Var Y.
            return Moments(
                log(mu + bias), (1 + cross / variance) * mu / (mu + bias),
                variance + 2 * cross + spread - bias * bias,
            )
        bias += inline_sum(HARMONICS, error, NULL)
        cross += inline_sum(HARMONICS, product, NULL)
        spread += inline_sum(HARMONICS, square, NULL)
    return Moments(NAN, NAN, NAN)


cdef Moments moments_of_wide_law(Workspace* w, double mu, LatentFamily law) noexcept nogil:
    """Past the first steps its tail is smooth, so that rounding there moves the mean no further.

    The sum of the later tails is then their integral, with Euler and Maclaurin's first correction.
    """
    cdef Split split = split_mean(w, law.unit * FIRST_STEPS, law.unit * mu, law.phi, law.p, True)
    cdef double bias = -split.limited / law.unit, tail = 0
    cdef int k
    for k in range(FIRST_STEPS):
        tail = exp(tails_in_steps(w, k + 0.5, mu, law).log_sf)
        bias += tail
    bias += (exp(tails_in_steps(w, FIRST_STEPS + 0.5, mu, law).log_sf) - tail) / 24
    return Moments(log(mu + bias), NAN, variance_in_steps(mu, law))


cdef Moments moments_by_tails(Workspace* w, double mu, LatentFamily law) noexcept nogil:
    """Sum the tails at the half steps, outwards from the whole number nearest to mu.

    A law is too wide for that if more than exp(-20), or 2e-9, lies beyond MOST_TAILS steps.
    """
    cdef double centre = rint(mu), first = 0, second = 0, term
    # Below half a step everything is relative to the first tail, which may underflow.
    cdef double log_first = 0 if centre else tails_in_steps(w, 0.5, mu, law).log_sf
    cdef int k, side
    cdef double beyond = tails_in_steps(w, centre + MOST_TAILS, mu, law).log_sf - log_first
    if beyond > -20 or tails_in_steps(w, centre - MOST_TAILS, mu, law).log_cdf > -20:
        return moments_of_wide_law(w, mu, law)
    for side in range(-1, 2, 2):
        for k in range(MOST_TAILS):
            if side < 0:
                term = exp(tails_in_steps(w, centre - k - 0.5, mu, law).log_cdf)
            else:
                term = exp(tails_in_steps(w, centre + k + 0.5, mu, law).log_sf - log_first)
            first += side * term
            second += (2 * k + 1) * term
            if not term > 1e-13:
                break
    # Above p = 2 the tail can be a power law, and hold much of the mean beyond the last term.
    cdef double rest = 0, edge = law.unit * (centre + k + 1)
    if law.p > 2:
        rest = split_mean(w, edge, law.unit * mu, law.phi, law.p, False).stop_loss / law.unit
    if rest > 0:
        first += times_exp(rest, -log_first)
    cdef double factor = exp(log_first), variance = factor * (second - factor * first * first)
    # Where rest times its distance is over a squared step, Y's own variance is nearer than the sum.
    if rest * (k + 1) > 1:
        variance = variance_in_steps(mu, law)
    return Moments(log_first + log(centre + first), NAN, variance)


cdef Moments recorded_moments(Workspace* w, double mu, LatentFamily law) noexcept nogil:
    cdef Moments result = moments_by_fourier(mu, law)
    # The series gives a difference from mu, which cancels if nearly all is rounded away.
    # At a hundredth of mu, two of its ten digits are lost.
    return result if result.log_mean > log(0.01 * mu) else moments_by_tails(w, mu, law)


cdef double log_latent_mean(
    Workspace* w, double log_mean, LatentFamily law, double guess
) noexcept nogil:
    """The log of the mean of Y at which E K is exp(log_mean). `guess` may be NaN.

    E K rises with that mean, and K <= 2 Y and |K - Y| <= 1/2 bracket the root. The search is
    Newton's method, or the secant where the moments come with no slope. It bisects when a step
    leaves the bracket or fails to shrink.
    """
    cdef double mean = exp(log_mean)
    cdef double low = log(mean - 0.5) if mean > 1 else log_mean - LOG_2, high = log(mean + 0.5)
    cdef double at = guess if low < guess < high else larger(log_mean, smaller(high, 0) - 2)
    cdef double gap, step = INFINITY, last_step, before = NAN, gap_before = NAN, slope
    cdef Moments moments
    # Y is nearly normal if it is narrow, and then the mean's fraction is its tail at a half step.
    # The limits on that guess, like those on the others, are choices that affect only the cost.
    cdef double whole = floor(mean), spread = sqrt(variance_in_steps(whole + 0.5, law))
    cdef double first_slope = 2 + fabs(log_mean), z, fraction = mean - whole
    if spread < 0.1 and fraction > 0:
        z = normal_quantile(log(smaller(fraction, 1 - fraction)))
        if -z * spread < 0.3:
            at = log(whole + 0.5 + spread * (z if fraction < 0.5 else -z))
            first_slope = exp(at - log_mean - 0.5 * z * z - LOG_SQRT_2PI) / spread
    for _ in range(MOST_ITERATIONS):
        if not high - low > 1e-14 * larger(fabs(at) / 16, 1):  # a few ulps
            break
        moments = recorded_moments(w, exp(at), law)
        gap = moments.log_mean - log_mean
        low, high = (low, at) if gap > 0 else (at, high)
        slope = moments.slope
        if slope != slope:
            slope = (gap - gap_before) / (at - before) if before == before else first_slope
        before, gap_before = at, gap
        last_step, step = step, -gap / slope
        # Newton's method squares the error, unless K's mean is a staircase with sharp corners.
        if fabs(gap) + fabs(step) < (1e-7 if slope == moments.slope else 1e-9) or fabs(gap) < 1e-13:
            return at + step if low <= at + step <= high else at
        if not (low < at + step < high and fabs(step) < 0.7 * fabs(last_step)):
            step = 0.5 * (low + high) - at
        at += step
    return at


cdef inline double log_zero_probability(
    Workspace* w, double log_mu, LatentFamily law
) noexcept nogil:
    return tails_in_steps(w, 0.5, exp(log_mu), law).log_cdf


# At one p, the latent mean and P(K = 0) are smooth functions of log E K and log phi. So many rows
# share polynomials in those two, on square cells that are built when a row first needs them. A
# cell that fails its check is cut into four; past the finest cut, its rows are solved one by one.

cdef enum:
    SIDE = 8  # nodes along each side of a cell
    ROOTS = 64  # uncut cells along each side of the whole table
    MOST_CELLS = 8192  # 8 MB for each thread, at the most
    MOST_CUTS = 7  # a cell is then a tenth as wide as a spike at p = 1.01

cdef const double CELL_WIDTH = 1
# On the coefficients of highest degree, which are some twenty times the error.
cdef const double CELL_TOLERANCE = 2e-7
# A standard deviation over the mean. A law that is wider than this has only a few jumps, and the
# phase of its characteristic function turns too slowly to make a ripple. The figure is a choice.
cdef const double NARROW_VARIATION = 0.5

cdef double[SIDE] cell_nodes
cdef double[SIDE][SIDE] cell_transform  # values to Chebyshev coefficients
prepare_nodes(SIDE, cell_nodes, cell_transform[0])


cdef struct Cell:
    # Chebyshev coefficients of the log latent mean, then of log(-log P(K = 0)).
    double[2][SIDE][SIDE] series
    bint passed
    int32_t[4] quarters  # where they are among the cells; 0 until they are built


cdef struct CellTable:
    double p
    double log_phi  # if all rows share it, so that a cell needs one line of nodes; else infinite
    int32_t used
    int32_t[ROOTS * ROOTS] roots
    Cell[MOST_CELLS] cells  # memory that is never touched costs nothing


cdef inline LatentFamily family_in(const CellTable* table, double log_phi) noexcept nogil:
    log_phi = log_phi if table.log_phi == INFINITY else table.log_phi
    return LatentFamily(table.p, log_phi, 1, exp(log_phi))


cdef bint misses_ripple(
    Workspace* w, const CellTable* table, const Cell* cell, double log_mean, double log_phi,
    double half_width,
) noexcept nogil:
    """Whether the cell of a narrow law is wrong at its centre or at a corner.

    Such a law's latent mean ripples once in each step. That can be too fast for the nodes, and
    leave the highest coefficients small by chance. An error also counts for more there: it moves a
    log-probability by about its size in standard deviations.
    """
    cdef LatentFamily law = family_in(table, log_phi)
    cdef double u, v, read, exact, variation = exp(0.5 * (law.log_phi + (law.p - 2) * log_mean))
    cdef int k
    if variation > NARROW_VARIATION:
        return False
    for k in range(5 if table.log_phi == INFINITY else 3):
        u, v = (2 * (k & 1) - 1, 1 if k > 2 else -1) if k else (0, 0)
        read = read_latent_cell(cell.series[0][0], u, v)
        law = family_in(table, log_phi + half_width * v)
        exact = log_latent_mean(w, log_mean + half_width * u, law, read)
        # Beyond a variation of 1e-6, the exact value's own rounding would fail every cell.
        if not fabs(read - exact) < CELL_TOLERANCE * larger(variation, 1e-6):
            return True
    return False


cdef void build_latent_cell(
    Workspace* w, const CellTable* table, Cell* cell, double log_mean, double log_phi,
    double half_width,
) noexcept nogil:
    cdef double[2][SIDE][SIDE] values
    cdef double[SIDE][SIDE] partial
    cdef double guess, doubt = 0
    cdef LatentFamily law
    cdef bint is_line = table.log_phi != INFINITY
    cdef double* row
    cdef int i, j, k, output
    for i in range(SIDE):
        law = family_in(table, log_phi + half_width * cell_nodes[i])
        row = values[0][i]
        for j in range(SIDE):
            if i and is_line:
                row[j], values[1][i][j] = values[0][0][j], values[1][0][j]
                continue
            guess = row[j - 1] if j else NAN
            if i:  # as the row before moved
                guess = values[0][i - 1][j] + (guess - values[0][i - 1][j - 1] if j else 0.)
            row[j] = log_latent_mean(w, log_mean + half_width * cell_nodes[j], law, guess)
            values[1][i][j] = log(-log_zero_probability(w, row[j], law))
    for output in range(2):
        for i in range(SIDE):
            for k in range(SIDE):
                partial[k][i] = inline_sum(SIDE, values[output][i], cell_transform[k])
        for i in range(SIDE):
            for k in range(SIDE):
                cell.series[output][i][k] = inline_sum(SIDE, partial[k], cell_transform[i])
        for k in range(SIDE):
            doubt += fabs(cell.series[output][SIDE - 1][k]) + fabs(cell.series[output][k][SIDE - 1])
    cell.passed = doubt < CELL_TOLERANCE and not misses_ripple(
        w, table, cell, log_mean, log_phi, half_width
    )
    memset(cell.quarters, 0, sizeof(cell.quarters))


cdef inline double sum_of_eight(const double* c, double x) noexcept nogil:
    """Of eight terms, with T(4 + k) = 2 T(4) T(k) - T(4 - k), which spares a long recurrence."""
    cdef double second = 2 * x * x - 1
    cdef double third = x * (2 * second - 1), fourth = 2 * second * second - 1
    return (c[0] + (c[1] - c[7]) * x + (c[2] - c[6]) * second + (c[3] - c[5]) * third) + fourth * (
        c[4] + 2 * (c[5] * x + c[6] * second + c[7] * third)
    )


cdef inline double read_latent_cell(const double* series, double u, double v) noexcept nogil:
    """Sum down the rows at v, a vector at a time, and then along the result at u."""
    cdef double[SIDE] terms, row
    cdef const Lanes* c = <const Lanes*>series
    cdef Lanes total
    cdef int i, k
    terms[0], terms[1] = 1, v
    for i in range(2, SIDE):
        terms[i] = 2 * terms[i // 2] * terms[i - i // 2] - terms[i % 2]
    for k in range(SIDE // LANES):
        total = c[k]
        for i in range(1, SIDE):
            total += terms[i] * c[i * (SIDE // LANES) + k]
        (<Lanes*>row)[k] = total
    return sum_of_eight(row, u)


cdef double look_up(
    Workspace* w, CellTable* table, int cuts, double log_mean, double log_phi, bint of_zero
) noexcept nogil:
    """One of a cell's two functions; NaN if the table does not have it."""
    cdef double x = log_mean / CELL_WIDTH + ROOTS // 2, y = log_phi / CELL_WIDTH + ROOTS // 2
    if not (0 <= x < ROOTS and 0 <= y < ROOTS):
        return NAN
    cdef int32_t* place = &table.roots[<int>x * ROOTS + <int>y]
    cdef double u = 2 * (x - <int>x) - 1, v = 2 * (y - <int>y) - 1, half = 0.5 * CELL_WIDTH
    cdef Cell* cell
    for _ in range(cuts + 1):
        if not place[0]:
            if table.used == MOST_CELLS:  # start afresh: no cell depends on the others
                clear_cells(table, table.p, table.log_phi)
                return look_up(w, table, cuts, log_mean, log_phi, of_zero)
            place[0] = table.used
            table.used += 1
            build_latent_cell(
                w, table, &table.cells[place[0]], exact_centre(log_mean, u, half),
                exact_centre(log_phi, v, half), half,
            )
        cell = &table.cells[place[0]]
        if cell.passed:
            return read_latent_cell(cell.series[of_zero][0], u, v)
        place = &cell.quarters[2 * (u >= 0) + (v >= 0)]
        u, v, half = 2 * u - (1 if u >= 0 else -1), 2 * v - (1 if v >= 0 else -1), 0.5 * half
    return NAN


cdef inline double exact_centre(double at, double place, double half) noexcept nogil:
    """Of the cell around `at`, free of the rounding of whichever row met it first."""
    return half * rint(at / half - place)


cdef inline void clear_cells(CellTable* table, double p, double log_phi) noexcept nogil:
    table.p, table.log_phi, table.used = p, log_phi, 1
    memset(table.roots, 0, sizeof(table.roots))


cdef int allowed_cuts(const Block* b, bint is_line) noexcept nogil:
    """-1 for no table. It pays with eight rows a node, and each cut multiplies the nodes."""
    cdef int cuts = -1
    cdef double rows = b.total_rows if b.same_p else 0
    while rows >= 8 * SIDE * (1 if is_line else SIDE) and cuts < MOST_CUTS:
        cuts, rows = cuts + 1, rows / (2 if is_line else 4)
    return cuts


cdef void recorded_block(Workspace* w, const Block* b, Output out) noexcept nogil:
    """LOG_RECORDED, LATENT_MEAN or RECORDED_VARIANCE, where b.mu is the mean of the record."""
    cdef double[BLOCK] count, log_mean, log_phi, mu, phi
    cdef bint of_zero, is_likelihood = b.operation == LOG_RECORDED
    cdef double value, log_step, shared = INFINITY
    cdef LatentFamily law
    cdef int i
    for i in range(b.n):
        log_step = vlog(b.extra[i])
        count[i] = (b.y[i] / b.extra[i] + ROUNDER) - ROUNDER if is_likelihood else 1.
        log_mean[i] = vlog(larger(b.mu[i], 1e-300)) - log_step
        log_phi[i] = vlog(b.phi[i]) + (b.p[i] - 2) * log_step
        phi[i] = vexp(log_phi[i])
    if b.same_phi:
        shared = log_phi[0]
        for i in range(b.n):
            shared = shared if log_phi[i] == shared else INFINITY
    cdef int cuts = allowed_cuts(b, shared != INFINITY)
    if cuts >= 0 and w.cells == NULL:
        w.cells = malloc(sizeof(CellTable))
        if w.cells != NULL:
            (<CellTable*>w.cells).p = NAN
    cdef CellTable* table = <CellTable*>w.cells if cuts >= 0 else NULL
    if table != NULL and not (table.p == b.p[0] and table.log_phi == shared):
        clear_cells(table, b.p[0], shared)
    for i in range(b.n):
        mu[i], of_zero = NAN, count[i] == 0
        if is_undefined(b.y[i], b.mu[i], b.phi[i], b.p[i]) or not (
            b.p[i] > 1 and 0 < b.extra[i] < INFINITY
        ):
            out[i] = NAN
        elif count[i] < 0 or count[i] == INFINITY or b.mu[i] == 0:
            out[i] = 0. if of_zero or not is_likelihood else -INFINITY
        else:
            value = NAN
            if table != NULL:
                value = look_up(w, table, cuts, log_mean[i], log_phi[i], of_zero)
            if value == value and of_zero:
                out[i] = -vexp(value)
                continue
            law = LatentFamily(b.p[i], log_phi[i], 1, phi[i])
            if not is_ordinary(phi[i]):
                law.unit, law.phi = b.extra[i], b.phi[i]
            if value != value:
                value = log_latent_mean(w, log_mean[i], law, NAN)
            if of_zero:
                out[i] = log_zero_probability(w, value, law)
            elif b.operation == LATENT_MEAN:
                out[i] = vexp(value) * b.extra[i]
            elif b.operation == RECORDED_VARIANCE:
                out[i] = recorded_moments(w, vexp(value), law).variance * b.extra[i] * b.extra[i]
            elif is_ordinary(phi[i]):
                mu[i] = vexp(value)  # such rows are integrated together, below
            else:
                out[i] = log_rounded(
                    w, count[i] * law.unit, vexp(value) * law.unit, law.phi, law.p, law.unit
                )
    if is_likelihood:
        log_step_probabilities(w, b, count, mu, phi, out)
