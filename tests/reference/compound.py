"""1 < p < 2: a Poisson number of gamma jumps, summed over that number."""

from flint import arb, ctx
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


def _gamma_tail(shape, z, upper):
    """The regularised incomplete gamma function."""
    if shape < 3000:
        function = z.mid().gamma_upper if upper else z.mid().gamma_lower
        for doublings in range(8):
            with ctx.workprec(ctx.prec << doublings):
                value = function(shape.mid(), regularized=1)
            if value.rel_accuracy_bits() > 200:
                return value
        raise ArithmeticError(f"no incomplete gamma function at {shape}, {z}")
    # Arb's series are slow at large shapes. Integrate away from the mode until the density, whose
    # log is concave, has fallen by e^-120.
    density, above = _gamma_density(shape), z > shape - 1
    length = z / (abs(z - shape) + shape.sqrt())
    while density(end := z + length if above else z - length) > density(z) * arb(-120).exp():
        length *= 1.5
    value = abs(integrate(density, z, end, tolerance=1e-24))
    return value if above == upper else 1 - value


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
    jumps = _mix(lambda j: _gamma_tail(j * shape, y / scale, upper), rate, y, phi, p)
    return jumps if upper else jumps + (-rate).exp()
