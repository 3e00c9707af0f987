"""The distribution object. Recorded values are judged by sums over every step."""

import pickle

import numpy as np
import pandas as pd
import pytest
from distribution import textbook
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import cytweedie as tw
from cytweedie.distribution.recording import Recording

OF_VALUES = ["logpdf", "pdf", "cdf", "sf", "logcdf", "logsf", "limited_mean", "stop_loss", "crps"]
OF_PROBABILITIES = ["ppf", "isf", "tail_mean"]
METHODS = OF_VALUES + OF_PROBABILITIES


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("p", [0, 1, 1.5, 2, 3])
def test_exact_values_follow_the_functions(name, p):
    x, mu = np.array([[0.0], [0.5], [1.0]]), [0.5, 2, np.nan]
    assert_array_equal(getattr(tw.Tweedie(mu, 0.5, p), name)(x), getattr(tw, name)(x, mu, 0.5, p))


def test_moments_have_the_shape_of_all_parameters():
    law = tw.Tweedie(4, [1, 2, np.nan], 1.5)
    assert_array_equal(law.mean(), [4, 4, np.nan])
    assert_array_equal(law.var(), [8, 16, np.nan])
    assert tw.Tweedie(-3, 4, 0).std() == 2


def support(law):
    """Every recorded value, and its probability from the latent tails at the half steps."""
    latent, step = (law._latent, law.phi, law.p), law.resolution
    counts = np.arange(tw.isf(1e-40, *latent) / step + 3)
    edges = np.append(-1, counts + 0.5) * step
    below, above = tw.cdf(edges, *latent), tw.sf(edges, *latent)
    values = (counts * 254 + 50) // 100 / 10 if law._recording is RAIN else counts * step
    return values, np.where(below[1:] < 0.5, np.diff(below), -np.diff(above))


RAIN = Recording(0.254, precision=0.1, gain=1.002)
RECORDED = [
    (Recording(1.0), 0.05, 2, 1.5),
    (Recording(1.0), 3, 2, 1.7),
    (Recording(1.0), 100, 2, 1.9),  # singular at zero, and thousands of steps long
    (Recording(0.5), 1e4, 1e-6, 1.5),  # narrow, and far from zero
    (Recording(1.0), 1e4, 0.3, 1.5),
    (Recording(1.0), 40, 30.3, 1.0002),  # spikes that are narrower than a step
    (Recording(1.0), 900, 300, 1.01),
    (Recording(0.01), 0.02, 20, 1.4),
    (Recording(1.0), 30, 0.5, 2),
    (Recording(1.0), 10, 0.2, 3),
    (Recording(1.0), 50, 1e-9, 7),
    (Recording(1.0, keeps_mean=False), 0.6, 2, 1.5),
    (RAIN, 3, 4, 1.645),
    (RAIN, 300, 4, 1.645),
]


@pytest.mark.parametrize(("recording", "mu", "phi", "p"), RECORDED)
def test_recorded_values_against_every_step(recording, mu, phi, p):
    law = tw.Tweedie._as_recorded(recording, mu, phi, p, None)
    values, mass = support(law)
    mean, below, above = mass @ values, mass.cumsum(), mass[::-1].cumsum()[::-1] - mass
    assert_allclose(law.mean(), mean, rtol=1e-8)
    assert_allclose(law.var(), mass @ (values - mean) ** 2, rtol=1e-7)
    if recording.keeps_mean:
        assert_allclose(mean, mu, rtol=5e-3 if recording.precision else 1e-8)

    levels = np.array([1e-6, 0.3, 0.9, 0.999, 1 - 1e-9])
    at = np.unique(np.searchsorted(below, levels))
    assert_allclose(law.ppf(levels), values[np.searchsorted(below, levels)], rtol=1e-12)
    assert_allclose(law.pdf(values[at]), mass[at], rtol=1e-7)
    assert_allclose(law.cdf(values[at].astype(np.float32)), below[at], rtol=1e-9)
    assert_allclose(law.sf(values[at] + 0.3 * recording.step), above[at], rtol=1e-9)
    assert_array_equal(law.pdf(values[at] + 0.3 * recording.step), 0)
    assert_allclose(law.ppf(law.cdf(values[at])), values[at], rtol=1e-12)
    assert_allclose(law.isf(law.sf(values[at])), values[at], rtol=1e-12)

    y = np.concatenate([[-2, 0, 2 * values[at[-1]]], values[at], values[at] + 0.4 * recording.step])
    rtol = 1e-8 if recording.precision else 1e-10
    gaps = values - y[:, None]
    assert_allclose(law.stop_loss(y), gaps.clip(0) @ mass, rtol=rtol, atol=1e-30)
    assert_allclose(law.limited_mean(y), np.minimum(values, y[:, None]) @ mass, rtol=rtol)
    half_gini = np.diff(values) @ (below * above)[:-1]
    assert_allclose(law.crps(y), np.abs(gaps) @ mass - half_gini, rtol=10 * rtol)
    for q in levels[:4]:
        shares = np.minimum(mass, (1 - q - above).clip(0))
        assert_allclose(law.tail_mean(q), shares @ values / (1 - q), rtol=10 * rtol)

    draws = law.rvs(4000, 0)
    assert (law.pdf(draws) > 0).all()
    assert stats.kstest(law.quantile_residuals(draws, 0), "norm").pvalue > 1e-3


