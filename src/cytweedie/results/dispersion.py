"""The fitted model of log phi."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cytweedie.data.chunk import Columns, Floats
from cytweedie.display import Table
from cytweedie.results import tables
from cytweedie.results.covariance import Covariance, normal_score, standard_errors
from cytweedie.solver.coefficients import CoefficientMap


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
