"""Simulated rows, and calls on them that never see the same p twice running."""

import functools
import itertools

import numpy as np

import cytweedie as tw

MILLION = 1_000_000

# name: (p, phi)
WORKLOADS = {
    "sparse": (1.5, 40.0),
    "moderate": (1.5, 1.0),
    "tight": (1.5, 0.01),
    "near Poisson": (1.05, 1.0),
    "near gamma": (1.95, 1.0),
}


def draw(p, phi, rows):
    """(y, mu, phi, p), with log mu normal and y drawn from the model."""
    rng = np.random.default_rng(0)
    mu = np.exp(rng.normal(1, 0.5, rows))
    return tw.rvs(mu, phi, p, rng=rng), mu, phi, p


def workload(name):
    """A function from a number of rows to (y, mu, phi, p)."""
    return functools.partial(draw, *WORKLOADS[name])


def on(make_rows, load):
    """A contender's `prepare`: call the function `load()` on `make_rows(rows)`.

    Each call moves p a little, as a search over p does, so that no table for one p is reused.
    The atlas for every p is built by the untimed first call, as it is once in any process.
    """

    def prepare(rows):
        function = load()
        y, mu, phi, p = make_rows(rows)
        shifts = itertools.count(0.0, 1e-10)
        return lambda: function(y, mu, phi, p + next(shifts))

    return prepare


def ours(name, **options):
    """A loader of one of our functions of (y, mu, phi, p)."""
    return lambda: functools.partial(getattr(tw, name), **options)
