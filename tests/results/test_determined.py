"""What a fit determines: means that it must refuse, and coefficients with no finite estimate."""

import itertools

import numpy as np
import pandas as pd
import pytest
from samples import assert_same_fit
from scipy import optimize, sparse, stats
from support import assert_close

import cytweedie as tw

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::cytweedie.TweedieWarning")
RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "x": RNG.normal(size=2000),
        "a": RNG.choice(list("abc"), 2000),
        "b": RNG.choice(list("pqs"), 2000),
    }
)
DATA["y"] = tw.rvs(np.exp(0.5 * DATA["x"]), 2, 1.5, rng=RNG)
DATA["w"] = RNG.uniform(0.2, 2, 2000)
REFUSAL = "not seen in fitting|does not determine"


def fit_of(formula, data=DATA, **options):
    return tw.GLM.from_formula(formula, data, **options).fit(1.5)


def zero_where(condition):
    return DATA.assign(y=DATA["y"] * ~condition)


@pytest.mark.parametrize("levels", ["abcz", "zabc"])
@pytest.mark.parametrize("term", ["a", "C(a, Sum)", "C(a, Poly)", "x:a", "C(a, Helmert) * x"])
def test_an_unused_level_is_refused_under_any_coding(term, levels):
    data = DATA.assign(a=pd.Categorical(DATA["a"], list(levels)))
    fit = fit_of(f"y ~ {term}", data)
    assert_close(fit.predict(data), fit_of(f"y ~ {term}").predict(DATA), 1e-8)
    for ask in (fit.predict, fit.predict_interval, fit.predict_zero, fit.simulate):
        with pytest.raises(ValueError, match=f"({REFUSAL}).* 1 new rows; the first is row 1"):
            ask({"x": [1, 1], "a": ["a", "z"]})


@pytest.mark.parametrize("cell", ["ap", "aq", "cs"])
@pytest.mark.parametrize("terms", ["a * b", "C(a, Sum) * C(b, Sum)", "a:b", "a + b + x:a:b"])
def test_an_empty_cell_is_refused_under_any_coding(terms, cell):
    empty = DATA["a"] + DATA["b"] == cell
    fit = fit_of(f"y ~ {terms}", DATA[~empty])
    assert np.isfinite(fit.predict(DATA[~empty])).all()
    with pytest.raises(ValueError, match=f"({REFUSAL}).* {empty.sum()} new rows"):
        fit.predict(DATA)


@pytest.mark.parametrize("error", [0, 1e-7])
def test_new_rows_must_keep_a_collinearity(error):
    x = DATA["x"].to_numpy()
    fit = tw.GLM(np.column_stack([x, (3 * x + 1) * (1 + error * DATA["w"])]), DATA["y"]).fit(1.5)
    new = np.array([0.3, -40, 900])
    expected = tw.GLM(x, DATA["y"]).fit(1.5).predict(new / 10)
    assert_close(fit.predict(np.column_stack([new / 10, 0.3 * new + 1])), expected, 1e-8)
    with pytest.raises(ValueError, match=REFUSAL):
        fit.predict([[0.3, 1.901]])


