"""What the picture of a profile shows."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from samples import FORMULA, policies

import cytweedie as tw

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::cytweedie.TweedieWarning")


def model(n=600):
    return tw.GLM.from_formula(FORMULA, policies(n))


def legend(ax):
    return " ".join(text.get_text() for text in ax.get_legend().get_texts())


@pytest.mark.parametrize("n", [100, 100_000])
def test_the_interval_fills_the_view_however_narrow(n):
    profile = model(n).profile()
    ax = profile.plot(Figure().subplots())
    (low, high), (left, right) = profile.interval(), ax.get_xlim()
    assert left < low < high < right < left + 3 * (high - low)
    assert f"{low:.4f} to {high:.4f}" in legend(ax)
    p, height = ax.lines[0].get_data()
    for inside in np.linspace(low, high, 7):
        expected = -profile.test(inside).statistic / 2
        assert np.interp(inside, p, height) == pytest.approx(expected, abs=0.01)


def test_an_overlay_shows_both_maxima():
    ax, profiles = (
        Figure().subplots(),
        [model().profile(method=m) for m in ("exact", "saddlepoint")],
    )
    for profile in profiles:
        profile.plot(ax)
    assert all(ax.get_xlim()[0] < profile.p < ax.get_xlim()[1] for profile in profiles)
    assert all(profile.method in legend(ax) for profile in profiles)


def test_the_whole_range():
    left, right = model().profile().plot(Figure().subplots(), whole=True, c="k").get_xlim()
    assert left < 1.01 < 1.99 < right


def test_a_maximum_on_a_bound_is_labelled():
    assert "bound" in legend(model().profile(bounds=(1.7, 1.9)).plot(Figure().subplots()))


def test_without_inference_there_is_no_interval():
    profile = tw.profile_power(policies()["y"], lambda p: 2.0, inference=False)
    assert "interval" not in legend(profile.plot(Figure().subplots()))
