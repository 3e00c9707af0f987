"""Kinds of data on which regressions go wrong."""

import time

import numpy as np
import pandas as pd
import pytest
from samples import FORMULA, assert_same_fit, assert_same_profile, dummies, policies
from scipy import sparse
from support import assert_close

import cytweedie as tw

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
DATA = policies()
X, Y = dummies(DATA), DATA["y"].to_numpy()


def model(data=DATA, formula=FORMULA, **options):
    return tw.GLM.from_formula(formula, data, **options)


@pytest.mark.parametrize("p", [1.1, 1.5, 1.9])
def test_totals_with_an_offset_match_weighted_rates(p):
    t = DATA["w"]
    totals = tw.GLM(X, Y, offset=np.log(t)).fit(p)
    rates = tw.GLM(X, Y / t, weights=t ** (2 - p)).fit(p)
    for name in ("coef", "phi", "deviance"):
        assert_close(getattr(totals, name), getattr(rates, name), 1e-8)


def test_frequencies_match_repeated_rows():
    counted = model(weights="w", frequencies="f")
    repeated = model(DATA.loc[DATA.index.repeat(DATA["f"])], weights="w")
    assert_same_profile(counted.profile(), repeated.profile())
    for options in ({"cov": "robust"}, {"cov": "ml"}, {"ridge": 0.1}):
        assert_same_fit(counted.fit(1.3, **options), repeated.fit(1.3, **options))


def test_frequencies_count_as_rows_when_there_are_few_distinct_ones():
    x, y, counts = np.array([0, 1, 2.0]), np.array([0, 1.3, 4.1]), [5, 7, 3]
    repeated = tw.GLM(x.repeat(counts), y.repeat(counts)).fit(1.5)
    assert_same_fit(tw.GLM(x, y, frequencies=counts).fit(1.5), repeated)


@pytest.mark.parametrize("link", ["log", "sqrt", "inverse"])
@pytest.mark.parametrize("scale", [1e6, 1e-6, 1e40, 1e-40])
def test_the_units_of_y(scale, link):
    plain, scaled = (tw.GLM(X, Y * factor, link=link).profile() for factor in (1, scale))
    assert_close([scaled.p, *scaled.interval()], [plain.p, *plain.interval()], 1e-7)
    assert_close([scaled.se, scaled.robust_se], [plain.se, plain.robust_se], 1e-5, floor=0)
    assert_close(scaled.phi / scale ** (2 - scaled.p), plain.phi, 1e-6)
    assert_close(scaled.fit.predict(X) / scale, plain.fit.predict(X), 1e-6)


@pytest.mark.parametrize("form", ["y ~ x + zone", "y ~ 0 + zone + x", "dummies"])
def test_a_covariate_near_a_billion(form):
    def profile(shift):
        data = DATA.assign(x=(1000 * DATA["x"]).round() + shift)
        if form != "dummies":
            found = model(data, form).profile()
            return found, found.fit.predict_interval(data)
        columns = np.column_stack([dummies(data), data["zone"] == "a"])
        found = tw.GLM(columns, Y, intercept=False).profile()
        return found, found.fit.predict_interval(columns)

    (near, expected), (far, ends) = profile(0), profile(1e9)
    assert_same_profile(far, near, 1e-6, figures=())
    assert_close(ends, expected, 1e-6)


def test_a_covariate_near_a_billion_in_an_interaction():
    seconds = 1e6 * DATA["x"]
    near, far = (model(DATA.assign(x=seconds + k), "y ~ x * zone").profile() for k in (0, 1e9))
    assert_same_profile(far, near, figures=())


