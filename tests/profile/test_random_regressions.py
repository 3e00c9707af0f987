"""A thousand awkward regressions: each agrees with brute force, or says what is wrong."""

import warnings
from collections import Counter

import numpy as np
import pytest
from brute_force import DROP_95, BruteForce

import cytweedie as tw

KINDS = ("tiny", "mostly_zero", "heavy_tails", "wild_weights", "nearly_collinear")
POWERS = (1.01, 1.02, 1.06, 1.15, 1.33, 1.5, 1.7, 1.9, 1.99, 2.5, 3.2)


def draw(kind, seed):
    rng = np.random.default_rng([KINDS.index(kind), seed])
    sizes = {"tiny": (3, 13), "mostly_zero": (200, 800)}
    n = rng.integers(*sizes.get(kind, (20, 90)))
    X = rng.normal(size=(n, rng.integers(1, 4)))
    if rng.random() < 0.3:
        X[:, 0] = X[:, 0] > 0
    rows = {}
    if kind == "wild_weights":
        rows["weights"] = np.exp(rng.normal(0, rng.uniform(1, 6), n))
    if rng.random() < 0.2:
        rows["frequencies"] = rng.integers(1, 5, n)
    if rng.random() < 0.2:
        rows["offset"] = rng.normal(size=n)
    mu = np.exp(X @ rng.normal(0, 0.6, X.shape[1]) + rows.get("offset", 0))
    p, phi = rng.uniform(1.02, 1.98), np.exp(rng.normal(-0.3, 1))
    if kind == "mostly_zero":
        phi = 100 / (2 - p)
    elif rng.random() < 0.15:
        p = rng.uniform(2, 3.5)
    y = tw.rvs(mu, phi / rows.get("weights", 1), p, rng=rng)
    if kind == "heavy_tails":
        y *= 1 + rng.pareto(rng.uniform(0.4, 1.5), n)
    if kind == "nearly_collinear":
        X = np.column_stack([X, X.sum(axis=1) + 10 ** rng.uniform(-8, -1) * rng.normal(size=n)])
    return X, y * 10 ** rng.uniform(-4, 4), rows


def outcome(kind, seed):
    X, y, rows = draw(kind, seed)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("error")
        warnings.simplefilter("always", tw.TweedieWarning)
        try:
            model = tw.GLM(X, y, **rows)
            profile = model.profile(adjust=False)
        except (tw.ConvergenceError, tw.NotEstimableError) as error:
            return type(error).__name__
        assert str(profile.summary()).count("Note:") >= len(caught) == len(profile.warnings)
    assert not profile.resolution, "these responses are not rounded"

    fit = profile.fit
    mu = fit.predict(X, offset=rows.get("offset"))
    kept = mu > 0 if fit.all_zero else slice(None)
    design = np.column_stack([np.ones(len(y)), X])[kept][:, fit._coefficients.positions]
    slow = BruteForce(design, y[kept], **{k: rows[k][kept] for k in rows})
    slack = 1e-5 + 1e-8 * abs(profile.loglik)
    assert slow.best_phi(mu[kept], profile.p)[0] == pytest.approx(profile.loglik, abs=slack)

    interval = profile.interval(robust=False)
    claims = [(profile.p, profile.loglik)]
    for end, is_cut_off in zip(
        interval, (interval.low_cut_off, interval.high_cut_off), strict=True
    ):
        claims += [] if is_cut_off else [(end, profile.loglik - DROP_95)]
    low, high = profile.bounds
    others = [p for p in (*POWERS, profile.p - 1e-3, profile.p + 1e-3) if low <= p <= high]
    gains = {p: claimed - slow.loglik(p) for p, claimed in claims}
    beaten = [p for p in others if slow.loglik(p) > profile.loglik + slack]
    beaten += [p for p, gain in gains.items() if gain < -slack]
    # Above 2 the coefficients can have several maxima, and brute force climbs to only one. The
    # one warning that excuses a difference is the one that says so.
    assert not [p for p, gain in gains.items() if gain > slack and p <= 2], (kind, seed, gains)
    assert not [p for p in beaten if not (p > 2 and profile.several_maxima)], (kind, seed, gains)
    return "beaten, with a warning" if beaten else "agrees"


@pytest.mark.parametrize("kind", KINDS)
def test_no_regression_gives_a_quietly_wrong_power(kind):
    outcomes = Counter(outcome(kind, seed) for seed in range(200))
    # Giving up on everything would be safe, but of no use.
    assert outcomes["ConvergenceError"] + outcomes["beaten, with a warning"] <= 5
    assert outcomes["NotEstimableError"] <= 30


@pytest.mark.filterwarnings("ignore::cytweedie.TweedieWarning")
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_corrected_profiles_settle(kind):
    for seed in range(12):
        X, y, rows = draw(kind, seed)
        step = np.median(y[y > 0]) if y.any() else 1
        try:
            profile = tw.GLM(X, y if seed % 2 else np.rint(y / step), **rows).profile()
        except tw.NotEstimableError:
            continue
        low, high = profile.interval()
        assert low <= profile.p <= high
        assert profile.loglik >= np.nanmax(profile.curve.loglik) - 1e-5
