"""The public functions and typical inputs, for tests that apply to all of them alike."""

import functools

import numpy as np
import pytest

import cytweedie as tw

DENSITIES = ["logpdf", "pdf", "saddlepoint_error"]
TAILS = ["cdf", "sf", "logcdf", "logsf"]
QUANTILES = ["ppf", "isf"]
RISKS = ["limited_mean", "stop_loss", "tail_mean", "crps"]
ELEMENTWISE = ["unit_deviance", *DENSITIES, *TAILS, *QUANTILES, *RISKS]
SUMS = ["deviance", "loglik"]

each = functools.partial(pytest.mark.parametrize, "name")


def call(name, y, mu, phi, p, **options):
    """Call any function with the same four arguments; for a quantile, `y` is the probability."""
    arguments = (y, mu, p) if "deviance" in name else (y, mu, phi, p)
    return getattr(tw, name)(*arguments, **options)


def ordinary(size, *, zeros=0.0):
    """Unremarkable y, mu and phi. Every y is below 1, so that it serves as a probability too."""
    rng = np.random.default_rng(size)
    y = rng.uniform(0.02, 0.98, size) * (rng.random(size) >= zeros)
    return y, rng.uniform(0.2, 1.5, size), rng.uniform(0.1, 1.0, size)


def flat_derivatives(y, mu, phi, p):
    """The gradient and then the Hessian's upper triangle, along the last axis."""
    _, gradient, hessian = tw.logpdf_derivatives(y, mu, phi, p)
    return np.concatenate([gradient, hessian[..., *np.triu_indices(3)]], axis=-1)


def log_atom(mu, phi, p):
    """log P(Y = 0) for 1 <= p < 2: minus the Poisson rate of the jumps."""
    return -(mu ** (2 - p)) / (phi * (2 - p))
