"""scikit-learn's Tweedie metrics and regressor, with a likelihood that can choose the power.

Input that the kernels refuse goes to scikit-learn, so its errors and special cases are kept.
"""

from __future__ import annotations

import contextlib
import math
from numbers import Real
from typing import Any, Self

import numpy as np

import cytweedie as tw
from cytweedie.errors import require

require("sklearn", "sklearn")

from sklearn import get_config, metrics  # noqa: E402
from sklearn.utils.metadata_routing import MetadataRequest  # noqa: E402
from sklearn.utils.validation import check_consistent_length, column_or_1d  # noqa: E402

from cytweedie.compat._regressor import TweedieRegressor  # noqa: E402

__all__ = [
    "TweedieLoglikScorer",
    "TweedieRegressor",
    "d2_tweedie_score",
    "mean_tweedie_deviance",
    "mean_tweedie_loglik",
    "tweedie_loglik_scorer",
]


def _vectors(y_true: Any, y_pred: Any, weights: Any) -> tuple[Any, Any, Any]:
    """Equally long vectors, since the kernels would broadcast what scikit-learn rejects."""
    arrays = [np.asarray(v) for v in (y_true, y_pred, weights)[: 2 if weights is None else 3]]
    rows = arrays[0].size
    if not rows or any(a.shape not in ((rows,), (rows, 1)) for a in arrays):
        raise ValueError("the arguments are not vectors of one length")
    if any(a.dtype.kind not in "biuf" for a in arrays):
        raise TypeError("the arguments are not real numbers")
    y, mu, *rest = (a.reshape(rows) for a in arrays)
    return y, mu, rest[0] if rest else None


def mean_tweedie_deviance(
    y_true: Any, y_pred: Any, *, sample_weight: Any = None, power: float = 0
) -> float:
    """The weighted mean of the unit deviances, as in `sklearn.metrics`.

    Parameters
    ----------
    y_true, y_pred : array_like of shape (n_samples,)
        Responses and predicted means.
    sample_weight : array_like of shape (n_samples,), optional
        A row of zero weight is left out.
    power : float
        Any power outside (0, 1).

    Examples
    --------
    >>> from cytweedie.compat.sklearn import mean_tweedie_deviance
    >>> round(mean_tweedie_deviance([0, 1, 2], [1, 1, 1], power=1.5), 6)
    1.562097
    """
    if isinstance(power, int | float | Real):
        with contextlib.suppress(TypeError, ValueError):
            y, mu, weights = _vectors(y_true, y_pred, sample_weight)
            total = tw.deviance(y, mu, power, weights=weights)
            mass = len(y) if weights is None else float(weights.sum(dtype=np.float64))
            if total < math.inf and mass:
                return total / mass
    return metrics.mean_tweedie_deviance(y_true, y_pred, sample_weight=sample_weight, power=power)


def d2_tweedie_score(
    y_true: Any, y_pred: Any, *, sample_weight: Any = None, power: float = 0
) -> float:
    """The share of the deviance that is explained. The arguments are `mean_tweedie_deviance`'s.

    Examples
    --------
    >>> from cytweedie.compat.sklearn import d2_tweedie_score
    >>> d2_tweedie_score([0, 1, 2], [1, 1, 1], power=1.5)
    0.0
    """
    if isinstance(power, int | float | Real):
        with contextlib.suppress(TypeError, ValueError, ZeroDivisionError):
            y, mu, weights = _vectors(y_true, y_pred, sample_weight)
            left = tw.deviance(y, mu, power, weights=weights)
            mean = np.average(y.astype(np.float64, copy=False), weights=weights)
            if left < math.inf and len(y) > 1:
                return 1 - left / tw.deviance(y, mean, power, weights=weights)
    return metrics.d2_tweedie_score(y_true, y_pred, sample_weight=sample_weight, power=power)


