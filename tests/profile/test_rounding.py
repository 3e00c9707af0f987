"""Counts and rounded amounts."""

import itertools

import numpy as np
import pytest
from scipy import optimize, stats
from support import assert_close

import cytweedie as tw
from cytweedie.distribution.recording import Recording

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
GROUP = np.arange(5000) % 5
X, MU = GROUP * np.log(2), 2.0**GROUP
ROUNDED = tw.rvs(MU, 1, 1.5, rng=0).round()


@pytest.mark.parametrize("step", [1, 0.1, 250, 1 / 3])
def test_rounded_draws_recover_p(step):
    profile = tw.GLM(X, ROUNDED * step).profile()
    assert profile.resolution == pytest.approx(step, rel=1e-6)
    assert abs(profile.p - 1.5) < 3 * profile.se
    assert "rounded" in profile.summary()
    assert "rounded" in profile.fit.summary()


def longest(mean, phi, p):
    """A count past which the tail is negligible."""
    return 60 + 6 * mean + 40 * phi * max(p - 1, 1) * (1 + mean) ** (p - 1)


def latent_mean(mean, phi, p):
    """By brute force: the recorded mean is the sum of the tails at the half steps."""
    halves = np.arange(0.5, longest(mean, phi, p))
    gap = lambda mu: tw.sf(halves, mu, phi, p).sum() / mean - 1  # noqa: E731
    return optimize.brentq(gap, mean / 2, mean + 0.5, xtol=1e-15, rtol=1e-14)


def test_the_likelihood_is_that_of_each_recorded_value():
    model = tw.GLM(X, ROUNDED)
    (x, y), counts = np.unique([X, ROUNDED], axis=1, return_counts=True)

    def best(p):
        means, group = np.unique(model.fit(p).predict(x), return_inverse=True)

        def loss(phi):
            mu = np.array([latent_mean(mean, phi, p) for mean in means])[group]
            return -counts @ np.log(tw.sf(y - 0.5, mu, phi, p) - tw.sf(y + 0.5, mu, phi, p))

        return -optimize.minimize_scalar(loss, (0.9, 1.1), tol=1e-6).fun

    profile = model.profile(resolution=1)
    before, at, after = (best(profile.p + step) for step in (-1e-3, 0, 1e-3))
    assert_close(profile.loglik, at, 1e-10)
    assert abs(after - before) / (2 * at - before - after) * 1e-3 < 1e-5
    assert profile.se == pytest.approx(1e-3 / np.sqrt(2 * at - before - after), rel=1e-3)
    assert profile.robust_se == pytest.approx(profile.se, rel=0.15)
    assert_close([best(end) for end in profile.interval()], at - 1.9207294, 1e-8)
    assert profile.p == pytest.approx(model.profile().p, abs=1e-6)


def test_without_the_cure_the_artefact_is_flagged():
    with pytest.warns(tw.TweedieWarning) as caught:
        profile = tw.GLM(X, ROUNDED).profile(resolution=0)
    assert (profile.p, profile.at_boundary, profile.artefact) == (1.01, True, 1)
    assert "artefact" in str(caught[0].message)


@pytest.mark.parametrize("size", [2, 5, 20])
def test_negative_binomial_counts_give_an_interior_power(size):
    y = np.random.default_rng(0).negative_binomial(size, size / (size + MU))
    profile = tw.GLM(X, y).profile()
    assert profile.resolution == 1
    assert 1.1 < profile.p < 1.85


@pytest.mark.filterwarnings("ignore::cytweedie.TweedieWarning")
@pytest.mark.parametrize("y", [[0, 0, 0.37, 0], [0, 1e-8, 0.0131, 0, 0.0077]])
def test_a_step_needs_evidence(y):
    assert tw.GLM(None, y).profile().resolution == 0


@pytest.mark.parametrize("scale", [0.05, 1, 10])
@pytest.mark.filterwarnings("ignore::cytweedie.TweedieWarning")
def test_poisson_counts_are_near_the_lower_bound(scale):
    profile = tw.GLM(X, np.random.default_rng(0).poisson(MU * scale)).profile()
    assert profile.interval(0.99).low == 1.01
    assert profile.phi == pytest.approx(1, abs=0.15)
    assert not profile.artefact


@pytest.mark.filterwarnings("ignore::cytweedie.TweedieWarning")
@pytest.mark.parametrize("phi", [0.3, 1.5])
def test_small_samples_settle_although_phi_has_several_modes(phi):
    for seed in range(15):
        profile = tw.GLM(X[:30], tw.rvs(MU[:30] ** 0.4, phi, 1.4, rng=seed).round()).profile()
        assert profile.loglik >= np.nanmax(profile.curve.loglik) - 1e-6
        assert profile.warnings or profile.se > 0


