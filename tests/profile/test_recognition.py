"""Which responses are taken for rounded ones, and to what step."""

import dask.array as da
import numpy as np
import pytest

import cytweedie as tw
from cytweedie.design import read_arrays
from cytweedie.distribution.recording import Recording
from cytweedie.profile.recognition import recognise, with_step
from cytweedie.profile.tally import common_step

RNG = np.random.default_rng(0)
EXACT = tw.rvs(10 * RNG.lognormal(0, 0.5, 3000), 3, 1.6, rng=RNG)
COUNTS, EXPOSURE = EXACT.round(), RNG.uniform(0.1, 2, 3000)


def recording(y, **vectors):
    return recognise(read_arrays(None, y, **vectors)[1])


@pytest.mark.parametrize(
    ("values", "step"),
    [([6, 10, 15], 1), (np.float32([0.7, 0.3, 123.4]), 0.1), ([1, np.pi, np.e, 2**0.5], 0)],
)
def test_the_common_step(values, step):
    assert common_step(np.array(values, float)) == pytest.approx(step, rel=1e-6)


@pytest.mark.parametrize("step", [1, 0.1, 0.25, 5, 1000, 1 / 3, 1 / 60, 1e-9, np.pi])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_any_step(step, dtype):
    found = recording((COUNTS * step).astype(dtype))
    assert (found.step, found.precision) == (pytest.approx(step, rel=1e-6), 0)


@pytest.mark.parametrize(
    ("unit", "precision"),
    [
        (0.254, 0.1),
        (2.54, 1),
        (25.4, 1),
        (0.45359237, 0.1),
        (0.45359237, 0.01),
        (1.609344, 1),
        (1 / 12, 0.01),
        (3.785, 0.1),
    ],
)
@pytest.mark.parametrize("rows", [200, 3000])
def test_converted_units(unit, precision, rows):
    found = recording(np.rint(COUNTS[:rows] * unit / precision) * precision)
    assert (found.step, found.precision) == (pytest.approx(unit, rel=5e-3), precision)


def test_slow_sellers_in_converted_units():
    counts = np.repeat([0, 1, 2, 3, 4], [3000, 400, 60, 12, 5])
    y = np.rint(2.54 * counts)
    found = recording(y)
    assert found.step * found.gain == pytest.approx(y.sum() / counts.sum())


@pytest.mark.parametrize("decimals", [15, 6, 4, 3, 2])
@pytest.mark.parametrize("copies", [1, 30])
def test_totals_over_exposure(decimals, copies):
    exposure = np.random.default_rng(1).uniform(0.1, 2, 3000 * copies)
    found = recording((np.tile(COUNTS, copies) / exposure).round(decimals), weights=exposure)
    assert (found.step, found.of_totals) == (1, True)


@pytest.mark.parametrize("decimals", [4, 3, 2])
def test_totals_over_an_exposure_that_was_rounded_afterwards(decimals):
    found = recording(COUNTS / EXPOSURE, weights=EXPOSURE.round(decimals))
    assert (found.step, found.of_totals) == (1, True)


def test_gaps_among_sparse_values_are_no_sign_of_a_conversion():
    for seed in range(20):
        assert recording(tw.rvs(10, 3, 1.3, size=20_000, rng=seed).round(2)).precision == 0


@pytest.mark.parametrize("weights", [EXPOSURE, np.ceil(3 * EXPOSURE), np.ones(3000), 2.0])
def test_weighted_values_that_were_rounded_themselves(weights):
    found = recording(COUNTS, weights=weights)
    assert (found.step, found.of_totals) == (1, False)


def test_a_given_step_is_that_of_whatever_was_rounded():
    def given(y, step, **vectors):
        return with_step(read_arrays(None, y, **vectors)[1], step)

    assert given((COUNTS + 500 * (COUNTS > 0)) / EXPOSURE, 1, weights=EXPOSURE).of_totals
    assert given((0.254 * COUNTS).round(1), 0.254).precision == 0.1
    for y in (COUNTS, EXACT):
        assert given(y, 2, weights=EXPOSURE) == Recording(2)


def test_counts_in_the_hundreds():
    assert recording(tw.rvs(400, 0.2, 1.5, size=3000, rng=0).round()).step == 1


def test_a_few_stray_rows_and_traces():
    imputed = np.where(np.arange(3000) % 100, COUNTS, EXACT)
    traces = np.where((COUNTS == 0) & (EXACT > 0.1), 0.001, COUNTS)
    assert recording(imputed).step == recording(traces).step == 1


