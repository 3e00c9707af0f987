"""The tabulated quantities from their textbook definitions. Each takes balls and gives a list."""

import itertools

import compound
import stable
from flint import acb, arb
from numerics import floor, gradient_and_hessian, integrate, to_double


def deviance(y, mu, p):
    if p == 0:
        return [(y - mu) ** 2]
    if p == 1:
        return [2 * ((y * (y / mu).log() if y > 0 else 0) - y + mu)]
    if p == 2:
        return [2 * ((mu / y).log() + y / mu - 1)]
    saturated = y ** (2 - p) / ((1 - p) * (2 - p)) if y > 0 else 0
    return [2 * (saturated - y * mu ** (1 - p) / (1 - p) + mu ** (2 - p) / (2 - p))]


def logpdf(y, mu, phi, p):
    if p == 2:
        z = y / (mu * phi)
        return [z.log() / phi - z - y.log() - (1 / phi).lgamma()]
    return [(compound if p < 2 else stable).logpdf(y, mu, phi, p)]


def derivatives(y, mu, phi, p):
    def moved(log_mu, log_phi, power):
        return logpdf(y, mu * log_mu.exp(), phi * log_phi.exp(), p + power)[0]

    return gradient_and_hessian(moved, 3)


def tails(y, mu, phi, p):
    outer = (compound if p < 2 else stable).outer_tail(y, mu, phi, p)
    logs = [outer.log(), (-outer).log1p()]
    return logs[::-1] if y > mu else logs


def _sf_and_stop_loss(y, mu, phi, p):
    if p == 0:
        z = (y - mu) / (2 * phi).sqrt()
        sf = z.erfc() / 2
        return sf, (mu - y) * sf + (phi / (2 * arb.pi())).sqrt() * (-z * z).exp()
    if p == 1:  # E[N; N >= k] = rate P(N >= k - 1), and P(N >= k) is a gamma's lower tail
        k = floor(y / phi) + 1
        sf, before = (compound.gamma_tail(arb(j), mu / phi, False) if j else 1 for j in (k, k - 1))
        return sf, mu * before - y * sf
    if p == 2:
        shape, z = 1 / phi, y / (mu * phi)
        return compound.gamma_tail(shape, z, True), mu * phi * compound.gamma_excess(shape, z, True)
    family = compound if p < 2 else stable
    tail, excess = family.outer_tail(y, mu, phi, p), family.outer_excess(y, mu, phi, p)
    return (tail, excess) if y > mu else (1 - tail, excess + mu - y)


def half_mean_difference(mu, phi, p):
    """E|Y - Y'| / 2, which is the integral of (1 - |cf(v)|^2) / (pi v^2) over v > 0."""
    if p == 0:
        return (phi / arb.pi()).sqrt()
    if p == 1:
        return mu * sum((2 * mu / phi).bessel_i(order, scaled=True) for order in (0, 1))
    if p == 2:
        return mu * ((1 / phi + 0.5).lgamma() - (1 / phi + 1).lgamma()).exp() / arb.pi().sqrt()
    x, shape = phi * mu ** (p - 2), (2 - p) / (p - 1)

    def integrand(log_v):  # with v in units of 1 / (mu x (p - 1))
        log_cf = (acb(1, -log_v.exp()) ** -shape - 1) / (x * (2 - p))
        return -(2 * log_cf.real).expm1() / log_v.exp()

    # Near p = 1 the cf oscillates, until cos(angle)^shape is below e^-60. Cut at each half period.
    angles = (k * arb.pi() / shape for k in range(1, floor(shape / 2)))
    cuts = [u.tan().log() for u in itertools.takewhile(lambda u: u.cos() ** shape > 1e-26, angles)]
    width = (x.sqrt() * (p - 1)).log()
    cuts = [min(width, 0) - 90, *cuts, max(2 * width, 0) + 90]
    total = sum(integrate(integrand, *ends, tolerance=1e-32) for ends in itertools.pairwise(cuts))
    return mu * x * (p - 1) * total / arb.pi()


def risk(y, mu, phi, p):
    """The limited mean, stop-loss and CRPS at y; then q, the cdf there, and the tail mean at q.

    Rounding q moves its quantile away from y. The tail mean feels the square of that, or all of it
    where the cdf has steps. So q is replaced by 0 where 1 - q has too few digits.
    """
    sf, stop_loss = _sf_and_stop_loss(y, mu, phi, p)
    crps = 2 * stop_loss + y - mu - half_mean_difference(mu, phi, p)
    q = arb(float(1 - sf))
    usable = sf > (1e-4 if 1 <= p < 1.2 else 1e-9) and q > 1e-30
    return [
        mu - stop_loss,
        stop_loss,
        crps,
        *([q, y + stop_loss / (1 - q)] if usable else [arb(0), mu]),
    ]


def evaluate(quantity, inputs):
    """The doubles nearest to `quantity`, with each input taken as exact."""
    return [to_double(value) for value in quantity(*(arb(float(x)) for x in inputs))]
