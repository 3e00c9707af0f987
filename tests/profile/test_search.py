"""The search over p, on synthetic curves whose peaks and crossings are known."""

import math
from dataclasses import dataclass, field

import numpy as np
import pytest
from scipy import optimize

import cytweedie as tw
from cytweedie.profile.search import Region, Search
from cytweedie.solver.solve import ProfilePoint

DROP = 1.92
NOTHING = np.empty(0)


@dataclass
class Curve:
    """A likelihood made of a function that gives the value, slope and curvature, or None."""

    function: object
    precision: float = 2e-8
    fitted: list = field(default_factory=list)

    def evaluate(self, powers, known, tolerance):
        self.fitted += powers
        return [self.point(p, self.function(p)) for p in powers]

    @staticmethod
    def point(p, values):
        if values is None:
            return ProfilePoint(p, NOTHING, NOTHING, "staged")
        figures = dict(zip(("loglik", "slope", "curvature"), values, strict=True))
        return ProfilePoint(p, NOTHING, NOTHING, **figures)


def search(function, has_zeros=True, **options):
    curve = Curve(function, **options)
    return Search(curve, Region.of(None, None, has_zeros)).run(DROP), curve


def parabola(centre, se):
    return lambda p: (-0.5 * ((p - centre) / se) ** 2, -(p - centre) / se**2, -1 / se**2)


def mixture(*peaks):
    """The log of a sum of Gaussian bumps, each a (centre, se, height)."""

    def function(p):
        values, slopes, bends = np.array([parabola(c, se)(p) for c, se, _ in peaks]).T
        values = values + [height for *_, height in peaks]
        total = np.logaddexp.reduce(values)
        shares = np.exp(values - total)
        slope = shares @ slopes
        return total, slope, shares @ (bends + slopes**2) - slope**2

    return function


@pytest.mark.parametrize("centre", [1.05, 1.3, 1.6, 1.97])
@pytest.mark.parametrize("se", [1e-4, 0.003, 0.01])
def test_a_parabola_takes_few_fits(centre, se):
    found, curve = search(parabola(centre, se))
    reach = se * math.sqrt(2 * DROP)
    assert found.maximum().p == pytest.approx(centre, abs=2e-8)
    assert found.above(-DROP) == [pytest.approx((centre - reach, centre + reach), abs=1e-7)]
    assert len(curve.fitted) <= 18


def test_a_skewed_curve():
    found, _ = search(
        lambda p: (30 * math.log(p - 1) - 90 * p, 30 / (p - 1) - 90, -30 / (p - 1) ** 2)
    )
    top = 30 * math.log(1 / 3) - 120
    ends = [
        optimize.brentq(lambda p: 30 * math.log(p - 1) - 90 * p - top + DROP, *bracket)
        for bracket in ((1.01, 4 / 3), (4 / 3, 2))
    ]
    assert found.maximum().p == pytest.approx(4 / 3, abs=2e-8)
    assert found.above(top - DROP) == [pytest.approx(ends, abs=1e-7)]


@pytest.mark.parametrize("lead", [-1, 1])
def test_the_higher_of_two_peaks_wins_and_both_are_found(lead):
    found, _ = search(mixture((1.15, 0.02, lead), (1.7, 0.05, 0)))
    assert found.maximum().p == pytest.approx(1.15 if lead > 0 else 1.7, abs=1e-7)
    assert [point.p for point in found.peaks()] == pytest.approx([1.15, 1.7], abs=1e-6)
    assert len(found.above(found.best.loglik - DROP)) == 2


@pytest.mark.parametrize(("centre", "bound"), [(0.9, 1.01), (2.2, 1.99)])
def test_a_peak_beyond_the_range(centre, bound):
    found, _ = search(parabola(centre, 0.1))
    assert (found.maximum().p, found.is_edge(found.maximum())) == (bound, True)


def test_the_scan_goes_on_only_while_the_curve_is_high():
    found, curve = search(parabola(4.2, 0.1), has_zeros=False)
    assert found.maximum().p == pytest.approx(4.2, abs=2e-8)
    assert max(curve.fitted) == 5


def test_failed_fits_are_closed_in_on_only_where_they_matter():
    near, _ = search(lambda p: None if p > 1.52 else parabola(1.5, 0.02)(p))
    assert near.above(-DROP)[0][1] == pytest.approx(1.52, abs=0.003)
    _, far = search(lambda p: None if p > 1.7 else parabola(1.3, 0.02)(p))
    assert [p for p in far.fitted if p > 1.6] == [1.8, 1.99]
    with pytest.raises(tw.ConvergenceError, match="staged"):
        search(lambda p: None)


def test_a_level_curve_ends_at_once():
    rng = np.random.default_rng(0)
    found, curve = search(lambda p: rng.normal(size=3) * [1e-9, 1e-6, 1e-3])
    assert (found.maximum().p, len(curve.fitted)) == (1.01, 8)
    assert found.above(-DROP) == [(1.01, 1.99)]


@pytest.mark.parametrize("seed", range(5))
def test_useless_derivatives_do_not_stop_it_settling(seed):
    rng, true = np.random.default_rng(seed), parabola(1.45, 0.05)
    found, _ = search(lambda p: true(p) + rng.normal(size=3) * [0, 3, 300], precision=1e-6)
    reach = 0.05 * math.sqrt(2 * DROP)
    assert found.maximum().p == pytest.approx(1.45, abs=1e-4)
    assert found.above(-DROP) == [pytest.approx((1.45 - reach, 1.45 + reach), abs=1e-5)]


def test_a_kink():
    found, _ = search(lambda p: (-40 * abs(p - 1.37), -40 * np.sign(p - 1.37), 0.0))
    assert found.maximum().p == pytest.approx(1.37, abs=1e-5)
