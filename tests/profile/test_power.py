"""`profile_power`, for means from any other model."""

import numpy as np
import pytest
from brute_force import DROP_95, BruteForce
from samples import FORMULA, policies
from support import assert_close

import cytweedie as tw

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
DATA = policies(2000)
Y, MODEL = DATA["y"], tw.GLM.from_formula(FORMULA, DATA)
MU = MODEL.fit(1.5).predict(DATA)


def test_fixed_means():
    profile = tw.profile_power(Y, MU, weights=DATA["w"], frequencies=DATA["f"])
    slow = BruteForce(np.ones((len(Y), 1)), Y, DATA["w"], DATA["f"])
    assert_close([profile.loglik, profile.phi], slow.best_phi(MU, profile.p), [1e-9, 1e-4])
    for end in profile.interval():
        assert_close(slow.best_phi(MU, end)[0], profile.loglik - DROP_95, 1e-9)
    assert (profile.means_fixed, profile.fit) == (True, None)
    assert "conditional" in profile.summary()


def test_one_mean_for_every_row():
    assert_close(tw.profile_power(Y, Y.mean()).p, tw.GLM(None, Y).profile().p, 1e-7)


@pytest.mark.parametrize(("p", "phi"), [(1.15, 1.5), (1.5, 1.5), (1.8, 2), (3, 0.2)])
@pytest.mark.parametrize("options", [{}, {"grid": [1.1, 1.3, 1.6, 1.95]}])
def test_a_smooth_function_gives_the_glms_profile(p, phi, options):
    data, calls = policies(p=p, phi=phi), []
    model = tw.GLM.from_formula(FORMULA, data)
    options = options | {"bounds": (1.1, 5)} if p > 2 else options

    def means(p):
        calls.append(p)
        return model.fit(p).predict(data)

    profile, expected = tw.profile_power(data["y"], means, **options), model.profile()
    assert [profile.p, *profile.interval()] == pytest.approx(
        [expected.p, *expected.interval()], abs=0.02 * expected.se
    )
    assert profile.se == pytest.approx(expected.se, rel=0.02)
    assert len(calls) <= 8 + len(options.get("grid", ()))
    assert sorted(set(calls)) == list(profile.curve.p)
    assert not profile.means_fixed


@pytest.mark.parametrize("seed", range(5))
def test_a_noisy_function(seed):
    rng, expected = np.random.default_rng(seed), MODEL.profile()
    profile = tw.profile_power(
        Y, lambda p: MODEL.fit(p).predict(DATA) * rng.lognormal(0, 0.02, 2000)
    )
    assert abs(profile.p - expected.p) < 0.5 * expected.se
    assert profile.se == pytest.approx(expected.se, rel=0.2)
    assert len(profile.curve.p) <= 8


def test_a_function_is_called_only_within_the_bounds():
    with pytest.warns(tw.TweedieWarning, match="lower bound"):
        profile = tw.profile_power(Y, lambda p: MU, bounds=(1.7, 1.9))
    assert profile.p == profile.curve.p.min() == 1.7


def test_bad_bounds_are_refused_before_any_refit():
    with pytest.raises(ValueError, match="bounds must"):
        tw.profile_power(Y, pytest.fail, bounds=(0.2, 0.9))


@pytest.mark.parametrize("mu", [MU, lambda p: MU])
def test_without_inference(mu):
    profile = tw.profile_power(Y, mu, inference=False)
    assert profile.p == pytest.approx(tw.profile_power(Y, MU).p, abs=1e-7)
    assert np.isnan([profile.se, profile.robust_se]).all()
    assert "95%" not in profile.summary()
    for call in (profile.interval, lambda: profile.test(1.5)):
        with pytest.raises(ValueError, match="no likelihood-ratio"):
            call()


@pytest.mark.parametrize(
    ("mu", "why"),
    [
        (-MU, "mu is negative"),
        (0 * MU, "zero under a positive y"),
        (MU * np.nan, "mu.*missing"),
        (MU[:5], r"mu.*\b5\b"),
        (Y, "the means equal the responses"),
        (None, "mu"),
        (lambda p: None, "mu"),
    ],
)
def test_bad_means(mu, why):
    with pytest.raises((TypeError, ValueError), match=why):
        tw.profile_power(Y, mu)


@pytest.mark.parametrize("weights", [None, 2.0])
def test_a_profile_of_refitted_means_gives_distributions(weights):
    profile = tw.profile_power(tw.rvs(3, 2, 1.5, size=500, rng=0), lambda p: 3, weights=weights)
    for each in (profile, profile.without_rows()):
        law = each.distribution([1, 2], weights)
        assert law.var() == pytest.approx(profile.phi / (weights or 1) * np.array([1, 2]) ** each.p)
        if weights:
            with pytest.raises(ValueError, match="need weights="):
                each.distribution([1, 2])


def test_means_alone_give_no_distribution_if_phi_varies():
    x = np.linspace(0, 1, 300)
    profile = tw.GLM(x, tw.rvs(3, np.exp(x), 1.5, rng=0), dispersion=x).profile()
    with pytest.raises(ValueError, match=r"fit\.distribution\(X\)"):
        profile.distribution([1, 2])
