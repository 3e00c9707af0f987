"""p > 2: a positive stable law with Laplace transform exp(-c s^alpha), tilted by exp(-tilt y)."""

import itertools

from flint import acb, arb
from numerics import NEGLIGIBLE, integrate


def _parameters(mu, phi, p):
    alpha = (p - 2) / (p - 1)
    c = ((p - 1) * phi) ** alpha / (phi * (p - 2))
    return alpha, c, mu ** (1 - p) / (phi * (p - 1))


def density_by_series(y, alpha, c):
    """Feller's alternating series for the stable density."""
    log_ratio, total, previous = (c / y**alpha).log(), arb(0), arb(0)
    for k in itertools.count(1):
        size = ((1 + alpha * k).lgamma() - arb(k + 1).lgamma() + k * log_ratio).exp()
        total -= (-1) ** k * size * (alpha * k).sin_pi()
        if size < previous and size < NEGLIGIBLE * abs(total):
            return total / (arb.pi() * y)
        previous = size


def _invert(transform, y, alpha, c, tolerance=NEGLIGIBLE):
    """(1 / 2 pi i) times the integral of exp(s y - c s^alpha) transform(s) ds.

    The path is Zolotarev's, s = r(u) e^(iu) for |u| < pi, on which the exponent is real.
    """

    def radius_and_exponent(u):
        sin, cos = u.sin_cos()
        r = (c * (alpha * u).sin() / (y * sin)) ** (1 / (1 - alpha))
        return r, r * y * (cos - sin * (alpha * u).cot())

    def integrand(u):
        r, exponent = radius_and_exponent(u)
        s = r * acb(0, u).exp()
        log_slope = (alpha * (alpha * u).cot() - u.cot()) / (1 - alpha)
        return exponent.exp() * (transform(s) * s * acb(log_slope, 1)).imag

    # The exponent falls steadily from the saddle at u = 0. Stop once it has lost 150 to 300.
    saddle = (c * alpha / y) ** (1 / (1 - alpha))
    top = saddle * y * (1 - 1 / alpha)
    low, high = arb(0), arb.pi()
    while not 150 < (loss := top - radius_and_exponent(end := (low + high) / 2)[1]) < 300:
        low, high = (end, high) if loss < 200 else (low, end)
    return integrate(integrand, arb(0), end, tolerance) / arb.pi()


def density_by_integral(y, alpha, c):
    return _invert(lambda s: 1, y, alpha, c)


def logpdf(y, mu, phi, p):
    alpha, c, tilt = _parameters(mu, phi, p)
    # The series loses up to `peak` digits, where `peak` is the index of its largest term.
    peak = y ** (2 - p) / (phi * (p - 2))
    density = density_by_series if peak < 30 else density_by_integral
    return density(y, alpha, c).log() - tilt * y + c * tilt**alpha


def outer_tail(y, mu, phi, p):
    """P(Y > y) if y is above the mean, and otherwise P(Y <= y).

    This inverts the Laplace transform of the cdf. Above the mean the path passes to the left of
    the pole, whose residue is 1, and so gives the cdf minus 1.
    """
    alpha, c, tilt = _parameters(mu, phi, p)
    value = _invert(lambda s: 1 / (s - tilt), y, alpha, c) * (c * tilt**alpha - tilt * y).exp()
    return -value if y > mu else value


def outer_excess(y, mu, phi, p):
    """The integral of that tail from y outwards, whose transform has the pole twice."""
    alpha, c, tilt = _parameters(mu, phi, p)
    value = _invert(lambda s: 1 / (s - tilt) ** 2, y, alpha, c, tolerance=1e-36)
    return value * (c * tilt**alpha - tilt * y).exp()
