"""The normal, Poisson, gamma and inverse Gaussian members, against scipy.stats."""

import numpy as np
import pytest
from distribution import textbook
from distribution.cases import QUANTILES, TAILS, call, each, flat_derivatives, ordinary
from distribution.tables import ROWS_FOR_A_TABLE
from scipy import stats
from support import assert_close

import cytweedie as tw

pytestmark = pytest.mark.usefixtures("instruction_set")

CONTINUOUS = {
    0: lambda mu, phi: stats.norm(mu, np.sqrt(phi)),
    2: lambda mu, phi: stats.gamma(1 / phi, scale=mu * phi),
    3: lambda mu, phi: stats.invgauss(mu * phi, scale=1 / phi),
}


@pytest.mark.parametrize("p", CONTINUOUS)
@pytest.mark.parametrize("method", ["exact", "series"])
@pytest.mark.parametrize("rows", [30, ROWS_FOR_A_TABLE])
def test_density(p, method, rows):
    y, mu, phi = ordinary(rows)
    expected = CONTINUOUS[p](mu, phi).logpdf(5 * y)
    assert_close(tw.logpdf(5 * y, mu, phi, p, method=method), expected, 1e-11)
    assert_close(tw.loglik(5 * y, mu, phi, p, method=method), expected.sum(), 1e-11)


@each([*TAILS, *QUANTILES])
@pytest.mark.parametrize("p", CONTINUOUS)
def test_tails_and_quantiles(name, p):
    y, mu, phi = ordinary(200)
    y = y if name in QUANTILES else 5 * y
    expected = getattr(CONTINUOUS[p](mu, phi), name)(y)
    assert_close(call(name, y, mu, phi, p), expected, 1e-10, y=y, mu=mu, phi=phi)


@each(["logpdf", "logcdf", "logsf"])
def test_normal_takes_any_sign_and_reaches_far(name):
    y, mu = np.linspace(-300, 300, 41)[:, None], np.array([-2.5, 0.0, 4.0])
    assert_close(call(name, y, mu, 4.0, 0), getattr(stats.norm(mu, 2.0), name)(y), 1e-12)


@pytest.mark.parametrize("p", [0, 3])
def test_saddlepoint_is_exact_for_normal_and_inverse_gaussian(p):
    y, mu, phi = ordinary(50)
    expected = CONTINUOUS[p](mu, phi).logpdf(y)
    assert_close(tw.logpdf(y, mu, phi, p, method="saddlepoint"), expected, 1e-12)
    assert_close(tw.saddlepoint_error(y, mu, phi, p), 0, 1e-11)


@pytest.mark.parametrize("phi", [1.0, 0.25, 0.1, 7.0])
@pytest.mark.parametrize("rate", [0.03, 4.2, 60.0])
class TestPoisson:
    counts = np.arange(100)

    def test_probability_of_a_count(self, phi, rate):
        expected = stats.poisson(rate).logpmf(self.counts)
        assert_close(tw.logpdf(self.counts * phi, rate * phi, phi, 1), expected, 1e-12)

    def test_no_probability_off_the_lattice(self, phi, rate):
        assert np.all(tw.logpdf((self.counts + 0.3) * phi, rate * phi, phi, 1) == -np.inf)

    @each(TAILS)
    @pytest.mark.parametrize("shift", [0, 0.6])
    def test_tails(self, phi, rate, name, shift):
        counts = self.counts[:80]
        expected = getattr(stats.poisson(rate), name)(counts)
        assert_close(call(name, (counts + shift) * phi, rate * phi, phi, 1), expected, 1e-10)

    @each(QUANTILES)
    def test_quantiles(self, phi, rate, name):
        q = np.array([1e-9, 0.001, 0.2, 0.5, 0.9, 0.995, 1 - 1e-9])
        expected = phi * getattr(stats.poisson(rate), name)(q)
        assert_close(call(name, q, rate * phi, phi, 1), expected, 1e-15)


@each(["logpdf", "logcdf", "logsf", "ppf", "unit_deviance"])
@pytest.mark.parametrize("step", [-1e-9, -1e-13, -(2.0**-52), 2.0**-51, 1e-13, 1e-9])
@pytest.mark.parametrize("rows", [30, ROWS_FOR_A_TABLE])
def test_continuous_through_2(name, step, rows):
    y, mu, phi = ordinary(rows)
    # On these rows no function's slope in p reaches 20 times max(1, its value).
    tolerance = 20 * abs(step) + (1e-11 if name in ("logpdf", "unit_deviance") else 1e-10)
    actual = call(name, y, mu, phi, 2 + step)
    if name == "unit_deviance":
        expected = 2 * (y / mu - 1 - np.log(y / mu))
    else:
        expected = getattr(CONTINUOUS[2](mu, phi), name)(y)
    assert_close(actual, expected, tolerance, y=y, mu=mu, phi=phi)


@pytest.mark.parametrize("step", [-1e-13, -(2.0**-52), 2.0**-51, 1e-13])
def test_derivatives_are_continuous_through_2(step):
    rows = ordinary(30)
    assert_close(flat_derivatives(*rows, 2 + step), flat_derivatives(*rows, 2), 1e-9)


@each(["unit_deviance", "logpdf", "logcdf", "ppf"])
def test_every_kind_of_power_in_one_call(name):
    powers = np.array([0, 1, 1.2, 1.8, 2, 2.4, 3, 8] * 3)
    expected = [call(name, 0.5, 0.8, 0.25, p) for p in powers]
    assert_close(call(name, 0.5, 0.8, 0.25, powers), expected, 1e-11, p=powers)


def test_every_kind_of_density_in_one_call():
    powers = np.array([1.2, 1.8, 2, 2.4, 3, 8])
    expected = [stats.norm(0.8, 0.5).logpdf(0.5), stats.poisson(3.2).logpmf(2)]
    expected += [*textbook.logpdf(0.5, 0.8, 0.25, powers)]
    assert_close(tw.logpdf(0.5, 0.8, 0.25, [0, 1, *powers]), expected, 1e-11)
