"""The scipy.stats distribution, beside PyPI's tweedie and scipy's own special cases."""

import pickle

import numpy as np
import pytest
from scipy import optimize, special, stats
from support import assert_close
from tweedie import tweedie as peer

import cytweedie as tw
from cytweedie.compat.scipy import MAX_POWER, tweedie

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
    with pytest.raises(ValueError, match="underflow"):
        tweedie.entropy(2, 1, 500)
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
    assert_close(tweedie.fit(y, f2=best[2]), [*best, 0, 1], 1e-5)
    # scipy's general search stops at 1e-4.
    assert_close(tweedie.fit(y, optimizer=optimize.fmin), [*best, 0, 1], 1e-3)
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
        ([3, 4, 6], {"loc": 2}, ValueError, "floc and fscale"),
        ([3, 4, 6], {"scale": 2}, ValueError, "floc and fscale"),
        ([3, 3, 3], {}, ValueError, "all equal"),
        ([0, 2, 3], {"fphi": -1}, ValueError, "impossible"),
        (stats.CensoredData(right=[1, 2, 3]), {}, ValueError, "too coarse"),
        (stats.CensoredData(left=[1, 2], right=[2]), {}, ValueError, "too coarse"),
        (np.ma.masked_equal([0, 2, 3, 99], 99), {}, ValueError, "masked"),
        (stats.CensoredData([0, 2, 3], left=[-1]), {}, ValueError, "below loc"),
        (stats.CensoredData([0, 2, 3], right=[4]), {"fp": 2.5}, ValueError, "no maximum"),
    ],
)
def test_fit_refuses(data, options, error, message):
    with pytest.raises(error, match=message):
        tweedie.fit(data, **options)


def test_pickles():
    law, frozen, method = pickle.loads(pickle.dumps((tweedie, tweedie(1.5, 2, 1), tweedie.cdf)))
    assert law.cdf(1, 1.5, 2, 1) == frozen.cdf(1) == method(1, 1.5, 2, 1)


def test_one_censored_row_changes_little():
    y = tweedie.rvs(1.4, 3, 2, size=3000, random_state=0)
    data = stats.CensoredData.right_censored(y, np.arange(3000) == y.argmax())
    assert_close(tweedie.fit(data), tweedie.fit(y), 0.005)  # about half a standard error


def test_a_censored_fit_maximises_the_likelihood_of_pypi_tweedie():
    y = tweedie.rvs(1.4, 3, 2, size=200, random_state=0)

    def loss(shapes):
        below = peer.cdf([0.5, 2, 4, 7], *shapes)
        censored = [3, 2, (y > 7).sum()] @ np.log([below[0], below[2] - below[1], 1 - below[3]])
        return -peer.logpdf(y[y <= 7], *shapes).sum() - censored

    options = {"xatol": 1e-6, "fatol": 1e-10}
    p, mu, phi = optimize.minimize(loss, [1.4, 3, 2], method="Nelder-Mead", options=options).x
    data = stats.CensoredData(
        y[y <= 7], left=[0.5] * 3, right=0 * y[y > 7] + 7, interval=[[2, 4]] * 2
    )
    for unit in (1, 1e-8, 1e8):
        expected = [p, mu / unit, phi / unit ** (2 - p)]
        assert_close(tweedie.fit(data / unit)[:3], expected, 1e-4, floor=0)
    # This fails if scipy renames the objective that it hands to an optimizer.
    assert_close(tweedie.fit(data, optimizer=optimize.fmin)[:3], [p, mu, phi], 1e-3)


@pytest.mark.parametrize(("shapes", "known"), SPECIAL[:2])
def test_censored_special_cases_agree_with_scipy(shapes, known):
    y = known.rvs(300, random_state=0)
    data = stats.CensoredData.right_censored(y.clip(max=known.ppf(0.8)), y > known.ppf(0.8))
    theirs = known.dist(*known.dist.fit(data, **({"floc": 0} if shapes[0] else {})))
    assert_close(tweedie(*tweedie.fit(data, fp=shapes[0])).stats(), theirs.stats(), 1e-3)


def test_the_private_names_of_scipy_are_where_they_were():
    data = stats.CensoredData([1], left=[2], right=[3], interval=[[4, 5]])
    assert vars(data).keys() == {"_uncensored", "_left", "_right", "_interval"}
    assert tweedie._parse_args(1.5, 2, 3, scale=4) == ((1.5, 2, 3), 0, 4)
    assert hasattr(stats.rv_continuous, "_penalized_nnlf")


def test_the_highest_power_is_the_kernels():
    assert np.isfinite(tweedie.logpdf(1, [MAX_POWER, MAX_POWER + 1], 1, 1)).tolist() == [1, 0]
    with pytest.raises(ValueError, match=str(MAX_POWER)):
        tw.logpdf(1, 1, 1, MAX_POWER + 1)


def test_fit_on_counts_does_not_lock_onto_the_integers():
    y = np.random.default_rng(0).negative_binomial(2, 0.4, 1000)
    p = tweedie.fit(y)[0]
    assert 1.2 < p < 1.9
    as_intervals = tweedie.fit(stats.CensoredData.interval_censored(y - 0.5, y + 0.5))
    assert_close(as_intervals[0], p, 0.03)
    assert_close(tweedie.fit(stats.CensoredData(y, right=[3])), as_intervals, 0.005)


