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
            profile = tw.GLM(X, y, **rows).profile()
        except tw.ConvergenceError:
            return "ConvergenceError"
        except ValueError as error:
            if "cannot be estimated" not in str(error):
                raise
            return "cannot be estimated"
        assert str(profile.summary()).count("Note:") >= len(caught) == len(profile.warnings)

    fit = profile.fit
    kept = fit.predict(X, offset=rows.get("offset")) > 0 if fit.all_zero else slice(None)
    design = np.column_stack([np.ones(len(y)), X])[kept][:, np.isfinite(fit.coef)]
    slow = BruteForce(design[:, design.any(axis=0)], y[kept], **{k: rows[k][kept] for k in rows})
    slack = 1e-5 + 1e-8 * abs(profile.loglik)
    claims = [(profile.p, profile.loglik)]
    claims += [(end, profile.loglik - DROP_95) for end in (() if caught else profile.interval())]
    gains = [(p, claimed - slow.loglik(p)) for p, claimed in claims]
    try:
        assert not profile.resolution, "these responses are not rounded"
        mu = fit.predict(X, offset=rows.get("offset"))[kept]
        assert slow.best_phi(mu, profile.p)[0] == pytest.approx(profile.loglik, abs=slack)
        # Above 2, brute force climbs to one maximum of the coefficients, and there may be higher.
        assert all(gain > -slack and (gain < slack or p > 2) for p, gain in gains), gains
        for p in (*POWERS, profile.p - 1e-3, profile.p + 1e-3):
            if profile.bounds[0] <= p <= profile.bounds[1]:
                assert slow.loglik(p) <= profile.loglik + slack, f"p = {p} beats {profile.p}"
    except AssertionError as error:
        if not caught:
            raise AssertionError(f"{kind} {seed} is quietly wrong: {error}") from error
        return "warns and differs"
    verdict = "finds a higher maximum" if any(gain > slack for _, gain in gains) else "agrees"
    return f"warns and {verdict}" if caught else verdict


@pytest.mark.parametrize("kind", KINDS)
def test_no_regression_gives_a_quietly_wrong_power(kind):
    outcomes = Counter(outcome(kind, seed) for seed in range(200))
    print(kind, dict(outcomes))
    # Giving up on everything would be safe, but of no use.
    assert outcomes["ConvergenceError"] + outcomes["warns and differs"] <= 5
    assert outcomes["cannot be estimated"] <= 30
