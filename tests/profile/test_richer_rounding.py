"""Rounded responses in models with penalised terms or a dispersion model."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

import cytweedie as tw

F = tw.GLM.from_formula


def simulate(n, levels, scale, p, phi):
    rng = np.random.default_rng(1)
    d = pd.DataFrame({"g": rng.integers(levels, size=n), "a": rng.integers(2, size=n)})
    mu = scale * np.exp(rng.normal(0, 0.5, levels)[d.g])
    return d.assign(y=tw.rvs(mu, phi * np.exp(0.5 * d.a.to_numpy()), p, rng=rng))


@pytest.mark.parametrize("dispersion", [None, "~ a"])
def test_a_fine_step_gives_the_densitys_result(dispersion):
    data = simulate(400, 50, 100, 1.3, 20)
    model = F("y ~ re(g)", data.round(2), dispersion=dispersion)
    rounded, exact = model.profile(resolution=0.01), model.profile(resolution=0)
    assert (rounded.p, rounded.se) == pytest.approx((exact.p, exact.se), abs=1e-4)
    assert rounded.fit.random_sd == pytest.approx(exact.fit.random_sd, rel=1e-3)
    assert_allclose(rounded.fit.coef_se, exact.fit.coef_se, rtol=1e-3)


def test_counts_get_the_rounded_likelihood_by_default():
    data = simulate(3000, 100, 4, 1.7, 2).round()
    profile = F("y ~ re(g)", data, dispersion="~ a").profile()
    low, high = profile.interval()
    assert "rounding" in profile.corrections
    assert profile.uncorrected_p < low < 1.7 < high
    assert profile.fit.random_sd["re(g)"] == pytest.approx(0.5, abs=0.1)


def test_slow_sellers_keep_their_variance():
    """Their recorded values vary several times more than phi mu^p."""
    data = simulate(6000, 100, 0.3, 1.5, 0.4).round()
    fit = F("y ~ re(g)", data).fit(1.5)
    means = data.groupby("g").y.mean()
    assert fit.random_sd["re(g)"] == pytest.approx(np.log(means[means > 0]).std(), rel=0.25)
    assert fit.balance == pytest.approx(1, abs=0.05)


def test_the_dispersions_maximise_the_rounded_likelihood_at_the_fitted_means():
    data = simulate(500, 1, 3, 1.5, 2).round()
    fit = F("y ~ a", data, dispersion="~ a").fit(1.5, adjust=False)
    y, a, mu = data.y.to_numpy(), data.a.to_numpy(), fit.predict(data)

    def loss(gamma):
        return -tw.Tweedie(mu, np.exp(gamma[0] + gamma[1] * a), 1.5, resolution=1).logpdf(y).sum()

    found = optimize.minimize(loss, [0, 0], method="Nelder-Mead", options={"xatol": 1e-6})
    assert_allclose(fit.dispersion.coef, found.x, atol=1e-4)
    assert fit.loglik == pytest.approx(-found.fun, abs=1e-5)
    assert fit.balance == pytest.approx(1, abs=1e-6)


def test_on_dask():
    data = simulate(500, 20, 3, 1.5, 2).round()
    lazy = F("y ~ re(g)", dd.from_pandas(data, npartitions=2), dispersion="~ a").fit(1.5)
    assert_allclose(lazy.coef, F("y ~ re(g)", data, dispersion="~ a").fit(1.5).coef, atol=1e-5)


def test_a_dispersion_model_of_nearly_poisson_counts_is_refused():
    data = simulate(500, 1, 3, 1.5, 2).round()
    with pytest.raises(tw.ConvergenceError, match="dispersion model of rounded values"):
        F("y ~ 1", data, dispersion="~ a").fit(1.05)


@pytest.mark.parametrize(
    ("log_mean", "phi", "p", "shape"), [(-0.7, 1.2, 1.75, (1000, 5)), (-1, 8, 1.6, (2000, 3))]
)
def test_thin_levels_of_slow_sellers_are_integrated_out(log_mean, phi, p, shape):
    """Against the marginal likelihood by 40 fixed nodes, with the same family of skewed priors."""
    rng = np.random.default_rng(0)
    y = tw.rvs(rng.lognormal(log_mean, 0.8, (shape[0], 1)), phi, p, size=shape, rng=rng).round()
    values, places = np.unique(y.ravel(), return_inverse=True)
    z, w = special.roots_hermitenorm(40)

    def loss(x):
        p, log_phi, mean, sd, skewness = x
        law = tw.Tweedie(np.exp(mean + sd * z), np.exp(log_phi), p, resolution=1)
        by_node = law.logpdf(values[:, None])[places].reshape(*y.shape, -1).sum(axis=1)
        tilt = skewness * (z**3 - 3 * z) / 6
        prior = w * (1 + tilt + tilt**2 / 2)
        return skewness**2 / 2 - special.logsumexp(by_node, 1, prior / prior.sum()).sum()

    bounds = [(1.3, 1.95), (-1, 3), (-2, 0), (0.5, 1.3), (-2, 2)]
    start = [1.7, np.log(phi), -1, 1, 0]
    found = optimize.minimize(loss, start, bounds=bounds, options={"eps": 1e-6})
    model = F("y ~ re(g)", {"y": y.ravel(), "g": np.arange(y.size) // shape[1]})
    profile = model.profile(bounds=(1.45, 1.95))
    # In the first case Laplace's method gives 1.48, and this is a seventh of the standard error.
    assert profile.p == pytest.approx(found.x[0], abs=0.01)
    assert profile.robust_se == pytest.approx(profile.se, rel=0.2)


def test_slow_sellers_in_thin_levels_have_their_true_deviation():
    rng = np.random.default_rng(0)
    g = np.arange(4000) // 5
    y = tw.Tweedie(rng.lognormal(-1, 0.8, 800)[g], 1.2, 1.75, resolution=1).rvs(rng=rng)
    fit = F("y ~ re(g)", {"y": y, "g": g}).fit(1.75)
    assert fit.random_sd["re(g)"] == pytest.approx(0.8, abs=0.15)  # Laplace's method gives 1.5


def test_two_terms_with_thin_levels_of_slow_sellers_are_refused():
    rng = np.random.default_rng(0)
    g, h = rng.integers(300, size=(2, 1500))
    mu = rng.lognormal(-0.7, 0.8, 300)[g] * rng.lognormal(0, 0.8, 300)[h]
    model = F("y ~ re(g) + re(h)", {"y": tw.rvs(mu, 1.2, 1.5, rng=rng).round(), "g": g, "h": h})
    with pytest.raises(ValueError, match="both have many levels with a few small counts"):
        model.profile()
    assert model.fit(1.25).corrections == ("rounding",)