@pytest.mark.parametrize(
    "y",
    [
        EXACT,
        np.where(EXACT > 0, EXACT + 3, 0).round(3),  # a common divisor, far below every value
        np.where(EXACT > 0, np.maximum(EXACT, 2), 0),  # a heap at a threshold
        np.where(EXACT > 0, np.maximum(EXACT, 2), 0).round(2) * 100,
        np.minimum(EXACT, 20),  # and at a limit
        np.random.default_rng(0).choice(EXACT[:300], 3000),  # a bootstrap's ties
        tw.rvs(3, 1, 1.01, size=3000, rng=0),  # the density's own spikes
        [0, 0, 0.37, 0],
    ],
)
@pytest.mark.parametrize("weights", [None, 1.0])
def test_values_that_were_not_rounded(y, weights):
    assert recording(y, weights=weights).step == 0


def test_exact_values_are_not_taken_for_rounded_ones_by_chance():
    for seed in range(300):
        rng = np.random.default_rng(seed)
        n = int(rng.choice([5, 30, 400]))
        weights, counts = rng.uniform(0.1, 2, n), rng.integers(1, 9, n)
        y = tw.rvs(2, 1 / weights, rng.uniform(1.02, 1.95), rng=rng)
        assert recording(y, weights=weights, frequencies=counts).step == 0, seed


@pytest.mark.parametrize("y", [(0.254 * COUNTS).round(1), (COUNTS / EXPOSURE).round(4)])
def test_the_form_of_the_rows_does_not_matter(y):
    expected = recording(y, weights=EXPOSURE)
    order = np.argsort(y)
    lazy = recording(da.from_array(y[order], 170), weights=da.from_array(EXPOSURE[order], 170))
    assert expected.step > 0
    assert (lazy.step, lazy.gain) == (expected.step, pytest.approx(expected.gain))


@pytest.mark.parametrize("share", [0.001, 0.05])
@pytest.mark.parametrize(
    "stray", [np.full(3000, 3.4152), np.full(3000, 2.5), np.full(3000, 0.7), EXACT, COUNTS + 0.5]
)
@pytest.mark.parametrize(
    ("step", "y", "weights"),
    [
        (1, COUNTS, None),
        (1 / 3, COUNTS / 3, None),
        (0.254, (0.254 * COUNTS).round(1), None),
        (1, COUNTS / EXPOSURE, EXPOSURE),
        (1, (COUNTS / EXPOSURE).round(3), EXPOSURE),
        (1, COUNTS / EXPOSURE, EXPOSURE.round(3)),
    ],
)
def test_strays_do_not_hide_the_step(step, y, weights, stray, share):
    stray = stray * step / (1 if weights is None else weights)
    found = recording(np.where(np.arange(3000) < 3000 * share, stray, y), weights=weights)
    assert (found.step, found.of_totals) == (pytest.approx(step, rel=5e-3), weights is not None)


def test_strays_do_not_fill_the_tally_of_a_large_sample():
    y = tw.rvs(0.5, 2, 1.8, size=300_000, rng=0)
    y[15_000:] = y[15_000:].round()
    assert recording(y).step == recording(da.from_array(np.sort(y), 40_000)).step == 1


def test_mostly_even_counts_in_a_small_sample_are_still_counts():
    assert recording([0, 0, 2, 2, 2, 2, 3, 4, 4, 6, 6, 8]).step == 1


def test_chance_ties_among_totals_are_no_sign_of_rounding():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        y = tw.rvs(3 * rng.lognormal(0, 0.7, 3000), 15 / EXPOSURE, 1.9, rng=rng)
        assert recording(y, weights=EXPOSURE).step == 0, seed


def test_one_significant_figure_is_not_one_step():
    y = np.array([float(f"{value:.0e}") for value in 3 * EXACT if value > 0.5])
    assert recording(np.where(y < 1, 0, y)).step == 0


def test_a_minimum_that_few_rows_are_near_is_no_sign_of_a_detection_limit():
    """It could not move p, and a second search would take many times as long as the first."""
    amounts = tw.rvs(1000, 30, 1.5, size=200_000, rng=0)
    amounts[:70] = np.r_[np.linspace(1e-5, 1.9e-5, 35), np.geomspace(2e-5, 5e-5, 35)]
    assert recognise(tw.GLM(np.arange(len(amounts)), amounts)._model.rows).suspicion is None
