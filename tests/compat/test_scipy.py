"""The scipy.stats distribution, beside PyPI's tweedie and scipy's own special cases."""

import pickle

import numpy as np
import pytest
from scipy import optimize, stats
from support import assert_close
from tweedie import tweedie as peer

from cytweedie.compat.scipy import tweedie

X = np.array([0.0, 0.3, 1.0, 2.5, 7.0])
Q = np.array([0.01, 0.3, 0.6, 0.95])
OF_VALUES = ["pdf", "logpdf", "cdf", "logcdf", "sf", "logsf"]
SPECIAL = [
    ((0, -2, 0.25), stats.norm(-2, 0.5)),
    ((2, 3, 0.5), stats.gamma(2, scale=1.5)),
    ((3, 2, 0.25), stats.invgauss(0.5, scale=4)),
]


def from_peer(name, *arguments):
    """Its own logsf fails under current scipy."""
    return np.log(peer.sf(*arguments)) if name == "logsf" else getattr(peer, name)(*arguments)


@pytest.mark.parametrize("p", [1.2, 1.5, 1.8])
@pytest.mark.parametrize("name", [*OF_VALUES, "ppf", "isf"])
def test_agrees_with_pypi_tweedie(name, p):
    x = X if name in OF_VALUES else Q
    expected = from_peer(name, x, p, 2.0, 1.5)
    assert_close(getattr(tweedie, name)(x, p, 2.0, 1.5), expected, 1e-9)
    assert_close(getattr(tweedie(p=p, mu=2.0, phi=1.5), name)(x), expected, 1e-9)


@pytest.mark.parametrize(("shapes", "known"), SPECIAL)
def test_special_cases_agree_with_scipy(shapes, known):
    ours, x = tweedie(*shapes), known.ppf(Q)
    for name in OF_VALUES:
        assert_close(getattr(ours, name)(x), getattr(known, name)(x), 1e-11)
    assert_close(ours.stats("mvsk"), known.stats("mvsk"), 1e-13)
    assert_close(ours.interval(0.9), known.interval(0.9), 1e-10)
    assert_close(ours.moment(6), known.moment(6), 1e-7)
    assert_close(ours.entropy(), known.entropy(), 1e-7)
    assert ours.support() == known.support()


def test_poisson_expectations_agree_with_scipy():
    ours, known = tweedie(1, 3, 1), stats.poisson(3)
    assert_close(ours.entropy(), known.entropy(), 1e-9)
    limits = {"lb": 1, "ub": 4, "conditional": True}
    assert_close(ours.expect(np.sqrt, **limits), known.expect(np.sqrt, **limits), 1e-9)


def test_the_atom_is_a_probability_at_any_loc_and_scale():
    atom = np.exp(-2)  # exp(-mu^(2-p) / (phi (2-p)))
    for loc, scale in [(0, 1), (4, 3)]:
        law = tweedie(1.5, 1, 1, loc=loc, scale=scale)
        assert_close([law.pdf(loc), law.cdf(loc), 1 - law.sf(loc)], atom, 1e-14)
        assert law.ppf(atom / 2) == loc
        assert law.pdf(loc - 1e-9) == law.cdf(loc - 1e-9) == 0
        assert_close(law.expect(lambda x: 1.0), 1, 1e-8)
        assert_close(law.expect(), loc + scale, 1e-8)
        assert_close(law.expect(lambda x: 1.0, ub=loc + 1, conditional=True), 1, 1e-8)


def test_loc_and_scale_agree_with_pypi_tweedie():
    ours, known = (law(1.5, 2, 1, loc=-1, scale=3) for law in (tweedie, peer))
    assert_close(ours.pdf(X), known.pdf(X), 1e-11)
    assert_close(ours.ppf(Q), known.ppf(Q), 1e-9)


@pytest.mark.parametrize("order", range(1, 7))
def test_moments_agree_with_quadrature(order):
    law = tweedie(1.4, 2, 0.7)
    assert_close(law.moment(order), law.expect(lambda x: x**order), 1e-8)


