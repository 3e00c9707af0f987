"""Sketches of the far parts of a profile, against fits at every anchor."""

import warnings

import numpy as np
import pytest
from support import assert_close

import cytweedie as tw
from cytweedie.profile.estimate import Options, choose_likelihood
from cytweedie.profile.search import ANCHORS
from cytweedie.solver.solve import TIGHT

TEXTBOOK = {"resolution": 0, "adjust": False}


def model_of(seed):
    """Means over up to six decades, often with a wrong model, or with claims of one size."""
    rng = np.random.default_rng(seed)
    n, spread = rng.choice([100, 1000, 8000]), rng.choice([0.2, 1, 2.3])
    x, p = rng.normal(size=(n, 3)), 1 + np.exp(rng.uniform(-4.4, -0.1))
    mu = np.exp(spread * (x[:, 0] + rng.choice([0, 0.3]) * np.abs(x[:, 1])))
    weights = np.exp(rng.choice([0, 1]) * rng.normal(size=n))
    phi = np.exp(rng.uniform(-1, 2))
    y = tw.rvs(mu, phi / weights, p, rng=rng)
    if seed % 3 == 0:
        y = np.where(rng.random(n) < 0.9, tw.rvs(mu, phi / weights, 1.015, rng=rng), y)
    y[0] = 0
    return tw.GLM(x, y, weights=weights)


@pytest.mark.parametrize("seed", range(60))
def test_no_peak_is_lost(seed):
    model = model_of(seed)
    with warnings.catch_warnings(action="ignore", category=tw.TweedieWarning):
        sketched, fitted = (model.profile(grid=grid, **TEXTBOOK) for grid in (None, ANCHORS))
    assert_close(sketched.peaks, fitted.peaks, 1e-6)
    assert_close(list(sketched.interval()), list(fitted.interval()), 1e-6)
    ours, theirs = (x.curve.loglik[np.isin(x.curve.p, ANCHORS)] for x in (sketched, fitted))
    assert_close(ours, theirs, 1e-6)


@pytest.mark.parametrize("seed", range(60))
def test_a_sketch_errs_upwards(seed):
    likelihood = choose_likelihood(model_of(seed)._model.estimable(1.5), Options(**TEXTBOOK))
    fits = {point.p: point for point in likelihood.maximise(ANCHORS, [], TIGHT)}
    for point in likelihood.sketch(ANCHORS, fits[1.6]):
        # An error of a twentieth of the fall hides nothing.
        fall = max(x.loglik for x in fits.values()) - fits[point.p].loglik
        assert point.failure or point.loglik > fits[point.p].loglik - fall / 20 - 0.5


def test_a_large_sample_needs_few_fits():
    x = np.random.default_rng(0).normal(size=50_000)
    profile = tw.GLM(x, tw.rvs(np.exp(x / 2), 2, 1.4, rng=0)).profile()
    assert len(profile._fits) <= 7 < len(ANCHORS) < len(profile.curve.p)
