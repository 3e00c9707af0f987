"""What needs random numbers: draws, and randomised quantile residuals."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cytweedie._kernels.broadcast import apply, has_lazy
from cytweedie._kernels.interface import Operation
from cytweedie.distribution.tails import isf, ppf
from cytweedie.distribution.types import Floats, Result, Seed

BLOCK = 1 << 16
# numpy's Poisson and gamma samplers lose accuracy to cancellation at larger rates and shapes.
LARGEST_SHAPE = 1e9


def open_uniform(rng: np.random.Generator, size: Any) -> Floats:
    """Uniform on (0, 1), without either end."""
    return (rng.integers(1 << 52, size=size) + 0.5) / (1 << 52)


def _by_inversion(rng: np.random.Generator, mu: Floats, phi: Floats, p: Floats) -> Floats:
    uniform = open_uniform(rng, len(mu))
    return ppf(uniform, mu, phi, p)


def _draw(rng: np.random.Generator, mu: Floats, phi: Floats, p: Floats) -> Floats:
    """A Poisson sum of gamma jumps or one of its limits; any other row inverts its cdf."""
    with np.errstate(all="ignore"):
        jump = phi * mu ** (p - 1)
        shape = mu / jump
        rate = shape / (2 - p)
    direct = (p >= 1) & (p <= 2) & (shape > 1e-300) & (jump > 1e-300) & (jump < 1e300)
    direct &= np.where(p == 2, shape, rate) < LARGEST_SHAPE * np.where(p > 1, p - 1, 1)
    if not direct.all():
        draws = np.empty(len(mu))
        for rows, draw in ((direct, _draw), (~direct, _by_inversion)):
            if rows.any():
                draws[rows] = draw(rng, mu[rows], phi[rows], p[rows])
        return draws
    with np.errstate(divide="ignore", invalid="ignore"):
        if ((p > 1) & (p < 2)).all():
            return rng.standard_gamma(rng.poisson(rate) * ((2 - p) / (p - 1))) * (jump * (p - 1))
        counts = rng.poisson(np.where(p == 2, 0, rate))
        shapes = np.select([p == 1, p == 2], [0, shape], counts * (2 - p) / (p - 1))
    return jump * np.where(p == 1, counts, rng.standard_gamma(shapes) * (p - 1))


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
    if has_lazy((mu, phi, p)):
        from cytweedie._kernels import lazy

        if size is not None:
            raise ValueError("with Dask parameters the result has their shape; leave size out")
        return lazy.apply_random(rvs, rng, (mu, phi, p))
    isf(1.0, mu, phi, p)  # costs nothing to compute, and names any impossible parameter
    generator = np.random.default_rng(rng)
    parameters = [np.asarray(value, np.float64) for value in (mu, phi, p)]
    draws = np.empty(np.broadcast(*parameters).shape if size is None else size)
    flat = draws.reshape(-1)
    blocks = np.nditer(
        [np.broadcast_to(value, draws.shape) for value in parameters],
        ["external_loop", "buffered", "zerosize_ok"],
        order="C",
        buffersize=BLOCK,
    )
    done = 0
    for block in blocks:
        flat[done : done + len(block[0])] = _draw(generator, *block)
        done += len(block[0])
    return draws[()]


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
    if has_lazy((y, mu, phi, p)):
        from cytweedie._kernels import lazy

        return lazy.apply_random(quantile_residuals, rng, (y, mu, phi, p))
    shape = np.broadcast_shapes(*map(np.shape, (y, mu, phi, p)))
    uniform = open_uniform(np.random.default_rng(rng), shape)
    return apply(Operation.QUANTILE_RESIDUAL, "exact", None, y, mu, phi, p, uniform)
