"""The profile of a GLM, against brute force."""

import numpy as np
import pytest
from brute_force import DROP_95, BruteForce
from samples import FORMULA, dummies, policies, with_intercept
from scipy import optimize, stats
from support import assert_close

import cytweedie as tw
from cytweedie.solver import solve

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
DATA = policies()


def pair(data=DATA, **columns):
    rows = {role: data[name] for role, name in columns.items()}
    slow = BruteForce(with_intercept(dummies(data)), data["y"], **rows)
    return tw.GLM.from_formula(FORMULA, data, **columns), slow


MODEL, SLOW = pair(weights="w", frequencies="f", offset="o")
PROFILE = MODEL.profile()


def test_the_maximum_and_its_curvature():
    best = optimize.minimize_scalar(lambda p: -SLOW.loglik(p), (1.4, 1.6), tol=1e-6)
    assert PROFILE.p == pytest.approx(best.x, abs=1e-5)
    before, at, after = (SLOW.loglik(PROFILE.p + step) for step in (-3e-3, 0, 3e-3))
    assert PROFILE.se == pytest.approx(3e-3 / np.sqrt(2 * at - before - after), rel=1e-3)
    assert PROFILE.fit.aic == pytest.approx(14 - 2 * at)
    assert (PROFILE.fit.p, PROFILE.fit.phi, PROFILE.method) == (PROFILE.p, PROFILE.phi, "exact")


def test_the_curve_records_every_fit():
    curve = PROFILE.curve
    assert curve.converged.all()
    assert (curve.p[0], curve.p[-1]) == PROFILE.bounds == (1.01, 1.99)
    assert_close(curve.loglik, [SLOW.loglik(p) for p in curve.p], 1e-7)
    fits = [MODEL.fit(p) for p in curve.p]
    assert_close(curve.phi, [fit.phi for fit in fits], 1e-5)
    assert_close(curve.coef, [fit.coef for fit in fits], 1e-5)


@pytest.mark.parametrize("level", [0.01, 0.5, 0.95, 0.999, 1 - 1e-12])
def test_intervals_and_tests_at_any_level(level):
    interval, statistic = PROFILE.interval(level), stats.chi2.ppf(level, 1)
    assert interval.low < PROFILE.p < interval.high
    for end in interval:
        assert 2 * (PROFILE.loglik - SLOW.loglik(end)) == pytest.approx(statistic, abs=1e-5)
        assert PROFILE.test(end).pvalue == pytest.approx(1 - level, rel=1e-4)


def test_powers_that_cannot_be_tested():
    assert PROFILE.test(2.5) == (np.inf, 0)
    with pytest.raises(ValueError, match="above 1"):
        PROFILE.test(1)


def test_the_robust_error_is_the_sandwich():
    y = DATA["y"] * np.random.default_rng(0).lognormal(0, 0.7, len(DATA))
    profile, X = tw.GLM(dummies(DATA), y).profile(), with_intercept(dummies(DATA))
    _, gradient, hessian = tw.logpdf_derivatives(
        y, np.exp(X @ profile.fit.coef), profile.phi, profile.p
    )
    chain = np.zeros((len(y), 3, 7))
    chain[:, 0, :5], chain[:, 1, 5], chain[:, 2, 6] = X, 1, 1
    scores = np.einsum("nk,nki->ni", gradient, chain)
    bread = np.linalg.inv(-np.einsum("nki,nkl,nlj->ij", chain, hessian, chain))
    assert profile.se == pytest.approx(bread[6, 6] ** 0.5, rel=1e-6)
    assert profile.robust_se == pytest.approx(np.linalg.norm(scores @ bread[6]), rel=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"bounds": (1.3, 1.7)},
        {"bounds": np.array([1.0001, 1.9999])},
        {"grid": np.linspace(1.1, 1.9, 9)},
        {"grid": [1.9, 1.1]},
        {"grid": [1.5], "bounds": (1.2, 1.8)},
        {"method": "series"},
    ],
)
def test_other_searches_find_the_same_maximum(options):
    profile = MODEL.profile(**options)
    assert_close([profile.p, *profile.interval()], [PROFILE.p, *PROFILE.interval()], 1e-7)
    assert set(options.get("grid", ())) <= set(profile.curve.p)


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"bounds": (1.7, 1.3)}, "bounds must run upwards"),
        ({"bounds": (1, 1.9)}, "above 1"),
        ({"bounds": 1.5}, "bounds must"),
        ({"bounds": (1.1, 2)}, "some responses are zero"),
        ({"grid": [1.5]}, "at least two"),
        ({"grid": [1.2, np.nan]}, "grid must"),
        ({"grid": [1.1], "bounds": (1.2, 1.8)}, "within bounds"),
        ({"resolution": -1}, "resolution must"),
        ({"resolution": 1, "method": "saddlepoint"}, "no saddlepoint form"),
    ],
)
def test_bad_options(options, why):
    with pytest.raises(ValueError, match=why):
        MODEL.profile(**options)


