"""A statsmodels family with an exact likelihood."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

import cytweedie as tw
from cytweedie.errors import require

require("statsmodels", "statsmodels")

from statsmodels.genmod import families  # noqa: E402
from statsmodels.genmod.generalized_estimating_equations import GEE  # noqa: E402

__all__ = ["Tweedie", "ml_scale"]


def _weights(var_weights: Any, freq_weights: Any) -> dict[str, Any]:
    given = {"weights": var_weights, "frequencies": freq_weights}
    return {name: w for name, w in given.items() if not (isinstance(w, int | float) and w == 1)}


def _are_real(*arguments: Any) -> bool:
    return not any(map(np.iscomplexobj, arguments))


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
        Whether to use the extended quasi-likelihood, which is the saddlepoint density. A zero
        counts with its exact probability.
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

    # Spelt out, so that an argument that statsmodels adds is refused and not left without effect.
    def __init__(
        self, link: Any = None, var_power: float = 1.0, eql: bool = False, check_link: bool = True
    ) -> None:
        super().__init__(link=link, var_power=var_power, eql=eql, check_link=check_link)

    @property
    def _method(self) -> Any:
        # At 2, statsmodels' quasi-likelihood is the exact gamma one.
        return "saddlepoint" if self.eql and self.var_power != 2 else "exact"

    def _logpdf(self, y: Any, mu: Any, phi: Any) -> Any:
        p = self.var_power
        if _are_real(mu, phi):
            return tw.logpdf(y, mu, phi, p, method=self._method)
        # A complex step reads the derivatives from the imaginary part, to first order.
        mu_step, mu, phi_step, phi = np.imag(mu), np.real(mu), np.imag(phi), np.real(phi)
        if p == 0 or self._method == "saddlepoint":
            by_log_phi = (tw.unit_deviance(y, mu, p) / phi - ((y != 0) | (p == 0))) / 2
        else:
            by_log_phi = np.asarray(tw.logpdf_derivatives(y, mu, phi, p).gradient)[..., 1]
        slope = (mu_step * (y - mu) / mu**p + phi_step * by_log_phi) / phi
        return self._logpdf(y, mu, phi) + 1j * slope

    def loglike_obs(self, endog: Any, mu: Any, var_weights: Any = 1.0, scale: Any = 1.0) -> Any:
        """Each row's log-density at dispersion scale / var_weights; 0 where the weight is."""
        if self.var_power != 1 and _are_real(endog):
            with contextlib.suppress(ValueError):
                y, weights = np.atleast_1d(endog), np.asarray(var_weights)
                if weights.all():
                    return self._logpdf(y, mu, scale / weights)
                phi = scale * (1 / np.where(weights == 0, np.nan, weights))
                return np.where(weights == 0, 0.0, self._logpdf(y, mu, phi))
        return super().loglike_obs(endog, mu, var_weights, scale)

    def loglike(
        self, endog: Any, mu: Any, var_weights: Any = 1.0, freq_weights: Any = 1.0, scale: Any = 1.0
    ) -> Any:
        """The sum of `loglike_obs`, with each row counted `freq_weights` times."""
        if self.var_power != 1 and _are_real(endog, mu, scale):
            weights = _weights(var_weights, freq_weights)
            with contextlib.suppress(ValueError):
                return tw.loglik(endog, mu, scale, self.var_power, method=self._method, **weights)
        return super().loglike(endog, mu, var_weights, freq_weights, scale)

    def deviance(
        self, endog: Any, mu: Any, var_weights: Any = 1.0, freq_weights: Any = 1.0, scale: Any = 1.0
    ) -> Any:
        """The weighted sum of the unit deviances, over `scale`."""
        if np.ndim(scale) == 0 and _are_real(endog, mu):
            weights = _weights(var_weights, freq_weights)
            with contextlib.suppress(ValueError):
                return np.float64(tw.deviance(endog, mu, self.var_power, **weights)) / scale
        return super().deviance(endog, mu, var_weights, freq_weights, scale)

    def resid_dev(self, endog: Any, mu: Any, var_weights: Any = 1.0, scale: Any = 1.0) -> Any:
        """The signed square root of each row's term in `deviance`."""
        if _are_real(endog, mu):
            with contextlib.suppress(ValueError):
                squares = tw.unit_deviance(endog, mu, self.var_power) * var_weights / scale
                return np.sign(np.subtract(endog, mu)) * np.sqrt(squares)
        return super().resid_dev(endog, mu, var_weights, scale)


def ml_scale(result: Any) -> float:
    """The maximum-likelihood dispersion of a fitted Tweedie GLM, to pass to ``fit(scale=...)``.

    Parameters
    ----------
    result : GLMResults, GEEResults or RegularizedResults
        A fit with this module's family or statsmodels' own, at a power above 1 or at 0. The
        likelihood is the exact one. A GEE's rows count as independent, and its `weights` as
        `var_weights`.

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
    weights = model.weights if isinstance(model, GEE) else model.var_weights
    mu = model.predict(np.asarray(result.params))
    options = _weights(weights, model.freq_weights)
    return tw.fit_dispersion(model.endog, mu, model.family.var_power, resolution=0, **options).phi
