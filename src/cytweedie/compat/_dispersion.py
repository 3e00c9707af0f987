"""The maximum-likelihood phi for means that some other library fitted."""

from __future__ import annotations

from typing import Any

import numpy as np

from cytweedie.distribution.density import loglik
from cytweedie.distribution.deviance import deviance
from cytweedie.glm import GLM


def ml_dispersion(y: Any, mu: Any, p: float, weights: Any = None, frequencies: Any = None) -> float:
    """The phi of a regression that has only an offset."""
    if not (p > 1 or p == 0):
        raise ValueError(f"a maximum-likelihood dispersion needs p above 1, or 0; p is {p!r}")
    # This also names any bad y or mu, which the regression would report as its offset.
    if deviance(y, mu, p, weights=weights, frequencies=frequencies) == np.inf:
        raise ValueError("mu is zero under a positive y, which no dispersion makes possible")
    mu = np.asarray(mu, np.float64)
    if p == 0:
        link, offset = "identity", mu
    else:
        link, live = "log", mu > 0
        if not live.all():  # a zero under a zero mean says nothing about phi
            frequencies = live * np.asarray(1.0 if frequencies is None else frequencies)
        offset = np.log(np.where(live, mu, 1.0))
    vectors = {"weights": weights, "frequencies": frequencies, "offset": offset}
    return GLM(None, y, link=link, intercept=False, **vectors).fit(p, progress=False).phi


def mean_loglik(y: Any, mu: Any, phi: float | None, p: float, weights: Any) -> float:
    """The log-likelihood for each row that has weight, at `phi` or else at its best value."""
    if phi is None:
        phi = ml_dispersion(y, mu, p, weights)
    rows = len(y) if weights is None else int(np.count_nonzero(weights))
    if not rows:
        raise ValueError("there are no rows of positive weight to score")
    return loglik(y, mu, phi, p, weights=weights) / rows
