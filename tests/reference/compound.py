"""1 < p < 2: a Poisson number of gamma jumps, summed over that number."""

from flint import arb
from numerics import integrate, sum_around_peak


def _parameters(mu, phi, p):
    """The Poisson rate, and the shape and scale of one jump."""
    return mu ** (2 - p) / (phi * (2 - p)), (2 - p) / (p - 1), phi * (p - 1) * mu ** (p - 1)


def _mix(given_count, rate, y, phi, p):
    """Sum P(N = j) `given_count(j)` over j >= 1."""
    log_rate = rate.log()
    peak = y ** (2 - p) / (phi * (2 - p))
    return sum_around_peak(
        lambda j: (j * log_rate - rate - arb(j + 1).lgamma()).exp() * given_count(j),
        peak,
        (peak * (p - 1)).sqrt(),
    )


def _gamma_density(shape):
    log_normaliser = shape.lgamma()
    return lambda z: ((shape - 1) * z.log() - z - log_normaliser).exp()


def gamma_tail(shape, z, upper):
    """The regularised incomplete gamma function. Arb's own takes minutes at some arguments."""
    density = _gamma_density(shape)
    if shape < 500 and z < shape + 10 * shape.sqrt() + 50:
        # DLMF 8.7.1, to enough digits for the complement, which is above 1e-50 here.
        term = lower = density(z) * z / shape
        while term > lower * 1e-100:
            shape += 1
            term *= z / shape
            lower += term
        return 1 - lower if upper else lower
    # Integrate away from the mean until the density has fallen by e^-120.
    length = (z if z > shape else -z) / (abs(z - shape) + shape.sqrt())
    while density(z + length) > density(z) * arb(-120).exp():
        length *= 1.5
    outer = abs(integrate(density, z, z + length, tolerance=1e-24))
    return outer if (z > shape) == upper else 1 - outer


def logpdf(y, mu, phi, p):
    rate, shape, scale = _parameters(mu, phi, p)
    if y == 0:
        return -rate
    return (_mix(lambda j: _gamma_density(j * shape)(y / scale), rate, y, phi, p) / scale).log()


def outer_tail(y, mu, phi, p):
    """P(Y > y) if y is above the mean, and otherwise P(Y <= y)."""
    rate, shape, scale = _parameters(mu, phi, p)
    if y == 0:
        return (-rate).exp()
    upper = y > mu
    jumps = _mix(lambda j: gamma_tail(j * shape, y / scale, upper), rate, y, phi, p)
    return jumps if upper else jumps + (-rate).exp()


def outer_excess(y, mu, phi, p):
    """E max(Y - y, 0) if y is above the mean, and otherwise E max(y - Y, 0)."""
    rate, shape, scale = _parameters(mu, phi, p)
    if y == 0:
        return arb(0)
    upper = y > mu
    jumps = scale * _mix(lambda j: gamma_excess(j * shape, y / scale, upper), rate, y, phi, p)
    return jumps if upper else jumps + y * (-rate).exp()


def gamma_excess(shape, z, upper):
    """From E[G; G > z] = shape Q(shape + 1, z), and DLMF 8.8.6."""
    gap = shape - z if upper else z - shape
    return gap * gamma_tail(shape, z, upper) + z * _gamma_density(shape)(z)
