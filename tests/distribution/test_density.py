"""What any Tweedie density must satisfy, and its values at the edges of the support."""

import numpy as np
import pytest
from distribution import textbook
from distribution.cases import flat_derivatives, log_atom, ordinary
from distribution.tables import ROWS_FOR_A_TABLE
from support import assert_close

import cytweedie as tw
from cytweedie.solver.trial import UNIMODAL_POWER

pytestmark = pytest.mark.usefixtures("instruction_set")

POWERS = [1.01, 1.1, 1.33, 1.5, 1.7, 1.9, 2, 2.05, 2.5, 3, 6]
METHODS = ["exact", "series", "saddlepoint"]


@pytest.mark.parametrize("p", POWERS)
def test_total_mass_mean_and_variance(p):
    # The trapezoid rule in log y is exact to rounding for these smooth, decaying integrands.
    # Below p = 2 the mass under y falls only as y^((2-p) / (p-1)), hence the long reach.
    log_y, step = np.linspace(-350 if 1.5 < p < 2.5 else -40, 12, 50_000, retstep=True)
    y = np.exp(log_y)
    rng = np.random.default_rng(round(100 * p))
    for mu, phi in zip(rng.uniform(0.3, 2, 3), 10 ** rng.uniform(-1.3, 0.3, 3), strict=True):
        mass = tw.pdf(y, mu, phi, p) * y * step
        atom = np.exp(log_atom(mu, phi, p)) if p < 2 else 0.0
        moments = [atom + mass.sum(), mass @ y, mass @ (y - mu) ** 2 + atom * mu**2]
        assert_close(moments, [1, mu, phi * mu**p], 1e-11, floor=0, mu=mu, phi=phi)


@pytest.mark.parametrize("p", [0, *POWERS])
@pytest.mark.parametrize("scale", [2.0**-40, 8.0, 2.0**33])
def test_scaling_law(p, scale):
    """cY is Tweedie with mean c mu and dispersion c^(2-p) phi."""
    y, mu, phi = ordinary(ROWS_FOR_A_TABLE)
    scaled = tw.logpdf(scale * y, scale * mu, scale ** (2 - p) * phi, p)
    expected = tw.logpdf(y, mu, phi, p) - np.log(scale)
    assert_close(scaled, expected, 1e-11, y=y, mu=mu, phi=phi)


