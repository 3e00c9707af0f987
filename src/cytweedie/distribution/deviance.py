"""The deviance, by row and summed."""

from __future__ import annotations

from numpy.typing import ArrayLike

from cytweedie._kernels.interface import Operation
from cytweedie.distribution.calls import add_up, apply
from cytweedie.distribution.types import Out, Result

_DEVIANCE = int(Operation.DEVIANCE)


def unit_deviance(y: ArrayLike, mu: ArrayLike, p: ArrayLike, *, out: Out = None) -> Result:
    """The deviance of each row. It is never negative, and zero only where y = mu.

    Parameters
    ----------
    y, mu : array_like
        Responses and means. All arguments broadcast.
    p : array_like
        Any real power outside (0, 1).
    out : ndarray, optional
        Where to put the result.

    Examples
    --------
    >>> import cytweedie as tw
    >>> tw.unit_deviance([0, 1, 2], 1, 1.5).round(6)
    array([4.      , 0.      , 0.686292])
    """
    return apply(_DEVIANCE, "exact", out, y, mu, 1.0, p)


def deviance(
    y: ArrayLike,
    mu: ArrayLike,
    p: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    frequencies: ArrayLike | None = None,
) -> float:
    """The sum of the unit deviances, each times its weight and frequency.

    Parameters
    ----------
    y, mu, p : array_like
        As in `unit_deviance`. NaN is an error.
    weights, frequencies : array_like, optional
        A row where either is zero is left out, whatever else it holds.

    Examples
    --------
    >>> import cytweedie as tw
    >>> round(tw.deviance([0, 1, 2], 1, 1.5, weights=[2, 1, 1]), 6)
    8.686292
    """
    return add_up(_DEVIANCE, "exact", y, mu, 1.0, p, None, weights, frequencies)
