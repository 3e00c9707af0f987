"""Sums, integrals and differences in high precision. Nothing here knows the distribution."""

import functools
import heapq
import itertools

from flint import arb, ctx

# 120 digits: up to 45 are lost to cancellation, and a second difference takes 30 more.
ctx.prec = 400
NEGLIGIBLE = arb(10) ** -48
STEP = arb(2) ** -50


def floor(x):
    return int(x.mid().floor().unique_fmpz())


def to_double(x):
    """Round a ball to a double, refusing one whose radius would show."""
    if not (x.rel_accuracy_bits() > 70 or x.rad() < 1e-60):
        raise ArithmeticError(f"too few digits in {x}")
    return float(x.mid())


def sum_around_peak(term, peak, width):
    """Sum `term(j)` over j >= 1, for positive terms with one maximum, near `peak`.

    The terms must be smooth on the scale `width`. Far from j = 1, every k-th term times k then
    gives the sum, to within exp(-2 pi^2 (width / k)^2): 1e-77 for k = width / 3.
    """
    start = max(1, floor(peak))
    stride = max(1, floor(width / 3)) if peak > 1000 else 1
    total = arb(0)
    for indices in itertools.count(start, stride), range(start - stride, 0, -stride):
        previous = arb(0)
        for j in indices:
            current = term(j)
            total += current
            if current < previous and current < total * NEGLIGIBLE:
                break
            previous = current
    return total * stride


@functools.cache
def _legendre_rule(points=40):
    return [arb.legendre_p_root(points, k, weight=True) for k in range(points)]


def _gauss(f, low, high):
    centre, half = (high + low) / 2, (high - low) / 2
    return half * sum(weight * f(centre + half * node) for node, weight in _legendre_rule())


def integrate(f, low, high, tolerance=NEGLIGIBLE):
    """Gauss-Legendre quadrature that halves its worst panel until none changes the total."""
    panels, order = [], itertools.count()

    def add(low, high, coarse):
        middle = (low + high) / 2
        left, right = _gauss(f, low, middle), _gauss(f, middle, high)
        change = abs(left + right - coarse).mid()
        heapq.heappush(panels, ((-change).mid(), next(order), low, middle, high, left, right))

    add(low, high, _gauss(f, low, high))
    for _ in range(1000):
        total = sum(left + right for *_, left, right in panels)
        if -panels[0][0] < tolerance * abs(total):
            return total
        *_, low, middle, high, left, right = heapq.heappop(panels)
        add(low, middle, left)
        add(middle, high, right)
    raise ArithmeticError("the quadrature did not converge")


def gradient_and_hessian(f, size):
    """Central differences of `f` at the origin: the gradient, then the upper triangle by rows."""

    def at(sign, *axes):
        return f(*(sign * STEP * (axis in axes) for axis in range(size)))

    centre = at(0)
    ends = [(at(1, i), at(-1, i)) for i in range(size)]
    gradient = [(up - down) / (2 * STEP) for up, down in ends]
    pure = [(up - 2 * centre + down) / STEP**2 for up, down in ends]

    def mixed(i, j):
        diagonal = (at(1, i, j) - 2 * centre + at(-1, i, j)) / STEP**2
        return (diagonal - pure[i] - pure[j]) / 2

    pairs = itertools.combinations_with_replacement(range(size), 2)
    return gradient + [pure[i] if i == j else mixed(i, j) for i, j in pairs]
