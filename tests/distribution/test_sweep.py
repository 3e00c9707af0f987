"""Seeded inputs from the whole double range: no crash, no hang, no NaN, and the routes agree.

CYTWEEDIE_SWEEP_ROWS sets how many rows each test sends through each instruction set.
"""

import faulthandler
import itertools
import os
import sys

import numpy as np
import pytest
from distribution.cases import ELEMENTWISE, QUANTILES, RISKS, call, each, flat_derivatives
from support import assert_close

import cytweedie as tw
from cytweedie._kernels import dispatch

pytestmark = pytest.mark.usefixtures("instruction_set")

ROWS = int(os.environ.get("CYTWEEDIE_SWEEP_ROWS", 16_000))
BATCH = 1_000
SECONDS_FOR_A_BATCH = 120

EPS, LARGEST, SMALLEST = sys.float_info.epsilon, sys.float_info.max, 5e-324
EDGES = [SMALLEST, 1e-310, sys.float_info.min, 1 - EPS / 2, 1.0, 1 + EPS, 2.0**53, 1e308, LARGEST]
EDGE_POWERS = [0, 1, 1 + EPS, 1.5, 2 - EPS, 2, 2 + 2 * EPS, 3, 1000]


@pytest.fixture(autouse=True)
def _stop_the_watchdog():
    yield
    faulthandler.cancel_dump_traceback_later()


def start_the_watchdog():
    """A compiled loop that never ends ignores signals, so end the process with a traceback."""
    faulthandler.dump_traceback_later(SECONDS_FOR_A_BATCH, exit=True, file=sys.__stderr__)


def sprinkle(rng, values, others, share=0.05):
    return np.where(rng.random(BATCH) < share, rng.choice(others, BATCH), values)


def positive_doubles(rng):
    """Uniform over the bit patterns, so over the exponents, denormals included."""
    bits = rng.integers(1, np.float64(np.inf).view(np.int64), BATCH)
    return sprinkle(rng, bits.view(np.float64), EDGES)


def powers(rng):
    distance = 10 ** rng.uniform(-15.5, 0, BATCH)
    spread = [rng.uniform(1, 2, BATCH), rng.uniform(2, 10, BATCH), 10 ** rng.uniform(1, 3, BATCH)]
    choices = [1 + distance, 2 - distance, 2 + distance, *spread]
    return sprinkle(rng, np.choose(rng.integers(6, size=BATCH), choices), EDGE_POWERS, 0.2)


