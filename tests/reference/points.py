"""Where the tables are evaluated. Each function yields the inputs of one table.

A table has few powers and many rows at each, so that it can test calls with a single p.
Throughout, x = phi y^(p-2), and the series' largest term is at m = 1 / (x |2-p|).
"""

import numpy as np
from scipy import optimize


def _decades(rng, low, high):
    return 10 ** rng.uniform(low, high)


def _spread(rng, low, high, count):
    """One draw from each of `count` equal parts of a range of decades."""
    return 10 ** (low + (high - low) * (np.arange(count) + rng.random(count)) / count)


def _magnitude(rng, p):
    """A response or a mean whose p-th power stays well inside the double range."""
    return _decades(rng, -6, 8) ** min(1, 10 / max(p, 1))


def _density_row(rng, x, p):
    """A row at this x, with y a few standard deviations from mu or, one time in six, far away."""
    y = _magnitude(rng, p)
    spread = 1.0 if rng.random() < 1 / 6 else min(1.0, np.sqrt(x))
    return y, y * np.exp(rng.normal(0, 2.5) * min(spread, 3 / (p - 1))), x * y ** (2 - p), p


def deviance(rng):
    near = [1 + 1e-9, 1 + 3e-5, 2 - 1e-9, 2 + 1e-9, 2 - 2e-4, 2 + 5e-3]
    for p in [-3.2, -1.5, -1e-7, 0, 1, 2, *near, 1.007, 1.13, 1.5, 1.77, 2.31, 3, 4.4, 5, 12]:
        sizes = [*_spread(rng, -15, -1, 8), *_spread(rng, -1, np.log10(15), 12)]
        for size in sizes:
            mu = _magnitude(rng, p)
            yield mu * np.exp(size * rng.choice([-1, 1])), mu, p
        if p < 2:
            yield 0, _magnitude(rng, p), p
        if p <= 0:
            for ratio in _spread(rng, -6, 6, 4):
                mu = _magnitude(rng, p)
                yield -ratio * mu, mu, p


def logpdf(rng):
    powers = [1.001, 1.004, 1.02, 1.08, 1.17, 1.29, 1.42, 1.5, 1.61, 1.74, 1.86, 1.9, 1.97]
    for p in [*powers, 1.996, 2 - 1e-4, 2 - 1e-6, 2 - 1e-9]:
        peaks = [*_spread(rng, -8, 14, 16), *_spread(rng, -1, 3, 12)]
        for x in [*(1 / (m * (2 - p)) for m in peaks), *_spread(rng, -3, 0, 16)]:
            yield _density_row(rng, x, p)
        yield 0, *_density_row(rng, _decades(rng, -2, 2), p)[1:]


def logpdf_p_above_2(rng):
    for p in [2 + 1e-9, 2 + 1e-6, 2.0004, 2.01, 2.07, 2.25, 2.5, 2.8, 3, 3.6, 4.7, 7.1, 10]:
        for x in [*_spread(rng, -10, 30, 16), *_spread(rng, -4, 4, 18)]:
            yield _density_row(rng, x, p)
    for p in [23, 100]:
        for x in [*_spread(rng, -10, 30, 8), *_spread(rng, -6, 0, 8)]:
            yield _density_row(rng, x, p)


def derivatives(rng):
    for p in [1.01, 1.03, 1.11, 1.27, 1.5, 1.58, 1.72, 1.88, 1.97]:
        peaks = [*_spread(rng, -4, 8, 12), *_spread(rng, -0.5, 2.5, 12)]
        for m in peaks:
            yield _density_row(rng, 1 / (m * (2 - p)), p)
        yield 0, *_density_row(rng, _decades(rng, -2, 2), p)[1:]


def derivatives_near_2(rng):
    for p in [1.995, 2 - 3e-4, 2 - 1e-5, 2 - 1e-7, 2 - 1e-9, 2, 2 + 1e-9, 2 + 1e-5, 2.003]:
        for x in _spread(rng, -4, 3, 12):
            yield _density_row(rng, x, p)


def derivatives_p_above_2(rng):
    for p in [2.02, 2.15, 2.5, 3, 4.1, 6.5, 10]:
        for x in [*_spread(rng, -6, 8, 8), *_spread(rng, -3, 1, 7)]:
            yield _density_row(rng, x, p)


