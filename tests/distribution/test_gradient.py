"""The gradient alone, its storage, its lenient form, and its form for recorded values."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest
from distribution import textbook
from distribution.cases import log_atom, ordinary
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import cytweedie as tw

both = pytest.mark.parametrize("function", [tw.logpdf_gradient, tw.logpdf_derivatives])


def rows(n, seed=0):
    rng = np.random.default_rng(seed)
    mu, phi, p = rng.lognormal(size=n), rng.lognormal(size=n), rng.uniform(1.05, 2.5, n)
    return tw.rvs(mu, phi, p, rng=rng), mu, phi, p


@pytest.mark.parametrize("shape", [(), (0,), (7,), (30, 100)])
@pytest.mark.parametrize("shared", [None, 1.4])
def test_the_gradient_is_that_of_the_full_derivatives(shape, shared):
    y, mu, phi, p = (v.reshape(shape) for v in rows(int(np.prod(shape))))
    value, gradient = tw.logpdf_gradient(y, mu, phi, shared or p)
    expected = tw.logpdf_derivatives(y, mu, phi, shared or p)
    assert gradient.shape == (*shape, 3)
    assert gradient[..., 1].flags.c_contiguous
    assert_allclose(value, expected.value, rtol=1e-12, atol=1e-12)
    assert_allclose(gradient, expected.gradient, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("p", [1.07, 1.5, 1.9])
@pytest.mark.parametrize("zeros", [0, 0.9])
@pytest.mark.usefixtures("instruction_set")
def test_the_gradient_of_many_rows_against_differences_of_the_textbook_density(p, zeros):
    """Rows that are mostly zero take a route of their own."""
    y, mu, phi = ordinary(5000, zeros=zeros)
    at, h = np.r_[np.flatnonzero(y)[:3], np.flatnonzero(y == 0)[:3]], 1e-4

    def value(move):
        law = mu[at] * np.exp(move[0]), phi[at] * np.exp(move[1]), p + move[2]
        positive = textbook.logpdf(y[at[:3]], law[0][:3], law[1][:3], law[2])
        return np.r_[positive, log_atom(*law)[3:]]

    slopes = [8 * (value(d) - value(-d)) - (value(2 * d) - value(-2 * d)) for d in h * np.eye(3)]
    gradient = tw.logpdf_gradient(y, mu, phi, p).gradient[at]
    assert_allclose(gradient, np.transpose(slopes) / (12 * h), rtol=1e-9, atol=1e-9)


def test_float32_arrays_give_the_rounded_results_with_no_wider_copy():
    single = [v.astype(np.float32) for v in rows(100_000)]
    expected = tw.logpdf_gradient(*(v.astype(float) for v in single))
    tracemalloc.start()
    result = tw.logpdf_gradient(*single)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4.5 * single[0].nbytes
    for got, wide in zip(result, expected, strict=True):
        assert_array_equal(got, wide.astype(np.float32), strict=True)


@pytest.mark.parametrize("resolution", [None, 0.5])
def test_dask_arrays_give_lazy_results(resolution):
    single = [v.astype(np.float32) for v in rows(60)]
    lazy = tw.logpdf_gradient(da.from_array(single[0], 25), *single[1:], resolution=resolution)
    for got, expected in zip(lazy, tw.logpdf_gradient(*single, resolution=resolution), strict=True):
        assert_allclose(got.compute(), expected, rtol=1e-6, strict=True)


def test_the_storage_follows_the_arrays_unless_it_is_given():
    y = np.float32([0, 1, 2])
    assert tw.logpdf_gradient(y[::2], 1, np.float64(2), 1.5).value.dtype == np.float32
    assert tw.logpdf_gradient(y, [1, 2, 3], 2, 1.5).value.dtype == np.float64
    assert tw.logpdf_gradient(y, 1, 2, 1.5, dtype=float).gradient.dtype == np.float64
    assert tw.logpdf_gradient(1, 1, 2, 1.5, dtype="float32").gradient.dtype == np.float32
    with pytest.raises(ValueError, match="float32 or float64"):
        tw.logpdf_gradient(y, 1, 2, 1.5, dtype=int)


@both
@pytest.mark.parametrize("resolution", [None, 1])
@pytest.mark.parametrize("y", [0, 2])
def test_impossible_parameters_can_give_nan_in_their_own_rows(function, resolution, y):
    bad = [(0, -1), (0, np.inf), (1, 0), (1, np.inf), (2, 1), (2, 0), (2, 0.5), (2, np.inf)]
    for k, value in bad:
        parameters = [1.0, 2.0, 1.5]
        parameters[k] = value
        with pytest.raises(ValueError, match=f"^{['mu', 'phi', 'p'][k]} is"):
            function(y, *parameters, resolution=resolution)
        for part in function(y, *parameters, resolution=resolution, errors="nan"):
            assert np.isnan(part).all()
        parameters[k] = [1.5, value]
        for part in function(y, *parameters, resolution=resolution, errors="nan"):
            assert np.isfinite(part[0]).all()
            assert np.isnan(part[1]).all()
    with pytest.raises(ValueError, match="errors must be one of"):
        function(1, 1, 1, 1.5, errors="ignore")


@both
@pytest.mark.parametrize("resolution", [None, 1])
def test_outside_the_support_nothing_changes(function, resolution):
    value, *derivatives = function(-3, 1, 1, 1.5, resolution=resolution)
    assert value == -np.inf
    assert not any(part.any() for part in derivatives)


def recorded_by_scipy(count, log_mu, log_phi, p):
    """From scipy's Poisson and gamma laws, with the latent mean found by bisection."""
    jumps, edges, phi = np.arange(1, 120)[:, None], np.arange(150) + 0.5, np.exp(log_phi)

    def above(m):
        weights = stats.poisson.pmf(jumps, m ** (2 - p) / (phi * (2 - p)))
        scale = phi * (p - 1) * m ** (p - 1)
        return (weights * stats.gamma.sf(edges, jumps * (2 - p) / (p - 1), scale=scale)).sum(0)

    latent = optimize.brentq(lambda m: above(m).sum() - np.exp(log_mu), 0.01, 9, xtol=1e-15)
    return np.log(-np.diff(above(latent), prepend=1)[count])


@pytest.mark.parametrize("point", [(0.3, 1.5, 1.3), (4, 0.7, 1.6), (1.2, 0.9, 1.08)])
def test_derivatives_of_recorded_values(point):
    mu, phi, p = point
    counts, at = np.array([0, 1, 2, 6]), np.array([np.log(mu), np.log(phi), p])
    value, gradient, hessian = tw.logpdf_derivatives(counts, mu, phi, p, resolution=1)
    assert_allclose(value, recorded_by_scipy(counts, *at), rtol=1e-9)
    assert_array_equal(gradient, tw.logpdf_gradient(counts, mu, phi, p, resolution=1).gradient)
    h = 5e-4
    for direction in [*np.eye(3), np.array([1, -0.7, 0.5]), np.array([0.6, 1, 0])]:
        a, b, c, d, e = (recorded_by_scipy(counts, *(at + k * h * direction)) for k in range(-2, 3))
        slope = (a - 8 * b + 8 * d - e) / (12 * h)
        curvature = (16 * (b + d) - a - e - 30 * c) / (12 * h * h)
        assert_allclose(gradient @ direction, slope, rtol=1e-7, atol=1e-7)
        assert_allclose(hessian @ direction @ direction, curvature, rtol=1e-6, atol=1e-6)