def test_a_column_that_is_zero_wherever_the_response_is():
    on = DATA["x"] > -1
    fit = fit_of("y ~ on", zero_where(~on).assign(on=on * 1))
    assert fit.coef.tolist() == [-np.inf, np.inf]
    table = fit.table().to_pandas()
    assert table.loc["on", "relativity"] == np.inf
    assert np.isnan([*fit.coef_se, *fit.cov.ravel(), *table.loc["on", ["se", "p_value"]]]).all()
    assert_close(fit.predict({"on": [0, 1]}), [0, DATA["y"][on].mean()], 1e-9)
    with pytest.raises(ValueError, match=REFUSAL):
        fit.predict({"on": [2]})


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_covariate_that_is_positive_only_on_zeros(form):
    z = np.r_[np.linspace(500, 1000, 40), np.zeros(1960)]
    fit = tw.GLM(form(np.column_stack([DATA["x"], z])), DATA["y"] * (z == 0)).fit(1.5)
    assert fit.coef[2] == -np.inf
    new = np.column_stack([np.ones(5), [0, 1e-6, 240, 260, 1e9]])
    rest = tw.GLM(DATA["x"][40:], DATA["y"][40:]).fit(1.5)
    assert_close(fit.predict(form(new)), [*rest.predict([1]), 0, 0, 0, 0], 1e-8)
    for value in (-1e-6, -700):
        with pytest.raises(ValueError, match=REFUSAL):
            fit.predict(form([[1, value]]))

    # The likelihood ratio's limit on the slope, by a search over the rows themselves.
    mu = rest.predict(DATA["x"][:40])
    slope = optimize.brentq(
        lambda b: tw.loglik(0, mu * np.exp(b * z[:40]), fit.phi, 1.5) + stats.chi2.ppf(0.95, 1) / 2,
        -0.1,
        0.1,
    )
    high = fit.predict_interval(form([[0.0, 750]]))[1] / rest.predict([0])
    assert np.exp(750 * slope) < high < 1.5 * np.exp(750 * slope)


@pytest.mark.parametrize(
    ("terms", "cell"),
    [
        ("a + x", "a."),
        ("a + x", "c."),
        ("C(a, Sum) + x", "c."),
        ("a * b + x", "ap"),
        ("a * b + x", "cs"),
        ("C(a, Sum) * b + x", "bq"),
    ],
)
def test_the_interval_of_a_zero_mean_ends_at_the_likelihoods_limit(terms, cell):
    gone = (DATA["a"] + DATA["b"]).str.match(cell)
    fit = fit_of(f"y ~ {terms}", zero_where(gone), weights="w")
    low, high = fit.predict_interval(DATA[gone], level=0.9)
    assert not low.any()
    lost = -tw.loglik(0, high, fit.phi, 1.5, weights=DATA["w"][gone])
    assert_close(2 * lost, stats.chi2.ppf(0.9, 1), 1e-8)
    assert_close(
        np.polyfit(DATA["x"][gone], np.log(high), 1)[0], fit.coef[fit.names.index("x")], 1e-8
    )


def test_many_all_zero_dummies_in_a_sparse_matrix():
    codes = np.arange(2000) % 125
    X = sparse.csr_array((np.ones(2000), codes, np.arange(2001)))[:, 1:]
    y = DATA["y"] * (codes % 2)
    fit = tw.GLM(X, y).fit(1.5)
    assert_close(fit.predict(X), y.groupby(codes).transform("mean"), 1e-8)
    assert not np.isfinite(fit.coef).any()  # the base level is all zero too


def test_an_all_zero_base_level():
    gone = DATA["a"] == "a"
    fit, rest = fit_of("y ~ a + x", zero_where(gone)), fit_of("y ~ a + x", DATA[~gone])
    assert fit.coef[:3].tolist() == [-np.inf, np.inf, np.inf]
    assert_close([fit.coef[3], fit.coef_se[3]], [rest.coef[2], rest.coef_se[2]], 1e-8)
    table = fit.table().to_pandas()
    others = [f"{name} (among the other rows)" for name in ("Intercept", "a[T.c]")]
    assert_close(table.loc[others, ["coef", "se"]].T, [rest.coef[:2], rest.coef_se[:2]], 1e-8)
    bases = ["a[a] (base)", "a[b] (base among the other rows)"]
    assert table.loc[bases, "relativity"].tolist() == [0, 1]
    assert_close(fit.term_tests()["statistic"], rest.term_tests()["statistic"], 1e-8)


@pytest.mark.parametrize("cell", [a + b for a in "abc" for b in "pqs"])
def test_a_table_reproduces_the_predictions(cell):
    fit = fit_of("y ~ a * b", zero_where(DATA["a"] + DATA["b"] == cell))
    table = fit.table().to_pandas()["relativity"]
    for a, b in itertools.product("abc", "pqs"):
        product = table.get(f"a[{a}]:b[{b}] (all zero)", 1.0)
        for name in ("Intercept", f"a[T.{a}]", f"b[T.{b}]", f"a[T.{a}]:b[T.{b}]"):
            new_base = table.get(f"{name.replace('T.', '')} (base among the other rows)")
            product *= new_base or table.get(f"{name} (among the other rows)", table.get(name, 1))
        assert_close(fit.predict({"a": [a], "b": [b]}), [product], 1e-10)


