"""Tail probabilities and quantiles. Arguments are those of `logpdf`, and broadcast."""

from __future__ import annotations

from numpy.typing import ArrayLike

from cytweedie._kernels.interface import Operation
from cytweedie.distribution.calls import apply
from cytweedie.distribution.types import Out, Result


def cdf(y: ArrayLike, mu: ArrayLike, phi: ArrayLike, p: ArrayLike, *, out: Out = None) -> Result:
    """P(Y <= y). At y = 0 it is the atom.

    Examples
    --------
    >>> import cytweedie as tw
    >>> print(tw.cdf(0, 1, 1, 1.5).round(6))
    0.135335
    """
    return apply(Operation.CDF, "exact", out, y, mu, phi, p)


def sf(y: ArrayLike, mu: ArrayLike, phi: ArrayLike, p: ArrayLike, *, out: Out = None) -> Result:
    """P(Y > y), computed directly and not as 1 - cdf.

    Examples
    --------
    >>> import cytweedie as tw
    >>> print(tw.sf(35000, 40000, 2000, 1.7).round(6))
    0.032077
    """
    return apply(Operation.SF, "exact", out, y, mu, phi, p)


def logcdf(y: ArrayLike, mu: ArrayLike, phi: ArrayLike, p: ArrayLike, *, out: Out = None) -> Result:
    """log P(Y <= y), accurate far into the left tail.

    Examples
    --------
    >>> import cytweedie as tw
    >>> print(tw.logcdf(0.02, 4, 0.01, 1.01).round(6))
    -387.902749
    """
    return apply(Operation.LOG_CDF, "exact", out, y, mu, phi, p)


def logsf(y: ArrayLike, mu: ArrayLike, phi: ArrayLike, p: ArrayLike, *, out: Out = None) -> Result:
    """log P(Y > y), accurate far into the right tail.

    Examples
    --------
    >>> import cytweedie as tw
    >>> print(tw.logsf(400, 1, 1, 1.5).round(6))
    -728.060124
    """
    return apply(Operation.LOG_SF, "exact", out, y, mu, phi, p)


def ppf(q: ArrayLike, mu: ArrayLike, phi: ArrayLike, p: ArrayLike, *, out: Out = None) -> Result:
    """The smallest y with P(Y <= y) >= q. It is 0 while the atom covers q.

    Examples
    --------
    >>> import cytweedie as tw
    >>> tw.ppf([0.1, 0.5], 1, 1, 1.5).round(4)
    array([0.    , 0.7347])
    """
    return apply(Operation.PPF, "exact", out, q, mu, phi, p)


def isf(q: ArrayLike, mu: ArrayLike, phi: ArrayLike, p: ArrayLike, *, out: Out = None) -> Result:
    """The smallest y with P(Y > y) <= q.

    Examples
    --------
    >>> import cytweedie as tw
    >>> print(tw.isf(0.5, 1, 1, 1.5).round(4))
    0.7347
    """
    return apply(Operation.ISF, "exact", out, q, mu, phi, p)