@pytest.mark.parametrize("p", [1.1, 1.3, 1.5, 1.7, 1.85])
def test_ordinary_data_raises_no_warning(p):
    for seed in range(20):
        profile = pair(policies(250, p, 2.5, seed))[0].profile()
        assert (profile.warnings, profile.resolution) == ((), 0)
        assert abs(profile.p - p) < 4.5 * profile.se


@pytest.mark.parametrize(("bounds", "side"), [((1.6, 1.9), 0), ((1.1, 1.3), 1)])
def test_a_maximum_on_a_bound(bounds, side):
    with pytest.warns(tw.TweedieWarning, match=["lower", "upper"][side] + " bound") as caught:
        profile = MODEL.profile(bounds=bounds)
    assert caught[0].filename == __file__
    assert profile.at_boundary
    assert profile.p == profile.interval()[side] == bounds[side]
    assert np.isnan([profile.se, profile.robust_se]).all()
    assert SLOW.loglik(profile.interval()[1 - side]) == pytest.approx(profile.loglik - DROP_95)
    assert profile.warnings[0] in profile.summary()


def test_an_interval_cut_off_by_a_bound():
    with pytest.warns(tw.TweedieWarning, match="cut off by the bound"):
        profile = MODEL.profile(bounds=(1.1, PROFILE.p + 0.01))
    interval = profile.interval()
    assert profile.cut_off
    assert (profile.at_boundary, interval.low_cut_off, interval.high_cut_off) == (
        False,
        False,
        True,
    )
    assert not profile.interval(0.1).high_cut_off


def test_a_flat_profile():
    with pytest.warns(tw.TweedieWarning) as caught:
        profile = tw.GLM(None, [0, 0.13, 0.82, 2.47, 3.1]).profile(bounds=(1.06, 1.99))
    assert profile.flat
    assert any("flat" in str(warning.message) for warning in caught)


def test_two_peaks():
    # Clusters at whole numbers suit a power near 1, and the stragglers suit a larger one.
    y = np.array([0, 0, 0, 0.9, 1.0, 1.1, 1.05, 1.9, 2.1, 3.05, 4.1, 0.72, 7.0, 5.9, 0, 0])
    with pytest.warns(tw.TweedieWarning, match="several peaks"):
        profile = tw.GLM(None, y).profile(bounds=(1.002, 1.9))
    slow, grid = BruteForce(np.ones((len(y), 1)), y), 1 + np.geomspace(0.002, 0.9, 150)
    values = np.array([slow.loglik(p) for p in grid])
    assert profile.many_peaked
    assert profile.p == pytest.approx(grid[values.argmax()], abs=0.005)
    interval = profile.interval(0.98)
    inside = [any(a <= p <= b for a, b in (interval, *interval.other_pieces)) for p in grid]
    assert inside == list(values > profile.loglik - stats.chi2.ppf(0.98, 1) / 2)


@pytest.mark.parametrize("seed", range(4))
def test_the_best_of_phis_modes(seed):
    y = tw.rvs(1.5, 1, 1.03, size=500, rng=seed)
    model, slow = tw.GLM(None, y), BruteForce(np.ones((500, 1)), y)
    profile = model.profile()
    assert (profile.p, profile.phi) == (pytest.approx(1.03, abs=0.01), pytest.approx(1, abs=0.04))
    for p in (1.002, 1.01, 1.03, 1.08, 1.2):
        assert_close(model.fit(p).loglik, slow.loglik(p), 1e-8)


