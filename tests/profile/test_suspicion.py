"""Recordings that are neither exact nor one rounding. The expected p is the simulation's, 1.7."""

import re

import numpy as np
import pytest

import cytweedie as tw

GROUP = np.arange(5000) % 3
MU, WEIGHTS = 3 * np.exp(0.5 * (GROUP - 1)), np.resize([0.5, 1, 2, 0.7], 5000)
AMOUNTS, TOTALS = tw.rvs(MU, 2, 1.7, rng=5), WEIGHTS * tw.rvs(MU, 2 / WEIGHTS, 1.7, rng=5)
COUNTS, DAYS, IS_EARLY = AMOUNTS.round(), np.repeat([28, 30, 31, 31], 1250), np.arange(5000) < 2000


def assert_recovers(profile):
    assert not profile.irregular
    assert abs(profile.p - 1.7) < 3 * profile.se < 0.3


@pytest.mark.parametrize("stray", [3.4152, 2.5, AMOUNTS[:40]])
def test_a_few_imputed_values_leave_p_alone(stray):
    y = COUNTS.copy()
    y[: max(np.size(stray), 2)] = stray
    assert tw.GLM(GROUP, y).profile().p == pytest.approx(
        tw.GLM(GROUP, COUNTS).profile().p, abs=1e-3
    )


@pytest.mark.parametrize(
    ("y", "weights", "sign"),
    [
        (COUNTS / DAYS, None, "several grids.*exposure as weights"),
        ((COUNTS / DAYS).round(3), None, "several grids"),
        (np.where(AMOUNTS < 0.5, 0, AMOUNTS), None, "detection limit"),
        (np.where(AMOUNTS < 0.5, 0, AMOUNTS).round(2), None, "detection limit"),
        (np.where(TOTALS < 0.5, 0, TOTALS) / WEIGHTS, WEIGHTS, "detection limit"),
        (np.where(IS_EARLY, COUNTS, AMOUNTS), None, "heap at 1,"),
        (np.where(IS_EARLY, 5 * (AMOUNTS / 5).round(), COUNTS), None, "heap at 5,"),
    ],
)
def test_the_warning_names_the_recording_and_a_step_that_cures_it(y, weights, sign):
    model = tw.GLM(GROUP, y, weights=weights)
    with pytest.warns(tw.TweedieWarning, match=sign):
        profile = model.profile()
    assert profile.irregular
    assert_recovers(model.profile(resolution=float(re.search("=(.*?),", profile.warnings[0])[1])))


def test_pounds_as_whole_kilograms():
    pounds = tw.rvs(3, 2, 1.7, size=20_000, rng=0).round()
    with pytest.warns(tw.TweedieWarning, match="converted and rounded again"):
        tw.GLM(None, (0.4536 * pounds).round()).profile()


def test_many_responses_have_a_status_for_it():
    Y = np.column_stack([AMOUNTS, np.where(AMOUNTS < 0.5, 0, AMOUNTS)])
    with pytest.warns(tw.TweedieWarning, match="irregular"):
        assert tw.profile_many(GROUP, Y).status.tolist() == ["ok", "irregular"]


def test_a_shared_power_has_the_same_warning():
    Y = np.where(AMOUNTS < 0.5, 0, AMOUNTS)[:1800].reshape(3, 600).T
    with pytest.warns(tw.TweedieWarning, match="detection limit"):
        tw.profile_many(GROUP[:600], Y, shared_p=True)


def test_values_rounded_down_or_up_are_rounded_ones_of_twice_the_step():
    expected = 2 * (AMOUNTS / 2).round()
    assert np.array_equal(2 * np.ceil(np.floor(AMOUNTS) / 2), expected)
    assert np.array_equal(2 * np.floor(np.ceil(AMOUNTS) / 2), expected)
    assert_recovers(tw.GLM(GROUP, expected).profile())


@pytest.mark.filterwarnings("ignore::cytweedie.TweedieWarning")
@pytest.mark.parametrize("p", [1.05, 1.2, 1.5, 1.9])
def test_regular_recordings_raise_no_alarm(p):
    y = tw.rvs(MU[:1000], 1 / (2 - p), p, rng=0)
    for each in (y, y.round(), y.round(1), np.where(y > 0, np.maximum(y, 1), 0)):
        assert not tw.GLM(GROUP[:1000], each).profile().irregular
