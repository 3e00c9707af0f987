"""The fitted model of log phi."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cytweedie.data.chunk import Chunk, Columns, Floats
from cytweedie.display import Table
from cytweedie.distribution.density import logpdf
from cytweedie.distribution.recording import Recording
from cytweedie.results import tables
from cytweedie.results.covariance import Covariance, normal_score, standard_errors
from cytweedie.solver.coefficients import CoefficientMap

STEP = 1e-4  # of a central difference in log phi, which then errs by about 1e-8


@dataclass(frozen=True, eq=False, repr=False)
class Dispersion:
    """The coefficients of log phi, for a row of weight 1. It is `Fit.dispersion`.

    Attributes
    ----------
    names, coef, coef_se
        As in `Fit`. The errors hold p fixed. They are the likelihood's, unless the fit has
        clusters or `cov="robust"`, when they are the sandwich's.

    Examples
    --------
    >>> import numpy as np, cytweedie as tw
    >>> z = np.arange(20_000) % 2
    >>> y = tw.rvs(1, np.exp(z), 1.5, rng=0)
    >>> tw.GLM(None, y, dispersion=z).fit(1.5).dispersion.coef[1].round(1).item()
    1.0
    """

    _coefficients: CoefficientMap
    _gamma: Floats
    _covariance: Covariance

    @property
    def names(self) -> list[str]:
        return list(self._coefficients.design.names)

    @cached_property
    def coef(self) -> Floats:
        return self._coefficients.for_user(self._gamma)

    @cached_property
    def coef_se(self) -> Floats:
        errors = standard_errors(self._coefficients, self._covariance)
        return np.where(np.isfinite(self.coef), errors, np.nan)

    def table(self, level: float = 0.95) -> Table:
        """As `Fit.table`. A relativity multiplies phi."""
        estimates = (self._coefficients, self._gamma, self._covariance, None)
        table = tables.coefficient_table(*estimates, normal_score(level))
        del table["exposure"]
        return table

    def __repr__(self) -> str:
        return f"<Dispersion with {len(self.names)} coefficients>"

    def _phi(self, columns: Columns) -> Floats:
        raw = self._coefficients.to_raw(self._gamma)
        with np.errstate(over="ignore"):
            return np.exp(self._coefficients.linear.evaluate(columns, None, raw))


def log_phi_scores(
    chunk: Chunk, mu: Floats, phi: Floats, p: float, method: Any, recording: Recording
) -> Floats:
    """The slope of each row's log-likelihood in log phi. `phi` is at weight 1."""
    y, phi = chunk.y, phi if chunk.weights is None else phi / chunk.weights
    if "counts" in chunk.extra:
        rate, jumps = mu ** (2 - p) / (2 - p), y * mu ** (1 - p) / (p - 1)
        return (rate + jumps) / phi - chunk.extra["counts"] / (p - 1)
    lower, upper = (
        recording.log_probability(y, mu, moved, p, recording.steps(chunk.weights))
        if recording.step
        else logpdf(y, mu, moved, p, method=method)
        for moved in (phi * math.exp(-STEP), phi * math.exp(STEP))
    )
    return (upper - lower) / (2 * STEP)
