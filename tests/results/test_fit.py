"""A fit at one power, against statsmodels, scikit-learn and scipy."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from brute_force import BruteForce
from matplotlib.figure import Figure
from samples import FORMULA, dummies, policies, with_intercept
from scipy import stats
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import mean_tweedie_deviance
from support import assert_close

import cytweedie as tw
from cytweedie.solver import trial

pytestmark = pytest.mark.filterwarnings(
    "error::RuntimeWarning", "ignore::statsmodels.tools.sm_exceptions.DomainWarning"
)
DATA, POSITIVE = policies(), policies(p=2.2, phi=0.3)
MODEL = tw.GLM.from_formula(FORMULA, DATA, weights="w", offset="o")
FIT = MODEL.fit(1.5)


def statsmodels_fit(data, p, k=0, frequencies=None, **options):
    link = sm.families.links.Power(k) if k else sm.families.links.Log()
    model = sm.GLM(
        data["y"].to_numpy(),
        with_intercept(dummies(data)),
        sm.families.Tweedie(link, p),
        offset=data["o"].to_numpy(),
        var_weights=data["w"].to_numpy(),
        freq_weights=frequencies,
    )
    rough = sm.GLM(model.endog, model.exog, sm.families.Poisson()).fit().mu
    start = np.linalg.lstsq(model.exog, link(rough) - model.offset, rcond=None)[0]
    if k:  # statsmodels does not look for a start that keeps every mean positive
        start[0] += max(0.05 - (model.exog @ start + model.offset).min(), 0)
    with np.errstate(all="ignore"):
        return model.fit(start, tol=1e-13, tol_criterion="params", **options)


@pytest.mark.parametrize("p", [0, 1, 1.3, 1.9, 2, 3])
@pytest.mark.parametrize(
    ("link", "k"), [("log", 0), ("identity", 1), ("sqrt", 0.5), ("inverse", -1), (0.3, 0.3)]
)
def test_every_link_and_power_against_statsmodels(p, link, k):
    data = DATA if p < 2 else POSITIVE
    rows = {"weights": "w", "frequencies": "f", "offset": "o"}
    fit = tw.GLM.from_formula(FORMULA, data, link=link, **rows).fit(p)
    expected = statsmodels_fit(data, p, k, data["f"].to_numpy())
    assert_close(fit.coef, expected.params, 1e-7)
    assert_close(fit.cov, expected.cov_params(), 1e-7)
    mass = data["w"] * data["f"]
    deviance = mass.sum() * mean_tweedie_deviance(
        data["y"], expected.mu, sample_weight=mass, power=p
    )
    assert_close([fit.pearson_phi, fit.deviance], [expected.scale, deviance], 1e-7)
    assert fit.df_resid == expected.df_resid
    if p != 1:
        near = [fit.phi * factor for factor in (1, 0.9999, 1.0001)]
        options = {"weights": data["w"], "frequencies": data["f"]}
        logliks = [tw.loglik(data["y"], expected.mu, phi, p, **options) for phi in near]
        assert_close(fit.loglik, logliks[0], 1e-10)
        assert np.argmax(logliks) == 0


def test_the_other_covariances():
    assert_close(MODEL.fit(1.5, cov="ml").cov, FIT.cov * FIT.phi / FIT.pearson_phi, 1e-12)
    expected = statsmodels_fit(DATA, 1.5, cov_type="HC0").cov_params()
    assert_close(MODEL.fit(1.5, cov="robust").cov, expected, 1e-9)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("p", [0, 1, 1.5])
def test_ridge_against_scikit_learn(p, intercept):
    X, y, w = dummies(DATA), DATA["y"], DATA["w"]
    X = np.column_stack([X, X[:, 0]])  # the penalty settles a collinear column
    model = tw.GLM(X, y, weights=w, intercept=intercept)
    fit = model.fit(p, ridge=0.3)
    options = {"link": "log", "fit_intercept": intercept, "solver": "newton-cholesky", "tol": 1e-12}
    expected = TweedieRegressor(power=p, alpha=0.3, **options).fit(X, y, w)
    assert_close(fit.coef[int(intercept) :], expected.coef_, 1e-7)
    assert_close(model.coefficients(p, ridge=0.3), fit.coef, 1e-8)
    assert 1 < fit.df_model < 5
    if p == 1.5:
        loglik, phi = BruteForce(X, y, w).best_phi(expected.predict(X), p)
        assert_close([fit.loglik, fit.phi], [loglik, phi], [1e-9, 1e-4])


def test_likelihoods_that_scipy_has():
    X, y = dummies(POSITIVE), POSITIVE["y"]
    laws = {
        0: lambda mu, phi: stats.norm(mu, phi**0.5),
        2: lambda mu, phi: stats.gamma(1 / phi, scale=mu * phi),
        3: lambda mu, phi: stats.invgauss(mu * phi, scale=1 / phi),
    }
    for p, law in laws.items():
        fit = tw.GLM(X, y).fit(p)
        loglik = law(fit.predict(X), fit.phi).logpdf(y).sum()
        expected = [loglik, 12 - 2 * loglik, 6 * np.log(600) - 2 * loglik]
        assert_close([fit.loglik, fit.aic, fit.bic], expected, 1e-10)


def test_only_counts_have_a_poisson_likelihood():
    X, counts, t = dummies(DATA), DATA["y"].round(), DATA["w"]
    expected = sm.GLM(counts, with_intercept(X), sm.families.Poisson(), exposure=t).fit()
    for model in (tw.GLM(X, counts, offset=np.log(t)), tw.GLM(X, counts / t, weights=t)):
        fit = model.fit(1)
        assert_close([fit.loglik, fit.aic], [expected.llf, expected.aic], 1e-9)
        assert fit.phi == fit.pearson_phi
    assert np.isnan(MODEL.fit(1).loglik)


def test_normal_responses_may_be_negative():
    X, y = dummies(DATA), DATA["y"] - 9
    fit, expected = tw.GLM(X, y, link="identity").fit(0), sm.OLS(y, with_intercept(X)).fit()
    assert_close([fit.coef, fit.coef_se], [expected.params, expected.bse], 1e-10)
    assert_close(fit.predict(X), expected.fittedvalues, 1e-10)


def test_density_methods():
    assert_close(MODEL.fit(1.5, method="series").loglik, FIT.loglik, 1e-12)
    assert_close(
        MODEL.fit(1.5, method="saddlepoint").phi, FIT.deviance / (DATA["y"] > 0).sum(), 1e-9
    )


def test_table_and_term_tests_against_statsmodels():
    expected = statsmodels_fit(DATA, 1.5)
    table = FIT.table(level=0.9).to_pandas()
    assert table.loc["zone[a] (base)", "relativity"] == 1
    table = table.drop("zone[a] (base)")
    assert list(table.index) == FIT.names
    assert_close(table[["low", "high"]], expected.conf_int(0.1), 1e-7)
    assert_close(table[["relativity_low", "relativity_high"]], np.exp(expected.conf_int(0.1)), 1e-7)
    assert_close(table["p_value"], expected.pvalues, 1e-7)
    tests, wald = pd.DataFrame(FIT.term_tests()), expected.wald_test(np.eye(5)[2:], scalar=True)
    assert (list(tests["term"]), list(tests["df"])) == (["x", "zone"], [1, 3])
    assert_close(tests["statistic"], [expected.tvalues[1] ** 2, wald.statistic], 1e-7)
    assert_close(tests["p_value"][1], wald.pvalue, 1e-5, floor=0)
    assert "relativity" not in tw.GLM.from_formula(FORMULA, DATA, link="sqrt").fit(1.5).table()


def test_residuals_and_predictions_against_statsmodels():
    expected = statsmodels_fit(DATA, 1.5)
    for kind in ("deviance", "pearson", "response"):
        residuals = FIT.residuals(DATA, kind=kind, weights="w")
        assert_close(residuals, getattr(expected, f"resid_{kind}"), 1e-7)
    ends = expected.get_prediction(expected.model.exog, offset=DATA["o"].to_numpy()).conf_int(
        alpha=0.2
    )
    assert_close(np.column_stack(FIT.predict_interval(DATA, level=0.8)), ends, 1e-7)
    zero = np.exp(-DATA["w"] * expected.mu**0.5 / (FIT.phi * 0.5))
    assert_close(FIT.predict_zero(DATA, weights="w"), zero, 1e-7)
    assert FIT.predict(DATA[:0]).shape == FIT.predict_interval(DATA[:0])[0].shape == (0,)


def test_quantiles_against_scipy():
    fit = tw.GLM.from_formula(FORMULA, POSITIVE).fit(2)
    phi = fit.phi / POSITIVE["w"].to_numpy()
    law = stats.gamma(1 / phi, scale=fit.predict(POSITIVE) * phi)
    for q in (0.995, [0.5], [0.1, 0.9]):
        expected = law.ppf(np.asarray(q)[..., None]).T
        assert_close(fit.predict_quantile(POSITIVE, q, weights="w"), expected, 1e-9)


@pytest.mark.parametrize("p", [0, 1, 1.5, 2, 3])
def test_simulated_responses_follow_the_fit(p):
    fit = tw.GLM.from_formula(FORMULA, DATA if p < 2 else POSITIVE).fit(p)
    new = policies(20_000, seed=7)
    y, mu = fit.simulate(new, weights="w", rng=0), fit.predict(new)
    assert np.array_equal(y, fit.simulate(new, weights="w", rng=0))
    assert np.mean(new["w"] * (y - mu) ** 2 / mu**p) == pytest.approx(fit.phi, rel=0.1)
    residuals = fit.residuals(new, y, kind="quantile", weights="w", rng=1)
    assert stats.kstest(residuals, "norm").pvalue > 0.001


def test_the_qq_plot_shows_the_sorted_residuals():
    ax = FIT.plot_qq(DATA, ax=Figure().subplots(), weights="w", rng=0)
    residuals = FIT.residuals(DATA, kind="quantile", weights="w", rng=0)
    assert np.array_equal(ax.lines[-1].get_ydata(), np.sort(residuals))


def test_the_summary_escapes_html():
    data = DATA.assign(zone=DATA["zone"].replace("b", "b<b>&"))
    fit = tw.GLM.from_formula("y ~ I(x < 1) + zone", data).fit(1.5)
    assert "zone[T.b<b>&]" in repr(fit.summary())
    assert f"{fit.loglik:.4f}" in fit.summary()
    for shown in (fit, fit.summary(), fit.table()):
        assert "&lt;b&gt;&amp;" in shown._repr_html_()
        assert "<b>" not in shown._repr_html_()


def test_a_model_with_only_an_intercept():
    fit = tw.GLM.from_formula("y ~ 1", DATA).fit(1.5)
    assert_close(fit.predict(DATA[:2]), [DATA["y"].mean()] * 2, 1e-10)
    assert repr(fit.term_tests()).split() == ["term", "df", "statistic", "p_value"]


@pytest.mark.parametrize(
    ("call", "why"),
    [
        (lambda: MODEL.fit(0.5), "no .*distribution"),
        (lambda: MODEL.fit(-1), "deviance"),
        (lambda: MODEL.fit(np.nan), "p is nan"),
        (lambda: MODEL.coefficients(np.nan), "p is nan"),
        (lambda: MODEL.fit(2), "zeros need p below 2"),
        (lambda: MODEL.fit(1.5, cov="hc0"), "cov must be"),
        (lambda: MODEL.fit(1.5, method="fast"), "method must be"),
        (lambda: MODEL.fit(1.5, ridge=-1), "ridge"),
        (lambda: MODEL.fit(1.5, progress="yes"), "progress must be"),
        (lambda: tw.GLM([0, 1], [0, 1], link="logit"), "link must be"),
        (lambda: FIT.table(level=95), "level must be"),
        (lambda: FIT.residuals(DATA, kind="anscombe"), "kind must be"),
        (lambda: FIT.simulate(DATA, weights=0), "weights"),
        (lambda: tw.GLM(DATA["x"], DATA["y"], link=1).fit(1.5).predict([-99]), "no valid mean"),
    ],
)
def test_bad_arguments(call, why):
    with pytest.raises(ValueError, match=why):
        call()


def test_a_mean_that_runs_to_the_edge_of_its_link_is_not_a_perfect_fit():
    model = tw.GLM(np.arange(8), [0, 0, 0, 0.2, 3, 1, 9, 7], link="identity")
    with pytest.raises(tw.ConvergenceError, match="edge of this link's range"):
        model.fit(1.5)


def test_a_fit_that_does_not_converge_is_not_returned(monkeypatch):
    monkeypatch.setattr(trial, "MAX_PASSES", 1)
    for call in (lambda: MODEL.fit(1.5), lambda: MODEL.coefficients(1.5), MODEL.profile):
        with pytest.raises(tw.ConvergenceError, match="did not settle"):
            call()


def test_residuals_use_weights_that_were_given_by_name():
    fit = tw.GLM.from_formula(FORMULA, DATA, weights="w").fit(1.5)
    assert_close(np.square(fit.residuals(DATA)).sum(), fit.deviance, 1e-12)
