"""What the corrections of p cost, beside the profile of the same rows that needs none."""

import functools

import numpy as np

import cytweedie as tw

from .comparison import NO_GOAL, Contender, compare, costs_at_most


def counts(kind, p, is_rounded, rows):
    """Four covariates and an exposure, as an offset, as a weight, or as that of rounded totals."""
    rng = np.random.default_rng(rows)
    X, exposure = rng.normal(size=(rows, 4)), rng.uniform(0.1, 2, rows)
    mu = np.exp(1 + X @ [0.5, -0.3, 0.2, 0])
    record = np.rint if is_rounded else np.asarray
    if kind == "an offset":
        y, options = record(tw.rvs(mu * exposure, 1.5, p, rng=rng)), {"offset": np.log(exposure)}
    else:
        unit = exposure if kind == "totals over exposure" else 1
        y = record(unit * tw.rvs(mu, 1.5 / exposure, p, rng=rng)) / unit
        options = {"weights": exposure}
    assert bool(tw.GLM(X, y, **options).profile(progress=False).resolution) == is_rounded
    return lambda: tw.GLM(X, y, **options).profile(progress=False).interval(0.95)


test_counts = compare(
    {
        f"profile of {rows:,} counts with {kind}, p = {p}": [
            Contender("counts", functools.partial(counts, kind, p, True), rows, goal),
            Contender("unrounded", functools.partial(counts, kind, p, False), rows),
        ]
        for rows in (5000, 200_000)
        for kind, p, goal in [
            ("an offset", 1.5, costs_at_most(20)),
            ("weights", 1.5, costs_at_most(20)),
            ("totals over exposure", 1.5, costs_at_most(20)),
            ("weights", 1.2, NO_GOAL),
            ("weights", 1.8, NO_GOAL),
        ]
    }
)
