# The coefficients at one p, by Newton's method on the deviance. They do not depend on phi.
#
# The observed information is used wherever it is positive definite, which under the log link is
# always for p from 1 to 2; otherwise the expected one, as in Fisher scoring. A step that does not
# lower the deviance is shortened by quadratic interpolation (Nocedal and Wright, 2006, 3.5).

MAX_PASSES = 200  # ten times what the hardest real data in the tests needs
# Residuals this small beside the responses, squared, are rounding error.
cdef const double ROUNDING = 1e-26
cdef const int HALVINGS = 60  # after so many, a step no longer changes a double
# A sketch allows for this many times the gain that refitting is expected to bring, since the rows
# that count most at a distant power may be those of the highest leverage.
cdef const double OPTIMISM = 4


cdef class Means:
    """Asks for sums with `request` and takes them in `update`, until `done`."""

    cdef readonly object problem
    cdef readonly double p
    cdef readonly object beta
    cdef readonly object slope  # d beta / dp
    cdef readonly object factor  # of X'WX, before the last step
    cdef readonly object failure
    cdef readonly bint done
    cdef readonly bint is_exact_fit
    cdef readonly double decrement  # twice the fall in `deviance` that the last step promised
    cdef double deviance  # half of it
    cdef double deviance_slope  # in p
    cdef double deviance_curvature
    cdef double pearson
    cdef double drift  # the rows' mean square of d eta / dp, by their working weights

    def __init__(self, problem, double p, beta):
        self.problem, self.p, self.beta, self.slope = problem, p, beta, beta
        self.deviance = self.pearson = self.drift = NAN
        self.decrement = INFINITY

    cpdef request(self):
        raise NotImplementedError

    cpdef update(self, sums):
        raise NotImplementedError


cdef class HeldMeans(Means):
    """The means of a fit at another power, which cost one pass and no X'WX.

    Refitting would move eta by about its slope times the change in p, and so lower half the
    deviance by half the square of that move, times the working weights. The deviance is lowered by
    a generous multiple of this, so that the likelihood errs upwards.
    """

    cdef object raw
    cdef double distance

    def __init__(self, problem, double p, source, raw):
        Means.__init__(self, problem, p, source.beta)
        self.raw, self.distance = raw, p - source.p
        self.slope, self.drift = source.beta_slope, source.drift

    cpdef request(self):
        return new_request(Sum.DEVIANCE_ALONE, self.p, SCALARS, self.raw, 0, 0)

    cpdef update(self, sums):
        cdef double bend = OPTIMISM * self.drift * <double>sums.working_weight
        cdef double gain = 0.5 * bend * self.distance ** 2
        self.deviance = sums.half_deviance - gain
        self.deviance_slope = sums.deviance_slope - bend * self.distance
        self.deviance_curvature = sums.deviance_curvature - bend
        self.done = True
        if not gain < 0.1 * self.deviance < INFINITY:  # so large a move is not of second order
            self.failure = "the means change too much with p"


