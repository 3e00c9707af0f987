"""The tabulated quantities from their textbook definitions. Each takes balls and gives a list."""

import compound
import stable
from flint import arb
from numerics import gradient_and_hessian, to_double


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


def evaluate(quantity, inputs):
    """The doubles nearest to `quantity`, with each input taken as exact."""
    return [to_double(value) for value in quantity(*(arb(float(x)) for x in inputs))]
