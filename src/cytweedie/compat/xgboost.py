"""An exact likelihood for XGBoost, and the choice of its Tweedie power."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from cytweedie.compat import _boosting
from cytweedie.errors import require
from cytweedie.profile.result import Profile

xgb = require("xgboost", "xgboost")

__all__ = ["metric", "profile_power"]

OBJECTIVE = "reg:tweedie"


def _weights_of(data: Any) -> Any:
    weights = data.get_weight()
    return weights if weights.size else None


class _Metric(_boosting.NegativeLoglik):
    __name__ = _boosting.NAME  # which the scikit-learn wrapper reports

    def __call__(self, first: Any, second: Any, sample_weight: Any = None) -> Any:
        """Takes (predictions, DMatrix) from `train`, or (y, predictions) from `fit`."""
        if isinstance(second, xgb.DMatrix):
            return _boosting.NAME, self.value(second.get_label(), first, _weights_of(second))
        return self.value(first, second, sample_weight)


def metric(p: float, phi: float | None = None) -> _Metric:
    """The exact negative log-likelihood a row, for `custom_metric` or the wrapper's `eval_metric`.

    It is reported as "tweedie_nll". Unlike the built-in metric, it can compare different powers.
    Weights are prior weights: a row has dispersion phi / weight.

    Parameters
    ----------
    p : float
        The power, above 1.
    phi : float, optional
        The dispersion. By default it is estimated at each evaluation, which costs several passes.

    Examples
    --------
    >>> from cytweedie.compat import xgboost
    >>> round(xgboost.metric(1.5, 0.1)([0, 2], [1, 1]), 6)
    11.862826
    """
    return _Metric(p, phi)


def _native_predictor(params: Mapping[str, Any], data: Any, rounds: int) -> _boosting.Predictor:
    def predict(p: float, folds: _boosting.Folds) -> list[Any]:
        settings = {**params, "objective": OBJECTIVE, "tweedie_variance_power": p}
        return [
            xgb.train(settings, data.slice(train), rounds).predict(data.slice(test))
            for train, test in folds
        ]

    return predict


def profile_power(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    num_boost_round: int | None = None,
    folds: Any = 5,
    seed: int | None = 0,
    **options: Any,
) -> Profile:
    """Choose `tweedie_variance_power` by the likelihood of out-of-fold predictions.

    Every fold is trained at about five powers. The result's `p` and `phi` are the estimates; it
    has no standard error or interval, since these means do not maximise the likelihood.

    Parameters
    ----------
    model : dict or XGBRegressor
        Parameters for `xgboost.train`, or a regressor, which is cloned. The objective and its
        power are overridden.
    X : array, table or DMatrix
        The features. A DMatrix goes with a dict, and brings its labels, weights and `base_margin`.
    y, weights : array_like, optional
        Responses, and prior weights such as the exposure of a rate.
    num_boost_round : int, optional
        With a dict, the number of trees; 100 by default.
    folds : int, scikit-learn splitter, or iterable of (train, test) indices
        A number gives shuffled folds. Rows that are never held out are not scored.
    seed : int, optional
        For that shuffle.
    **options
        `bounds`, `grid`, `resolution`, `method` and `progress`, as in `tw.profile_power`.

    Examples
    --------
    >>> import numpy as np, cytweedie as tw
    >>> from cytweedie.compat import xgboost
    >>> X = np.random.default_rng(0).uniform(0, 6, (5000, 1))
    >>> y = tw.rvs(np.exp(np.sin(X[:, 0])), 2, 1.4, rng=1)
    >>> params = {"max_depth": 3, "nthread": 1}
    >>> round(xgboost.profile_power(params, X, y, num_boost_round=20, folds=2).p, 1)
    1.4
    """
    is_dmatrix = isinstance(X, xgb.DMatrix)
    _boosting.check_arguments(model, is_dmatrix, y, weights, num_boost_round)
    if isinstance(X, xgb.QuantileDMatrix):
        raise TypeError("a QuantileDMatrix cannot be cut into folds; pass a DMatrix, or X and y")
    if is_dmatrix:
        y, weights = X.get_label(), _weights_of(X)
    if isinstance(model, Mapping):
        data = X if is_dmatrix else xgb.DMatrix(X, y, weight=weights, enable_categorical=True)
        rounds = _boosting.ROUNDS if num_boost_round is None else num_boost_round
        predict = _native_predictor(model, data, rounds)
    else:
        predict = _boosting.regressor_predictor(model, OBJECTIVE, X, y, weights)
    return _boosting.profile_out_of_fold(predict, y, weights, folds, seed, options)