def mean_tweedie_loglik(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    power: float,
    dispersion: float | None = None,
    resolution: float | str = "auto",
) -> float:
    """The exact log-likelihood a row. Unlike the deviance, it can compare different powers.

    Parameters
    ----------
    y_true, y_pred : array_like of shape (n_samples,)
        Responses and predicted means.
    sample_weight : array_like of shape (n_samples,), optional
        Prior weights: a row has dispersion phi / weight. Rows of zero weight are not counted.
    power : float
        Above 1: lower powers do not put the same kind of measure on zeros and positive values.
    dispersion : float, optional
        phi. By default, the value that is most likely for these rows.
    resolution : float or "auto"
        The step to which y was rounded, as in `tw.fit_dispersion`. "auto" recognises counts and
        rounded values from y alone, so that every model is scored alike. 0 uses the density.

    Examples
    --------
    >>> from cytweedie.compat.sklearn import mean_tweedie_loglik
    >>> round(mean_tweedie_loglik([0, 2], [1, 1], power=1.5, dispersion=0.1, resolution=0), 6)
    -11.862826
    """
    if not power > 1:
        raise ValueError(f"likelihoods can be compared only at powers above 1, not at {power!r}")
    check_consistent_length(y_true, y_pred, sample_weight)
    y, mu = (column_or_1d(values, dtype=np.float64) for values in (y_true, y_pred))
    weights = None if sample_weight is None else column_or_1d(sample_weight, dtype=np.float64)
    fit = tw.fit_dispersion(y, mu, power, phi=dispersion, weights=weights, resolution=resolution)
    return fit.loglik / fit.n_rows


def _power_of(estimator: Any) -> float:
    if hasattr(estimator, "best_estimator_"):
        return _power_of(estimator.best_estimator_)
    if hasattr(estimator, "steps"):
        return _power_of(estimator.steps[-1][1])
    known = estimator.get_params(deep=False) | vars(estimator)
    if callable(known.get("objective")):
        raise ValueError(
            "a booster with a custom objective predicts raw scores, not means; "
            "convert them, and call mean_tweedie_loglik"
        )
    for name in ("power_", "power", "tweedie_variance_power"):
        if known.get(name) is not None:
            return known[name]
    raise TypeError(
        f"{type(estimator).__name__} has no Tweedie power; "
        "give one with make_scorer(mean_tweedie_loglik, power=...)"
    )


class TweedieLoglikScorer:
    """A `scoring` argument: `mean_tweedie_loglik` at the estimator's own power.

    It reads `power_`, `power` or `tweedie_variance_power`, looking inside pipelines and searches.
    It asks for `sample_weight` under metadata routing, unless `set_score_request` says otherwise.
    `tweedie_loglik_scorer` is one with the defaults.

    Parameters
    ----------
    resolution : float or "auto"
        As in `mean_tweedie_loglik`.

    Examples
    --------
    >>> import numpy as np, cytweedie as tw
    >>> from sklearn.model_selection import GridSearchCV
    >>> from cytweedie.compat.sklearn import TweedieRegressor, tweedie_loglik_scorer
    >>> X = np.random.default_rng(0).normal(size=(2000, 1))
    >>> y = tw.rvs(np.exp(X[:, 0]), 2, 1.5, rng=1)
    >>> grid = {"power": [1.2, 1.5, 1.8]}
    >>> search = GridSearchCV(TweedieRegressor(alpha=0), grid, scoring=tweedie_loglik_scorer)
    >>> search.fit(X, y).best_params_
    {'power': 1.5}
    """

    def __init__(self, *, resolution: float | str = "auto") -> None:
        self.resolution = resolution
        self._weights_request: bool | str | None = True

    def __call__(
        self, estimator: Any, X: Any, y: Any, sample_weight: Any = None, **options: Any
    ) -> float:
        """The score. `options` go to `mean_tweedie_loglik`."""
        options = {"power": _power_of(estimator), "resolution": self.resolution} | options
        return mean_tweedie_loglik(y, estimator.predict(X), sample_weight=sample_weight, **options)

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """Whether, or under which name, to be routed weights, as for scikit-learn's scorers."""
        if not get_config()["enable_metadata_routing"]:
            raise RuntimeError("this needs sklearn.set_config(enable_metadata_routing=True)")
        self._weights_request = sample_weight
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        """What scikit-learn should route to this scorer."""
        request = MetadataRequest(owner=repr(self))
        request.score.add_request(param="sample_weight", alias=self._weights_request)
        return request

    def _accept_sample_weight(self) -> bool:
        """scikit-learn asks this private question of each scorer in a dict."""
        return True

    def __repr__(self) -> str:
        return f"TweedieLoglikScorer(resolution={self.resolution!r})"


tweedie_loglik_scorer = TweedieLoglikScorer()