@pytest.mark.parametrize(("p", "phi"), [(1.7, 0.1), (2, 0.5), (2.6, 0.3), (4, 0.05), (7, 1e-3)])
def test_without_zeros_the_profile_goes_on_through_2(p, phi):
    model, slow = pair(policies(p=p, phi=phi, seed=1))
    profile = model.profile()
    assert abs(profile.p - p) < 3 * profile.se
    assert profile.bounds == (1.01, 10)
    assert p > 3 or profile.curve.p.max() < 10
    assert p != 2 or profile.interval().low < 2 < profile.interval().high
    for end in profile.interval():
        assert slow.loglik(end) == pytest.approx(profile.loglik - DROP_95, abs=1e-5)


def test_the_best_of_the_coefficients_maxima_above_2():
    x, y = np.arange(8), np.array([0.5, 3.2, 0.7, 0.6, 18.1, 7.7, 0.9, 0.3])
    with pytest.warns(tw.TweedieWarning, match="several local maxima"):
        fit = tw.GLM(x, y).fit(3, adjust=False)
    slopes, levels = np.meshgrid(np.linspace(-5, 5, 400), np.linspace(-5, 30, 400))
    mu = np.exp(levels[..., None] + slopes[..., None] * x)
    assert fit.deviance <= tw.unit_deviance(y, mu, 3).sum(axis=-1).min()
    with pytest.warns(tw.TweedieWarning):
        profile = tw.GLM(x, y).profile(adjust=False)
    assert profile.several_maxima
    assert profile.test(3).statistic == pytest.approx(2 * (profile.loglik - fit.loglik))


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_phi_may_leave_the_range_of_a_double_at_a_distant_power(scale):
    data = policies(100, p=4, phi=0.02, seed=3)
    plain, scaled = (tw.GLM(data["x"], data["y"] * k).profile(bounds=(2, 9)) for k in (1, scale))
    assert not scaled.curve.converged.all()
    assert scaled.p == pytest.approx(plain.p, abs=1e-6)


@pytest.fixture
def fail_above(monkeypatch):
    def patch(limit):
        class Staged(solve.Trial):
            def figures(self):
                figures = super().figures()
                return (*figures[:3], "staged") if figures[0] > limit else figures

        monkeypatch.setattr(solve, "Trial", Staged)

    return patch


def test_a_distant_failure_is_recorded(fail_above):
    fail_above(1.7)
    profile = MODEL.profile()
    assert profile.p == pytest.approx(PROFILE.p, abs=1e-7)
    assert np.array_equal(profile.curve.converged, profile.curve.p <= 1.7)
    assert np.isnan(profile.curve.loglik[-1])
    assert "did not converge at p = 1.8, 1.99" in profile.summary()
    with pytest.raises(tw.ConvergenceError, match="staged"):
        profile.test(1.8)


def test_a_failure_inside_the_interval_cuts_it_off(fail_above):
    fail_above(PROFILE.p + 0.01)
    with pytest.warns(tw.TweedieWarning, match="cut off by fits that failed"):
        assert MODEL.profile().interval().high_cut_off


def test_a_failure_before_the_maximum_is_raised(fail_above):
    fail_above(1.3)
    with pytest.raises(tw.ConvergenceError, match="still rises"):
        MODEL.profile()


@pytest.mark.filterwarnings("ignore:The 95% interval is cut off")
def test_a_saddlepoint_profile_reports_its_error():
    with pytest.warns(tw.TweedieWarning, match="exact likelihood rejects"):
        profile = pair()[0].profile(method="saddlepoint")
    report, p, phi, mu = profile.saddlepoint, profile.p, profile.phi, profile.fit.predict(DATA)
    assert (profile.method, report.rejected) == ("saddlepoint", True)
    assert_close(report.loglik_error, profile.loglik - tw.loglik(DATA["y"], mu, phi, p), 1e-8)
    assert_close(report.skewness, np.mean(p * phi**0.5 * mu ** (p / 2 - 1)), 1e-9)
    assert_close(report.exact_p, pair()[0].profile().p, 1e-7)
    assert "skewness" in profile.summary()


def test_the_saddlepoint_is_accepted_where_it_is_accurate():
    profile = pair(policies(3000, phi=0.03))[0].profile(method="saddlepoint")
    assert not profile.saddlepoint.rejected
