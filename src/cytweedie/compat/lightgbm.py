"""An exact likelihood for LightGBM, and the choice of its Tweedie power."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from cytweedie.compat import _boosting
from cytweedie.errors import require
from cytweedie.profile.result import Profile

lgb = require("lightgbm", "lightgbm")

__all__ = ["metric", "profile_power"]

OBJECTIVE = "tweedie"


class _Metric(_boosting.NegativeLoglik):
    # The scikit-learn wrapper passes weights only to a callable of exactly three parameters.
    def __call__(self, first: Any, second: Any, weight: Any = None) -> tuple[str, float, bool]:
        """Takes (predictions, Dataset) from `train`, or (y, predictions, weight) from `fit`."""
        if isinstance(second, lgb.Dataset):
            first, second, weight = second.get_label(), first, second.get_weight()
        return _boosting.NAME, self.value(first, second, weight), False


def metric(p: float, phi: float | None = None) -> _Metric:
    """The exact negative log-likelihood a row, for `feval` or the wrapper's `eval_metric`.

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
    >>> from cytweedie.compat import lightgbm
    >>> name, value, higher_is_better = lightgbm.metric(1.5, 0.1)([0, 2], [1, 1])
    >>> name, round(value, 6), higher_is_better
    ('tweedie_nll', 11.862826, False)
    """
    return _Metric(p, phi)


def _held_out_means(booster: Any, best_iteration: int) -> Any:
    """A Dataset frees its features, so its predictions can be seen only by a metric."""
    while 0 < best_iteration < booster.current_iteration():
        booster.rollback_one_iter()
    seen = []

    def record(predictions: Any, data: Any) -> tuple[str, float, bool]:
        seen.append(predictions.copy())
        return "", 0.0, False

    booster.eval_valid(record)
    return seen[0]


def _native_predictor(params: Mapping[str, Any], data: Any, rounds: int) -> _boosting.Predictor:
    def predict(p: float, folds: _boosting.Folds) -> list[Any]:
        settings = {**params, "objective": OBJECTIVE, "tweedie_variance_power": p}
        trained = lgb.cv(settings, data, rounds, folds=folds, return_cvbooster=True)["cvbooster"]
        return [_held_out_means(booster, trained.best_iteration) for booster in trained.boosters]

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
    model : dict or LGBMRegressor
        Parameters for `lightgbm.train`, or a regressor, which is cloned. The objective and its
        power are overridden.
    X : array, table or Dataset
        The features. A Dataset goes with a dict, and brings its labels, weights and `init_score`.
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
    >>> from cytweedie.compat import lightgbm
    >>> X = np.random.default_rng(0).uniform(0, 6, (5000, 1))
    >>> y = tw.rvs(np.exp(np.sin(X[:, 0])), 2, 1.4, rng=1)
    >>> params = {"num_leaves": 8, "learning_rate": 0.2, "num_threads": 1, "verbose": -1}
    >>> round(lightgbm.profile_power(params, X, y, num_boost_round=20, folds=2).p, 1)
    1.4
    """
    is_dataset = isinstance(X, lgb.Dataset)
    _boosting.check_arguments(model, is_dataset, y, weights, num_boost_round)
    if is_dataset:
        # Constructing it early would fix its bins before the parameters are seen.
        y = X.construct().get_label() if X.label is None else X.label
        weights = X.weight
    if isinstance(model, Mapping):
        data = X if is_dataset else lgb.Dataset(X, y, weight=weights)
        rounds = _boosting.ROUNDS if num_boost_round is None else num_boost_round
        predict = _native_predictor(model, data, rounds)
    else:
        predict = _boosting.regressor_predictor(model, OBJECTIVE, X, y, weights)
    return _boosting.profile_out_of_fold(predict, y, weights, folds, seed, options)