def test_a_table_names_an_empty_cell_that_has_no_coefficient():
    table = fit_of("y ~ a * b", DATA[DATA["a"] + DATA["b"] != "aq"]).table().to_pandas()
    row = table.loc["a[a]:b[q] (no rows)"]
    assert row[:"relativity_high"].isna().all()
    assert list(row["term":]) == ["a:b", "a:q", 0]


def test_all_zero_levels_count_in_aic():
    data = DATA.assign(y=DATA["y"] * (DATA.index % 17 == 0), noise=RNG.integers(0, 200, 2000))
    fit = fit_of("y ~ C(noise)", data)
    assert len(fit.all_zero) > 100
    assert fit.n_parameters == 201
    assert_close([fit.aic, fit.bic], np.array([2, np.log(2000)]) * 201 - 2 * fit.loglik, 1e-12)
    assert fit.aic > fit_of("y ~ 1", data).aic


def test_an_all_zero_level_that_shares_its_coefficient_keeps_its_rows():
    data = zero_where((DATA["a"] == "a") | (DATA["b"] == "s"))
    fit, same = (fit_of(f"y ~ {a} + b", data) for a in ("C(a, [[0], [0], [1]])", "I(a == 'c')"))
    assert_same_fit(fit, same, figures=())
    assert_close(fit.predict(data), same.predict(data), 1e-8)
    assert fit.all_zero == ("b[s]",)


@pytest.mark.parametrize("copies", [1, 3])
@pytest.mark.parametrize("p", [1, 1.5, None])
def test_two_positive_responses_at_the_largest_x(p, copies):
    x, y = np.r_[np.linspace(0, 1, 200), 1.2, 1.202], np.r_[np.zeros(200), 1, 2]
    model = tw.GLM(x, y, frequencies=copies)
    with pytest.raises(ValueError, match="phi and p cannot be estimated"):
        model.profile() if p is None else model.fit(p)


@pytest.mark.parametrize("responses", [(1, 2), (2, 1), (1, 50)])
def test_two_positive_responses_with_zeros_just_below_them(responses):
    y = np.zeros(2000)
    y[np.argsort(DATA["x"])[-2:]] = responses
    with pytest.raises(ValueError, match="nothing is left"):
        tw.GLM(DATA["x"], y).fit(1.5)
    among_the_zeros = tw.GLM(DATA["x"], y[np.argsort(DATA["w"])]).fit(1.5)
    assert among_the_zeros.phi > 10


def limit_of(X, y, row):
    """By linear programmes over the directions of recession: 0 is finite, NaN undetermined."""
    cone = {"A_eq": X[y > 0], "b_eq": 0 * y[y > 0], "A_ub": X[y == 0], "b_ub": y[y == 0]}
    falls, rises = (optimize.linprog(s * row, bounds=(-1, 1), **cone).fun < -1e-7 for s in (1, -1))
    return np.nan if falls and rises else -np.inf if falls else np.inf if rises else 0


@pytest.mark.parametrize("seed", range(12))
def test_sparse_tables_against_linear_programming(seed):
    rng = np.random.default_rng(seed)
    grid = pd.DataFrame(itertools.product("abcd", "pqrs", "uv"), columns=list("abc"))
    data = grid.sample(11, random_state=seed).sample(110, replace=True, random_state=seed)
    y = rng.gamma(2, size=110) * (rng.random(32) < 0.6)[data.index]
    terms = ["a + b + c", "C(a, Sum) + C(b, Helmert) + c", "0 + C(a, Poly) + b + c"][seed % 3]
    fit = fit_of(f"y ~ {terms}", data.assign(y=y))
    X, y = fit.design(data), np.asarray(y)
    for k in np.flatnonzero(grid["a"].isin(data["a"]) & grid["b"].isin(data["b"])):
        new = grid[k : k + 1]
        limit = limit_of(X, y, fit.design(new)[0])
        in_span = np.linalg.matrix_rank(np.r_[X, fit.design(new)]) == np.linalg.matrix_rank(X)
        if in_span and {f"{name}[{new[name].item()}]" for name in "abc"} & set(fit.all_zero):
            limit = -np.inf  # an all-zero level has mean 0, whatever it is combined with
        if limit <= 0:
            assert (fit.predict(new)[0] > 0) == (limit == 0)
        else:
            with pytest.raises(ValueError, match=REFUSAL):
                fit.predict(new)
    kept = [name not in fit.aliased for name in fit.names]
    limits = [limit_of(X[:, kept], y, row) for row in np.eye(sum(kept))]
    np.testing.assert_array_equal(np.isfinite(fit.coef[kept]), np.equal(limits, 0))


