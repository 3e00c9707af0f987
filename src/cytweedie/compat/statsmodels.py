"""A statsmodels family with an exact likelihood."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

import cytweedie as tw
from cytweedie.compat._dispersion import ml_dispersion
from cytweedie.errors import require

require("statsmodels", "statsmodels")

from statsmodels.genmod import families  # noqa: E402

__all__ = ["Tweedie", "ml_scale"]


def _unless_one(weights: Any) -> Any:
    return None if isinstance(weights, int | float) and weights == 1 else weights


class Tweedie(families.Tweedie):
    """statsmodels' Tweedie family, with a log-likelihood that is exact for every p > 1.

    A result's `llf` is taken at its `scale`, which is Pearson's unless `fit` is given another:
    see `ml_scale`. Whatever the kernels refuse, such as a negative mean in the course of a
    search, gets statsmodels' own answer.

    Parameters
    ----------
    link : statsmodels link, optional
        The log link by default.
    var_power : float
        The power p. At 1 the likelihood is statsmodels' Poisson formula, and at 0 it is normal.
    eql : bool
        Whether to keep statsmodels' extended quasi-likelihood in place of the exact one.
    check_link : bool
        Whether to refuse a link that is neither a log nor a power.

    Examples
    --------
    >>> import statsmodels.api as sm
    >>> from cytweedie.compat.statsmodels import Tweedie
    >>> result = sm.GLM([0, 2], [1, 1], family=Tweedie(var_power=1.5)).fit(scale=0.1)
    >>> round(result.llf, 6)
    -23.725653
    """

    @property
    def _is_exact(self) -> bool:
        return self.var_power != 1 and not self.eql

    def loglike_obs(self, endog: Any, mu: Any, var_weights: Any = 1.0, scale: Any = 1.0) -> Any:
        """Each row's log-density at dispersion scale / var_weights; 0 where the weight is."""
        if self._is_exact:
            with contextlib.suppress(ValueError):
                y, weights = np.atleast_1d(endog), np.asarray(var_weights)
                if weights.all():
                    return tw.logpdf(y, mu, scale / weights, self.var_power)
                phi = scale / np.where(weights == 0, np.nan, weights)
                return np.where(weights == 0, 0.0, tw.logpdf(y, mu, phi, self.var_power))
        return super().loglike_obs(endog, mu, var_weights, scale)

    def loglike(
        self, endog: Any, mu: Any, var_weights: Any = 1.0, freq_weights: Any = 1.0, scale: Any = 1.0
    ) -> Any:
        """The sum of `loglike_obs`, with each row counted `freq_weights` times."""
        if self._is_exact:
            weights = {
                "weights": _unless_one(var_weights),
                "frequencies": _unless_one(freq_weights),
            }
            with contextlib.suppress(ValueError):
                return tw.loglik(endog, mu, scale, self.var_power, **weights)
        return super().loglike(endog, mu, var_weights, freq_weights, scale)

    def deviance(
        self, endog: Any, mu: Any, var_weights: Any = 1.0, freq_weights: Any = 1.0, scale: Any = 1.0
    ) -> Any:
        """The weighted sum of the unit deviances, over `scale`."""
        if np.ndim(scale) == 0:
            weights = {
                "weights": _unless_one(var_weights),
                "frequencies": _unless_one(freq_weights),
            }
            with contextlib.suppress(ValueError):
                return np.float64(tw.deviance(endog, mu, self.var_power, **weights)) / scale
        return super().deviance(endog, mu, var_weights, freq_weights, scale)

    def _resid_dev(self, endog: Any, mu: Any) -> Any:
        try:
            return tw.unit_deviance(endog, mu, self.var_power)
        except ValueError:
            return super()._resid_dev(endog, mu)


def ml_scale(result: Any) -> float:
    """The maximum-likelihood dispersion of a fitted Tweedie GLM, to pass to ``fit(scale=...)``.

    Parameters
    ----------
    result : GLMResults
        A fit with this module's family or statsmodels' own, at a power above 1 or at 0.

    Examples
    --------
    >>> import numpy as np, statsmodels.api as sm, cytweedie as tw
    >>> from cytweedie.compat.statsmodels import Tweedie, ml_scale
    >>> y = tw.rvs(3, 2, 1.5, size=10_000, rng=0)
    >>> model = sm.GLM(y, np.ones(len(y)), family=Tweedie(var_power=1.5))
    >>> pearson = model.fit()
    >>> model.fit(scale=ml_scale(pearson)).llf > pearson.llf
    True
    """
    model = getattr(result, "model", None)
    if model is None or not isinstance(getattr(model, "family", None), families.Tweedie):
        raise TypeError("ml_scale needs the result of fitting a GLM with a Tweedie family")
    if model.endog is None:
        raise ValueError("ml_scale needs the rows, which remove_data has taken from this result")
    p = model.family.var_power
    return ml_dispersion(model.endog, result.mu, p, model.var_weights, model.freq_weights)
