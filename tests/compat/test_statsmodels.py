"""The family inside statsmodels' GLM."""

import pickle

import mpmath
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import optimize, stats
from statsmodels.tools.numdiff import approx_fprime, approx_fprime_cs, approx_hess_cs
from support import assert_close
from tweedie import tweedie as peer

import cytweedie as tw
from cytweedie.compat.statsmodels import Tweedie, ml_scale

WEIGHTS = [[], ["var_weights"], ["freq_weights"], ["var_weights", "freq_weights"]]
pytestmark = pytest.mark.filterwarnings("ignore:.*not fully supported")


def simulate(p):
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=200), rng.uniform(0.5, 2, 200)
    y = tw.rvs(np.exp(0.5 + 0.3 * x), 0.8 / w, p, rng=rng)
    return pd.DataFrame({"x": x, "y": y, "var_weights": w, "freq_weights": rng.integers(1, 4, 200)})


def model(family, data, kinds=()):
    weights = {kind: data[kind].to_numpy() for kind in kinds}
    return sm.GLM(data.y, sm.add_constant(data.x), family=family, **weights)


def peer_loglik(result, scale):
    m = result.model
    rows = peer.logpdf(m.endog, m.family.var_power, result.mu, scale / m.var_weights)
    return rows @ m.freq_weights


@pytest.mark.parametrize("kinds", WEIGHTS)
@pytest.mark.parametrize("p", [1.2, 1.7, 2, 3])
def test_the_fit_is_statsmodels_and_the_likelihood_is_pypi_tweedies(p, kinds):
    data = simulate(p)
    ours = model(Tweedie(var_power=p), data, kinds).fit()
    theirs = model(sm.families.Tweedie(var_power=p), data, kinds).fit()
    for name in ("params", "bse", "scale", "deviance", "null_deviance", "resid_deviance"):
        assert_close(getattr(ours, name), getattr(theirs, name), 1e-9)
    assert_close(ours.llf, peer_loglik(ours, ours.scale), 1e-10)
    rows = ours.family.loglike_obs(data.y, ours.mu, ours.model.var_weights, ours.scale)
    assert_close(rows @ ours.model.freq_weights, ours.llf, 1e-12)


@pytest.mark.parametrize("kinds", WEIGHTS)
def test_ml_scale_through_a_formula(kinds):
    data = simulate(1.5)
    weights = {kind: data[kind] for kind in kinds}
    glm = smf.glm("y ~ x", data, family=Tweedie(var_power=1.5), **weights)
    first = glm.fit()
    best = optimize.minimize_scalar(
        lambda phi: -peer_loglik(first, phi), bounds=(0.1, 5), options={"xatol": 1e-9}
    )
    assert_close(ml_scale(first), best.x, 1e-6)
    second = glm.fit(scale=ml_scale(first))
    assert_close(second.llf, -best.fun, 1e-10)
    assert "Tweedie" in str(second.summary())


@mpmath.workdps(60)
def stable_logpdf(y, mu, phi, p):
    """Dunn and Smyth's (2005) series for p > 2. It alternates, so doubles are not enough."""
    y, mu, phi, p = (mpmath.mpf(float(value)) for value in (y, mu, phi, p))
    a = (p - 2) / (p - 1)
    z = (p - 1) ** a * phi ** (a - 1) / ((p - 2) * y**a)
    series = mpmath.fsum(
        mpmath.gammaprod([1 + a * k], [1 + k]) * (-z) ** k * mpmath.sinpi(-k * a)
        for k in range(1, 200)
    )
    tilt = (y * mu ** (1 - p) / (1 - p) - mu ** (2 - p) / (2 - p)) / phi
    return float(mpmath.log(series / (mpmath.pi * y)) + tilt)


def test_likelihood_between_gamma_and_inverse_gaussian():
    data = simulate(2.5)[:20]
    result = model(Tweedie(var_power=2.5), data).fit()
    rows = [stable_logpdf(*row, result.scale, 2.5) for row in zip(data.y, result.mu, strict=True)]
    assert_close(result.llf, sum(rows), 1e-12)


@pytest.mark.parametrize("options", [{"var_power": 1}, {"var_power": 1.5, "eql": True}])
def test_poisson_and_quasi_likelihoods_are_statsmodels(options):
    data = simulate(2)
    ours, theirs = (
        model(family(**options), data, WEIGHTS[-1]).fit()
        for family in (Tweedie, sm.families.Tweedie)
    )
    assert_close(ours.llf, theirs.llf, 1e-12)


def test_power_zero_is_normal():
    expected = stats.norm(1, 2).logpdf([-1, 3]).sum()
    assert_close(Tweedie(var_power=0).loglike([-1, 3], 1, scale=4), expected, 1e-14)


def test_gradient_methods_reach_the_same_fit():
    glm = model(Tweedie(var_power=1.5), simulate(1.5))
    assert_close(glm.fit(method="newton").params, glm.fit().params, 1e-7)


