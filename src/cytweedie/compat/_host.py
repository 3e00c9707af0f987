"""What the frameworks' adapters call back into: element-wise functions of numpy arrays.

Each gives a tuple of arrays of the arguments' broadcast shape and of mu's dtype. None raises for
a parameter's value, since samplers and optimisers propose impossible ones: those rows get NaN.
"""

from __future__ import annotations

import math
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

import cytweedie as tw

Array = NDArray[Any]
Arrays = tuple[Array, ...]

NO_DERIVATIVE = (
    "the Tweedie log-density has derivatives in mu, phi and p, but not in y or resolution. Pass "
    "those as constants; a variable with an atom at zero cannot be sampled by gradients"
)
# At mu = 0 a slope in log mu is 0. Dividing by this instead keeps it so, as zero exposures need.
LEAST_MEAN = {np.dtype(kind): np.finfo(kind).smallest_normal for kind in (np.float32, np.float64)}


def checked_resolution(resolution: Any) -> Any:
    """None for exact values. A framework's array is returned unread, as it may be symbolic."""
    if resolution is None or not isinstance(resolution, Real | str):
        return resolution
    if isinstance(resolution, str) or not 0 <= float(resolution) < math.inf:
        raise ValueError(
            f"resolution is {resolution!r}: it must be the step to which y was rounded, such as 1 "
            "for counts, or 0 for exact values"
        )
    return resolution or None


def _step(resolution: Array | None) -> Array | None:
    return resolution if resolution is not None and resolution.any() else None


def _shaped(results: Any, dtype: Any, *arguments: Array | None) -> Arrays:
    shape = np.broadcast_shapes(*(array.shape for array in arguments if array is not None))
    return tuple(np.broadcast_to(result, shape).astype(dtype, order="C") for result in results)


@np.errstate(all="ignore")
def gradient(y: Array, mu: Array, phi: Array, p: Array, resolution: Array | None = None) -> Arrays:
    """The log-density and its three derivatives, in mu, phi and p themselves."""
    step = _step(resolution)
    value, slopes = tw.logpdf_gradient(y, mu, phi, p, resolution=step, errors="nan", dtype=mu.dtype)
    by_mu, by_phi = slopes[..., 0], slopes[..., 1]
    by_mu /= np.maximum(mu, LEAST_MEAN[mu.dtype])
    by_phi /= phi
    results = np.asarray(value), by_mu, by_phi, slopes[..., 2]
    return results if step is resolution else _shaped(results, mu.dtype, value, resolution)


@np.errstate(all="ignore")
def hessian(y: Array, mu: Array, phi: Array, p: Array, resolution: Array | None = None) -> Arrays:
    """The nine second derivatives in mu, phi and p, row by row."""
    _, slopes, second = tw.logpdf_derivatives(
        y, mu, phi, p, resolution=_step(resolution), errors="nan"
    )
    second[..., [0, 1], [0, 1]] -= slopes[..., :2]  # the chain rule, out of logarithms
    scales = list(enumerate([np.maximum(mu, LEAST_MEAN[mu.dtype]), phi, 1.0]))
    results = [second[..., i, j] / a / b for i, a in scales for j, b in scales]
    return _shaped(results, mu.dtype, results[0], resolution)


def _law(mu: Array, phi: Array, p: Array, resolution: Array | None) -> tw.Tweedie:
    """With NaN, which passes through, in the rows whose parameters would be refused."""
    step = _step(resolution)
    # Below the support the log-density is -inf at no cost, unless the parameters are impossible.
    probe = tw.logpdf_gradient(-np.inf, mu, phi, p, resolution=step, errors="nan").value
    impossible = np.isnan(probe)
    if impossible.any():
        mu, phi, p = (np.where(impossible, np.nan, values) for values in (mu, phi, p))
        step = None if step is None else np.where(impossible, 1.0, step)
    return tw.Tweedie(mu, phi, p, resolution=0 if step is None else step)


@np.errstate(all="ignore")
def cdf(y: Array, mu: Array, phi: Array, p: Array, resolution: Array | None = None) -> Arrays:
    return _shaped([_law(mu, phi, p, resolution).cdf(y)], mu.dtype, y, mu, phi, p, resolution)


@np.errstate(all="ignore")
def ppf(q: Array, mu: Array, phi: Array, p: Array, resolution: Array | None = None) -> Arrays:
    quantiles = _law(mu, phi, p, resolution).ppf(np.where((q >= 0) & (q <= 1), q, np.nan))
    return _shaped([quantiles], mu.dtype, q, mu, phi, p, resolution)


@np.errstate(all="ignore")
def variance(mu: Array, phi: Array, p: Array, resolution: Array | None = None) -> Arrays:
    return _shaped([_law(mu, phi, p, resolution).var()], mu.dtype, mu, phi, p, resolution)


@np.errstate(all="ignore")
def draw(
    rng: Any, size: Any, mu: Array, phi: Array, p: Array, resolution: Array | None = None
) -> Arrays:
    """`rng` is a generator or its seed, and `size` the result's shape."""
    draws = _law(mu, phi, p, resolution).rvs(size, np.random.default_rng(rng))
    return (np.asarray(draws, mu.dtype),)
