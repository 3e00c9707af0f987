"""The log-density on large and small calls, and what its extensions cost."""

import functools

import numpy as np

from .comparison import NO_GOAL, Contender, compare, costs_at_most, faster
from .peers import logpdf_peers
from .workloads import MILLION, WORKLOADS, draw, on, ours, workload

MODERATE = workload("moderate")
# Peers that are slow elsewhere, but quick enough on these workloads to take every row.
QUICK_PEERS = {"sparse": ["glum", "statsmodels"], "tight": ["statsmodels"]}


def large_call(name):
    rows, goal = workload(name), faster(20 if name == "sparse" else 80)
    return [
        Contender("exact", on(rows, ours("logpdf")), MILLION, goal),
        Contender("series", on(rows, ours("logpdf", method="series")), MILLION, faster(2)),
        *logpdf_peers(rows, MILLION, uncapped=QUICK_PEERS.get(name, ())),
    ]


test_large_calls = compare({f"logpdf, {name}": large_call(name) for name in WORKLOADS})

test_small_calls = compare(
    {
        f"logpdf, calls of {rows:,}": [
            Contender("exact", on(MODERATE, ours("logpdf")), rows, faster(goal)),
            *logpdf_peers(MODERATE, rows),
        ]
        for rows, goal in [(1, 5), (100, 20), (10_000, 10)]
    }
)


def p_by_row(low, high, rows):
    return draw(np.random.default_rng(1).uniform(low, high, rows), 1.0, rows)


def against_a_shared_p(low, high):
    by_row = functools.partial(p_by_row, low, high)
    shared = functools.partial(draw, (low + high) / 2, 1.0)
    return [
        Contender("p by row", on(by_row, ours("logpdf")), MILLION, costs_at_most(4)),
        Contender("a shared p", on(shared, ours("logpdf")), MILLION),
    ]


test_p_by_row = compare(
    {
        f"logpdf, p from {low} to {high}": against_a_shared_p(low, high)
        for low, high in [(1.1, 1.99), (1.1, 1.2), (1.4, 1.6), (1.9, 1.99)]
    }
)


def floor(rows):
    _, mu, _, _ = MODERATE(rows)
    out = np.empty(rows)
    return lambda: (np.exp(mu, out=out), np.log(mu, out=out), np.log(mu, out=out))


def into_one_array(rows):
    return on(MODERATE, ours("logpdf", out=np.empty(rows)))(rows)


test_costs = compare(
    {
        "logpdf above p = 2": [
            Contender(
                "p = 2.5",
                on(functools.partial(draw, 2.5, 1.0), ours("logpdf")),
                MILLION,
                costs_at_most(1.5),
            ),
            Contender("p = 1.5", on(MODERATE, ours("logpdf")), MILLION),
        ],
        "loglik with its derivatives": [
            Contender(
                "derivatives", on(MODERATE, ours("loglik_derivatives")), MILLION, costs_at_most(3)
            ),
            Contender("loglik", on(MODERATE, ours("loglik")), MILLION),
        ],
        "logpdf_derivatives, which writes 13 numbers a row": [
            Contender("derivatives", on(MODERATE, ours("logpdf_derivatives")), MILLION, NO_GOAL),
            Contender("logpdf", on(MODERATE, ours("logpdf")), MILLION),
        ],
        "logpdf_gradient": [
            Contender("gradient", on(MODERATE, ours("logpdf_gradient")), MILLION, NO_GOAL),
            Contender("logpdf", on(MODERATE, ours("logpdf")), MILLION),
        ],
        "the floor: one exp and two log a row in numpy, which uses one thread": [
            Contender("logpdf, out=", into_one_array, MILLION, NO_GOAL),
            Contender("numpy", floor, MILLION),
        ],
    }
)
