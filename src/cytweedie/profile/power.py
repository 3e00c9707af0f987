"""The profile of p for means that come from any other model."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cytweedie.data.chunk import Chunk
from cytweedie.design import read_arrays
from cytweedie.distribution.types import Method
from cytweedie.errors import warn
from cytweedie.profile.estimate import EXPECTED_PASSES, Options, curve_of, estimate, report
from cytweedie.profile.refitted import profile_refitted
from cytweedie.profile.result import Profile
from cytweedie.progress import Progress, Setting
from cytweedie.solver.problem import Model, Problem


def _with_log_means(chunk: Chunk) -> Chunk:
    """The means arrive as the offset. Where one is zero, so is y, and the row says nothing."""
    mu = chunk.offset
    assert mu is not None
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


def _held_fixed(y: Any, mu: Any, weights: Any, frequencies: Any) -> Problem:
    """A model with no coefficients."""
    if mu is None:
        raise TypeError("mu must be fitted means, or a function that returns them, not None")
    try:
        design, rows = read_arrays(
            None, y, weights=weights, frequencies=frequencies, offset=mu, intercept=False
        )
        return Model(design, rows.map(_with_log_means), 0.0).estimable(1.5)
    except (TypeError, ValueError) as error:
        error.args = (str(error).replace("offset", "mu"),)
        raise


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
    options = Options(method, bounds, grid, resolution)
    with Progress(progress, "profiling p", EXPECTED_PASSES):
        if callable(mu):
            found, refits, final = profile_refitted(
                lambda p: _held_fixed(y, mu(p), weights, frequencies), options
            )
            profile = report(
                found,
                options,
                inference=inference,
                phi=math.exp(final.log_phi),
                loglik=final.loglik,
                curve=curve_of(found.problem, refits),
            )
        else:
            found = estimate(_held_fixed(y, mu, weights, frequencies), options)
            profile = report(found, options, inference=inference, means_fixed=True)
    warn(profile.warnings)
    return profile