@pytest.mark.parametrize("cov", ["pearson", "robust"])
@pytest.mark.parametrize("factor", ["zone", "C(code)"])
def test_a_time_stamp_in_an_interaction_has_the_users_coefficients(factor, cov):
    data = policies(2000).assign(code=np.arange(2000) % 55)
    data["x"] = (1800 * data["x"]).round()
    stamps, formula = data.assign(x=data["x"] + 1.7e9), f"y ~ x * {factor}"
    near, far = (model(rows, formula).fit(1.5, cov=cov) for rows in (data, stamps))
    assert_same_fit(far, near, figures=())
    assert_close(far.predict_interval(stamps), near.predict_interval(data), 1e-7)
    # A slope stays as it was, and takes 1.7e9 times itself from its own intercept.
    change = np.eye(len(near.names))
    for k, name in enumerate(near.names):
        if name.startswith("x"):
            change[near.names.index(name[2:] or "Intercept"), k] = -1.7e9
    assert_close(far.coef, change @ near.coef, 1e-6, floor=0)
    assert_close(far.coef_se, np.sqrt((change @ near.cov @ change.T).diagonal()), 1e-6, floor=0)
    assert_close(np.exp(far.design(stamps) @ far.coef), near.predict(data), 1e-6)
    assert_close(far.term_tests()["statistic"][2], near.term_tests()["statistic"][2], 1e-6)


def test_a_ridge_penalises_the_users_coefficients_of_a_shifted_product():
    data = DATA.assign(x=DATA["x"] + 2000)
    fit = model(data, "y ~ x * zone").fit(1.5, ridge=0.01)
    plain = tw.GLM(fit.design(data)[:, 1:], Y).fit(1.5, ridge=0.01)
    assert_same_fit(fit, plain, 1e-6)


def test_one_design_serves_another_response():
    X = DATA[["x", "zone"]].assign(again=2 * DATA["x"])
    first, second = (tw.GLM(X, y)._model for y in (Y, Y * (DATA["zone"] != "c")))
    shared = first.whole.without_aliased().with_rows(second.rows).without_separated()
    assert (shared.coefficients.aliased, shared.coefficients.separated) == (
        ("again",),
        ("zone[c]",),
    )
    assert shared.summary.count == (DATA["zone"] != "c").sum()


def test_a_covariate_near_a_billion_alone():
    far, near = (tw.GLM((X[:, 0] + 1e9) * k, Y, intercept=False).profile() for k in (1, 1e-9))
    assert_same_profile(far, near, figures=())


def test_a_calendar_year_and_its_square():
    year = 2005 + (5 * DATA["x"]).round()
    raw, centred = (
        model(DATA.assign(t=t), "y ~ t + I(t**2)").profile() for t in (year, year - 2010)
    )
    assert_same_profile(raw, centred, figures=())
    assert_close(raw.fit.coef_se[2], centred.fit.coef_se[2], 1e-6, floor=0)


def test_a_calendar_year_and_its_square_beside_the_users_own_constant():
    year = 2005 + (2 * X[:, 0]).round()
    columns = np.column_stack([X[:, 1], year, np.ones(len(Y)), year**2])
    own = tw.GLM(columns, Y, intercept=False).fit(1.5)
    added = tw.GLM(columns[:, [0, 1, 3]], Y).fit(1.5)
    assert_same_fit(own, added, figures=())
    assert_close(own.coef[[2, 0, 1, 3]], added.coef, 1e-6)
    assert_close(own.coef_se[[2, 0, 1, 3]], added.coef_se, 1e-6)


def test_five_million_rows_that_are_nearly_all_zero():
    rng = np.random.default_rng(0)
    x = rng.normal(size=5_000_000).astype("f4")
    y = tw.rvs(np.exp(5 + 0.5 * x), 1250, 1.5, rng=rng)
    profile = tw.GLM(x, y).profile()
    assert np.mean(y > 0) == pytest.approx(0.02, abs=0.002)
    assert abs(profile.p - 1.5) < 4 * profile.se
    assert (np.abs(profile.fit.coef - [5, 0.5]) < 4 * profile.fit.coef_se).all()


@pytest.mark.parametrize("k", [1, 0.5, -1, -0.5, 2])
@pytest.mark.parametrize("shift", [-30, 0, 30])
def test_a_power_link_with_an_offset_finds_its_own_start(k, shift):
    offset = 4 * DATA["w"]
    y = tw.rvs((offset + X[:, 0]) ** (1 / k), 0.3, 1.5, rng=1)
    fit = tw.GLM(X[:, 0], y, offset=offset + shift, link=k).fit(1.5)
    assert (np.abs(fit.coef - [-shift, 1]) < 4 * fit.coef_se).all()