def _tail_row(rng, x_at_mean, p, farthest=1.8):
    """A row whose tail probability is about that of a normal deviate of up to 10^farthest."""
    mu = _magnitude(rng, p)
    deviate = _decades(rng, 0.7, farthest) if rng.random() < 0.4 else _decades(rng, -1.5, 0.7)
    side = rng.choice([-1, 1])

    def excess(t):  # of the scaled deviance at y = mu e^t
        half = (np.expm1((2 - p) * t) / (2 - p) - np.expm1(t)) / (1 - p)
        return 2 * half / x_at_mean - deviate**2

    limit = side * min(60, 300 / p)
    # Below p = 2 the atom bounds the deviance on the left, so that there may be no root.
    t = optimize.brentq(excess, 0, limit) if excess(limit) > 0 else limit * rng.random() ** 2
    return mu * np.exp(t), mu, x_at_mean * mu ** (2 - p), p


def tails(rng):
    for p in [1.01, 1.06, 1.19, 1.35, 1.5, 1.64, 1.81, 1.93, 1.99, 1.999]:
        for rate in [*_spread(rng, -10, -2, 5), *_spread(rng, -2, 3.5, 22)]:
            yield _tail_row(rng, 1 / (rate * (2 - p)), p)
        yield 0, *_tail_row(rng, _decades(rng, -2, 2), p)[1:]


def tails_narrow(rng):
    for p in [1.02, 1.24, 1.5, 1.69, 1.85, 1.97, 1.999]:
        for rate in _spread(rng, 3.5, 8 if p < 1.5 else 12, 14):
            yield _tail_row(rng, 1 / (rate * (2 - p)), p)


def tails_p_above_2(rng):
    for p in [2 + 1e-9, 2.0001, 2.01, 2.12, 2.5, 3, 3.7, 5.5, 10, 40]:
        for x in [*_spread(rng, -10, 10, 10), *_spread(rng, -3, 2, 12)]:
            yield _tail_row(rng, x, p)


def _risk_row(rng, x_at_mean, p):
    """As far into the tail as a double reaches or, for skewed laws, often far below one jump."""
    y, mu, phi, p = _tail_row(rng, x_at_mean, p, farthest=1.53)
    if x_at_mean > 10 and rng.random() < 0.6:
        y = mu * x_at_mean ** (rng.uniform(-1, 0.8) / max(p - 2, 1))
    return y, mu, phi, p


def risk(rng):
    for p, most in [(1.0001, 3), (1.002, 4), (1.01, 5), (1.06, 9), (1.19, 10), (1.35, 10)]:
        for rate in [*_spread(rng, -10, -1, 4), *_spread(rng, -1, 2, 7), *_spread(rng, 2, most, 3)]:
            yield _risk_row(rng, 1 / (rate * (2 - p)), p)
    for p in [1.5, 1.64, 1.74, 1.76, 1.87, 1.99, 2 - 1e-6]:
        for x in [*_spread(rng, -12, -2, 3), *_spread(rng, -2, 2, 7), *_spread(rng, 2, 12, 7)]:
            yield _risk_row(rng, x, p)
        yield 0, *_tail_row(rng, _decades(rng, -1, 8), p)[1:]


def risk_p_above_2(rng):
    for p in [2 + 1e-6, 2.01, 2.2, 2.6, 3, 3.3, 4.5, 10, 60, 1000]:
        for x in [*_spread(rng, -12, -3, 3), *_spread(rng, -3, 2, 5), *_spread(rng, 2, 14, 7)]:
            yield _risk_row(rng, x, p)


def risk_special_powers(rng):
    for z in [*rng.uniform(-36, 36, 12), *rng.uniform(-7, 7, 12)]:
        mu, deviation = _decades(rng, -6, 8) * rng.choice([-1, 1]), _decades(rng, -3, 6)
        yield mu + z * deviation, mu, deviation**2, 0
    for x in [*_spread(rng, -18, -3, 30), *_spread(rng, -3, 1, 20), *_spread(rng, 1, 10, 10)]:
        yield *_risk_row(rng, x, 1 + 1e-4)[:3], 1
        yield *_risk_row(rng, x, 2 - 1e-9)[:3], 2
    for rate in _spread(rng, 10, 14, 8):  # where rounding mu / phi would show
        phi = _decades(rng, -3, 3)
        yield phi * (rate - 1.5 * np.sqrt(rate)), phi * rate, phi, 1