@pytest.mark.parametrize("seed", range(24))
def test_exact_and_series_equal_the_textbook_density(seed):
    rng = np.random.default_rng(seed)
    p = [
        1 + 10 ** rng.uniform(-3, 0),
        2 - 10 ** rng.uniform(-4, -0.3),
        2 + 10 ** rng.uniform(-3, 1),
    ]
    p = p[seed % 3]
    y = 10 ** rng.uniform(-6, 6, 4000)
    x = 10 ** rng.normal(rng.uniform(-3, 1), rng.uniform(0.1, 2), y.size)
    mu = y * np.exp(rng.normal(0, 1, y.size) * np.minimum(1, np.sqrt(x)))
    phi = x * y ** (2 - p)
    # Each route may use all of its own error allowance.
    tolerance = 2e-12 if 1.005 <= p < 2 else 2e-11
    series = tw.logpdf(y, mu, phi, p, method="series")
    exact = tw.logpdf(y, mu, phi, p)
    assert_close(exact, series, tolerance, y=y, mu=mu, phi=phi, p=p)
    # The two share code, so mpmath judges both at the ends and the middle of the range of x.
    rows = np.argsort(x)[[0, y.size // 2, -1]]
    expected = textbook.logpdf(y[rows], mu[rows], phi[rows], p)
    assert_close([exact[rows], series[rows]], expected, tolerance, x=x[rows], p=p)


@pytest.mark.parametrize("p", [1.05, 1.5, 1.95, 2, 2.5])
@pytest.mark.parametrize("rows", [30, ROWS_FOR_A_TABLE])
def test_saddlepoint_and_its_error(p, rows):
    y, mu, phi = ordinary(rows)
    formula = -tw.unit_deviance(y, mu, p) / (2 * phi) - np.log(2 * np.pi * phi * y**p) / 2
    assert_close(tw.logpdf(y, mu, phi, p, method="saddlepoint"), formula, 1e-12)
    exact = tw.logpdf(y, mu, phi, p, method="series")
    errors = tw.saddlepoint_error(y, mu, phi, p)
    assert_close(errors, formula - exact, 1e-11)
    y, mu, phi = y[:3], mu[:3], phi[:3]
    formula = -textbook.deviance(y, mu, p) / (2 * phi) - np.log(2 * np.pi * phi * y**p) / 2
    assert_close(errors[:3], formula - textbook.logpdf(y, mu, phi, p), 1e-11)


@pytest.mark.parametrize("p", [1.001, 1.5, 1.999])
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("zeros", [0.5, 1.0])
def test_zero_gets_the_atom(p, method, zeros):
    y, mu, phi = ordinary(ROWS_FOR_A_TABLE, zeros=zeros)
    actual = tw.logpdf(y, mu, phi, p, method=method)
    assert_close(actual[y == 0], log_atom(mu, phi, p)[y == 0], 1e-12)


def test_saddlepoint_has_no_error_at_zero():
    assert tw.saddlepoint_error(0.0, 2.0, 0.7, 1.4) == 0


def test_negative_zero_is_zero():
    assert_close(tw.logpdf(-0.0, 2.0, 0.7, 1.4), log_atom(2.0, 0.7, 1.4), 1e-12)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("p", "outside"),
    [
        (0, [-np.inf, np.inf]),
        (1, [-np.inf, -1, np.inf]),
        (1.5, [-np.inf, -1, -5e-324, np.inf]),
        (2.5, [-np.inf, -1, 0, np.inf]),
    ],
)
@pytest.mark.parametrize("copies", [1, ROWS_FOR_A_TABLE])
def test_no_density_outside_the_support(method, p, outside, copies):
    y = np.tile([1.0, *outside], (copies, 1))
    logs = tw.logpdf(y, 1.5, 0.5, p, method=method)
    assert np.all(logs[:, 1:] == -np.inf)
    assert_close(logs[:, 0], tw.logpdf(1.0, 1.5, 0.5, p, method=method), 1e-11)
    assert np.all(tw.pdf(y, 1.5, 0.5, p, method=method)[:, 1:] == 0)


@pytest.mark.parametrize("p", [1, 1.5])
def test_zero_mean_puts_all_mass_at_zero(p):
    assert tw.logpdf([0, 1], 0, 1, p).tolist() == [0, -np.inf]
    assert tw.unit_deviance([0, 1], 0, p).tolist() == [0, np.inf]
    assert tw.cdf([-1, 0, 1], 0, 1, p).tolist() == [0, 1, 1]
    assert tw.ppf([0.1, 0.999], 0, 1, p).tolist() == [0, 0]
    assert tw.rvs(0, 1, p, size=3, rng=0).tolist() == [0, 0, 0]


@pytest.mark.parametrize("p", [1.5, 2, 3.5])
def test_shapes_and_symmetry_of_derivatives(p):
    y, mu, phi = ordinary(5)
    value, gradient, hessian = tw.logpdf_derivatives(y[:2, None], mu, phi, p)
    assert (value.shape, gradient.shape, hessian.shape) == ((2, 5), (2, 5, 3), (2, 5, 3, 3))
    assert np.array_equal(hessian, hessian.swapaxes(-1, -2))
    scalar = tw.logpdf_derivatives(y[0], mu[0], phi[0], p)
    assert [np.shape(part) for part in scalar] == [(), (3,), (3, 3)]


def test_nan_passes_through_derivatives():
    derivatives = flat_derivatives([1.0, np.nan, 1.0], [1.0, 1.0, np.nan], 1.0, 1.5)
    assert np.isfinite(derivatives[0]).all()
    assert np.isnan(derivatives[1:]).all()


def test_loglik_derivatives_add_up_the_rows():
    rng = np.random.default_rng(5)
    mu, weights, counts = rng.uniform(0.5, 4, (3, 3000))
    y = tw.rvs(mu, 2 / weights, 1.4, rng=rng)
    weights[7], y[7] = 0, np.nan
    sums = tw.loglik_derivatives(y, mu, 2, 1.4, weights=weights, frequencies=counts)
    kept = weights > 0
    rows = tw.logpdf_derivatives(y[kept], mu[kept], 2 / weights[kept], 1.4)
    for total, by_row in zip(sums, rows, strict=True):
        np.testing.assert_allclose(total, np.tensordot(counts[kept], by_row, 1), rtol=1e-10)


def test_phi_has_one_mode_from_the_power_where_the_fit_stops_looking():
    phi, p = np.exp(np.linspace(-8, 40, 5000)), np.linspace(UNIMODAL_POWER, 10, 200)[:, None]
    _, gradient, hessian = tw.logpdf_derivatives(1, 1, phi, p)
    assert (gradient[..., 1] + hessian[..., 1, 1]).max() < 0