@pytest.mark.parametrize("level", "ac")
@pytest.mark.parametrize("link", ["log", "sqrt", "inverse"])
@pytest.mark.parametrize(
    "formula", [FORMULA, "y ~ 0 + zone + x", "y ~ zone * x", "y ~ zone * kind"]
)
def test_a_level_whose_responses_are_all_zero(level, link, formula):
    gone = DATA["zone"] == level
    data = DATA.assign(y=Y * ~gone)
    with pytest.warns(tw.TweedieWarning, match=rf"zero for .*zone\[{level}\]") as caught:
        profile = model(data, formula, link=link).profile()
    absent = model(data[~gone], formula, link=link).profile()
    assert len(caught) == 1
    assert_same_profile(profile, absent, figures=(), criteria=False)
    assert_close(profile.fit.predict(data[~gone]), absent.fit.predict(data[~gone]), 1e-7)
    low, high = profile.fit.predict_interval(data[gone])
    assert not np.any([profile.fit.predict(data[gone]), low])
    assert (high > 0).all()
    assert profile.fit.n_parameters == len(profile.fit.names) + 2
    assert (profile.fit.predict_zero(data[gone]) == 1).all()
    assert f"zone[{level}]" in profile.summary()


@pytest.mark.parametrize("level", "ac")
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_level_of_zeros_as_numeric_dummies(level, form):
    gone = (DATA["zone"] == level).to_numpy()
    with pytest.warns(tw.TweedieWarning, match="Every response is zero"):
        profile = tw.GLM(form(X), Y * ~gone).profile()
    absent = model(DATA[~gone]).profile()
    assert_same_profile(profile, absent, figures=(), criteria=False)
    assert_close(profile.fit.predict(form(X))[~gone], absent.fit.predict(DATA[~gone]), 1e-7)
    assert not profile.fit.predict(form(X))[gone].any()


@pytest.mark.parametrize("p", [-1, 0, 1])
def test_a_level_of_zeros_at_low_powers(p):
    gone = DATA["zone"] == "c"
    with pytest.warns(tw.TweedieWarning, match=r"zero for zone\[c\]"):
        coef = model(DATA.assign(y=Y * ~gone)).coefficients(p)
    assert_close(coef, np.insert(model(DATA[~gone]).coefficients(p), 3, -np.inf), 1e-7)


@pytest.mark.parametrize("cell", ["au", "av", "cu", "cv"])
def test_an_interaction_cell_of_zeros(cell):
    data = DATA.assign(cell=DATA["zone"] + DATA["kind"])
    data["y"] *= data["cell"] != cell
    with pytest.warns(tw.TweedieWarning, match=rf"zone\[{cell[0]}\]:kind\[{cell[1]}\]"):
        fit = model(data, "y ~ zone * kind").fit(1.5)
    absent = model(data[data["cell"] != cell], "y ~ cell").fit(1.5)
    assert_same_fit(fit, absent, figures=(), criteria=False)
    assert_close(fit.aic, absent.aic + 2, 1e-7)
    assert_close(fit.predict(data), data.groupby("cell")["y"].transform("mean"), 1e-8)


@pytest.mark.parametrize(
    "extra", [2 * X[:, 0] - X[:, 1], np.full(600, 0.1), np.zeros(600), X[:, 0] + 1e3]
)
def test_a_redundant_column(extra):
    with pytest.warns(tw.TweedieWarning, match="aliased.*extra"):
        fit = tw.GLM(DATA[["x", "zone"]].assign(extra=extra), Y).profile().fit
    expected = model().profile().fit
    assert_same_fit(fit, expected, figures=("df_resid",))
    assert_close(fit.coef[:-1], expected.coef, 1e-7)
    assert fit.aliased == ("extra",)
    assert np.isnan([fit.coef[-1], fit.coef_se[-1]]).all()
    assert fit.term_tests()["df"].tolist() == [1, 3, 0]


