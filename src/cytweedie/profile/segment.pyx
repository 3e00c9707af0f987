"""The profile between two fitted powers: the quintic with their values, slopes and curvatures."""

from libc.math cimport exp, fabs, log
from scipy.optimize.cython_optimize cimport brentq

JUMP = 1e-4  # in log-likelihood; less may be the error of the scan's fits
# Over less than this in z, the rounding error of the ends' values would shape the quintic.
NARROW = 1e-4
cdef enum:
    PARTS = 8  # a quintic has at most two peaks, and eighths tell apart any that are worth a fit


cdef class PowerTransform:
    """A coordinate z in which the profile is tame, although it plunges at p = 1.

    If there are zeros it plunges at p = 2 too, and z is the logit of p - 1; otherwise its log.
    """

    cdef readonly bint has_zeros

    def __init__(self, bint has_zeros):
        self.has_zeros = has_zeros

    def __reduce__(self):
        return PowerTransform, (self.has_zeros,)

    cpdef double z(self, double p):
        return log((p - 1) / (2 - p) if self.has_zeros else p - 1)

    cpdef double p(self, double z):
        return 1 + (1 / (1 + exp(-z)) if self.has_zeros else exp(z))

    cpdef (double, double) derivatives(self, point):
        """The profile's slope and curvature in z."""
        cdef double p = point.p, slope = point.slope, curvature = point.curvature
        cdef double speed = p - 1, bend = 1
        if self.has_zeros:
            speed, bend = speed * (2 - p), 3 - 2 * p
        return slope * speed, speed * (curvature * speed + slope * bend)


cdef double quintic(double x, void* coefficients) noexcept:
    cdef const double* c = <const double*>coefficients
    return c[0] + x * (c[1] + x * (c[2] + x * (c[3] + x * (c[4] + x * c[5]))))


cdef double root(double* coefficients, double low, double high) noexcept:
    """Of a quintic that changes sign there, to scipy's default tolerances."""
    return brentq(quintic, low, high, coefficients, 2e-12, 1e-15, 100, NULL)


cdef class HermiteSegment:
    """Hermite interpolation in z. A position runs from 0 at `left` to 1 at `right`."""

    cdef readonly PowerTransform transform
    cdef readonly object left, right
    cdef readonly object peak  # the position of the highest maximum inside, or None
    cdef readonly double width
    cdef double start, height
    cdef double[6] c  # the coefficients of the quintic, less its value at the left

    def __init__(self, PowerTransform transform, left, right):
        self.transform, self.left, self.right = transform, left, right
        self.start = transform.z(left.p)
        self.width = transform.z(right.p) - self.start
        cdef double slope, bend, end_slope, end_bend, width = self.width
        slope, bend = transform.derivatives(left)
        end_slope, end_bend = transform.derivatives(right)
        self.height = left.loglik
        cdef double c1 = slope * width, c2 = 0.5 * bend * width * width
        cdef double value = <double>right.loglik - self.height - c1 - c2
        cdef double first = end_slope * width - c1 - 2 * c2
        cdef double second = end_bend * width * width - 2 * c2
        self.c[:] = [
            0,
            c1,
            c2,
            10 * value - 4 * first + 0.5 * second,
            -15 * value + 7 * first - second,
            6 * value - 3 * first + 0.5 * second,
        ]
        self.peak = self.find_peak()

    def __reduce__(self):
        return HermiteSegment, (self.transform, self.left, self.right)

    cpdef double p(self, double position):
        return self.transform.p(self.start + position * self.width)

    def position(self, double p):
        return (self.transform.z(p) - self.start) / self.width

    cpdef double loglik(self, double position):
        return self.height + quintic(position, self.c)

    def jump(self):
        """The rise from left to right beyond what any slope between the ends' own would give."""
        cdef double rise = self.right.loglik - self.left.loglik, run = self.right.p - self.left.p
        cdef double a = self.left.slope * run, b = self.right.slope * run
        cdef double excess = rise - min(max(rise, min(a, b)), max(a, b))
        return excess if fabs(excess) > JUMP else 0.0

    cdef find_peak(self):
        cdef double left = self.left.slope, right = self.right.slope, low, high
        cdef int k
        if self.width < NARROW:
            return left / (left - right) if left > 0 > right else None
        cdef double[6] slope
        for k in range(6):
            slope[k] = (k + 1) * self.c[k + 1] if k < 5 else 0
        peak = None
        for k in range(PARTS):
            low, high = k / <double>PARTS, (k + 1) / <double>PARTS
            if quintic(low, slope) > 0 >= quintic(high, slope):
                found = root(slope, low, high)
                peak = found if peak is None or self.loglik(found) > self.loglik(peak) else peak
        return peak

    def crossings(self, double level):
        """The powers at which the segment passes through `level`."""
        if self.peak is None:
            return self.crossing(level, 0, 1)
        return self.crossing(level, 0, self.peak) + self.crossing(level, self.peak, 1)

    cdef list crossing(self, double level, double low, double high):
        cdef double[6] gap = self.c
        gap[0] = self.height - level
        cdef bint ends_above = self.right.loglik >= level
        cdef bint starts_above = ends_above if low == 1 else quintic(low, gap) >= 0
        if starts_above == (ends_above if high == 1 else quintic(high, gap) >= 0):
            return []
        if starts_above == (quintic(high, gap) >= 0):  # only rounding tells them apart
            return [self.p(high)]
        return [self.p(root(gap, low, high))]
