"""Each adapter beside what it replaces, at 100 rows and at a million."""

import functools
import importlib

import numpy as np

import cytweedie as tw

from .comparison import NO_GOAL, Contender, compare, faster
from .workloads import MILLION, on, workload

FEW = 100
FEATURES = 10
# PyPI tweedie holds rows x terms in memory, so it gets fewer rows and is compared by row.
MOST_FOR_PYPI = 20_000
# Tight enough that both of scikit-learn's solvers give coefficients to about 1e-6 or better.
TOLERANCE = 1e-8


def named(module, name):
    return getattr(importlib.import_module(module), name)


def logpdf(module):
    law = named(module, "tweedie")
    return lambda y, mu, phi, p: law.logpdf(y, p, mu, phi)


def metric(name, module):
    function = named(module, name)
    return lambda y, mu, phi, p: function(y, mu, power=p)


def loglike(module):
    family = named(module, "Tweedie")
    return lambda y, mu, phi, p: family(var_power=p).loglike(y, mu, scale=phi)


def booster_metric(library):
    make = named(f"cytweedie.compat.{library}", "metric")
    return lambda y, mu, phi, p: make(p, phi)(y, mu)


def call(label, load, argument, rows, goal=None):
    return Contender(label, on(workload("moderate"), functools.partial(load, argument)), rows, goal)


def regression(label, module, rows, goal=None, **options):
    def prepare(rows):
        rng = np.random.default_rng(0)
        X = rng.normal(size=(rows, FEATURES))
        y = tw.rvs(np.exp(1 + X @ np.linspace(-0.3, 0.3, FEATURES)), 1, 1.5, rng=rng)
        model = named(module, "TweedieRegressor")(power=1.5, alpha=1e-3, **options)
        return lambda: (model.fit(X, y), X, y)

    def gradient(fit):
        """Of the penalised objective: the accuracy that each contender reached."""
        model, X, y = fit()
        mu = model.predict(X)
        slope = X.T @ ((mu - y) * mu ** (1 - model.power)) / len(y) + model.alpha * model.coef_
        return f"gradient {np.abs(slope).max():.0e}"

    return Contender(label, prepare, rows, goal, note=gradient)


def comparisons(rows):
    def goal(times):
        return faster(times if rows == MILLION else 1)

    yield (
        "scipy logpdf",
        [
            call("cytweedie", logpdf, "cytweedie.compat.scipy", rows, goal(50)),
            call("tweedie", logpdf, "tweedie", min(rows, MOST_FOR_PYPI)),
        ],
    )
    for name in ("mean_tweedie_deviance", "d2_tweedie_score"):
        load = functools.partial(metric, name)
        ours = call("cytweedie", load, "cytweedie.compat.sklearn", rows, goal(5))
        yield name, [ours, call("sklearn", load, "sklearn.metrics", rows)]
    yield (
        "TweedieRegressor.fit",
        [
            regression("cytweedie", "cytweedie.compat.sklearn", rows, goal(3)),
            *(
                regression(
                    f"sklearn {solver}", "sklearn.linear_model", rows, solver=solver, tol=TOLERANCE
                )
                for solver in ("lbfgs", "newton-cholesky")
            ),
        ],
    )
    yield (
        "statsmodels loglike",
        [
            call("cytweedie", loglike, "cytweedie.compat.statsmodels", rows, goal(20)),
            call("statsmodels", loglike, "statsmodels.genmod.families", rows),
        ],
    )
    # The boosters have no exact metric to replace; a user would otherwise call statsmodels.
    yield (
        "booster metric",
        [
            call("cytweedie lightgbm", booster_metric, "lightgbm", rows, NO_GOAL),
            call("cytweedie xgboost", booster_metric, "xgboost", rows, NO_GOAL),
            call("statsmodels", loglike, "statsmodels.genmod.families", min(rows, MOST_FOR_PYPI)),
        ],
    )


test_adapters = compare(
    {
        f"{title}, {rows:,} rows": contenders
        for rows in (FEW, MILLION)
        for title, contenders in comparisons(rows)
    }
)
