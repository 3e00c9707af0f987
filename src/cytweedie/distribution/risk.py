"""Risk measures and a score for forecasts. Arguments are those of `cdf`, and broadcast."""

from __future__ import annotations

from numpy.typing import ArrayLike

from cytweedie._kernels.interface import Operation
from cytweedie.distribution.calls import apply
from cytweedie.distribution.types import Out, Result


def limited_mean(
    limit: ArrayLike, mu: ArrayLike, phi: ArrayLike, p: ArrayLike, *, out: Out = None
) -> Result:
    """E min(Y, limit): the expected payment under a policy limit.

    Examples
    --------
    >>> import cytweedie as tw
    >>> print(tw.limited_mean(1000, 100, 300, 1.5).round(4))
    47.5341
    """
    return apply(Operation.LIMITED_MEAN, "exact", out, limit, mu, phi, p)


def stop_loss(
    retention: ArrayLike, mu: ArrayLike, phi: ArrayLike, p: ArrayLike, *, out: Out = None
) -> Result:
    """E max(Y - retention, 0), computed directly and not as mu less the limited mean.

    A layer costs the difference between the values at its two ends.

    Examples
    --------
    >>> import cytweedie as tw
    >>> print(tw.stop_loss(1000, 100, 300, 1.5).round(4))
    52.4659
    """
    return apply(Operation.STOP_LOSS, "exact", out, retention, mu, phi, p)


def tail_mean(
    q: ArrayLike, mu: ArrayLike, phi: ArrayLike, p: ArrayLike, *, out: Out = None
) -> Result:
    """The mean of the quantiles above q: the tail value at risk, or expected shortfall.

    It is mu / (1 - q) while the atom at zero covers q, and equals ``ppf(1, ...)`` at q = 1.

    Examples
    --------
    >>> import cytweedie as tw
    >>> print(tw.tail_mean(0.99, 2, 1, 1.5).round(4))
    8.5163
    """
    return apply(Operation.TAIL_MEAN, "exact", out, q, mu, phi, p)


def crps(y: ArrayLike, mu: ArrayLike, phi: ArrayLike, p: ArrayLike, *, out: Out = None) -> Result:
    """The continuous ranked probability score of the distribution as a forecast of y.

    It is the integral of (cdf(v) - [v >= y])^2 over v, in the units of y. Lower is better.

    Examples
    --------
    >>> import cytweedie as tw
    >>> tw.crps([0, 3], 2, 1, 1.5).round(4)
    array([1.097 , 0.7741])
    """
    return apply(Operation.CRPS, "exact", out, y, mu, phi, p)