@pytest.mark.parametrize("gap", [-5e-3, -1e-7, 0, 5e-3])
def test_risk_measures_do_not_move_an_amount_to_the_recorded_value_beside_it(gap):
    """The standard deviation is a hundredth of a step, so the only recorded value is 10,000."""
    law, y = tw.Tweedie(1e4, 1e-10, 1.5, 1), 1e4 + gap
    assert_allclose(law.crps(y), abs(y - 1e4), rtol=0, atol=1e-10)
    assert_allclose(law.stop_loss(y), max(1e4 - y, 0), rtol=0, atol=1e-10)
    assert_allclose(law.limited_mean(y), min(y, 1e4), rtol=0, atol=1e-10)


@pytest.mark.parametrize(("p", "step"), [(100, 1e-4), (20, 1e-20)])
def test_fine_steps_at_a_large_power(p, step):
    """Counted in steps, phi would underflow. Sheppard's correction adds step^2 / 12."""
    assert_allclose(tw.Tweedie(1, 1, p, step).var(), 1 + step**2 / 12, rtol=1e-11)
    expected = textbook.logpdf(2, 1, 1, p) + np.log(step)
    assert_allclose(tw.loglik(2, 1, 1, p, resolution=step), expected, rtol=1e-8)


@pytest.mark.parametrize(("mu", "p", "step"), [(1, 900, 10), (3, 500, 10), (50, 100, 2)])
def test_coarse_steps_at_a_large_power(mu, p, step):
    """The jumps' scale is beyond 1e150 steps, and the recorded values must still have mean mu."""
    law, count = tw.Tweedie(mu, 1, p, step), 20_000
    # Rounding moves the mean within the first steps only, since the tail is smooth past them.
    latent = (law._latent, 1, p)
    first_steps = step * tw.sf((np.arange(count) + 0.5) * step, *latent).sum()
    assert_allclose(first_steps + tw.stop_loss(count * step, *latent), mu, rtol=1e-8)


@pytest.mark.parametrize(
    ("mu", "phi", "p"),
    [(151.9519, 0.00123629947, 1.0798010), (33.6234, 0.00659606044, 1.1813127)],
)
@pytest.mark.parametrize("phi_by_row", [False, True])
def test_many_rows_of_a_law_that_is_narrower_than_a_step(mu, phi, p, phi_by_row):
    """Its latent mean ripples with each step. Here it is found from sums of tails, by Brent."""
    y, edges = np.ceil(mu) + 1, np.arange(2 * mu) + 0.5
    latent = optimize.brentq(lambda m: tw.sf(edges, m, phi, p).sum() - mu, mu - 1, mu + 1)
    expected = np.log(tw.sf(y - 0.5, latent, phi, p) - tw.sf(y + 0.5, latent, phi, p))
    dispersions = np.full(5000, phi) if phi_by_row else phi
    total = tw.loglik(np.full(5000, y), mu, dispersions, p, resolution=1)
    assert_allclose(total / 5000, expected, rtol=1e-7)


def test_a_variance_whose_power_of_the_mean_is_out_of_range():
    assert_allclose(tw.Tweedie([1e200, 1e-200], [1e-300, 1e300], 2).var(), [1e100, 1e-100], 1e-12)


def test_each_row_of_a_latent_law_draws_its_own_residual():
    law = tw.Tweedie._as_recorded(Recording(1.0, keeps_mean=False), 3, np.ones(500), 1.5, None)
    shares = stats.norm.cdf(law.quantile_residuals(0, rng=0)) / tw.cdf(0.5, 3, 1, 1.5)
    assert stats.kstest(shares, "uniform").pvalue > 1e-3


@pytest.mark.parametrize("name", ["limited_mean", "stop_loss", "crps"])
@pytest.mark.parametrize("step", [1e-6, 1e-12, 1e-20])
def test_fine_steps_reach_the_exact_values_at_once(name, step):
    law = tw.Tweedie(100, [0.01, 30], 1.6, step)
    assert_allclose(getattr(law, name)(103), getattr(tw, name)(103, 100, law.phi, 1.6), rtol=1e-8)


@pytest.mark.parametrize("name", METHODS)
def test_each_row_may_have_its_own_step(name):
    rows = [(0.0, 1, 1.5, 1), (2, 3, 1.2, 0.25), (900, 2, 2.5, 0.5), (1, 1, 1.5, np.nan)]
    x = 0.75 if name in OF_PROBABILITIES else 2.0
    each = [getattr(tw.Tweedie(*row), name)(x) for row in rows]
    assert_allclose(getattr(tw.Tweedie(*np.transpose(rows)), name)(x), each, rtol=1e-12)
    assert np.isnan(each).tolist() == [False, False, False, True]
    assert np.isnan(getattr(tw.Tweedie(*rows[1]), name)(np.nan))


