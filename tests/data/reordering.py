"""Generated tables that go through the same steps on Dask and in pandas, and their comparison."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import cytweedie as tw

P = 1.5


def table(seed, n=1200):
    """`id` is unique, and `k` has ties."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"id": rng.permutation(n), "k": rng.integers(40, size=n)})
    frame = frame.assign(x=rng.normal(size=n), w=rng.uniform(0.5, 2, n))
    frame["g"] = rng.choice(list("abc"), n)
    frame["mu"] = np.exp(0.5 * frame.x + 0.4 * (frame.g == "b"))
    return frame.assign(y=tw.rvs(frame.mu, 2 / frame.w, P, rng=rng))


def _merge(data):
    other = pd.DataFrame({"k": np.arange(3, 40), f"extra{len(data.columns)}": 1.0})
    return data.merge(other if _in_memory(data) else dd.from_pandas(other, 3), on="k")


def _set_index(data):
    return data.assign(key=data.k).set_index("key")


def _in_memory(data):
    return isinstance(data, pd.DataFrame)


STEPS = {
    "merge": _merge,
    "shuffle": lambda data: data if _in_memory(data) else data.shuffle("k"),
    "sort": lambda data: data.sort_values("k"),
    "set_index": _set_index,
    "filter": lambda data: data[data.x * data.w > -1],
    "more": lambda data: data if _in_memory(data) else data.repartition(npartitions=5),
    "fewer": lambda data: data if _in_memory(data) else data.repartition(npartitions=2),
    "categorize": lambda data: data if _in_memory(data) else data.categorize(["g"]),
}


def prepared(seed, steps, folder=None):
    """The table after the steps, in memory and on Dask, where it is read from `folder` if given."""
    frame = table(seed)
    lazy = dd.from_pandas(frame, npartitions=4)
    if folder is not None:
        lazy.to_parquet(folder, compute_kwargs={"scheduler": "sync"})
        lazy = dd.read_parquet(folder)
    for step in steps:
        frame, lazy = STEPS[step](frame), STEPS[step](lazy)
    return frame, lazy


def random_steps(seed):
    rng = np.random.default_rng(seed)
    return [str(step) for step in rng.choice(list(STEPS), rng.integers(2, 4), replace=False)]


def assert_same_sums(frame, lazy):
    fit = tw.GLM.from_formula("y ~ x + g", frame).fit(P)
    for total in (
        lambda d: tw.deviance(d.y, d.mu, P, weights=np.sqrt(d.w)),
        lambda d: tw.loglik(d[["y"]], d.y.mean(), 2 / d.w, P),
        lambda d: tw.deviance(d.y, 1.1 * fit.predict(d) + 0.1, P),
        lambda d: tw.deviance(d.y.values, np.sqrt(fit.predict(d)), P),
        lambda d: tw.loglik_derivatives(d.y, d.mu, 2, P, frequencies=d.w).hessian,
        lambda d: np.asarray(tw.logpdf(d.y, d.mu, 2, [[1.3], [1.6]]).sum(axis=1)),
        lambda d: tw.deviance(tw.unit_deviance(d.y, d.mu, P), d.w, P),
    ):
        assert_allclose(total(lazy), total(frame), rtol=1e-11)


def assert_same_rows(frame, lazy):
    """Each result is compared beside the `id` of its row."""
    fit = tw.GLM.from_formula("y ~ x + g", frame).fit(P)
    for by_row in (
        lambda d: fit.predict(d),
        lambda d: fit.predict_interval(d)[1],
        lambda d: fit.residuals(d[["x", "g"]], d.y, weights=d.w),
        lambda d: tw.logpdf(d.y, fit.predict(d), 2 / d.w, P),
    ):
        result, expected = by_row(lazy), by_row(frame)[np.argsort(frame.id.to_numpy())]
        if isinstance(result, dd.Series):
            rows = lazy.assign(result=result)[["id", "result"]].compute()
        else:
            rows = lazy.compute().assign(result=result.compute())
        assert_allclose(rows.sort_values("id").result, expected, rtol=1e-10, atol=1e-12)


def assert_same_fit(frame, lazy):
    fit, expected = (tw.GLM(d[["x", "g"]], d.y.values, weights=d.w).fit(P) for d in (lazy, frame))
    assert_allclose(fit.coef, expected.coef, atol=1e-7)
    assert fit.phi == pytest.approx(expected.phi, rel=1e-7)


def assert_same_profiles(frame, lazy):
    expected = tw.GLM.from_formula("y ~ center(x) + g", frame, weights="w").profile()
    profile = tw.GLM.from_formula("y ~ center(x) + g", lazy, weights=lazy.w).profile()
    assert profile.p == pytest.approx(expected.p, abs=1e-6)
    assert profile.loglik == pytest.approx(expected.loglik, rel=1e-10)
    held = [tw.profile_power(d.y, expected.fit.predict(d), weights=d.w) for d in (lazy, frame)]
    assert held[0].p == pytest.approx(held[1].p, abs=1e-6)
