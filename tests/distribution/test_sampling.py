"""Samples and quantile residuals. A right sampler fails a check with probability about 1e-6."""

import numpy as np
import pytest
from distribution.cases import log_atom, ordinary
from scipy import special, stats
from support import assert_close

import cytweedie as tw

DRAWS = 50_000
MEAN = 1.3
POWERS = [0, 1, 1.01, 1.3, 1.5, 1.9, 1.999, 2, 2 + 1e-9, 2.001, 2.2, 2.5, 3, 4.5, 10]


def assert_distributed_as(sample, cdf):
    """The Dvoretzky-Kiefer-Wolfowitz bound, which holds with atoms too."""
    sample = np.sort(sample)
    points = sample[:: len(sample) // 200]
    empirical = np.searchsorted(sample, points, side="right") / len(sample)
    assert_close(empirical, cdf(points), np.sqrt(np.log(2e6) / (2 * len(sample))), y=points)


@pytest.mark.parametrize(
    ("p", "phi"),
    [(p, phi) for p in POWERS for phi in (1e-10, 0.02, 1.0, 15.0)]
    + [(p, phi) for p in (2.2, 2.5, 3, 10, 100) for phi in (1e-18, 1e-4, 0.2, 1e4, 1e12)],
)
def test_distribution(p, phi):
    sample = tw.rvs(MEAN, phi, p, size=DRAWS, rng=11)
    assert_distributed_as(sample, lambda y: tw.cdf(y, MEAN, phi, p))


@pytest.mark.parametrize("p", POWERS)
@pytest.mark.parametrize("phi", [1e-8, 0.03, 0.5])
def test_mean_and_variance(p, phi):
    sample = tw.rvs(MEAN, phi, p, size=DRAWS, rng=12)
    variance = phi * MEAN**p
    fourth_cumulant = p * (2 * p - 1) * phi**3 * MEAN ** (3 * p - 2)
    assert abs(sample.mean() - MEAN) < 5 * np.sqrt(variance / DRAWS)
    spread = np.sqrt((fourth_cumulant + 2 * variance**2) / DRAWS)
    assert abs(np.mean((sample - MEAN) ** 2) - variance) < 5 * spread


@pytest.mark.parametrize("p", [1, 1.05, 1.5, 1.9])
@pytest.mark.parametrize("phi", [0.7, 5.0, 300.0])
def test_share_of_zeros(p, phi):
    zeros = np.count_nonzero(tw.rvs(MEAN, phi, p, size=DRAWS, rng=13) == 0)
    low, high = stats.binom(DRAWS, np.exp(log_atom(MEAN, phi, p))).interval(1 - 1e-6)
    assert low <= zeros <= high


@pytest.mark.parametrize("p", [1, 1.5, 2, 2.5])
def test_draws_lie_in_the_support(p):
    assert np.isfinite(tw.logpdf(tw.rvs(MEAN, 0.1, p, size=2000, rng=14), MEAN, 0.1, p)).all()


def test_seed_or_generator():
    seeded = tw.rvs(MEAN, 1, 1.5, size=50, rng=7)
    generator = np.random.default_rng(7)
    assert np.array_equal(tw.rvs(MEAN, 1, 1.5, size=50, rng=generator), seeded)
    assert not np.array_equal(tw.rvs(MEAN, 1, 1.5, size=50, rng=generator), seeded)
    assert not np.array_equal(tw.rvs(MEAN, 1, 1.5, size=50), tw.rvs(MEAN, 1, 1.5, size=50))


def test_shapes():
    assert isinstance(tw.rvs(1, 1, 1.5, rng=0), float)
    assert tw.rvs([1, 2, 3], [[1], [2]], 1.5, rng=0).shape == (2, 3)
    assert tw.rvs([1, 2, 3], 1, 2.5, size=(4, 3), rng=0).shape == (4, 3)
    assert tw.rvs(1, 1, 1.5, size=0, rng=0).shape == (0,)
    with pytest.raises(ValueError, match=r"size|shape|broadcast"):
        tw.rvs([1, 2, 3], 1, 1.5, size=2, rng=0)


@pytest.mark.parametrize("p", [0, 1, 1.2, 1.7, 2, 3.5, "by row"])
def test_quantile_residuals_of_draws_are_normal(p):
    _, mu, phi = ordinary(10_000)
    p = np.resize([0, 1, 1.4, 2, 2.6], mu.size) if p == "by row" else p
    y = tw.rvs(mu, 3 * phi, p, rng=15)
    assert_distributed_as(tw.quantile_residuals(y, mu, 3 * phi, p, rng=16), stats.norm.cdf)


def test_quantile_residuals_are_random_only_at_the_atom():
    y = np.array([0.0, 0.0, 0.4, 3.0])
    first, again, other = (tw.quantile_residuals(y, 1, 2, 1.5, rng=seed) for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert (first == other).tolist() == [False, False, True, True]
    assert np.all(special.log_ndtr(first[:2]) <= log_atom(1, 2, 1.5))


def test_quantile_residuals_far_in_the_tails():
    # The logs of the tail probabilities are from ball arithmetic.
    right, left = -728.0601243887547, -387.90274854765886
    assert_close(tw.quantile_residuals(400, 1, 1, 1.5), -special.ndtri_exp(right), 1e-10)
    assert_close(tw.quantile_residuals(0.02, 4, 0.01, 1.01), special.ndtri_exp(left), 1e-10)


@pytest.mark.parametrize(("p", "lowest"), [(0, -1e6), (1, 0), (1.5, 0), (2, 1e-200), (3.5, 1e-20)])
def test_quantile_residuals_stay_finite(p, lowest):
    left, right = tw.quantile_residuals([lowest, 1e9], 1, 2.0**-14, p, rng=0)
    assert -np.inf < left < -40
    assert 40 < right < np.inf


@pytest.mark.parametrize("p", [1, 1.5, 2.5])
def test_one_seed_for_covariates_draws_and_residuals_correlates_nothing(p):
    x = np.random.default_rng(0).random(20_000)
    y = tw.rvs(1, 2, p, size=len(x), rng=0)
    assert abs(stats.spearmanr(x, y).statistic) < 0.03  # four standard errors
    assert stats.kstest(tw.quantile_residuals(y, 1, 2, p, rng=0), "norm").pvalue > 1e-3