@pytest.mark.parametrize(
    "ask",
    [
        lambda fit, X, **options: fit.predict_zero(X, **options),
        lambda fit, X, **options: fit.predict_quantile(X, [0.5, 0.9], **options),
        lambda fit, X, **options: fit.simulate(X, rng=0, **options),
        lambda fit, X, **options: fit.residuals(X, **options),
        lambda fit, X, **options: fit.residuals(X, kind="quantile", rng=0, **options),
    ],
)
def test_the_weights_of_new_rows(ask):
    named, unnamed = fit_of("y ~ x + a", weights="w"), fit_of("y ~ x + a", weights=DATA["w"].values)
    expected = ask(unnamed, DATA, weights=DATA["w"])
    assert_close(ask(named, DATA), expected, 1e-12)
    assert_close(ask(named, DATA, weights=1), ask(unnamed, DATA, weights=np.ones(2000)), 1e-12)
    with pytest.raises(ValueError, match="weights=1"):
        ask(unnamed, DATA)
    with pytest.raises(ValueError, match=r"no column 'w'.*weights=1"):
        ask(named, DATA.drop(columns="w"))

    idle = pd.DataFrame({"w": [0.0, 0.0], "y": [np.nan, np.inf], "x": [1, np.nan], "a": ["a", "z"]})
    answer = ask(named, pd.concat([idle, DATA], ignore_index=True))
    assert np.isnan(answer[:2]).all()
    assert_close(answer[2:], expected, 1e-12)
    assert np.isnan(ask(named, idle)).all()


@pytest.mark.parametrize("link", ["log", "sqrt"])
@pytest.mark.parametrize("p", [1, 1.5])
@pytest.mark.parametrize(("weight", "scale"), [(1e11, 1), (1e15, 1), (1e6, 1e5)])
def test_light_levels_converge_beside_a_heavy_base_level(weight, scale, p, link):
    heavy = DATA["a"] == "a"
    data = DATA.assign(y=DATA["y"] * np.where(heavy, scale, 1), w=np.where(heavy, weight, 1))
    fit = tw.GLM.from_formula("y ~ a", data, weights="w", link=link).fit(p)
    assert_close(fit.predict(data), data.groupby("a")["y"].transform("mean"), 1e-7, floor=0)


@pytest.mark.parametrize(("level", "weight"), [("a", 1e-11), ("b", 1e11), ("b", 1e13)])
def test_weights_that_drown_the_base_level_are_refused(level, weight):
    with pytest.raises(ValueError, match="lost in rounding"):
        fit_of("y ~ a", weights=np.where(DATA["a"] == level, weight, 1))


def test_counts_are_predicted_by_poissons_law():
    data = DATA.assign(n=DATA["y"].round())
    fit = tw.GLM.from_formula("I(n / w) ~ x", data, weights="w").fit(1)
    law = stats.poisson(fit.predict(data) * data["w"])
    assert fit.phi > 1.5
    assert_close(fit.predict_zero(data), law.pmf(0), 1e-12)
    assert_close(fit.predict_quantile(data, 0.9) * data["w"], law.ppf(0.9), 1e-12)
    claims = fit.simulate(data, rng=0) * data["w"]
    assert_close(claims, claims.round(), 1e-12)
