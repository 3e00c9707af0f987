"""The log-density under JAX's transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from frameworks import cases
from jax.test_util import check_grads
from support import assert_close

import cytweedie as tw
from cytweedie.compat.jax import logpdf

rounded_or_not = pytest.mark.parametrize("resolution", [None, 1])


def in_logs(theta, y, mu, phi, p):
    return logpdf(y, mu * jnp.exp(theta[0]), phi * jnp.exp(theta[1]), p + theta[2])


@jax.jit
@jax.vmap
def differentiate(*row):
    return [transform(in_logs)(jnp.zeros(3), *row) for transform in (jax.grad, jax.hessian)]


@cases.derivative_tables
def test_derivatives(path):
    cases.check_table(path, differentiate)


@rounded_or_not
def test_jaxs_own_checks(resolution):
    y, mu, phi, p = cases.ROWS
    function = jax.jit(lambda *law: logpdf(y, *law, resolution=resolution))
    check_grads(function, (mu, phi[:2, None], p), order=2, eps=1e-5)


def test_the_gamma_is_jaxs():
    y, mu, phi, _ = cases.ROWS
    expected = jax.scipy.stats.gamma.logpdf(y + 0.5, 1 / phi, scale=mu * phi)
    assert_close(logpdf(y + 0.5, mu, phi, 2), expected, 1e-12)


def test_counts():
    expected = cases.compound_log_probability(np.arange(9), 0.8, 1.5, 1.4)
    assert_close(jax.jit(logpdf)(jnp.arange(9), 0.8, 1.5, 1.4, resolution=1), expected, 1e-7)


def test_a_traced_resolution_of_zero_is_none():
    assert jax.jit(logpdf)(2, 1, 0.1, 1.5, resolution=0) == logpdf(2, 1, 0.1, 1.5)


def test_nested_vmap_over_any_axis():
    y, mu, phi, p = cases.ROWS
    means = mu[:, None] * phi[:3]
    batched = jax.vmap(jax.vmap(logpdf, (None, 1, None, None)), (None, None, None, 0))
    assert_close(batched(y, means, 2, p[:2]), tw.logpdf(y, means.T, 2, p[:2, None, None]), 1e-12)


def test_scan_and_checkpoint():
    def total(mu):
        step = jax.checkpoint(lambda total, y: (total + logpdf(y, mu, 0.1, 1.5), None))
        return jax.lax.scan(step, 0.0, jnp.array([0.0, 3.0]))[0]

    assert jax.grad(total)(1.0) == pytest.approx(10)  # the sum of (y - mu) / (phi mu^p)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_low_precision(dtype):
    value, slope = jax.value_and_grad(lambda mu: logpdf(2, mu, 0.1, 1.5))(jnp.ones((), dtype))
    assert (value.dtype, slope.dtype) == (jnp.float32, dtype)
    assert (float(value), float(slope)) == pytest.approx((-3.72565252, 10))


def test_many_rows():
    y = tw.rvs(1, 1, 1.5, size=300_000, rng=0)
    slope = jax.jit(jax.grad(lambda mu: logpdf(y, mu, 1, 1.5).sum()))(jnp.ones(len(y)))
    assert_close(slope, y - 1, 1e-12)


@rounded_or_not
def test_impossible_parameters_give_nan(resolution):
    def function(law):
        return logpdf(2, *law, resolution=resolution)

    for transform in lambda f: f, jax.grad, jax.hessian:
        values = jax.jit(jax.vmap(transform(function), 1, -1))(cases.MOSTLY_IMPOSSIBLE)
        cases.assert_only_the_last_is_a_number(values)
    assert logpdf(-3, 1, 1, 1.5, resolution=resolution) == -np.inf


@rounded_or_not
def test_extreme_parameters_give_the_hosts_values(resolution):
    """XLA flushes subnormal numbers to zero around a callback, which must not reach the kernels."""
    y = np.array([[0.0], [2.0]])
    expected = tw.logpdf_gradient(y, *cases.EXTREME, resolution=resolution, errors="nan").value
    actual = jax.jit(logpdf)(y, *cases.EXTREME, resolution=resolution)
    np.testing.assert_array_equal(actual, expected)


def test_refusals():
    with pytest.raises(NotImplementedError, match="not in y"):
        jax.grad(logpdf)(2.0, 1, 1, 1.5)
    with pytest.raises(ValueError, match="resolution is -1"):
        logpdf(2, 1, 1, 1.5, resolution=-1)
    with pytest.raises(TypeError, match="real"):
        logpdf(2j, 1, 1, 1.5)
