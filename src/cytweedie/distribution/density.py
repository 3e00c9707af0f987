"""The density and the log-likelihood."""

from __future__ import annotations

from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from cytweedie._kernels.interface import Operation
from cytweedie.distribution.calls import add_up, apply
from cytweedie.distribution.types import Method, Out, Result

_LOG_DENSITY = int(Operation.LOG_DENSITY)
_DENSITY = int(Operation.DENSITY)


def logpdf(
    y: ArrayLike,
    mu: ArrayLike,
    phi: ArrayLike,
    p: ArrayLike,
    *,
    method: Method = "exact",
    out: Out = None,
) -> Result:
    """The log-density of a Tweedie variable with mean mu and variance phi mu^p.

    Where there is an atom (y = 0 for 1 <= p < 2, every multiple of phi for p = 1), this is the
    log of its probability.

    Parameters
    ----------
    y, mu, phi : array_like
        Responses, means and dispersions. All arguments broadcast, and NaN passes through.
    p : array_like
        0, or from 1 to 1000.
    method : {"exact", "series", "saddlepoint"}
        "exact" reaches the series' value by the fastest route. "saddlepoint" is an approximation.
    out : ndarray, optional
        Where to put the result.

    Examples
    --------
    >>> import cytweedie as tw
    >>> tw.logpdf([0, 2], 1, 0.1, 1.5).round(8)
    array([-20.        ,  -3.72565252])
    """
    return apply(_LOG_DENSITY, method, out, y, mu, phi, p)


def pdf(
    y: ArrayLike,
    mu: ArrayLike,
    phi: ArrayLike,
    p: ArrayLike,
    *,
    method: Method = "exact",
    out: Out = None,
) -> Result:
    """The density, or an atom's probability. The arguments are those of `logpdf`.

    Examples
    --------
    >>> import cytweedie as tw
    >>> print(tw.pdf(2, 1, 0.1, 1.5, method="saddlepoint").round(8))
    0.02425909
    """
    return apply(_DENSITY, method, out, y, mu, phi, p)


def loglik(
    y: ArrayLike,
    mu: ArrayLike,
    phi: ArrayLike,
    p: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    frequencies: ArrayLike | None = None,
    method: Method = "exact",
    resolution: ArrayLike | None = None,
    latent: bool = False,
) -> float:
    """The sum of the log-densities, with no array of them in between.

    Parameters
    ----------
    y, mu, phi, p, method
        As in `logpdf`. NaN is an error.
    weights : array_like, optional
        Prior weights: a row has dispersion phi / weight.
    frequencies : array_like, optional
        How many times each row occurred. A row of zero weight or frequency is left out.
    resolution : array_like, optional
        The step h to which y was rounded. Each row then counts with the probability of its
        recorded value. As in a fit, mu is the mean of the recorded values, and p must be above 1.
        0 means no rounding.
    latent : bool
        Take mu as the mean before rounding, so that a row's probability is F(y + h/2) - F(y - h/2)
        at these very parameters. This serves p = 0 and 1 too.

    Examples
    --------
    >>> import cytweedie as tw
    >>> round(tw.loglik(240, 240, 1, 1.5, weights=16), 6)
    -3.643502
    >>> round(tw.loglik(240, 240, 1, 1.5, frequencies=16), 6)
    -80.568301
    """
    if resolution is None or (isinstance(resolution, Real) and resolution == 0):
        return add_up(_LOG_DENSITY, method, y, mu, phi, p, None, weights, frequencies)
    if method == "saddlepoint":
        raise ValueError("the likelihood of rounded values has no saddlepoint form")
    operation = Operation.LOG_ROUNDED if latent else Operation.LOG_RECORDED
    try:
        return add_up(operation, method, y, mu, phi, p, resolution, weights, frequencies)
    except ValueError:
        if latent or not np.less_equal(p, 1).any():
            raise
    raise ValueError("a resolution needs p above 1, unless latent=True")


def saddlepoint_error(
    y: ArrayLike, mu: ArrayLike, phi: ArrayLike, p: ArrayLike, *, out: Out = None
) -> Result:
    """The saddlepoint log-density minus the exact one. It depends only on p and phi y^(p-2).

    Examples
    --------
    >>> import cytweedie as tw
    >>> tw.saddlepoint_error([0, 0.01, 1], 1, 1, 1.5).round(4)
    array([0.    , 1.5287, 0.1097])
    """
    return apply(Operation.SADDLEPOINT_ERROR, "exact", out, y, mu, phi, p)
