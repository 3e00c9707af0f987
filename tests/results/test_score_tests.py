"""Score tests of terms, against statsmodels' null fits and dense algebra."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from formulaic import model_matrix
from numpy.testing import assert_allclose

import cytweedie as tw

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({name: RNG.choice(list("pqr"), 600) for name in "abc"})
DATA = DATA.assign(x=RNG.random(600), w=RNG.uniform(0.5, 2, 600), g=RNG.integers(60, size=600))
DATA["y"] = tw.rvs(np.exp(1 + DATA["x"] + 0.2 * (DATA["a"] == "q")), 1 / DATA["w"], 1.5, rng=RNG)


def table_of(terms, data=DATA, **options):
    model = tw.GLM.from_formula(f"y ~ {terms}", data, weights="w", **options)
    return model.term_tests(1.5).to_pandas()


def expected(null, added, data=DATA, link=0):
    """Rao's statistic is what the larger model explains of the Pearson residuals, over phi."""
    family = sm.families.Tweedie(sm.families.links.Power(link) if link else None, 1.5)
    small, large = (np.asarray(model_matrix(f, data)) for f in (null, f"{null} + {added}"))
    fit = sm.GLM(data["y"], small, family, var_weights=data["w"]).fit(tol=1e-13)
    residuals = np.asarray(fit.resid_pearson)
    large = large * np.sqrt(np.asarray(data["w"] * fit.mu ** (0.5 - 2 * link)))[:, None]
    explained = large @ np.linalg.lstsq(large, residuals)[0]
    df = np.linalg.matrix_rank(large) - np.linalg.matrix_rank(small)
    return df, explained @ explained / fit.scale


@pytest.mark.parametrize(
    ("terms", "term", "null"),
    [
        ("a * x + b", "a", "x + b"),
        ("a * x + b", "x", "a + b"),
        ("a * x + b", "b", "a * x"),
        ("a * x + b", "a:x", "a + x + b"),
        ("a * b * c", "a:b", "a * c + b * c"),
        ("a / b", "a", "1"),
        ("0 + a + b", "a", "b"),
        ("0 + a + x", "x", "a"),
        ("a:b + a:c", "a:b", "a * c"),
        ("x + C(g)", "C(g)", "x"),
        ("x + C(g)", "x", "C(g)"),
    ],
)
def test_each_term_is_added_to_those_that_do_not_contain_it(terms, term, null):
    found = table_of(terms).loc[term, ["df", "statistic"]]
    assert_allclose(found, expected(null, term), rtol=1e-6)


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")
def test_another_link():
    found = table_of("a + x", link="sqrt").loc["a", ["df", "statistic"]]
    assert_allclose(found, expected("x", "a", link=0.5), rtol=1e-6)


@pytest.mark.parametrize("terms", ["a * b + a * x", "0 + a + b + x", "a:b + a:c"])
def test_base_levels_units_and_shifts_change_nothing(terms):
    other = DATA.replace("p", "z").assign(x=3600 * DATA["x"] + 1.7e9, y=1000 * DATA["y"])
    assert_allclose(table_of(terms, other), table_of(terms), rtol=1e-6)


def test_contrasts_change_nothing():
    assert_allclose(table_of("C(a, Sum) * C(b, Poly)"), table_of("a * b"), rtol=1e-6)


def test_a_test_that_would_depend_on_a_base_level_is_refused():
    with pytest.raises(ValueError, match="write x as a term"):
        table_of("x:a + x:b")


@pytest.mark.parametrize("level", ["p", "r"])
def test_an_infinite_coefficient(level):
    data = DATA.assign(y=DATA["y"].where(DATA["a"] != level, 0))
    found = table_of("a * b", data)[["df", "statistic"]]
    assert_allclose(found.loc["a"], expected("b", "a", data), rtol=1e-6)
    others = data[data["a"] != level]
    assert_allclose(found.loc["a:b"], expected("a + b", "a:b", others), rtol=1e-6)


def test_an_aliased_term_has_no_test():
    found = table_of("x + I(2 * x) + a")
    assert list(found["df"]) == [0, 0, 2]
    assert list(found["p_value"].isna()) == [True, True, False]


def test_frequencies_arrays_and_dask():
    assert_allclose(table_of("a + x", frequencies=2), table_of("a + x", pd.concat([DATA] * 2)))
    X = np.column_stack([DATA["x"], DATA["g"]])
    assert_allclose(
        tw.GLM(X, DATA["y"], weights=DATA["w"]).term_tests(1.5).to_pandas(), table_of("x + g")
    )
    lazy = pytest.importorskip("dask.dataframe").from_pandas(DATA, 2)
    assert_allclose(table_of("a * x", lazy), table_of("a * x"), rtol=1e-6)


def test_a_covariate_may_be_called_intercept():
    named, other = (tw.GLM({name: DATA.x}, DATA.y, intercept=False) for name in ("Intercept", "x"))
    for tests in (lambda m: m.term_tests(1.5), lambda m: m.fit(1.5).term_tests()):
        assert tests(named)["term"] == ["Intercept"]
        assert_allclose(tests(named)["statistic"], tests(other)["statistic"])
