"""An exact likelihood for XGBoost, and the choice of its Tweedie power."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import cytweedie as tw
from cytweedie.compat import _boosting
from cytweedie.errors import require

xgb = require("xgboost", "xgboost")

__all__ = ["metric", "profile_power"]

OBJECTIVE = "reg:tweedie"


def _weights_of(data: Any) -> Any:
    weights = data.get_weight()
    return weights if weights.size else None


def _gives_raw_scores() -> bool | None:
    for variables in _boosting.calling_frames("xgboost"):
        if "output_margin" in variables:  # the argument of `Booster.eval_set`
            return bool(variables["output_margin"])
    return None


class _Metric(_boosting.NegativeLoglik):
    __name__ = _boosting.NAME  # which the scikit-learn wrapper reports

    def __call__(self, first: Any, second: Any, sample_weight: Any = None) -> Any:
        """Takes (predictions, DMatrix) from `train`, or (y, predictions) from `fit`."""
        is_raw = _gives_raw_scores()
        if isinstance(second, xgb.DMatrix):
            y, weights = second.get_label(), _weights_of(second)
            return _boosting.NAME, self.value(y, first, weights, is_raw)
        return self.value(first, second, sample_weight, is_raw)


def metric(
    p: float,
    phi: float | None = None,
    *,
    link: _boosting.Link = None,
    resolution: float | str = "auto",
) -> _Metric:
    """The exact negative log-likelihood a row, for `custom_metric` or the wrapper's `eval_metric`.

    It is reported as "tweedie_nll". Unlike the built-in metric, it can compare different powers.
    The arguments are those of `cytweedie.compat.lightgbm.metric`, and weights are prior weights.

    Examples
    --------
    >>> from cytweedie.compat import xgboost
    >>> round(xgboost.metric(1.5, 0.1, resolution=0)([0, 2], [1, 1]), 6)
    11.862826
    """
    return _Metric(p, phi, link, resolution)


def _native_predictor(params: Mapping[str, Any], data: Any, rounds: int) -> _boosting.Predictor:
    def predict(p: float, folds: _boosting.Folds) -> list[Any]:
        settings = {**params, "objective": OBJECTIVE, "tweedie_variance_power": p}
        return [
            xgb.train(settings, data.slice(train), rounds).predict(data.slice(test))
            for train, test in folds
        ]

    return predict


def _predict_fold(regressor: Any, p: float, train: list[Any], test: list[Any]) -> Any:
    from sklearn.base import clone

    X, y, weights, offset = train
    model = clone(regressor).set_params(objective=OBJECTIVE, tweedie_variance_power=p)
    model.fit(X, y, sample_weight=weights, base_margin=offset)
    X, _, _, offset = test
    return model.predict(X, base_margin=offset)


def profile_power(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    offset: Any = None,
    groups: Any = None,
    num_boost_round: int | None = None,
    folds: Any = 5,
    seed: int | None = 0,
    **options: Any,
) -> tw.Profile:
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
    y, weights, offset, groups, num_boost_round, folds, seed, **options
        As in `cytweedie.compat.lightgbm.profile_power`.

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
    _boosting.check_arguments(model, is_dmatrix, num_boost_round, y, weights, offset)
    if isinstance(X, xgb.QuantileDMatrix):
        raise TypeError("a QuantileDMatrix cannot be cut into folds; pass a DMatrix, or X and y")
    if is_dmatrix:
        y, weights = X.get_label(), _weights_of(X)
    y, weights, offset, groups = _boosting.read_vectors(X, y, weights, offset, groups)
    if isinstance(model, Mapping):
        if not is_dmatrix:
            X = xgb.DMatrix(X, y, weight=weights, base_margin=offset, enable_categorical=True)
        rounds = _boosting.ROUNDS if num_boost_round is None else num_boost_round
        predict = _native_predictor(model, X, rounds)
    else:
        predict = _boosting.regressor_predictor(_predict_fold, model, X, y, weights, offset)
    pairs = _boosting.split(folds, y, groups, seed)
    return _boosting.profile_out_of_fold(predict, y, weights, pairs, options)
