"""What every framework's adapter is checked against."""

import functools
import itertools

import numpy as np
from distribution.tables import read, reference
from scipy import optimize, stats
from support import assert_close

import cytweedie as tw

derivative_tables = reference(
    "derivatives", "derivatives_near_2", own_only=["derivatives_p_above_2"]
)

# y, mu, phi and p: an atom, both sides of p = 2, and 2 itself.
ROWS = np.array(
    [[0, 2, 1, 3, 1], [0.7, 1.3, 2, 2.5, 0.6], [1.2, 0.5, 2, 0.4, 1], [1.5, 1.2, 1.8, 2.4, 2]]
)

IMPOSSIBLE = [
    *((mu, 1, 1.5) for mu in (-1, np.inf, np.nan)),
    *((1, phi, 1.5) for phi in (0, -1, np.inf, np.nan)),
    *((1, 1, p) for p in (1, 0.5, -np.inf, np.inf, 1e6, np.nan)),
    (0, 1, 2.5),
]
# mu, phi and p, with one possible row at the end.
MOSTLY_IMPOSSIBLE = np.array([*IMPOSSIBLE, (1, 1, 1.5)]).T.copy()
EXTREME = np.array(
    list(itertools.product(*[[1e-300, 1e-30, 1, 1e30, 1e300]] * 2, [1 + 1e-15, 1.5, 2 - 1e-15, 3]))
).T.copy()


def check_table(path, differentiate):
    """`differentiate` gives the gradients and Hessians in (log mu, log phi, p), by row."""
    inputs, expected = read(path)
    y, mu, phi, p = inputs.values()
    gradient, hessian = map(np.asarray, differentiate(y.copy(), mu.copy(), phi.copy(), p.copy()))
    shown = {name: values[:, None] for name, values in inputs.items()}
    for i, j in np.triu_indices(3), np.triu_indices(3)[::-1]:
        assert_close(np.c_[gradient, hessian[:, i, j]], expected, 1e-9, **shown)


def assert_only_the_last_is_a_number(values):
    values = np.asarray(values)
    assert np.isnan(values[..., :-1]).all()
    assert np.isfinite(values[..., -1]).all()


def compound_log_probability(k, mu, phi, p):
    """log P(Y rounds to k) by scipy's Poisson and gamma laws, where mu is the rounded mean."""

    def sf(y, latent):
        n = np.arange(1, 80)[:, None]
        jumps = stats.gamma(n * (2 - p) / (p - 1), scale=phi * (p - 1) * latent ** (p - 1))
        return (stats.poisson.pmf(n, latent ** (2 - p) / (phi * (2 - p))) * jumps.sf(y)).sum(0)

    latent = optimize.brentq(
        lambda m: sf(np.arange(100) + 0.5, m).sum() - mu, mu / 2, 2 * mu, xtol=1e-14
    )
    return np.log(np.where(k > 0, sf(k - 0.5, latent), 1) - sf(k + 0.5, latent))


def assert_drawn_from(draws, mu, phi, p):
    """The mean, the variance and the atom, each within five standard errors."""
    draws = np.asarray(draws, float).ravel()
    zeros = np.exp(-(mu ** (2 - p)) / (phi * (2 - p)))
    for values, expected in (draws, mu), ((draws - mu) ** 2, phi * mu**p), (draws == 0, zeros):
        assert abs(values.mean() - expected) < 5 * stats.sem(values)


@functools.cache
def regression():
    """A covariate, its responses, and their textbook profile."""
    x = np.random.default_rng(0).normal(size=500)
    y = tw.rvs(np.exp(0.5 + 0.6 * x), 2, 1.4, rng=1)
    return x, y, tw.GLM(x[:, None], y).profile(resolution=0, adjust=False)


def assert_agrees_with_the_profile(intercept, slope, log_phi, p):
    """With 500 rows and wide priors, the posterior is nearly normal around the maximum.

    The draws are worth about 200 independent ones, so a mean errs by 0.07 deviations and a
    deviation by 5%. The bounds are five times those.
    """
    profile = regression()[2]
    estimates = [*profile.fit.coef, np.log(profile.phi), profile.p]
    for draws, estimate in zip((intercept, slope, log_phi, p), estimates, strict=True):
        assert abs(np.mean(draws) - estimate) < 0.35 * np.std(draws)
    assert 0.75 < np.std(p) / profile.se < 1.25
