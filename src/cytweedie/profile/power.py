"""The power and the dispersion for means that come from any other model."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from cytweedie.data.chunk import Chunk, Floats
from cytweedie.design import read_arrays
from cytweedie.distribution.density import loglik
from cytweedie.distribution.recording import Recording
from cytweedie.distribution.types import Method
from cytweedie.errors import NotEstimableError, warn
from cytweedie.profile.estimate import (
    EXPECTED_PASSES,
    Options,
    build_profile,
    estimate,
    maximise_at,
)
from cytweedie.profile.refitted import profile_refitted
from cytweedie.profile.result import Profile
from cytweedie.progress import Progress, Setting
from cytweedie.solver.problem import Model, Problem
from cytweedie.solver.sums import counted, row_logliks
from cytweedie.solver.trial import EXACT_FIT


class DispersionFit(NamedTuple):
    """phi, the log-likelihood there, the rows that count, and their recording step or 0."""

    phi: float
    loglik: float
    n_rows: float
    resolution: float


def _with_means(y: Any, mu: Any, weights: Any, frequencies: Any) -> Model:
    """A model with no coefficients, whose rows carry their means."""
    if mu is None:
        raise TypeError("mu must be fitted means, not None")
    vectors = {"weights": weights, "frequencies": frequencies, "extra": {"mu": mu}}
    return Model(*read_arrays(None, y, intercept=False, **vectors), 0.0)


def _with_log_means(chunk: Chunk) -> Chunk:
    """The means become the offset. Where one is zero, so is y, and the row says nothing."""
    mu = chunk.extra["mu"]
    impossible = np.flatnonzero((mu < 0) | ((mu == 0) & (chunk.y > 0)))
    if len(impossible):
        raise ValueError(
            f"mu is negative, or zero under a positive y, in {len(impossible)} rows; the first "
            f"has mu = {mu[impossible[0]]}, at row {impossible[0]} of those that have weight"
        )
    kept = chunk if mu.all() else chunk.take(np.flatnonzero(mu))
    return replace(
        kept, offset=np.log(mu[mu > 0]), left_out=chunk.left_out, negative_y=chunk.negative_y
    )


def _held_fixed(model: Model) -> Model:
    return Model(model.design, model.rows.map(_with_log_means), 0.0)


def _sums_at(chunk: Chunk, phi: float, p: float, recording: Recording) -> Floats:
    """The rows, their log-likelihood, and their weighted squared residuals."""
    mu, weights = chunk.extra["mu"], chunk.weights
    if recording.step:
        value = counted(row_logliks(chunk, mu, phi, p, "exact", recording), chunk).sum()
    else:
        value = loglik(chunk.y, mu, phi, p, weights=weights, frequencies=chunk.frequencies)
    squares = np.square(chunk.y - mu) * (1 if weights is None else weights)
    return np.array([_count(chunk), value, counted(squares, chunk).sum()])


def fit_dispersion(
    y: Any,
    mu: Any,
    p: float,
    *,
    phi: float | None = None,
    weights: Any = None,
    frequencies: Any = None,
    resolution: float | str = "auto",
) -> DispersionFit:
    """The most likely phi for the means of any model, at a given power, and its log-likelihood.

    Log-likelihoods of the same responses compare across powers and across models.

    Parameters
    ----------
    y, mu : array_like
        Responses, and their fitted or predicted means.
    p : float
        Above 1, or 0. With `phi`, also 1.
    phi : float, optional
        A dispersion to evaluate, in place of the estimate.
    weights, frequencies, resolution
        As in `GLM` and `GLM.profile`.

    Examples
    --------
    >>> import cytweedie as tw
    >>> round(tw.fit_dispersion(tw.rvs(3, 2, 1.5, size=20_000, rng=0), 3, 1.5).phi, 1)
    2.0
    """
    options, p = Options(resolution=resolution, adjust=False), float(p)
    if phi is None and not (p > 1 or p == 0):
        raise ValueError(f"a maximum-likelihood dispersion needs p above 1, or 0; p is {p!r}")
    model = _with_means(y, mu, weights, frequencies)
    if phi is None and p:
        likelihood, point, value = maximise_at(_held_fixed(model).estimable(p), p, options)
        n_rows = model.rows.reduce(_count)
        return DispersionFit(math.exp(point.log_phi), value, n_rows, likelihood.recording.step)
    recording = options.recording(model.rows, p)
    if phi is None:
        n_rows, _, squares = model.rows.reduce(_sums_at, 1.0, p, recording).tolist()
        if not squares:
            raise NotEstimableError(EXACT_FIT)
        phi = squares / n_rows
    n_rows, value, _ = model.rows.reduce(_sums_at, phi, p, recording).tolist()
    return DispersionFit(phi, value, n_rows, recording.step)


def _count(chunk: Chunk) -> float:
    return float(counted(np.ones(len(chunk.y)), chunk).sum())


def profile_power(
    y: Any,
    mu: Any | Callable[[float], Any],
    *,
    weights: Any = None,
    frequencies: Any = None,
    method: Method = "exact",
    bounds: Sequence[float] | None = None,
    grid: Sequence[float] | None = None,
    resolution: float | str = "auto",
    adjust: Setting = "auto",
    progress: Setting = "auto",
    inference: bool = True,
) -> Profile:
    """Estimate p and phi for the means of any model, such as a GAM or boosted trees.

    Parameters
    ----------
    y : array_like
        The responses.
    mu : array_like or callable
        Fitted means, which are held fixed; or a function from p to the means fitted at that
        power. The function is called about five times, and its noise is smoothed over.
    weights, frequencies, method, bounds, grid, resolution, progress
        As in `GLM` and `GLM.profile`.
    adjust : "auto" or False
        The model's coefficients are not known here, so the profile cannot be adjusted for them.
    inference : bool
        Pass False for out-of-sample predictions. Their profile is not a likelihood, so the
        result then has no standard error, interval or test.

    Examples
    --------
    >>> import numpy as np, cytweedie as tw
    >>> mu = np.linspace(1, 9, 20_000)
    >>> round(tw.profile_power(tw.rvs(mu, 2, 1.4, rng=0), mu).p, 1)
    1.4
    """
    options = Options(method, bounds, grid, resolution, adjust)
    if adjust is True:
        raise ValueError("adjust=True needs the model's coefficients; use GLM(...).profile()")

    def problem_of(means: Any) -> Problem:
        return _held_fixed(_with_means(y, means, weights, frequencies)).estimable(1.5)

    with Progress(progress, "profiling p", EXPECTED_PASSES):
        if callable(mu):
            found, refits, final = profile_refitted(lambda p: problem_of(mu(p)), options)
            profile = build_profile(found, options, inference=inference, refits=(refits, final))
        else:
            found = estimate(problem_of(mu), options)
            profile = replace(build_profile(found, options, inference=inference), means_fixed=True)
    warn(profile.warnings)
    return profile
