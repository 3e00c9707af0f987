# The maximum-likelihood phi at one p.
#
# With s = log phi and D half the deviance, the log-likelihood is -D exp(-s) + N(s). The normaliser
# N does not involve the means, so its sums ride along with the passes that fit them. Adjusting for
# k coefficients adds k s / 2.
#
# Newton's method finds the peak in s. Near p = 1 there can be many, so a histogram of the rows is
# first correlated with the density's correction C, which scores every s at once.

# From this power up, every stationary point in s is a maximum, so there is only one: its
# curvature is a sum over rows of C_tt + C_t - 1/2, which is negative for every t.
UNIMODAL_POWER = 1.22
MAX_STEPS = 80  # enough to cross the range of a double by doubling, and then to bisect it
LARGEST_LOG_PHI = 650  # leaves room below the largest double for derivatives in p
NORMALISERS = {
    "exact": Sum.NORMALISER,
    "series": Sum.SERIES_NORMALISER,
    "saddlepoint": Sum.SADDLEPOINT_NORMALISER,
    "counts": Sum.COUNT_NORMALISER,
}
cdef enum:
    MOST_MODES = 4  # that the scan cannot tell apart from the highest
    MOST_POINTS = 1 << 16  # of the histogram, which bounds the scan's time


cdef class BracketedNewton:
    """Newton's method up one peak, kept within a bracket once there is one."""

    cdef readonly double at, reach, low, high

    def __init__(self, double start, double reach):
        self.at, self.reach, self.low, self.high = start, reach, -INFINITY, INFINITY

    cpdef move(self, double gradient, double newton, bint is_final=True):
        """`newton` is NaN where the curvature is of no use. Brackets need a final objective."""
        if is_final and gradient > 0:
            self.low = self.at
        elif is_final:
            self.high = self.at
        if not fabs(newton) <= self.reach:
            newton = copysign(self.reach, gradient)
            self.reach *= 2
        self.at += newton
        if not self.low < self.at < self.high:
            self.at = 0.5 * (self.low + self.high)


cdef struct Normaliser:
    double value, s, p, ss, sp, pp  # as in a Jet


cdef class Mode(BracketedNewton):
    """One peak in s, and the last sums that were taken near it."""

    cdef double evaluated_at, step, loglik
    cdef Normaliser normaliser
    cdef bint settled

    cdef judge(self, double deviance, double tolerance, double longest, bint is_final):
        """Settle here if Newton's step is short and gains little, and otherwise take a step."""
        cdef double first = self.normaliser.s, second = self.normaliser.ss
        cdef double scaled = exp(min(log(deviance) - self.evaluated_at, 700))
        cdef double gradient = scaled + first, curvature = second - scaled
        self.step = -gradient / curvature if curvature < 0 else NAN
        self.loglik = self.normaliser.value - scaled + 0.5 * gradient * self.step
        self.settled = fabs(self.step) < (longest if gradient * self.step <= tolerance else 1e-13)
        self.at = self.evaluated_at
        if self.settled:
            return
        # The root of log(scaled) = log(-first) is the same, and that equation is near linear.
        cdef double slope = 1 + second / first if first < 0 < scaled else 0
        self.move(gradient, log(scaled / -first) / slope if slope > 0.05 else self.step, is_final)


