"""The distribution from its textbook definitions in mpmath, with none of the kernels' formulas."""

import functools
import itertools

import mpmath as mp
import numpy as np


def exactly(function):
    """Evaluate with 50 digits at each element. Results are kept for the next instruction set."""

    @functools.cache
    def at(*doubles):
        with mp.workdps(50):
            return float(function(*map(mp.mpf, doubles)))

    return np.vectorize(lambda *row: at(*map(float, row)), otypes=[float])


@exactly
def deviance(y, mu, p):
    """Twice the integral of (y - t) / t^p from mu to y."""
    return 2 * mp.quad(lambda t: (y - t) / t**p, [mu, y])


@exactly
def logpdf(y, mu, phi, p):
    """For y > 0 and p > 1."""
    if p == 2:
        return _log_gamma_density(y, 1 / phi, mu * phi)
    return (_compound_logpdf if p < 2 else _stable_logpdf)(y, mu, phi, p)


def _log_gamma_density(y, shape, scale):
    return shape * mp.log(y / scale) - y / scale - mp.loggamma(shape) - mp.log(y)


def _jumps(mu, phi, p):
    """Their Poisson rate, and the shape and scale of each."""
    return mu ** (2 - p) / (phi * (2 - p)), (2 - p) / (p - 1), phi * (p - 1) * mu ** (p - 1)


def _log_poisson(count, rate):
    return count * mp.log(rate) - rate - mp.loggamma(count + 1)


def _compound_logpdf(y, mu, phi, p):
    rate, shape, scale = _jumps(mu, phi, p)
    peak = y ** (2 - p) / (phi * (2 - p))
    width = mp.sqrt(peak * (p - 1))
    first, last = max(1, int(peak - 14 * width) - 40), int(peak + 14 * width) + 40
    # Well away from a count of 1 the terms form a smooth bell, so some of them give its sum.
    step = max(1, int(width / 3)) if first > 1 else 1
    counts = range(first, last, step)
    logs = (_log_poisson(j, rate) + _log_gamma_density(y, j * shape, scale) for j in counts)
    return mp.log(step * mp.fsum(map(mp.exp, logs)))


def _stable_logpdf(y, mu, phi, p):
    """A stable law with Laplace transform exp(-c s^alpha), tilted by exp(-tilt y)."""
    alpha = (p - 2) / (p - 1)
    c, tilt = ((p - 1) * phi) ** alpha / (phi * (p - 2)), mu ** (1 - p) / (phi * (p - 1))
    peak = y ** (2 - p) / (phi * (p - 2))
    stable = (_feller if peak < 60 else _kanter)(c / y**alpha, alpha) / y
    return mp.log(stable) - tilt * y + c * tilt**alpha


def _feller(z, alpha):
    """y times the stable density, from Feller's alternating series in z = c / y^alpha."""
    with mp.workdps(120):  # it cancels by up to a digit for each term before the largest
        total = previous = 0
        for k in itertools.count(1):
            size = mp.gamma(1 + alpha * k) / mp.factorial(k) * z**k
            total -= (-1) ** k * size * mp.sinpi(alpha * k)
            if size < previous and size < 1e-30 * abs(total):
                return total / mp.pi
            previous = size


def _kanter(z, alpha):
    """The same, from Kanter's integral."""
    scale = z ** (1 / (1 - alpha))

    def height(u):
        ratio = mp.sin(alpha * u) ** alpha * mp.sin((1 - alpha) * u) ** (1 - alpha) / mp.sin(u)
        return scale * ratio ** (1 / (1 - alpha))

    least = scale * (1 - alpha) * alpha ** (alpha / (1 - alpha))
    width = 1 / mp.sqrt(least * alpha)
    cuts = [0, *(k * width for k in (3, 12) if k * width < 3), mp.pi * (1 - mp.mpf(10) ** -20)]
    area = mp.quad(lambda u: (h := height(u)) / least * mp.exp(least - h), cuts, maxdegree=6)
    return alpha / (1 - alpha) / mp.pi * least * mp.exp(-least) * area


def _cumulants(s, mu, phi, p):
    """log E exp(s Y)."""
    if p == 2:
        return -mp.log(1 - s * phi * mu) / phi
    rate, shape, scale = _jumps(mu, phi, p)
    return rate * ((1 - s * scale) ** -shape - 1)


@functools.cache
def _cdf(y, mu, phi, p):
    deviation = mp.sqrt(phi * mu**p)
    if deviation < mu / 50:  # nearly normal: Gil-Pelaez's inversion, by the midpoint rule
        nodes = [(k + 0.5, 1j * (k + 0.5) / (10 * deviation)) for k in range(150)]
        terms = (mp.exp(_cumulants(s, mu, phi, p) - s * y).imag / k for k, s in nodes)
        return 0.5 - mp.fsum(terms) / mp.pi
    if p < 1.9:
        rate, shape, scale = _jumps(mu, phi, p)
        terms = (
            mp.exp(_log_poisson(j, rate)) * mp.gammainc(j * shape, 0, y / scale, regularized=True)
            for j in range(1, int(rate + 12 * mp.sqrt(rate)) + 30)
        )
        return mp.exp(-rate) + mp.fsum(terms)

    def transform(s):
        return mp.exp(_cumulants(-s, mu, phi, p)) / s

    return mp.invertlaplace(transform, y, method="dehoog", degree=28)


# Both are for the body of the distribution, where neither is tiny.
cdf = exactly(_cdf)
sf = exactly(lambda *row: 1 - _cdf(*row))
