"""The log-density's derivatives in (log mu, log phi, p)."""

from __future__ import annotations

from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from cytweedie._kernels.interface import Operation, Option
from cytweedie.distribution.calls import add_up, apply
from cytweedie.distribution.types import Result

# Plain integers, since an enumeration's arithmetic would slow a small call.
_GRADIENT = int(Operation.LOG_DENSITY_GRADIENT)
_DERIVATIVES = int(Operation.LOG_DENSITY_DERIVATIVES)
_RECORDED = {
    _GRADIENT: int(Operation.LOG_RECORDED_GRADIENT),
    _DERIVATIVES: int(Operation.LOG_RECORDED_DERIVATIVES),
}
_ERRORS = {"raise": 0, "nan": int(Option.NAN_FOR_FAULTS)}
_FLOAT32 = np.dtype(np.float32)
_STORAGE = {np.dtype(np.float64): 0, _FLOAT32: int(Option.SINGLE_PRECISION)}
_UPPER = np.triu_indices(3)  # a kernel gives the Hessian's upper triangle, row by row


class Gradient(NamedTuple):
    """A value with its gradient (..., 3) in (log mu, log phi, p)."""

    value: Result
    gradient: Result


class Derivatives(NamedTuple):
    """A value with its gradient (..., 3) and Hessian (..., 3, 3) in (log mu, log phi, p)."""

    value: Result
    gradient: Result
    hessian: Result


def _differentiate(operation: int, storage: int, errors: str, step: Any, *arguments: Any) -> Any:
    if errors not in _ERRORS:
        raise ValueError(f"errors must be one of {list(_ERRORS)}, not {errors!r}")
    options = storage + _ERRORS[errors]
    if step is None or (isinstance(step, Real) and step == 0):
        return apply(operation + options, "exact", None, *arguments)
    return apply(_RECORDED[operation] + options, "exact", None, *arguments, step)


def _are_single(*arguments: Any) -> bool:
    """Whether there are arrays, and all are float32. Scalars have no say."""
    found = False
    for value in arguments:
        if getattr(value, "ndim", None) != 0 and not isinstance(value, (float, int)):
            found = _FLOAT32 is getattr(value, "dtype", None)
            if not found:
                break
    return found


def logpdf_gradient(
    y: ArrayLike,
    mu: ArrayLike,
    phi: ArrayLike,
    p: ArrayLike,
    *,
    resolution: ArrayLike | None = None,
    errors: Literal["raise", "nan"] = "raise",
    dtype: DTypeLike | None = None,
) -> Gradient:
    """The exact log-density with its gradient in (log mu, log phi, p), for p > 1.

    Outside the support the value is -inf and the gradient is zero.

    Parameters
    ----------
    y, mu, phi, p : array_like
        As in `logpdf`.
    resolution : array_like, optional
        The step to which y was rounded, such as 1 for counts. The value is then the log of the
        probability of the nearest whole number of steps, and mu is the mean of the recorded
        values. The gradient comes from differences, good to about 1e-7, and is far slower.
    errors : {"raise", "nan"}
        What an impossible or infinite parameter gives: a ValueError, or NaN in its own row.
    dtype : {numpy.float32, numpy.float64}, optional
        How the results are stored; the arithmetic is in float64. The default is float32 if
        y, mu, phi and p hold arrays of that type and of no other.

    Returns
    -------
    value, gradient
        The gradient has shape (..., 3), and each `gradient[..., k]` is contiguous.

    Examples
    --------
    >>> import cytweedie as tw
    >>> value, gradient = tw.logpdf_gradient(2, 1, [0.1, float("inf")], 1.5, errors="nan")
    >>> gradient[:, 0].round(8)
    array([10., nan])
    """
    if dtype is None:
        storage = _STORAGE[_FLOAT32] if _are_single(y, mu, phi, p) else 0
    elif (storage := _STORAGE.get(np.dtype(dtype), -1)) < 0:
        raise ValueError(f"dtype must be float32 or float64, not {np.dtype(dtype)}")
    return Gradient(*_differentiate(_GRADIENT, storage, errors, resolution, y, mu, phi, p))


def logpdf_derivatives(
    y: ArrayLike,
    mu: ArrayLike,
    phi: ArrayLike,
    p: ArrayLike,
    *,
    resolution: ArrayLike | None = None,
    errors: Literal["raise", "nan"] = "raise",
) -> Derivatives:
    """`logpdf_gradient` with the Hessian as well, in float64.

    Examples
    --------
    >>> import cytweedie as tw
    >>> value, gradient, hessian = tw.logpdf_derivatives(2, 1, 0.1, 1.5)
    >>> print(gradient[0].round(8), hessian[0, 0].round(8))
    10.0 -15.0
    """
    return Derivatives(*_differentiate(_DERIVATIVES, 0, errors, resolution, y, mu, phi, p))


def loglik_derivatives(
    y: ArrayLike,
    mu: ArrayLike,
    phi: ArrayLike,
    p: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    frequencies: ArrayLike | None = None,
) -> Derivatives:
    """`loglik` with the sums of `logpdf_derivatives`, again with no array in between.

    Examples
    --------
    >>> import cytweedie as tw
    >>> print(tw.loglik_derivatives([0, 3], 1, 0.1, 1.5).gradient[0].round(8))
    10.0
    """
    sums = add_up(_DERIVATIVES, "exact", y, mu, phi, p, None, weights, frequencies)
    hessian = np.empty((3, 3))
    hessian[_UPPER] = hessian.T[_UPPER] = sums[4:]
    return Derivatives(float(sums[0]), sums[1:4], hessian)