cdef class DispersionSearch:
    """Like `MeanSearch`, but `update` also takes the deviance as far as it is known."""

    cdef object summary, remainder, histogram, failure
    cdef list modes, asked
    cdef double p, tolerance, n_absorbed
    cdef double longest  # last step
    cdef double top  # of the scan
    cdef double origin, spacing  # of the histogram, which is of t at phi = 1
    cdef Sum kind
    cdef bint wants_histogram, done
    cdef int steps

    def __init__(self, summary, double p, start, double tolerance, str method, adjustment):
        self.summary, self.p, self.tolerance, self.longest = summary, p, tolerance, 1e-3
        self.kind = NORMALISERS[method]
        self.n_absorbed, self.remainder = adjustment
        self.wants_histogram = method in ("exact", "series") and p < UNIMODAL_POWER
        self.modes = [] if self.wants_histogram or start is None else [Mode(start, 4.0)]

    cdef Mode best(self):
        cdef Mode mode, best = None
        for mode in self.modes:
            if mode.settled and (best is None or mode.loglik > best.loglik):
                best = mode
        return best

    cdef list requests(self):
        cdef Mode mode
        if self.wants_histogram:
            return [self.histogram_request()]
        self.asked = [mode for mode in self.modes if not mode.settled]
        return [new_request(self.kind, self.p, SCALARS, None, mode.at, 0) for mode in self.asked]

    cdef histogram_request(self):
        log_y, log_weight = self.summary.log_y, self.summary.log_weight
        cdef double p = self.p
        cdef double low = (p - 2) * log_y.high - log_weight.high
        cdef double high = (p - 2) * log_y.low - log_weight.low
        # Spikes are sqrt(p - 1) wide, and at least p - 1 apart while they matter.
        self.spacing = max((p - 1) / 2, sqrt(p - 1) / 20, (high - low + 20) / MOST_POINTS)
        self.origin = floor(low / self.spacing) * self.spacing
        cdef Py_ssize_t size = <Py_ssize_t>((high - self.origin) / self.spacing) + 3
        return new_request(Sum.HISTOGRAM, p, size, None, self.origin, self.spacing)

    cdef update(self, list answers, double deviance, double error):
        """`error` bounds the deviance's relative error, and is 0 once it is final."""
        cdef Mode mode
        if self.wants_histogram:
            self.histogram, self.wants_histogram = answers[0], False
        else:
            for k, mode in enumerate(self.asked):
                mode.evaluated_at, mode.normaliser = mode.at, self.adjusted(answers[k], mode.at)
        # A step in s needs the deviance to within its own size, and the scan to within a spike.
        if not (deviance > 0 and error < 0.3):
            return
        if not self.modes:
            if self.histogram is None:
                self.modes = [Mode(log(2 * deviance / self.summary.positive), 4.0)]
            elif error < 1e-3:
                self.modes = self.scan(deviance)
            return
        self.done = error == 0
        for mode in self.modes:
            mode.judge(deviance, self.tolerance, self.longest, error == 0)
            self.done &= mode.settled
        self.steps += error == 0
        if self.steps == MAX_STEPS and not self.done:
            self.done, self.failure = True, "the search for phi did not settle"

    cdef Normaliser adjusted(self, jet, double s) except *:
        if self.remainder is not None and not fabs(s) > LARGEST_LOG_PHI:
            jet = jet._make(np.add(jet, self.remainder(s, self.p)))
        cdef Normaliser n
        n.value, n.s, n.p, n.ss, n.sp, n.pp = <tuple>jet
        n.value += self.n_absorbed * s / 2
        n.s += self.n_absorbed / 2
        return n

    cdef list scan(self, double deviance):
        """The likelihood at every phi on a fine lattice, and a start at each of its best peaks."""
        summary = self.summary
        cdef double n = summary.positive, q = self.p - 1, step = self.spacing
        cdef double free = n - self.n_absorbed
        # No row's slope in s is below -1 / q, which bounds the peaks on the left. On the right
        # they end where the typical response is well short of one gamma jump.
        cdef double low = (floor(log(deviance * q / n) / step) - 2) * step
        cdef double one_jump = ((1 - q) * summary.log_y.total + summary.log_weight.total) / n
        cdef double high = max(log(2 * deviance / max(free, 0.5)), one_jump) + 1.5
        cdef Py_ssize_t k, size = <Py_ssize_t>min((high - low) / step + 1, 4 * MOST_POINTS)
        sums = passes.scan(self.p, llround((self.origin + low) / step), step, self.histogram, size)
        cdef double* loglik = <double*>cnp.PyArray_DATA(sums)
        cdef double scaled = exp(log(deviance) - low), fall = exp(-step)
        for k in range(size):
            loglik[k] -= scaled + 0.5 * free * (low + step * k)
            scaled *= fall
        cdef double bend, shift, height, top = -INFINITY
        peaks = []
        for k in range(1, size - 1):
            if loglik[k - 1] < loglik[k] >= loglik[k + 1]:
                bend = 2 * loglik[k] - loglik[k - 1] - loglik[k + 1]
                shift = 0.5 * (loglik[k + 1] - loglik[k - 1]) / bend
                height = loglik[k] + 0.5 * bend * shift * shift
                top = max(top, height)
                # Sharing rows between two points smooths a peak, by up to an eighth of its bend.
                peaks.append((height + bend / 4, low + step * (k + shift)))
        # The rest of the saddlepoint's normaliser does not depend on s.
        self.top = top + 0.5 * (summary.log_weight.total - self.p * summary.log_y.total)
        self.top -= 0.5 * n * log(2 * M_PI)
        if not peaks:
            self.top = INFINITY
            return [Mode(low + step * sums.argmax(), 1.0)]
        top -= 0.05 + 1e-5 * n  # the scan's own error: a twentieth of a unit, and a little a row
        peaks.sort(reverse=True)
        return [Mode(at, step) for height, at in peaks[:MOST_MODES] if height >= top]