@pytest.mark.parametrize("unit", [1, 1e7])
def test_the_method_of_moments_matches_three(unit):
    y = unit * tweedie.rvs(1.4, 3, 2, size=3000, random_state=0)
    law = tweedie(*tweedie.fit(y, method="mm"))
    assert_close(law.stats("mvs"), [y.mean(), y.var(), stats.skew(y)], 1e-6)


def test_nnlf_does_not_divide_the_atom_by_the_scale():
    # By the change of variables, only the four positive values have a Jacobian.
    expected = -peer.logpdf(X, 1.5, 2, 1).sum() + 4 * np.log(3)
    assert_close(tweedie.nnlf([1.5, 2, 1, 5, 3], 5 + 3 * X), expected, 1e-12)
    assert tweedie.nnlf([1.5, 2, 1, 5, 3], X) == tweedie.nnlf([1.5, 2, 1, 0, -1], X) == np.inf


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "shapes",
    [
        *[(1.5, 6e7, 50), (1.5, 1e-9, 1e-5), (1.5, 1, 1e4), (1.99, 1, 30), (1.02, 5, 1)],
        *[(2, 1e9, 1e-6), (3, 1e5, 1e-3), (0, -1e9, 4), (1, 3e-12, 1e-12), (1, 1e5, 1)],
    ],
)
def test_expectations_at_any_scale(shapes):
    p, mu, phi = shapes
    law = tweedie(*shapes)
    assert_close(law.expect(), mu, 1e-8, floor=0)
    assert_close(law.expect(lambda x: (x - mu) ** 2), phi * mu**p, 1e-7, floor=0)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
@pytest.mark.parametrize(("lb", "ub"), [(0.5, 4), (-1, 2), (200, 210)])
def test_bounded_expectations_agree_with_the_incomplete_gamma_function(lb, ub, scale):
    def between(shape):
        return -np.diff(special.gammaincc(shape, np.clip([lb, ub], 0, None)))[0]

    law, bounds = tweedie(2, 3, 1 / 3, scale=scale), {"lb": lb * scale, "ub": ub * scale}
    assert_close(law.expect(**bounds), 3 * scale * between(4), 1e-8, floor=0)
    expected = 3 * scale * between(4) / between(3)
    assert_close(law.expect(**bounds, conditional=True), expected, 1e-8, floor=0)


def test_the_options_of_expect():
    law = tweedie(1.5, 2, 1, loc=1)
    narrow = law.expect(lambda x: 3 < x < 3.001, points=[3, 3.001])
    assert_close(narrow, np.diff(peer.cdf([2, 2.001], 1.5, 2, 1))[0], 1e-8, floor=0)
    assert law.expect(ub=0.5) == tweedie(1, 2, 1).expect(lb=np.inf) == 0
    assert_close(tweedie(1, 0.1, 0.1).expect(lambda x: 1, lb=0.3, ub=0.3), np.exp(-1) / 6, 1e-14)
    with pytest.raises(TypeError, match="weight"):
        law.expect(weight="cos", wvar=1)
    with pytest.raises(ValueError, match="above ub"):
        law.expect(lb=3, ub=2)


@pytest.mark.parametrize("name", [*OF_VALUES, "ppf", "isf"])
def test_lists_of_shapes_with_a_scale(name):
    expected = [from_peer(name, 0.5, 1.5, mu, phi, 0, 2) for mu, phi in [(1, 3), (2, 4)]]
    assert_close(getattr(tweedie, name)(0.5, 1.5, [1, 2], [3, 4], scale=2), expected, 1e-9)


def test_tools_that_assume_no_atoms_are_refused():
    with pytest.raises(ValueError, match=r"Use tweedie\.fit"):
        stats.fit(tweedie, X, {"p": (1.1, 1.9), "mu": (1, 3), "phi": (1, 3)})
    with pytest.raises(ValueError, match="without atoms"):
        stats.make_distribution(tweedie)


def test_fit_allows_for_rounding_on_every_route():
    y = tw.rvs(3, 2, 1.7, size=1500, rng=0).round(1)
    profile = tw.profile_power(y, y.mean())
    assert abs(profile.p - 1.7) < 2 * profile.se  # the density gives 1.58
    expected = (profile.p, y.mean(), profile.phi, 0, 1)
    assert_close(tweedie.fit(y), expected, 1e-12)
    assert_close(tweedie.fit(y, fp=profile.p), expected, 1e-6)
    fixed = {"fmu": y.mean(), "fphi": profile.phi}
    assert_close(tweedie.fit(y, **fixed), expected, 1e-5)
    assert_close(tweedie.fit(y, optimizer=optimize.fmin, **fixed), expected, 1e-3)


@pytest.mark.parametrize("unit", [1, 0.1])
def test_rounded_values_may_be_censored_between_steps(unit):
    """For counts, "above 5" and "above 5.9" are one event, as are "at most 1" and "at most 1.5"."""
    y = tw.rvs(3, 2, 1.5, size=1500, rng=0).round()

    def fitted(low, high):
        left, right = np.full((y <= 1).sum(), low), np.full((y > 5).sum(), high)
        exact = y[(y > 1) & (y <= 5)]
        return tweedie.fit(stats.CensoredData(unit * exact, left=unit * left, right=unit * right))

    assert_close(fitted(1.5, 5.9), fitted(1, 5), 1e-5)
    assert abs(fitted(1.5, 5.9)[1] / unit - y.mean()) < 2 * stats.sem(y)
