"""The covariance of a fit with a large category, against numpy on the dense design."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from samples import policies
from support import assert_close

import cytweedie as tw

DATA = policies(3000).assign(code=np.arange(3000) % 70, other=np.arange(3000) % 53)


@pytest.mark.parametrize("cov", ["pearson", "robust"])
@pytest.mark.parametrize(
    "terms",
    [
        "C(code) + x * zone",
        "0 + C(code) + x",
        "0 + C(code)",
        "C(code) + C(other) + x",
        "C(other):kind + x",
    ],
)
def test_against_the_dense_formulas(terms, cov):
    fit = tw.GLM.from_formula(f"y ~ {terms}", DATA).fit(1.5, cov=cov)
    X, y, mu = fit.design(DATA), DATA["y"].to_numpy(), fit.predict(DATA)
    if cov == "pearson":
        expected = fit.pearson_phi * np.linalg.inv(X.T * mu**0.5 @ X)
    else:
        bread = np.linalg.inv(X.T * (0.5 * (mu + y) / mu**0.5) @ X)
        expected = bread @ (X.T * ((y - mu) ** 2 / mu) @ X) @ bread
    assert_close(fit.cov, expected, 1e-11)
    assert_close(fit.coef_se, np.sqrt(expected.diagonal()), 1e-11)
    margin = 1.959963984540054 * np.sqrt(np.sum(X @ expected * X, axis=1))
    assert_close(fit.predict_interval(DATA)[1], mu * np.exp(margin), 1e-10)
    tests, positions = fit.term_tests(), fit._coefficients.design.terms
    for term, statistic in zip(tests["term"], tests["statistic"], strict=True):
        own = list(positions[term])
        wald = fit.coef[own] @ np.linalg.solve(expected[np.ix_(own, own)], fit.coef[own])
        assert_close(statistic, wald, 1e-9)


@pytest.mark.filterwarnings("ignore::cytweedie.TweedieWarning")
@pytest.mark.parametrize("cov", ["pearson", "robust"])
def test_memory_is_linear_in_the_levels(cov):
    rng = np.random.default_rng(0)
    codes = np.arange(24_000) % 6000
    X = pd.DataFrame({"code": pd.Categorical(codes), "x": rng.normal(size=len(codes))})
    model = tw.GLM(X, tw.rvs(np.ones(len(codes)), 2, 1.5, rng=rng) * (codes % 3 > 0))
    tracemalloc.start()
    fit = model.fit(1.5, cov=cov)
    fit.summary(), fit.term_tests(), fit.predict_interval(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6  # the dense covariance alone would take 288 MB
    assert len(pickle.dumps(fit)) < 1.5e6


def test_a_pickle_leaves_out_the_dense_matrix():
    fit = tw.GLM.from_formula("y ~ C(code)", DATA).fit(1.5)
    size, cov = len(pickle.dumps(fit)), fit.cov
    assert len(pickle.dumps(fit)) == size
    assert_close(pickle.loads(pickle.dumps(fit)).cov, cov, 0)
