"""Dask collections on the local scheduler. Expected values: the same rows in memory."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import cytweedie as tw


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"x": rng.normal(size=4000), "w": rng.uniform(0.5, 2, 4000)})
    frame["g"] = rng.choice(list("abc"), 4000)
    frame["mu"] = np.exp(0.5 * frame.x + (frame.g == "b"))
    frame["y"] = tw.rvs(frame.mu, 3 / frame.w, 1.6, rng=rng)
    return frame.sort_values("y", ignore_index=True)  # so the first partitions are all zero


@pytest.fixture(scope="module")
def lazy(frame):
    whole = dd.from_pandas(frame, npartitions=8)
    return dd.concat([whole[whole.y < 0].repartition(npartitions=1), whole])


@pytest.mark.parametrize("name", ["logpdf", "pdf", "cdf", "logsf", "saddlepoint_error"])
def test_element_wise_functions_are_lazy(frame, lazy, name):
    function = getattr(tw, name)
    expected = function(frame.y, frame.mu, 3, 1.6)
    array = da.from_array(frame.y.to_numpy(), chunks=700)
    for y, mu in [(lazy.y, lazy.mu), (array, frame.mu.to_numpy()), (lazy.y, frame.mu)]:
        result = function(y, mu, 3, 1.6)
        assert dask.is_dask_collection(result)
        np.testing.assert_allclose(result.compute(), expected, rtol=1e-11, atol=1e-12)


def test_arrays_broadcast(frame):
    y, p = frame.y.to_numpy()[:, None], np.array([1.2, 1.7])
    result = tw.logpdf_derivatives(da.from_array(y, chunks=900), 2, 3, p)
    for got, expected in zip(result, tw.logpdf_derivatives(y, 2, 3, p), strict=True):
        np.testing.assert_allclose(got.compute(), expected, rtol=1e-9, atol=1e-9)


def test_sums(frame, lazy):
    for data in (lazy, dd.from_pandas(frame, npartitions=1)):
        assert tw.deviance(data.y, data.mu, 1.6, weights=data.w) == pytest.approx(
            tw.deviance(frame.y, frame.mu, 1.6, weights=frame.w), rel=1e-13
        )
        assert tw.loglik(data.y, data.mu, 3, 1.6, frequencies=data.w) == pytest.approx(
            tw.loglik(frame.y, frame.mu, 3, 1.6, frequencies=frame.w), rel=1e-13
        )


def test_random_results_repeat_and_partitions_differ():
    draws = tw.rvs(da.ones(2000, chunks=1000), 1, 1.5, rng=0)
    first = draws.compute()
    np.testing.assert_array_equal(first, draws.compute())
    assert not np.array_equal(first[:1000], first[1000:])


def test_a_bad_row_names_its_partition():
    mu = np.ones(30)
    mu[23] = -1
    with pytest.raises(ValueError, match=r"mu is -1.0 at index 3.*partition 2"):
        tw.loglik(1.0, da.from_array(mu, chunks=10), 1, 1.5)


def test_profile_power(frame, lazy):
    expected = tw.profile_power(frame.y, frame.mu, weights=frame.w)
    assert tw.profile_power(lazy.y, lazy.mu, weights=lazy.w).p == pytest.approx(
        expected.p, abs=1e-7
    )


def test_a_fit_and_its_lazy_predictions(frame, lazy):
    fit = tw.GLM.from_formula("y ~ x + g", lazy, weights="w").fit(1.6, cov="robust")
    expected = tw.GLM.from_formula("y ~ x + g", frame, weights="w").fit(1.6, cov="robust")
    np.testing.assert_allclose(fit.cov, expected.cov, rtol=1e-7)
    assert fit.phi == pytest.approx(expected.phi, rel=1e-8)
    for ask in (
        lambda X: fit.predict(X),
        lambda X: fit.predict_interval(X)[1],
        lambda X: fit.predict_zero(X, weights="w"),
        lambda X: fit.predict_quantile(X, [0.5, 0.9]),
        lambda X: fit.residuals(X, "y", weights="w"),
    ):
        assert dask.is_dask_collection(ask(lazy))
        np.testing.assert_allclose(ask(lazy).compute(), ask(frame), rtol=1e-12)


def test_arrays_as_a_design(frame):
    X, y = frame[["x", "w"]].to_numpy(), frame.y.to_numpy()
    profile = tw.GLM(da.from_array(X, chunks=(600, 1)), da.from_array(y, chunks=900)).profile()
    assert profile.p == pytest.approx(tw.GLM(X, y).profile().p, abs=1e-7)


def test_an_all_zero_level_and_counts(frame):
    counts = frame.assign(y=np.where(frame.g == "a", 0, np.round(4 * frame.y)))
    results = []
    for data in (counts, dd.from_pandas(counts, npartitions=3)):
        with pytest.warns(tw.TweedieWarning, match=r"g\[a\]"):
            results.append(tw.GLM.from_formula("y ~ g", data).profile(resolution=1))
    assert results[1].p == pytest.approx(results[0].p, abs=1e-6)
