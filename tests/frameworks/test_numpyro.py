"""The distribution in NumPyro: its methods, NUTS, and predictive draws."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from frameworks import cases
from numpyro.infer import MCMC, NUTS, Predictive
from scipy import stats
from support import assert_close

from cytweedie.compat.numpyro import Tweedie

KEY = jax.random.key(0)


def model(x, y=None):
    intercept, slope, log_phi = (
        numpyro.sample(name, dist.Normal(0, 10)) for name in ("intercept", "slope", "log_phi")
    )
    p = numpyro.sample("p", dist.Uniform(1, 2))
    with numpyro.plate("rows", len(x)):
        numpyro.sample("y", Tweedie(jnp.exp(intercept + slope * x), jnp.exp(log_phi), p), obs=y)


def test_nuts_agrees_with_the_profile():
    x, y, _ = cases.regression()
    mcmc = MCMC(NUTS(model), num_warmup=200, num_samples=400, progress_bar=False)
    mcmc.run(KEY, x, y)
    draws = mcmc.get_samples()
    cases.assert_agrees_with_the_profile(**draws)
    assert not mcmc.get_extra_fields()["diverging"].any()
    predicted = Predictive(model, draws)(KEY, x)["y"]
    assert predicted.shape == (400, 500)
    assert (predicted == 0).mean() == pytest.approx((y == 0).mean(), abs=0.03)


def test_prior_predictive_draws():
    draws = Predictive(model, num_samples=100, parallel=True)(KEY, np.linspace(-1, 1, 5))["y"]
    assert draws.shape == (100, 5)
    assert (draws >= 0).all()


def test_the_inverse_gaussian_is_scipys():
    law, peer = Tweedie(np.full(3, 2), 0.5, 3), stats.invgauss(1, scale=2)
    x = np.array([0.1, 0.5, 0.9])
    actual = [law.log_prob(x), law.cdf(x), law.icdf(x), law.mean, law.variance]
    assert_close(actual, [peer.logpdf(x), peer.cdf(x), peer.ppf(x), [2] * 3, [4] * 3], 1e-9)


def test_draws_follow_the_key():
    law, keys = Tweedie(2, 1.5, 1.4), jax.random.split(KEY)
    draws = jax.vmap(lambda key: law.sample(key, (10_000,)))(keys)
    assert (draws[1] == law.sample(keys[1], (10_000,))).all()
    assert (draws[0] != draws[1]).any()
    cases.assert_drawn_from(draws, 2, 1.5, 1.4)


def test_counts_through_jit():
    law, k = jax.jit(lambda law: law)(Tweedie(0.8, 1.5, 1.4, resolution=1)), np.arange(60)
    masses = np.exp(law.log_prob(k))
    assert_close(np.log(masses[:9]), cases.compound_log_probability(k[:9], 0.8, 1.5, 1.4), 1e-7)
    assert_close(law.cdf(k), masses.cumsum(), 1e-7)
    assert_close(law.variance, masses @ (k - 0.8) ** 2, 1e-7)
    draws = law.expand([2]).sample(KEY, (10_000,))
    assert (draws == draws.round()).all()
    assert abs(draws.mean() - 0.8) < 5 * stats.sem(draws.ravel())


def test_impossible_parameters():
    with pytest.raises(ValueError, match="invalid p parameter"):
        Tweedie(1, 1, 0.5, validate_args=True)
    law = Tweedie(*cases.MOSTLY_IMPOSSIBLE, validate_args=False)
    for values in law.log_prob(0.9), law.cdf(0.9), law.icdf(0.9), law.sample(KEY):
        cases.assert_only_the_last_is_a_number(values)


def test_nuts_refuses_an_unobserved_site():
    mcmc = MCMC(NUTS(model), num_warmup=1, num_samples=1, progress_bar=False)
    with pytest.raises(NotImplementedError, match="cannot be sampled by gradients"):
        mcmc.run(KEY, np.zeros(2))