@pytest.mark.parametrize(("levels", "aliased"), [("abzcd", "z"), ("zabcd", "a")])
def test_an_unused_level(levels, aliased):
    data = DATA.assign(zone=pd.Categorical(DATA["zone"], list(levels)))
    with pytest.warns(tw.TweedieWarning, match=rf"aliased.*zone\[T.{aliased}\]"):
        fit = model(data).fit(1.5)
    assert_same_fit(fit, model().fit(1.5), figures=("df_resid",))
    assert_close(fit.coef[~np.isnan(fit.coef)], model().fit(1.5).coef, 1e-8)
    with pytest.raises(ValueError, match=r"zone\[z\] was not seen"):
        fit.predict(data.assign(zone="z"))


@pytest.mark.parametrize(
    ("x", "y", "why"),
    [
        ([0, 1], [1, 2], "as many coefficients as rows"),
        (np.eye(3, 5), [1, 2, 4], "as many coefficients as rows"),
        ([0, 1, 2], [0, 0, 0], "is zero"),
        ([0, 1, 2], [3, 3, 3], "all equal"),
        ([0, 1, 2, 3], [1, 2, 4, 8], "the means equal the responses"),
        ([0, 0, 1, 1], [1, 1, 7, 7], "the means equal the responses"),
        ([], [], "no rows"),
    ],
)
@pytest.mark.parametrize("p", [None, 0, 1, 1.5, 3])
def test_data_that_cannot_show_phi(x, y, why, p):
    with pytest.raises(ValueError, match=why):
        tw.GLM(x, y).profile() if p is None else tw.GLM(x, y).fit(p)


def test_coefficients_need_no_variation():
    assert_close(tw.GLM([0, 1, 2], [1, 2, 4]).coefficients(-1), [0, np.log(2)], 1e-9)


def test_rows_without_weight_are_left_out_whatever_they_hold():
    data = DATA.assign(cost=Y * DATA["w"], w=DATA["w"] * (DATA.index >= 20))
    profile = model(data, "I(cost / w) ~ x + zone", weights="w").profile()
    assert_same_profile(profile, model(DATA[20:], weights="w").profile())
    assert (profile.n_left_out, profile.fit.n_left_out, profile.n_rows) == (20, 20, 580)
    assert "20 of zero weight" in profile.summary()


@pytest.mark.parametrize(
    ("column", "value"),
    [("y", -1), ("y", None), ("w", -1), ("w", None), ("x", None), ("zone", None)],
)
def test_bad_values_are_named_and_counted(column, value):
    data = DATA.copy()
    data.loc[[17, 40, 99], column] = value
    with pytest.raises(ValueError, match=rf"\b{column}\b.*\b3\b.*\b17\b"):
        model(data, weights="w").profile()


def test_numbers_read_as_text_are_refused_quickly():
    data = policies(50_000).astype({"x": str})
    started = time.process_time()
    with pytest.raises(ValueError, match="'x'"):
        model(data).profile()
    assert time.process_time() - started < 2


@pytest.mark.parametrize(
    ("change", "why"), [({"zone": "z"}, "zone.*unseen.*'z'"), ({"x": np.nan}, "x.*missing")]
)
def test_new_rows_that_cannot_be_predicted(change, why):
    with pytest.raises(ValueError, match=why):
        model().fit(1.5).predict(DATA.assign(**change))


def test_new_rows_need_their_offset():
    with pytest.raises(ValueError, match="offset"):
        tw.GLM(X, Y, offset=DATA["o"]).fit(1.5).predict(X)


@pytest.mark.parametrize(
    ("habit", "meaning", "offset"),
    [
        ("y / w ~ x", "I(y / w) ~ x", None),
        ("y ~ x + offset(o)", "y ~ x", "o"),
    ],
)
def test_the_habits_of_r(habit, meaning, offset):
    assert_same_fit(model(formula=habit).fit(1.5), model(DATA, meaning, offset=offset).fit(1.5))


def test_a_caret_is_not_taken_for_exclusive_or():
    with pytest.raises(ValueError, match=r"write I\(f \*\* 2\)"):
        model(formula="y ~ I(f^2)")


def test_the_order_of_statsmodels_is_recognised():
    with pytest.raises((TypeError, ValueError), match=r"GLM\(X, y\)|order"):
        tw.GLM(Y, X)
