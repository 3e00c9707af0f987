"""Simulated policies, and the comparison of two fits."""

import numpy as np
import pandas as pd
from support import assert_close

import cytweedie as tw

FORMULA = "y ~ x + zone"


def policies(n=600, p=1.5, phi=1.5, seed=0):
    """Columns y, x, zone and kind, with weights w, frequencies f and an offset o to try."""
    rng = np.random.default_rng(seed)
    x, zone = rng.uniform(0, 2, n), rng.integers(0, 4, n)
    return pd.DataFrame(
        {
            "y": tw.rvs(np.exp(0.4 * x + 0.2 * zone), phi, p, rng=rng),
            "x": x,
            "zone": np.array(list("abcd"))[zone],
            "kind": rng.choice(["u", "v"], n),
            "w": rng.uniform(0.5, 2, n),
            "f": rng.integers(1, 4, n),
            "o": rng.uniform(0, 0.3, n),
        }
    )


def dummies(data):
    """The columns of FORMULA, without the intercept."""
    return np.column_stack([data["x"], *(data["zone"] == level for level in "bcd")]).astype(float)


def with_intercept(X):
    return np.column_stack([np.ones(len(X)), X])


def assert_same_fit(actual, expected, tolerance=1e-7, figures=("coef", "coef_se"), criteria=True):
    __tracebackhide__ = True
    figures = ("aic", "bic", *figures) if criteria else figures
    for name in ("p", "phi", "pearson_phi", "loglik", "deviance", *figures):
        assert_close(getattr(actual, name), getattr(expected, name), tolerance, figure=name)


def assert_same_profile(actual, expected, tolerance=1e-7, **options):
    __tracebackhide__ = True
    assert_same_fit(actual.fit, expected.fit, tolerance, **options)
    assert_close(list(actual.interval()), list(expected.interval()), tolerance)
    errors = [(profile.se, profile.robust_se) for profile in (actual, expected)]
    assert_close(*errors, 1e-5, floor=0)
