"""The exact Tweedie log-density in JAX."""

from __future__ import annotations

from typing import Any

from cytweedie.errors import require

require("jax", "jax")

import jax

from cytweedie.compat import _host
from cytweedie.compat._jax_callbacks import elementwise, floats

__all__ = ["logpdf"]


def _is_constant(change: Any) -> bool:
    return change is None or isinstance(change, jax.custom_derivatives.SymbolicZero)


def _along(changes: Any, slopes: Any) -> jax.Array:
    """The change in a result, from those in (y, mu, phi, p, resolution)."""
    if not (_is_constant(changes[0]) and _is_constant(changes[4])):
        raise NotImplementedError(_host.NO_DERIVATIVE)
    pairs = zip(changes[1:4], slopes, strict=True)
    products = (change * slope for change, slope in pairs if not _is_constant(change))
    return sum(products, jax.numpy.zeros_like(slopes[0]))


@jax.custom_jvp
def _gradient(*arguments: Any) -> Any:
    return elementwise(_host.gradient, 4, *arguments)


@jax.custom_jvp
def _value(*arguments: Any) -> jax.Array:
    return _gradient(*arguments)[0]


def _gradient_jvp(arguments: Any, changes: Any) -> Any:
    results, second = _gradient(*arguments), elementwise(_host.hessian, 9, *arguments)
    rows = results[1:], second[:3], second[3:6], second[6:]
    return results, tuple(_along(changes, row) for row in rows)


def _value_jvp(arguments: Any, changes: Any) -> Any:
    value, *slopes = _gradient(*arguments)
    return value, _along(changes, slopes)


_gradient.defjvp(_gradient_jvp, symbolic_zeros=True)
_value.defjvp(_value_jvp, symbolic_zeros=True)


def logpdf(y: Any, mu: Any, phi: Any, p: Any, *, resolution: Any = None) -> jax.Array:
    """The log-density of a Tweedie variable with mean mu and variance phi mu^p, for p > 1.

    It works under `jit` and `vmap`, and has first and second derivatives in mu, phi and p. It is
    -inf outside the support, and NaN where a parameter is impossible.

    Parameters
    ----------
    y, mu, phi, p : array_like
        They broadcast. At y = 0 the result is the log of the atom's probability.
    resolution : array_like, optional
        The step to which y was rounded: 1 for counts. The result is then the log of the rounded
        value's probability, and mu is the mean of the rounded variable.

    Examples
    --------
    >>> import jax
    >>> from cytweedie.compat.jax import logpdf
    >>> round(float(jax.grad(logpdf, argnums=1)(2.0, 1.0, 0.1, 1.5)), 4)
    10.0
    """
    return _value(*floats(y, mu, phi, p, _host.checked_resolution(resolution)))
