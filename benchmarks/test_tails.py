"""The cdf, quantiles, sampling and risk measures, with mu varying by row."""

import numpy as np

import cytweedie as tw

from .comparison import Contender, compare, costs_at_most, faster
from .peers import pypi_tweedie
from .workloads import on, ours, workload

ROWS = 100_000
MODERATE = workload("moderate")


def probabilities(rows):
    return np.random.default_rng(1).random(rows), *MODERATE(rows)[1:]


def our_rvs():
    rng = np.random.default_rng(2)
    return lambda y, mu, phi, p: tw.rvs(mu, phi, p, rng=rng)


def pypi_rvs():
    from tweedie import tweedie

    rng = np.random.default_rng(2)
    return lambda y, mu, phi, p: tweedie.rvs(p, mu, phi, size=len(mu), random_state=rng)


test_tails = compare(
    {
        "cdf": [
            Contender("cytweedie", on(MODERATE, ours("cdf")), ROWS, faster(60)),
            Contender("PyPI tweedie", on(MODERATE, lambda: pypi_tweedie("cdf")), ROWS),
        ],
        "ppf": [
            Contender("cytweedie", on(probabilities, ours("ppf")), ROWS, faster(1000)),
            Contender("PyPI tweedie", on(probabilities, lambda: pypi_tweedie("ppf")), 100),
        ],
        "rvs": [
            Contender("cytweedie", on(MODERATE, our_rvs), ROWS, faster(3)),
            Contender("PyPI tweedie", on(MODERATE, pypi_rvs), ROWS),
        ],
    }
)


def amounts(name):
    """Rows with phi by row too, and with no zeros, which cost the cdf next to nothing."""

    def make(rows):
        y, mu, phi, p = workload(name)(rows)
        return np.where(y > 0, y, mu), mu, phi * np.random.default_rng(3).lognormal(0, 0.5, rows), p

    return make


def against_the_cdf(measure, name):
    rows = amounts(name)
    arguments = (lambda n: (0.99, *rows(n)[1:])) if measure == "tail_mean" else rows
    return [
        Contender("cytweedie", on(arguments, ours(measure)), ROWS, costs_at_most(3)),
        Contender("our cdf", on(rows, ours("cdf")), ROWS),
    ]


test_risk = compare(
    {
        f"{measure}, {name}": against_the_cdf(measure, name)
        for measure in ("limited_mean", "stop_loss", "tail_mean", "crps")
        for name in ("moderate", "tight")
    }
)
