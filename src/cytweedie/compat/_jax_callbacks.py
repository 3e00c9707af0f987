"""The way from JAX's arrays to the host and back, which the JAX and NumPyro adapters share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cytweedie.compat import _host


def floats(*values: Any) -> list[Any]:
    """Arrays of one dtype, at least float32. None stays None."""
    arrays = [None if value is None else jnp.asarray(value) for value in values]
    dtype = jnp.result_type(float, *(array for array in arrays if array is not None))
    if not jnp.issubdtype(dtype, jnp.floating):
        raise TypeError(f"a Tweedie variable and its parameters must be real, not {dtype}")
    dtype = jnp.float64 if dtype == jnp.float64 else jnp.float32
    return jax.tree.map(lambda array: array.astype(dtype), arrays)


def _to_host(arrays: Any) -> list[Any]:
    return [None if array is None else np.asarray(array) for array in arrays]


@functools.partial(jax.jit, static_argnums=(0, 1))
def elementwise(function: Callable[..., _host.Arrays], n_results: int, *arrays: Any) -> Any:
    shape = jnp.broadcast_shapes(*(array.shape for array in jax.tree.leaves(arrays)))
    # vmap puts its axis in front of each array, so they must have one rank.
    arrays = jax.tree.map(lambda array: jax.lax.broadcast_to_rank(array, len(shape)), arrays)
    results = (jax.ShapeDtypeStruct(shape, arrays[0].dtype),) * n_results
    return jax.pure_callback(
        lambda *arrays: function(*_to_host(arrays)), results, *arrays, vmap_method="expand_dims"
    )


@functools.partial(jax.jit, static_argnums=1)
def draw(key: jax.Array, shape: tuple[int, ...], *law: Any) -> jax.Array:
    """Under vmap each key gives the draws that it would give alone."""
    return jax.pure_callback(
        lambda seed, *law: _host.draw(np.asarray(seed), shape, *_to_host(law))[0],
        jax.ShapeDtypeStruct(shape, law[0].dtype),
        jax.random.bits(key, (4,), jnp.uint32),
        *jax.lax.stop_gradient(law),
        vmap_method="sequential",
    )
