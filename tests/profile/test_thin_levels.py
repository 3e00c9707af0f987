"""Random levels of a few rows each, in which Laplace's method is not good enough."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

import cytweedie as tw

F = tw.GLM.from_formula
# p, phi, the levels' deviation, and their number and size.
SPARSE, SKEWED, WIDE = (1.5, 20, 0.7, 4000, 3), (3, 0.5, 0.5, 2000, 4), (1.3, 3, 2, 600, 3)


def simulate(p, phi, sd, n_levels, size, slope=0.0):
    rng = np.random.default_rng(0)
    g = np.arange(n_levels).repeat(size)
    x = rng.normal(size=n_levels)[g]
    mu = np.exp(slope * x + sd * rng.normal(size=n_levels)[g])
    return pd.DataFrame({"y": tw.rvs(mu, phi, p, rng=rng), "g": g, "x": x})


def with_square_root_link():
    rng, g = np.random.default_rng(0), np.arange(6000).repeat(3)
    return pd.DataFrame({"y": tw.rvs(rng.normal(1, 0.15, 6000)[g] ** 2, 0.2, 2, rng=rng), "g": g})


def marginal_maximum(y, p, phi, sd):
    """By the trapezoid rule: p, log phi, the intercept and log sd; their errors; p's sandwich."""
    z = np.linspace(-6, 6, 161)
    weights = np.exp(-z * z / 2) / np.exp(-z * z / 2).sum()

    def by_level(x):
        rows = tw.logpdf(y[..., None], np.exp(x[2] + np.exp(x[3]) * z), np.exp(x[1]), x[0])
        return special.logsumexp(rows.sum(axis=1), axis=1, b=weights)

    start = np.array([p, np.log(phi), 0, np.log(sd)])
    scores = optimize.approx_fprime(start, by_level, 1e-6)
    root = np.linalg.cholesky(np.linalg.inv(scores.T @ scores))

    def loss(t):  # in units of about a standard error
        return -by_level(start + root @ t).sum()

    best = optimize.minimize(loss, np.zeros(4), options={"gtol": 1e-3, "eps": 1e-5}).x
    hessian = optimize.approx_fprime(best, lambda t: optimize.approx_fprime(t, loss, 1e-2), 1e-2)
    covariance = root @ np.linalg.solve(hessian, root.T)
    influences = optimize.approx_fprime(start + root @ best, by_level, 1e-6) @ covariance[0]
    return start + root @ best, np.sqrt(covariance.diagonal()), np.linalg.norm(influences)


@pytest.mark.parametrize("case", [SPARSE, SKEWED, WIDE])
def test_the_estimates_maximise_the_marginal_likelihood(case):
    data = simulate(*case)
    expected, errors, robust = marginal_maximum(data.y.to_numpy().reshape(case[3:]), *case[:3])
    profile = F("y ~ re(g)", data).profile()
    fit = profile.fit
    found = [fit.p, np.log(fit.phi), fit.coef[0], np.log(fit.random_sd["re(g)"])]
    # REML's allowance for the intercept is worth a few hundredths.
    assert_allclose((found - expected) / errors, 0, atol=0.05)
    assert profile.se == pytest.approx(errors[0], rel=0.05)
    assert profile.robust_se == pytest.approx(robust, rel=0.05)
    assert profile.corrections == fit.corrections == ("adjustment",)
    assert fit.loglik == pytest.approx(tw.loglik(data.y, fit.predict(data), fit.phi, fit.p))


def test_reml_is_still_offered_and_is_further_from_the_truth():
    model = F("y ~ re(g)", simulate(*SPARSE))
    profile, reml = model.profile(), model.profile(adjust=False)
    assert profile.uncorrected_p == pytest.approx(reml.p, abs=1e-5)
    assert abs(profile.fit.random_sd["re(g)"] - 0.7) < 0.15 < reml.fit.random_sd["re(g)"] - 0.7
    assert_allclose(model.fit(profile.p).coef, profile.fit.coef, atol=2e-3)


def test_covariates_that_differ_between_levels_have_their_true_slopes():
    fit = F("y ~ x + re(g)", simulate(3, 0.5, 0.5, 20_000, 4, slope=0.4)).fit(3)
    assert_allclose((fit.coef[:2] - [0, 0.4]) / fit.coef_se[:2], 0, atol=3)


def test_the_errors_do_not_rest_on_residuals_that_the_levels_absorbed():
    """Pearson's statistic is 0.55 of the true phi here."""
    fit = F("y ~ re(g)", simulate(1.7, 5, 1, 3000, 2)).fit(1.7)
    assert fit.pearson_phi == pytest.approx(5, rel=0.05)


def test_totals_say_that_they_fall_short_and_simulations_do_not():
    data = simulate(1.7, 5, 1, 3000, 2)
    fit = F("y ~ re(g)", data).fit(1.7)
    with pytest.warns(tw.TweedieWarning, match="predictions add up to 7.% of their responses"):
        fit.predict_total(data)
    draws = fit.simulate(data, size=20, uncertainty=True, rng=0)
    assert draws.mean() == pytest.approx(np.exp(1 / 2), rel=0.08)  # the lognormal's mean


def test_many_responses_have_a_status_for_what_is_not_corrected():
    data = with_square_root_link()
    with pytest.warns(tw.TweedieWarning, match="1 of 1 responses"):
        many = tw.profile_many("~ re(g)", data[["y"]], data=data, link="sqrt")
    assert many.status[0] == "thin random levels"


def test_a_fine_rounding_changes_little():
    data = simulate(1.7, 5, 1, 1000, 2)
    exact, rounded = (F("y ~ re(g)", data).fit(1.7, resolution=step) for step in (0, 1e-6))
    assert rounded.corrections == ("rounding", "adjustment")
    assert rounded.random_sd == pytest.approx(exact.random_sd, rel=0.02)


def test_on_dask():
    dd = pytest.importorskip("dask.dataframe")
    data = simulate(*WIDE)
    here, there = (F("y ~ re(g)", d).fit(1.3) for d in (data, dd.from_pandas(data, npartitions=7)))
    assert there.corrections == ("adjustment",)
    assert_allclose(there.coef, here.coef, atol=1e-4)


def test_other_links_say_that_they_are_not_corrected():
    with pytest.warns(tw.TweedieWarning, match="levels of re.g. have few rows each"):
        F("y ~ re(g)", with_square_root_link(), link="sqrt").fit(2)