def test_counts_over_exposure():
    exposure = np.random.default_rng(0).uniform(0.2, 2, len(X))
    counts = (exposure * tw.rvs(MU, 1 / exposure, 1.5, rng=1)).round()
    profile = tw.GLM(X[:2000], (counts / exposure)[:2000], weights=exposure[:2000]).profile()
    assert (profile.resolution, profile.rounded_totals) == (1, True)
    assert abs(profile.p - 1.5) < 3 * profile.se


def test_fine_rounding_needs_no_cure():
    assert tw.GLM(X, tw.rvs(MU, 2, 1.2, rng=0).round(2)).profile().resolution == 0


def test_other_mean_models_get_the_cure_too():
    for mu in (MU, lambda p: MU):
        profile = tw.profile_power(ROUNDED, mu)
        assert profile.resolution == 1
        assert abs(profile.p - 1.5) < 3 * profile.se


@pytest.mark.parametrize("p", [1.001, 1.02, 1.2, 1.5, 1.9, 2, 3])
def test_a_recorded_value_against_brute_force(p, instruction_set):
    recording = Recording(0.5)
    for mean, phi in itertools.product([1e-4, 0.06, 0.5, 1.3, 40], [0.01, 0.3, 4]):
        if p > 2 and phi * mean > 1:  # the tail is too long for brute force
            continue
        mu, y = latent_mean(mean, phi, p), np.arange(longest(mean, phi, p))
        upper = tw.sf(y + 0.5, mu, phi, p)
        in_halves = (mean / 2, phi * 0.5 ** (2 - p), p, 0.5)
        assert_close(2 * recording.latent_mean(*in_halves), mu, 1e-8, floor=0)
        assert_close(4 * recording.variance(*in_halves), (2 * y + 1) @ upper - mean**2, 1e-7)
        y = np.unique(np.rint([0, 1, 2, mean, 1.2 * mean]))
        expected = [tw.loglik(count, mu, phi, p, resolution=1, latent=True) for count in y]
        assert_close(recording.log_probability(y / 2, *in_halves), expected, 1e-7)


@pytest.mark.parametrize(("phi", "p"), [(1, 1.5), (0.02, 1.2), (3, 1.05), (0.5, 1.95)])
def test_tabled_rows_give_the_row_by_row_likelihood(phi, p, set_threads):
    rng = np.random.default_rng(1)
    mu, phi = np.exp(rng.normal(1, 1, 6000)), phi / rng.uniform(0.5, 2, 6000)
    y = tw.rvs(mu, phi, p, rng=rng).round()
    together = Recording(1).log_probability(y, mu, phi, p, 1.0)
    parts = zip(*np.reshape([y, mu, phi], (3, 60, 100)), strict=True)
    apart = np.concatenate([Recording(1).log_probability(*part, p, 1.0) for part in parts])
    # The table's latent mean is good to 1e-7, which a narrow distribution's score magnifies.
    assert_close(together, apart, 1e-7 * (1 + 3 / np.sqrt(phi)))
    assert_close(together.sum(), apart.sum(), 1e-9)
    set_threads(1)
    np.testing.assert_array_equal(Recording(1).log_probability(y, mu, phi, p, 1.0), together)


def test_a_rounded_fit_describes_the_recorded_values():
    fit = tw.GLM(X, ROUNDED).profile().fit
    assert stats.kstest(fit.residuals(X, ROUNDED, kind="quantile", rng=0), "norm").pvalue > 0.01
    assert fit.predict_zero(X).mean() == pytest.approx((ROUNDED == 0).mean(), abs=0.01)
    for values in (fit.simulate(X, rng=0), fit.predict_quantile(X, [0.3, 0.9])):
        np.testing.assert_array_equal(values, values.round())


@pytest.mark.parametrize(("phi", "p"), [(2, 1.5), (5, 1.5), (2, 1.7)])
def test_dispersed_rounded_draws_recover_p_although_the_density_peaks_inside(phi, p):
    model = tw.GLM(X, tw.rvs(MU, phi, p, rng=3).round())
    with pytest.warns(tw.TweedieWarning, match="artefact"):
        assert 1.25 < model.profile(resolution=0).p < p - 0.1
    profile = model.profile()
    assert profile.resolution == 1
    assert abs(profile.p - p) < 3 * profile.se
