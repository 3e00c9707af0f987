"""The same rows give the same fit, however they are held, split or added up."""

from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from brute_force import BruteForce
from samples import (
    FORMULA,
    assert_same_fit,
    assert_same_profile,
    dummies,
    policies,
    with_intercept,
)
from scipy import sparse
from support import assert_close

import cytweedie as tw
from cytweedie.data.chunk import MemoryRows

DATA = policies()
ROWS = {"weights": DATA["w"], "frequencies": DATA["f"], "offset": DATA["o"]}


def split(model, cuts):
    (chunk,) = model._model.rows.chunks
    ends = pairwise([0, *cuts, len(chunk.y)])
    model._model.rows = MemoryRows([chunk.take(slice(*pair)) for pair in ends])
    return model


@pytest.mark.parametrize("cuts", [[300], [0, 0, 1, 257, 257, 600], range(7, 600, 31)])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, None])
def test_any_split_into_chunks(cuts, form):
    X = DATA[["x", "zone", "kind"]] if form is None else form(dummies(DATA))
    parts = split(tw.GLM(X, DATA["y"], **ROWS), cuts).profile()
    assert_same_profile(parts, tw.GLM(X, DATA["y"], **ROWS).profile(), 1e-9)


@pytest.mark.filterwarnings("ignore::cytweedie.TweedieWarning")
def test_chunks_with_rounding_and_a_level_of_zeros():
    data = policies(phi=1, seed=2)
    y, X = data["y"].round() * (data["zone"] != "c"), dummies(data)
    parts = split(tw.GLM(X, y), [0, 1, 2, 300, 600]).profile()
    whole = tw.GLM(X, y).profile()
    assert (parts.resolution, parts.fit.all_zero) == (1, whole.fit.all_zero)
    assert parts.p == pytest.approx(whole.p, abs=1e-6)


def test_any_thread_count(set_threads):
    data, profiles = policies(60_000), []
    for threads in (1, 2, 5):
        set_threads(threads)
        profiles.append(tw.GLM.from_formula(FORMULA, data).profile())
        assert_same_profile(profiles[-1], profiles[0], 1e-10)


def test_every_instruction_set(instruction_set):
    profile = tw.GLM.from_formula(FORMULA, DATA, **ROWS).profile()
    slow = BruteForce(with_intercept(dummies(DATA)), DATA["y"], **ROWS)
    assert_close(profile.loglik, slow.loglik(profile.p), 1e-10)
    assert_close(profile.fit.predict(DATA, offset="o"), slow.means(profile.p), 1e-8)


@pytest.mark.parametrize(
    "X",
    [
        np.asfortranarray(dummies(DATA)),
        dummies(DATA).tolist(),
        sparse.csc_matrix(dummies(DATA)),
        sparse.coo_array(dummies(DATA)),
        DATA[["x", "zone"]],
        DATA[["x", "zone"]].astype({"zone": "category"}),
        pl.from_pandas(DATA[["x", "zone"]]),
        pa.Table.from_pandas(DATA[["x", "zone"]]),
    ],
    ids=lambda X: type(X).__name__,
)
def test_every_container(X):
    profile = tw.GLM(X, DATA["y"], **ROWS).profile()
    expected = tw.GLM.from_formula(
        FORMULA, DATA, weights="w", frequencies="f", offset="o"
    ).profile()
    assert_same_profile(profile, expected)
    assert_close(profile.fit.predict(X, offset=DATA["o"]), expected.fit.predict(DATA), 1e-8)
    assert_close(profile.fit.design(X), with_intercept(dummies(DATA)), 0)


@pytest.mark.parametrize(
    "formula", ["y ~ x * zone + kind", "y ~ 0 + zone:kind + bs(x, df=5)", "y ~ C(zone, Sum) * kind"]
)
def test_interactions_and_splines_match_their_dense_matrix(formula):
    import formulaic

    formula = formula.replace("Sum", "contr.sum")
    X = formulaic.model_matrix(formula, DATA).rhs
    fit = tw.GLM.from_formula(formula, DATA).fit(1.4, cov="robust")
    assert fit.names == list(X.columns)
    assert_same_fit(fit, tw.GLM(X.to_numpy(), DATA["y"], intercept=False).fit(1.4, cov="robust"))


def test_many_dense_columns():
    X = np.random.default_rng(0).normal(size=(len(DATA), 70))
    expected = BruteForce(with_intercept(X), DATA["y"]).means(1.6)
    assert_close(tw.GLM(X, DATA["y"]).fit(1.6).predict(X), expected, 1e-8)


@pytest.mark.parametrize("cov", ["pearson", "robust"])
def test_a_category_large_enough_to_be_eliminated_first(cov):
    data = policies(3000).assign(code=np.arange(3000) % 70)
    fit = tw.GLM.from_formula("y ~ C(code) + x * zone", data).fit(1.5, cov=cov)
    dense = tw.GLM(fit.design(data)[:, 1:], data["y"]).fit(1.5, cov=cov)
    assert_same_fit(fit, dense, figures=("coef", "cov"))


def test_thousands_of_levels():
    rng = np.random.default_rng(0)
    codes = np.arange(60_000) % 3000
    y = tw.rvs(np.exp(rng.normal(0, 0.5, 3000))[codes], 2, 1.5, rng=rng) * (codes % 500 != 0)
    X = pd.DataFrame({"postcode": pd.Categorical(codes)})
    with pytest.warns(tw.TweedieWarning, match=r"postcode\[0\], postcode\[500\]"):
        profile = tw.GLM(X, y).profile(adjust=False)
    means = (np.bincount(codes, y) / 20)[codes]  # a saturated model fits each level's mean
    assert_close(profile.fit.predict(X), means, 1e-8)
    assert profile.p == pytest.approx(tw.profile_power(y, means).p, abs=1e-7)


def test_hundreds_of_nested_levels_add_nothing():
    rng = np.random.default_rng(0)
    shop = np.arange(1000).repeat(4)
    data = {"y": rng.gamma(2, size=len(shop)), "shop": shop, "town": shop // 5}
    with pytest.warns(tw.TweedieWarning, match="aliased"):
        fit = tw.GLM.from_formula("y ~ C(shop) + C(town)", data).fit(1.5)
    assert np.isnan(fit.coef[1000:]).all()
    assert_close(fit.predict(data), data["y"].reshape(-1, 4).mean(axis=1).repeat(4), 1e-8)