def batches():
    """Valid (y, mu, phi, p), with one p and with p by row in turn, and the batch's generator."""
    for seed in range(-(-ROWS // BATCH)):
        start_the_watchdog()
        rng = np.random.default_rng(seed)
        y, mu, phi, p = *(positive_doubles(rng) for _ in range(3)), powers(rng)
        p = p if seed % 2 else p[0]
        # Independent arguments nearly always overflow the deviance. So in three batches of four,
        # x = phi y^(p-2) is moderate and y is within reach of mu.
        if seed // 2 % 4:
            with np.errstate(all="ignore"):
                y = y ** (1 / np.maximum(1, p - 2))
                x = 10 ** rng.normal(rng.uniform(-4, 2), rng.choice([0.5, 3, 15]), BATCH)
                phi = np.clip(x * y ** (2 - p), SMALLEST, LARGEST)
                shift = rng.normal(0, 3, BATCH) * np.minimum(1, np.sqrt(x))
                mu = np.clip(y * np.exp(shift), SMALLEST, LARGEST)
        y = sprinkle(rng, y, [0.0, -0.0, -SMALLEST, -1.0, np.inf, -np.inf])
        mu = np.where(p < 2, sprinkle(rng, mu, [0.0], 0.01), mu)
        yield (y, mu, phi, p), rng


def named(row):
    return dict(zip(["y", "mu", "phi", "p"], row, strict=True))


def assert_all(condition, row):
    __tracebackhide__ = True
    assert_close(condition, True, 0, **named(row))


def assert_agree(first, second, row, tolerance):
    """Compare two routes, allowing for the conditioning of the problem itself.

    Every route forms products such as phi y^(p-2) from logs, so with a relative error of eps
    times the size of those logs; that is also what one ulp in p does to the true value. Near
    p = 1 the density is a comb whose log moves 1 / (p-1) times as fast as that product. Beyond
    1e300, one route may have overflowed a little before the other.
    """
    __tracebackhide__ = True
    y, mu, phi, p = row
    log_y, log_mu, log_phi = (np.abs(np.log(np.clip(abs(v), SMALLEST, LARGEST))) for v in row[:3])
    first, second = np.clip([first, second], -1e300, 1e300)
    comb = np.where(p > 1, 1 / np.maximum(p - 1, EPS), 0) / np.maximum(1, np.abs(second))
    logs = 1 + log_phi + (2 + np.abs(p)) * (log_y + log_mu)
    assert_close(first, second, tolerance + 4 * EPS * logs * (1 + comb), y=y, mu=mu, phi=phi, p=p)


def on_baseline(function, *arguments):
    level = tw.instruction_set()
    dispatch.select("baseline")
    try:
        return function(*arguments)
    finally:
        dispatch.select(level)


def test_deviance():
    for (y, mu, phi, p), rng in batches():
        p = p * rng.choice([1, 1, 1, -1, -1e-3, 1e5, 1e300, -1e300])
        allowed = np.isfinite(y) & ((y > 0) | (p <= 0) | ((y == 0) & (p < 2)))
        y, mu = np.where(allowed, y, mu), np.where((p >= 1) & (p < 2) | (mu > 0), mu, 1.0)
        y = np.where((y == 0) & (p >= 2), 1.0, y)
        row = y, mu, phi, p
        deviances = tw.unit_deviance(y, mu, p)
        assert_all((deviances >= 0) & ((y != mu) | (deviances == 0)), row)
        by_row = on_baseline(tw.unit_deviance, y, mu, np.full(BATCH, p))
        assert_agree(deviances, by_row, (y, mu, phi, -np.minimum(np.abs(p), 1e10)), 1e-12)
        assert tw.deviance(y, mu, p) >= deviances.max() * (1 - 1e-9)


def test_density():
    for row, _ in batches():
        exact = tw.logpdf(*row)
        assert_all(exact < np.inf, row)
        assert_all(tw.pdf(*row) >= 0, row)
        assert_all(~np.isnan(tw.logpdf(*row, method="saddlepoint")), row)
        assert_all(~np.isnan(tw.saddlepoint_error(*row)) | np.isinf(exact), row)
        assert_agree(exact, tw.logpdf(*row, method="series"), row, 2e-11)
        assert_agree(exact, on_baseline(tw.logpdf, *row), row, 2e-11)
        assert tw.loglik(*row) < np.inf


def test_derivatives():
    for (y, mu, phi, p), _ in batches():
        row = y, mu, phi, np.where(p > 1, p, 1.25)
        value = tw.logpdf_derivatives(*row)[0]
        assert_agree(value, tw.logpdf(*row), row, 2e-11)
        # Where the density is zero its log has no derivatives.
        assert_all(~np.isnan(flat_derivatives(*row)).any(axis=-1) | np.isinf(value), row)


def test_gradient():
    for (y, mu, phi, p), _ in batches():
        row = y, mu, phi, np.where(p > 1, p, 1.25)
        value, gradient = tw.logpdf_gradient(*row)
        assert_agree(value, tw.logpdf(*row, method="series"), row, 2e-11)
        assert_all(~np.isnan(gradient).any(axis=-1) | np.isinf(value), row)


@pytest.mark.parametrize("function", [tw.logpdf_gradient, tw.logpdf_derivatives])
def test_any_bits_give_numbers_or_nan_when_errors_are_off(function):
    for row, rng in batches():
        bits = rng.integers(1 << 64, size=(4, BATCH), dtype=np.uint64).view(np.float64)
        y, mu, phi, p = row = [sprinkle(rng, *pair, 0.2) for pair in zip(row, bits, strict=True)]
        possible = (p > 1) & (p <= 1000) & (phi > 0) & ((mu > 0) | ((mu == 0) & (p < 2)))
        assert_all(np.isnan(function(*row, errors="nan").value) == ~possible | np.isnan(y), row)


def test_gradient_of_recorded_values():
    """Over the parameters that a sampler may propose while it warms up."""
    for _, rng in batches():
        mu, phi = np.exp(rng.normal(0, rng.choice([1, 4, 30]), (2, 20)))
        p = 1 + np.exp(rng.normal(-1, 2, 20)).clip(max=999)
        row = rng.poisson(rng.choice([1, 50]), 20), mu, phi, p
        value, gradient = tw.logpdf_gradient(*row, resolution=1)
        assert_all(value <= 1e-12, row)
        assert_all(np.isfinite(gradient).all(axis=-1), row)


def test_recorded_values_at_the_corners():
    start_the_watchdog()
    sizes, powers = [1e-300, 1e-30, 1, 1e30, 1e300], [1 + 1e-15, 1.5, 2 - 1e-15, 3]
    for parameters in itertools.product(sizes, sizes, powers):
        value, _ = tw.logpdf_gradient([0, 2], *parameters, resolution=1, errors="nan")
        assert not (value > 1e-12).any(), parameters


@each(["logcdf", "logsf", *RISKS])
def test_large_calls_of_similar_rows(name):
    """These read surfaces, around one of a batch's rows."""
    for row, rng in itertools.islice(batches(), max(8, ROWS // BATCH // 4)):
        y, mu, phi, p = (np.broadcast_to(values, BATCH)[0] for values in row)
        wobble = np.r_[1 - 1e-4 * rng.random(256), np.full(4_000, np.nan)]
        y = (rng.random() if name == "tail_mean" else y) * wobble
        large, small = (call(name, y[:n], mu, phi, p)[:20] for n in (None, 20))
        if name in RISKS:
            large, small = np.log(np.clip([large, small], 1e-300, 1e300))
        assert_agree(large, small, (y[:20], mu, phi, p), 1e-10)


def test_tails():
    for row, _ in batches():
        logcdf, logsf = tw.logcdf(*row), tw.logsf(*row)
        assert_all((logcdf <= 0) & (logsf <= 0), row)
        assert_close(np.exp(logcdf) + np.exp(logsf), 1, 2e-10, **named(row))
        assert_close(tw.cdf(*row), np.exp(logcdf), 1e-10, **named(row))
        assert_close(tw.sf(*row), np.exp(logsf), 1e-10, **named(row))
        assert_agree(logcdf, on_baseline(tw.logcdf, *row), row, 2e-10)


@pytest.mark.parametrize(("name", "tail", "sign"), [("ppf", "cdf", 1), ("isf", "sf", -1)])
def test_quantiles(name, tail, sign):
    for (_, *parameters), rng in batches():
        q = np.where(rng.random(BATCH) < 0.7, rng.random(BATCH), 10 ** rng.uniform(-323, 0, BATCH))
        q = sprinkle(rng, q, [0, SMALLEST, 1 - EPS / 2, 1])
        row = q, *parameters
        y = call(name, *row)
        assert_all((y >= 0) | ((parameters[-1] == 0) & (y < 0)), row)
        # The whole distribution may lie between two doubles, so ask only that q is bracketed.
        with np.errstate(over="ignore"):
            finite = np.clip(y, -LARGEST, LARGEST)
            margin = 1e-9 * np.abs(finite) + 4 * SMALLEST
            below, above = (call(tail, finite + side * margin, *parameters) for side in (-1, 1))
        assert_all((sign * (below - q) <= 1e-9) & (sign * (q - above) <= 1e-9), row)


def test_limited_mean_and_stop_loss():
    for row, _ in batches():
        y, mu, _, p = row
        limited, stop_loss = tw.limited_mean(*row), tw.stop_loss(*row)
        with np.errstate(over="ignore", invalid="ignore"):
            assert_all((limited <= np.minimum(y, mu)) & (stop_loss >= np.maximum(mu - y, 0)), row)
            inside = (p > 0) & (y >= 0) & (y < np.inf)
            assert_all(~inside | (np.abs(limited - mu + stop_loss) <= 1e-10 * mu + 1e-320), row)
            # Markov's inequality, which a limited mean lost to cancellation would fail.
            least = np.exp(np.log(np.where(y > 0, y, 1)) + tw.logsf(*row))
            smooth = inside & (y > 0) & (p > 1.001)
            assert_all(~smooth | (limited >= least * (1 - 1e-9) - 1e-320), row)


def test_crps():
    for row, _ in batches():
        score = tw.crps(*row)
        assert_all(score >= 0, row)
        # A small call on the baseline takes the other route, without a table.
        y, mu, phi, p = (np.broadcast_to(values, BATCH)[:100] for values in row)
        other = on_baseline(tw.crps, y, mu, phi, p)
        logs = np.log(np.clip([score[:100], other], 1e-300, 1e300))
        assert_agree(*logs, (y, mu, phi, p), 1e-10)


def test_tail_mean():
    for (_, *parameters), rng in itertools.islice(batches(), max(4, ROWS // BATCH // 4)):
        q = np.where(
            rng.random(BATCH) < 0.7, rng.random(BATCH), 1 - 10 ** rng.uniform(-16, 0, BATCH)
        )
        q = sprinkle(rng, q, [0, SMALLEST, 1e-100, 1 - EPS / 2, 1])
        mu, _, p = parameters
        mean = tw.tail_mean(q, *parameters)
        least = np.maximum(mu, tw.isf(1 - q, *parameters))
        assert_all(mean >= least * (1 - 1e-9) - 1e-320, (q, *parameters))
        with np.errstate(all="ignore"):
            most = np.where((p == 0) | (q == 1), np.inf, mu / (1 - q))
            assert_all(mean <= most * (1 + 1e-9) + 1e-300, (q, *parameters))


def test_draws_and_residuals():
    for row, rng in batches():
        draws = tw.rvs(*row[1:], rng=rng)
        assert_all((draws >= 0) | ((row[3] == 0) & (draws < 0)), row)
        assert_all(~np.isnan(tw.quantile_residuals(*row, rng=rng)), row)


@each(ELEMENTWISE)
def test_nan_reaches_only_its_own_row(name):
    for (y, mu, phi, p), rng in itertools.islice(batches(), max(4, ROWS // BATCH // 10)):
        takes_q = name in [*QUANTILES, "tail_mean"]
        y = rng.random(BATCH) if takes_q else np.clip(y, SMALLEST, LARGEST)
        y, mu = sprinkle(rng, y, [np.nan]), sprinkle(rng, np.maximum(mu, SMALLEST), [np.nan])
        row = y, mu, phi, p
        assert_all(np.isnan(call(name, *row)) == (np.isnan(y) | np.isnan(mu)), row)


@each(["logpdf", "logcdf", "logsf", *(name for name in RISKS if name != "tail_mean")])
@pytest.mark.parametrize("p", [*EDGE_POWERS, -1, 0.5, 1001, np.inf])
def test_every_corner_gives_a_number_or_an_error(name, p):
    start_the_watchdog()
    corners = [-np.inf, -1.0, 0.0, SMALLEST, 1.0, LARGEST, np.inf]
    for y, mu, phi in itertools.product(corners, repeat=3):
        mean_is_possible = np.isfinite(mu) and (p == 0 or mu > 0 or (mu == 0 and p < 2))
        if mean_is_possible and 0 < phi < np.inf and (p == 0 or 1 <= p <= 1000):
            value = call(name, y, mu, phi, p)
            assert value < np.inf or (name in RISKS and value == np.inf), (y, mu, phi)
        else:
            with pytest.raises(ValueError, match=r"\b(mu|phi|p)\b"):
                call(name, y, mu, phi, p)