@pytest.mark.parametrize("name", [*OF_VALUES, "ppf", "isf"])
def test_bad_parameters_give_nan_only_where_they_are(name):
    p = [1.5, 0.5, -1, 1.5, 1.5, 2.5, np.nan, 1.5, 1.5]
    mu = [1, 1, 1, -1, 1, 0, 1, np.inf, 1]
    phi = [1, 1, 1, 1, 0, 1, 1, 1, 1]
    method = getattr(tweedie, name)
    values = method(0.5, p, mu, phi, scale=[1] * 8 + [-1])
    assert_close(values[0], from_peer(name, 0.5, 1.5, 1, 1), 1e-9)
    assert np.isnan(values[1:]).all()
    assert np.isnan(method(0.5, 0.5, 1, 1))


def test_other_bad_input():
    assert np.isnan(tweedie.ppf([-0.1, 1.1, np.nan], 1.5, 1, 1)).all()
    assert np.isnan([tweedie.mean(0.5, 1, 1), tweedie.entropy(1.5, 1, -1)]).all()
    with pytest.raises(ValueError, match="Domain error"):
        tweedie.rvs(0.5, 1, 1)
    with pytest.raises(TypeError, match="phi"):
        tweedie.pdf(1, 1.5, 1)
    with pytest.raises(ValueError, match="broadcast"):
        tweedie.pdf([1, 2, 3], 1.5, [1, 2], 1)


@pytest.mark.parametrize("seed", [int, np.random.RandomState, np.random.default_rng])
def test_draws_repeat_and_follow_the_law(seed):
    draws = tweedie.rvs(1.5, [1, 4], 1, size=(20_000, 2), random_state=seed(1))
    assert (draws == tweedie(1.5, [1, 4], 1).rvs((20_000, 2), seed(1))).all()
    assert stats.kstest(draws[:, 1][draws[:, 1] > 0], _positive_part).pvalue > 0.001
    assert np.ndim(tweedie.rvs(1.5, 1, 1, random_state=seed(1))) == 0


def _positive_part(x):
    return 1 - peer.sf(x, 1.5, 4, 1) / peer.sf(0, 1.5, 4, 1)


def test_fit_maximises_the_likelihood_of_pypi_tweedie():
    y = tweedie.rvs(1.4, 3, 2, size=300, random_state=0)
    best = optimize.minimize(
        lambda shapes: -peer.logpdf(y, *shapes).sum(),
        [1.4, 3, 2],
        method="Nelder-Mead",
        options={"xatol": 1e-6, "fatol": 1e-10},
    ).x
    assert_close(tweedie.fit(y), [*best, 0, 1], 1e-5)
    assert_close(tweedie.fit(y, fp=best[0], fix_mu=best[1]), [*best, 0, 1], 1e-5)
    assert_close(tweedie.fit(2 * y + 1, floc=1, fscale=2), [*best, 1, 2], 1e-5)
    # scipy's general search stops at 1e-4.
    assert_close(tweedie.fit(y, f2=best[2]), [*best, 0, 1], 1e-3)
    assert_close(tweedie.fit(y - 3, fp=0), [0, y.mean() - 3, y.var(), 0, 1], 1e-12)


@pytest.mark.parametrize(
    ("data", "options", "error", "message"),
    [
        ([1, np.nan], {}, ValueError, "finite"),
        ([], {}, ValueError, "empty"),
        ([-1, 2, 3], {}, ValueError, "below loc"),
        ([0, 2, 3], {"fp": 1.5, "f0": 1.5}, ValueError, "more than one"),
        ([0, 2, 3], {"fp": 1}, ValueError, "above 1"),
        ([0, 2, 3], {"power": 1.5}, TypeError, "power"),
    ],
)
def test_fit_refuses(data, options, error, message):
    with pytest.raises(error, match=message):
        tweedie.fit(data, **options)


def test_pickles():
    law, frozen, method = pickle.loads(pickle.dumps((tweedie, tweedie(1.5, 2, 1), tweedie.cdf)))
    assert law.cdf(1, 1.5, 2, 1) == frozen.cdf(1) == method(1, 1.5, 2, 1)