def test_rows_of_zero_weight_count_for_nothing():
    family, y, weights = Tweedie(var_power=1.5), np.array([1.0, 2.0]), np.array([2.0, 0.0])
    expected = peer.logpdf(1.0, 1.5, 1, 0.5)
    assert_close(family.loglike_obs(y, 1.0, weights), [expected, 0], 1e-12)
    assert_close(family.loglike(y, 1.0, weights), expected, 1e-12)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_impossible_means_give_nan_as_in_statsmodels():
    family, y, mu = Tweedie(var_power=1.5), np.array([1.0, 2.0]), np.array([1.0, -1.0])
    assert np.isnan([family.loglike(y, mu), family.deviance(y, mu)]).all()


def test_ml_scale_refuses():
    data = simulate(2)
    with pytest.raises(TypeError, match="Tweedie family"):
        ml_scale(model(sm.families.Gaussian(), data).fit())
    with pytest.raises(ValueError, match="above 1"):
        ml_scale(model(Tweedie(var_power=1), data).fit())
    result = model(Tweedie(var_power=2), data).fit()
    result.remove_data()
    with pytest.raises(ValueError, match="remove_data"):
        ml_scale(result)


def test_pickles():
    result = model(Tweedie(var_power=1.5), simulate(1.5)).fit()
    assert pickle.loads(pickle.dumps(result)).llf == result.llf


@pytest.mark.parametrize("kinds", WEIGHTS)
def test_the_quasi_likelihood_has_the_exact_atom(kinds):
    data = simulate(1.5)
    result = model(Tweedie(var_power=1.5, eql=True), data, kinds).fit()
    y, mu, w, zero = data.y.to_numpy(), result.mu, result.model.var_weights, data.y.to_numpy() == 0
    assert zero.any()
    theirs = sm.families.Tweedie(var_power=1.5, eql=True)
    rows = peer.logpdf(y, 1.5, mu, result.scale / w)
    rows[~zero] = theirs.loglike_obs(y[~zero], mu[~zero], w[~zero], result.scale)
    assert_close(result.family.loglike_obs(y, mu, w, result.scale), rows, 1e-12)
    assert_close(result.llf, rows @ result.model.freq_weights, 1e-12)


@pytest.mark.filterwarnings("ignore:GLM ridge optimization")
@pytest.mark.parametrize("kind", ["gee", "lasso", "ridge"])
def test_ml_scale_of_other_fits(kind):
    data, family = simulate(1.5), Tweedie(var_power=1.5)
    y, X, w = data.y, sm.add_constant(data.x), data.var_weights
    options = {"family": family, "offset": np.linspace(-0.2, 0.2, 200)}
    if kind == "gee":
        result = sm.GEE(y, X, np.arange(200) // 4, weights=w, **options).fit()
    else:
        glm = sm.GLM(y, X, var_weights=w, **options)
        result = glm.fit_regularized(alpha=0.05, L1_wt=float(kind == "lasso"))
    mu = np.exp(X.to_numpy() @ np.asarray(result.params) + options["offset"])
    best = optimize.minimize_scalar(
        lambda phi: -peer.logpdf(y, 1.5, mu, phi / w).sum(),
        bounds=(0.1, 5),
        options={"xatol": 1e-9},
    )
    assert_close(ml_scale(result), best.x, 1e-6)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # statsmodels' own log(0), at p = 1
@pytest.mark.parametrize(
    "options", [{"var_power": p} for p in (0, 1, 1.5, 2, 2.5)] + [{"eql": True}]
)
def test_complex_steps_give_the_derivatives(options):
    family = Tweedie(**{"var_power": 1.5} | options)
    glm = model(family, simulate(max(family.var_power, 1.5)), WEIGHTS[-1])
    glm.fit()
    at = np.array([0.4, 0.2])

    def at_unit_scale(params):
        return glm.loglike(params, scale=1.0)

    # statsmodels' analytic score and Hessian do not use the family's likelihood.
    assert_close(approx_fprime_cs(at, at_unit_scale), glm.score(at, scale=1.0), 1e-10)
    assert_close(approx_hess_cs(at, at_unit_scale), glm.hessian(at, scale=1.0), 1e-6)
    for function in (
        lambda params: family.loglike(glm.endog, params[0], glm.var_weights, scale=params[1]),
        lambda params: family.deviance(glm.endog, np.exp(glm.exog @ params)),
    ):
        assert_close(
            approx_fprime_cs(at, function), approx_fprime(at, function, centered=True), 1e-6
        )


def test_an_argument_that_statsmodels_adds_is_refused(monkeypatch):
    monkeypatch.setattr(sm.families.Tweedie, "__init__", lambda self, **later: None)
    with pytest.raises(TypeError, match="inflation"):
        Tweedie(inflation=0.1)
