"""What needs random numbers: draws, and randomised quantile residuals."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from cytweedie._kernels.interface import Operation
from cytweedie.distribution.calls import apply, pair
from cytweedie.distribution.types import Result, Seed


def rvs(
    mu: ArrayLike,
    phi: ArrayLike,
    p: ArrayLike,
    *,
    size: int | Sequence[int] | None = None,
    rng: Seed = None,
) -> Result:
    """Exact random draws, at a bounded cost for any parameters.

    Parameters
    ----------
    mu, phi, p : array_like
        As in `logpdf`.
    size : int or tuple of int, optional
        The result's shape, to which the parameters broadcast. By default, their own.
    rng : Generator or int, optional
        The source of random numbers, or its seed.

    Examples
    --------
    >>> import cytweedie as tw
    >>> draws = tw.rvs(1, 2, 1.5, size=100_000, rng=0)
    >>> print(draws.mean().round(1), (draws == 0).mean().round(2))
    1.0 0.37
    """
    (_, mu, phi, p), is_lazy = pair(None, mu, phi, p)
    if is_lazy:
        from cytweedie.data import lazy

        if size is not None:
            raise ValueError("with Dask parameters the result has their shape; leave size out")
        return lazy.apply_random(lambda _, *law, rng: rvs(*law, rng=rng), rng, (None, mu, phi, p))
    shape = np.broadcast_shapes(*map(np.shape, (mu, phi, p)))
    uniform = np.random.default_rng(rng).random(shape if size is None else size)
    if size is not None and np.broadcast_shapes(shape, uniform.shape) != uniform.shape:
        raise ValueError(f"parameters of shape {shape} do not broadcast to size {size}")
    return apply(Operation.DRAW, "exact", None, uniform, mu, phi, p)


def quantile_residuals(
    y: ArrayLike, mu: ArrayLike, phi: ArrayLike, p: ArrayLike, *, rng: Seed = None
) -> Result:
    """Residuals that are standard normal if the model is right (Dunn and Smyth, 1996).

    Each is the normal score of F(y). At an atom, F(y) is drawn evenly from across its jump.
    They stay finite far into both tails.

    Examples
    --------
    >>> import cytweedie as tw
    >>> print(tw.quantile_residuals(400, 1, 1, 1.5).round(2))
    38.04
    """
    (y, mu, phi, p), is_lazy = pair(y, mu, phi, p)
    if is_lazy:
        from cytweedie.data import lazy

        return lazy.apply_random(quantile_residuals, rng, (y, mu, phi, p))
    shape = np.broadcast_shapes(*map(np.shape, (y, mu, phi, p)))
    uniform = np.random.default_rng(rng).random(shape)
    return apply(Operation.QUANTILE_RESIDUAL, "exact", None, y, mu, phi, p, uniform)