cdef class MeanSearch(Means):
    """After each step, `beta` and the deviance are what Newton's method predicts for the minimum.

    So the last step needs no pass of its own.
    """

    cdef readonly bint is_newton  # whether the last update was a step with the observed information
    cdef object active, penalty, fallbacks, base, step
    cdef double tolerance  # on twice the log-likelihood still to gain
    cdef double link, base_value, length
    cdef Sum kind
    cdef int passes, left_domain

    def __init__(self, problem, double p, start, double tolerance, penalty=None):
        Means.__init__(self, problem, p, start)
        self.active, self.link = problem.active, problem.linear.link
        self.penalty = penalty or problem.penalty
        self.tolerance = tolerance
        self.kind = Sum.OBSERVED
        self.base_value = INFINITY
        if start is None:
            self.start_cold()

    cdef start_cold(self):
        self.fallbacks = self.fallbacks or self.problem.cold_starts()
        start = next(self.fallbacks, None)
        if start is None:
            return self.fail("no starting coefficients give every row a valid mean")
        self.beta = self.slope = start

    cpdef request(self):
        return new_request(self.kind, self.p, self.active.size, self.active.to_raw(self.beta), 0, 0)

    cpdef update(self, sums):
        self.passes += 1
        self.is_newton = False
        cdef double weight = sums.working_weight, objective = sums.half_deviance
        if self.penalty is not None:
            objective += self.penalty.value(self.beta)
        cdef double floor = self.rounding_error(weight)
        # A sum over many rows is good to 1e-11, and rounded predictors add an error of their own.
        cdef double noise = 1e-11 * fabs(objective) + sqrt(fabs(objective)) * sqrt(floor)
        if not isfinite(objective + weight):
            self.left_domain += 1
            self.retreat(INFINITY)
        elif objective > self.base_value + noise:
            self.retreat(objective)
        else:
            self.pearson = sums.pearson
            self.advance(sums, objective, floor)
        if self.passes == MAX_PASSES and not self.done:
            self.fail(f"Newton's method did not settle in {MAX_PASSES} passes")

    cdef advance(self, sums, double objective, double floor):
        scores, matrix = self.active.scores(sums.products), self.active.matrix(sums.products)
        if self.penalty is not None:
            scores[:, 0] -= self.penalty.gradient(self.beta)
            matrix = self.penalty.added_to(matrix)
        factor = matrix.factor()
        self.is_newton = factor is not None and self.kind == Sum.OBSERVED
        if factor is None and self.kind == Sum.OBSERVED:
            self.kind = Sum.EXPECTED  # which is never indefinite; ask again at the same point
            return
        self.kind = Sum.OBSERVED
        # Without a factor, damp it just beyond the factorisation's rounding error.
        damped = factor or matrix.plus_diagonal(1e-9 * matrix.diagonal() + 1e-300).factor()
        if damped is None:
            return self.fail("the weighted design is singular to working precision")
        solution = damped.solve(scores)
        cdef double decrement = column_product(scores, 0, solution, 0)
        cdef double bend = column_product(scores, 1, solution, 1)
        if not isfinite(decrement):
            return self.fail("the weighted design overflows")
        self.base, self.base_value, self.length = self.beta, objective, 1
        self.step, self.slope = solution[:, 0], solution[:, 1]
        self.beta = self.beta + self.step
        self.decrement, self.factor = decrement, factor
        self.deviance = objective - 0.5 * decrement
        if self.penalty is not None:
            self.deviance -= self.penalty.value(self.beta)
        self.deviance_slope = sums.deviance_slope - column_product(scores, 0, solution, 1)
        self.deviance_curvature = sums.deviance_curvature - bend
        self.drift = bend / <double>sums.working_weight
        self.is_exact_fit = objective <= floor
        # 2 * objective / count stands in for phi.
        cdef double allowed = self.tolerance * 2 * objective / <double>self.problem.summary.count
        self.done = self.is_exact_fit or (
            self.is_newton
            and decrement <= max(allowed, floor)
            and self.problem.is_small(self.step, self.tolerance)
        )

    cdef double rounding_error(self, double weight) except? -1:
        """Half the deviance that rounding the linear predictors would cause by itself."""
        summary = self.problem.summary
        cdef double typical
        if self.link == 0:
            typical = <double>summary.log_y.total / <double>summary.positive
            return ROUNDING * fabs(weight) * (1 + typical * typical / 100)
        # Not from the rows' weights: one mean at the edge of the link's range would swamp them.
        typical = max(summary.y.total / summary.total_weight, -summary.y.low, 1e-100)
        return 100 * ROUNDING * summary.total_weight * exp(min((2 - self.p) * log(typical), 700))

    cdef retreat(self, double objective):
        """Shorten the step, towards the minimum of a parabola along it."""
        if self.base_value == INFINITY:
            return self.start_cold()
        cdef double gain = self.decrement * self.length
        cdef double shrink = 0.5 * gain / (objective - self.base_value + gain) if gain > 0 else 0
        cdef bint at_edge = objective == INFINITY and self.link != 0
        self.length *= 0.5 if at_edge else min(max(shrink, 0.1), 0.5)
        self.beta = self.base + self.length * self.step
        if np.array_equal(self.beta, self.base) or (at_edge and self.left_domain > HALVINGS):
            self.fail("no step lowers the deviance")

    cdef fail(self, str reason):
        if self.left_domain > HALVINGS // 6 and self.link != 0:
            reason += "; some mean runs to the edge of this link's range, which the log link avoids"
        self.done, self.failure = True, reason


cdef double column_product(cnp.ndarray left, int j, cnp.ndarray right, int k) noexcept:
    """Of one column of each of two matrices of doubles."""
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(cnp.PyArray_DIM(left, 0)):
        total += (
            (<double*>cnp.PyArray_GETPTR2(left, i, j))[0]
            * (<double*>cnp.PyArray_GETPTR2(right, i, k))[0]
        )
    return total
