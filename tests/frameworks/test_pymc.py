"""The distribution in PyMC: its derivatives, NUTS, and predictive draws."""

import functools

import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from frameworks import cases
from pymc.logprob.utils import ParameterValueError
from pytensor.gradient import verify_grad
from scipy import stats
from support import assert_close

from cytweedie.compat.pymc import Tweedie


@functools.cache
def compiled_derivatives():
    columns = y, mu, phi, p = pt.dvectors(4)
    slopes = pytensor.grad(pm.logp(Tweedie.dist(mu, phi, p), y).sum(), [mu, phi, p])

    def in_logs(slopes):
        return [mu * slopes[0], phi * slopes[1], slopes[2]]

    second = [in_logs(pytensor.grad(slope.sum(), [mu, phi, p])) for slope in in_logs(slopes)]
    return pytensor.function(columns, [pt.stack(in_logs(slopes)).T, pt.stacklists(second).T])


@cases.derivative_tables
def test_derivatives(path):
    cases.check_table(path, compiled_derivatives())


@pytest.mark.parametrize("resolution", [None, 1])
def test_pytensors_own_check(resolution):
    y, mu, phi, p = cases.ROWS

    def logp(*law):
        return pm.logp(Tweedie.dist(*law, resolution=resolution), y)

    verify_grad(logp, [mu, phi[:2, None], p[0]], rng=np.random.default_rng(0), eps=1e-7)


def regression_model():
    x, y, _ = cases.regression()
    with pm.Model() as model:
        intercept, slope, log_phi = (
            pm.Normal(name, 0, 10) for name in ("intercept", "slope", "log_phi")
        )
        p = pm.Uniform("p", 1, 2)
        Tweedie("y", mu=pt.exp(intercept + slope * x), phi=pt.exp(log_phi), p=p, observed=y)
    return model


def test_nuts_agrees_with_the_profile():
    with regression_model():
        trace = pm.sample(400, tune=200, chains=1, random_seed=0, progressbar=False)
        predicted = pm.sample_posterior_predictive(trace, random_seed=0, progressbar=False)
    cases.assert_agrees_with_the_profile(**{k: v.values for k, v in trace.posterior.items()})
    assert not trace.sample_stats["diverging"].any()
    zeros = (predicted.posterior_predictive["y"].values == 0).mean()
    assert zeros == pytest.approx((cases.regression()[1] == 0).mean(), abs=0.03)


def test_prior_predictive_draws_of_a_pickled_model():
    model = cloudpickle.loads(cloudpickle.dumps(regression_model()))
    draws = pm.sample_prior_predictive(50, model, random_seed=0).prior_predictive["y"].values
    assert draws.shape == (1, 50, 500)
    assert (draws >= 0).all()


def test_draws_follow_the_seed():
    law = Tweedie.dist([2, 2], 1.5, 1.4, shape=(10_000, 2))
    draws = pm.draw(law, 2, random_seed=0)
    assert (draws[0] == pm.draw(law, random_seed=0)).all()
    assert (draws[0] != draws[1]).any()
    cases.assert_drawn_from(draws, 2, 1.5, 1.4)


def test_counts():
    law, k = Tweedie.dist(0.8, 1.5, 1.4, resolution=1), np.arange(9)
    assert_close(pm.logp(law, k).eval(), cases.compound_log_probability(k, 0.8, 1.5, 1.4), 1e-7)
    draws = pm.draw(Tweedie.dist(0.8, 1.5, 1.4, resolution=1, size=20_000), random_seed=0)
    assert (draws == draws.round()).all()
    assert abs(draws.mean() - 0.8) < 5 * stats.sem(draws)


def test_impossible_parameters():
    with pytest.raises(ParameterValueError, match="phi > 0"):  # as for PyMC's own, outside a model
        pm.logp(Tweedie.dist(1, -1, 1.5), 2).eval()
    with pm.Model() as model:
        Tweedie("y", *pm.Flat("law", shape=3), observed=2)
    logp = model.compile_logp()
    assert all(logp({"law": np.array(law, float)}) == -np.inf for law in cases.IMPOSSIBLE)
    cases.assert_only_the_last_is_a_number(pm.draw(Tweedie.dist(*cases.MOSTLY_IMPOSSIBLE)))


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize("observed", [None, np.array([1, np.nan])])
def test_mcmc_refuses_an_unobserved_variable(observed):
    with pm.Model():
        Tweedie("y", pm.Exponential("mu", 1), 1, 1.5, observed=observed)
        with pytest.raises(ValueError, match="not observed"):
            pm.sample(1, tune=1, chains=1)