@pytest.mark.parametrize("name", METHODS)
def test_the_ends_are_those_of_exact_values(name):
    ends = [0, 1] if name in OF_PROBABILITIES else [-np.inf, np.inf]
    assert_allclose(
        getattr(tw.Tweedie(3, 2, 1.5, 1), name)(ends), getattr(tw, name)(ends, 3, 2, 1.5), rtol=1e-9
    )


@pytest.mark.parametrize("resolution", [0, 1])
def test_poisson_and_gamma_parameters(resolution):
    law = tw.Tweedie([0, 0.3, 20], 2, 1.25, resolution)
    rate, shape, scale = law.poisson_gamma()
    rng = np.random.default_rng(0)
    draws = rng.gamma(shape * rng.poisson(rate, (100_000, 3)), scale)
    draws = draws.round() if resolution else draws
    assert_allclose(draws.mean(axis=0), law.mu, rtol=0.03)
    assert_allclose(draws.var(axis=0), law.var(), rtol=0.05)
    again = tw.Tweedie.from_poisson_gamma(rate, shape, scale, resolution=resolution)
    assert_allclose(again.mu, law.mu, rtol=1e-9)
    assert_allclose(again.cdf(2), law.cdf(2), rtol=1e-9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tw.Tweedie([1, -1], 1, 1.5), "mu is -1.0 at index 1"),
        (lambda: tw.Tweedie(1, 0, 1.5), "phi is 0.0"),
        (lambda: tw.Tweedie(1, 1, 0.5), "p is 0.5"),
        (lambda: tw.Tweedie(1, 1, 1.5, [1, -1]), "resolution is -1.0 at index 1"),
        (lambda: tw.Tweedie(1, 1, 1, 1), "needs p above 1"),
        (lambda: tw.Tweedie(1, 1, 1.5, 1).tail_mean([0, 2]), "q is 2.0 at index 1"),
        (lambda: tw.Tweedie(1, 1, 2).poisson_gamma(), "p is 2.0"),
        (lambda: tw.Tweedie.from_poisson_gamma(1, [1, 0], 1), "shape is 0.0 at index 1"),
        (lambda: tw.Tweedie(pd.Series([1, 2]), 1, 1.5).cdf(pd.Series([1, 2])[::-1]), "orders"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_poisson_and_gamma_parameters_keep_their_labels():
    rate = pd.Series([1.0, 2.0])
    with pytest.raises(ValueError, match="orders"):
        tw.Tweedie.from_poisson_gamma(rate, 1, 1).cdf(rate[::-1])


@pytest.mark.parametrize("value", ["1", np.array([1j]), pd.Series(["1"], dtype=object)])
@pytest.mark.parametrize(
    "call",
    [
        lambda value: tw.Tweedie(1, 1, 1.5, 1).cdf(value),
        lambda value: tw.Tweedie(1, 1, 1.5, value),
        lambda value: tw.Tweedie.from_poisson_gamma(value, 1, 1),
    ],
)
def test_only_real_numbers_are_taken(call, value):
    with pytest.raises(TypeError, match="must hold real numbers"):
        call(value)


def test_it_is_a_value():
    mu = np.array([1.0, 2.0])
    law = tw.Tweedie(mu, 2, 1.5, resolution=1)
    mu[0] = 9
    law.mean()[0] = 9
    assert repr(law) == "Tweedie(mu=[1., 2.], phi=2., p=1.5, resolution=1.)"
    assert_array_equal(pickle.loads(pickle.dumps(law)).crps(1), law.crps(1))
    with pytest.raises(AttributeError):
        law.mu = 3
    with pytest.raises(ValueError, match="read-only"):
        law.mu[0] = 3


@pytest.mark.parametrize("resolution", [0, 0.25])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_dask_gives_the_same_values_lazily(resolution, is_shuffled):
    dd = pytest.importorskip("dask.dataframe")
    frame = pd.DataFrame({"mu": np.linspace(0.5, 9, 12), "x": np.tile([0.25, 0.5, 0.75], 4)})
    lazy = dd.from_pandas(frame, 2)
    lazy = lazy.shuffle("x") if is_shuffled else lazy
    ours, theirs = (tw.Tweedie(rows.mu, 2, 1.5, resolution) for rows in (lazy, frame))
    questions = [
        lambda law, _: law.var(),
        lambda law, _: law.poisson_gamma()[0],
        lambda _, x: tw.Tweedie.from_poisson_gamma(x, 2, 3, resolution=resolution).mean(),
        lambda law, x: law.ppf(x),
        lambda law, x: law.crps(x),
    ]
    for ask in questions:
        assert_allclose(np.sort(ask(ours, lazy.x).compute()), np.sort(ask(theirs, frame.x)))
    assert len(pickle.loads(pickle.dumps(ours)).mu) == 12
    assert len(ours.rvs(rng=0).compute()) == 12
