"""An exact likelihood for LightGBM, and the choice of its Tweedie power."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

import cytweedie as tw
from cytweedie.compat import _boosting
from cytweedie.errors import require

lgb = require("lightgbm", "lightgbm")

__all__ = ["metric", "profile_power"]

OBJECTIVE = "tweedie"
# The scikit-learn wrapper prefers any of these to `objective` itself.
OBJECTIVE_ALIASES = {"objective_type", "app", "application", "loss"}
NO_OBJECTIVE = {"none", "null", "custom", "na"}  # what LightGBM calls a custom one


def _gives_raw_scores() -> bool | None:
    for variables in _boosting.calling_frames("lightgbm"):
        if isinstance(booster := variables.get("self"), lgb.Booster):
            return str(booster.params.get("objective")).lower() in NO_OBJECTIVE
    return None


class _Metric(_boosting.NegativeLoglik):
    # The scikit-learn wrapper passes weights only to a callable of exactly three parameters.
    def __call__(self, first: Any, second: Any, weight: Any = None) -> tuple[str, float, bool]:
        """Takes (predictions, Dataset) from `train`, or (y, predictions, weight) from `fit`."""
        if isinstance(second, lgb.Dataset):
            first, second, weight = second.get_field("label"), first, second.get_field("weight")
        return _boosting.NAME, self.value(first, second, weight, _gives_raw_scores()), False


def metric(
    p: float,
    phi: float | None = None,
    *,
    link: _boosting.Link = None,
    resolution: float | str = "auto",
) -> _Metric:
    """The exact negative log-likelihood a row, for `feval` or the wrapper's `eval_metric`.

    It is reported as "tweedie_nll". Unlike the built-in metric, it can compare different powers.
    Weights are prior weights: a row has dispersion phi / weight.

    Parameters
    ----------
    p : float
        The power, from 1 up. At 1 the likelihood is Poisson, and phi is 1 by default.
    phi : float, optional
        The dispersion. By default it is estimated at each evaluation, which costs several passes.
    link : {"log", "identity"}, optional
        How a custom objective's raw scores relate to the means. It must be given with one.
    resolution : float or "auto"
        The step to which y was rounded, as in `tw.fit_dispersion`. "auto" recognises counts and
        rounded values from y alone. 0 uses the density.

    Examples
    --------
    >>> from cytweedie.compat import lightgbm
    >>> name, value, higher_is_better = lightgbm.metric(1.5, 0.1, resolution=0)([0, 2], [1, 1])
    >>> name, round(value, 6), higher_is_better
    ('tweedie_nll', 11.862826, False)
    """
    return _Metric(p, phi, link, resolution)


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


def _labels_and_weights(data: Any, params: Mapping[str, Any]) -> tuple[Any, Any]:
    """Those that training will see. A Dataset's attributes can be empty or out of date."""
    label = weight = None
    try:
        data.num_data()
    except lgb.basic.LightGBMError:  # not constructed, so its bins must yet follow the parameters
        # Constructing it rounds these to single precision, and turns NaN into zero.
        label, weight = data.label, data.weight
        data.params = {**(data.params or {}), **params}
        data.construct()
    for name in ("label", "weight", "init_score"):
        # LightGBM rebuilds a Dataset from its attributes if the parameters need other bins.
        setattr(data, name, data.get_field(name))
    return data.label if label is None else label, data.weight if weight is None else weight


def _native_predictor(
    params: Mapping[str, Any], data: Any, rounds: int | None
) -> _boosting.Predictor:
    def check_rounds(env: Any) -> None:
        if rounds not in (None, env.end_iteration):
            raise ValueError(
                f"num_boost_round is {rounds}, but the parameters ask for {env.end_iteration}"
            )

    def predict(p: float, folds: _boosting.Folds) -> list[Any]:
        trained = lgb.cv(
            _with_power(params, p),
            data,
            _boosting.ROUNDS if rounds is None else rounds,
            folds=folds,
            callbacks=[check_rounds],
            return_cvbooster=True,
        )["cvbooster"]
        return [_held_out_means(booster, trained.best_iteration) for booster in trained.boosters]

    return predict


def _with_power(params: Mapping[str, Any], p: float) -> dict[str, Any]:
    kept = {name: value for name, value in params.items() if name not in OBJECTIVE_ALIASES}
    return kept | {"objective": OBJECTIVE, "tweedie_variance_power": p}


def _predict_fold(regressor: Any, p: float, train: list[Any], test: list[Any]) -> Any:
    X, y, weights, offset = train
    model = type(regressor)(**copy.deepcopy(_with_power(regressor.get_params(deep=False), p)))
    model.fit(X, y, sample_weight=weights, init_score=offset)
    if model.objective_ != OBJECTIVE:
        raise ValueError(f"a parameter sets the objective to {model.objective_!r}; remove it")
    X, _, _, offset = test
    return np.exp(model.predict(X, raw_score=True) + (0 if offset is None else offset))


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
    model : dict or LGBMRegressor
        Parameters for `lightgbm.train`, or a regressor, which is cloned. The objective and its
        power are overridden.
    X : array, table or Dataset
        The features. A Dataset goes with a dict, and brings its labels, weights and `init_score`.
    y, weights : array_like, optional
        Responses, and prior weights such as the exposure of a rate.
    offset : array_like, optional
        Added to the log of each mean, such as the log of a total's exposure.
    groups : array_like, optional
        Labels of rows that must stay in one fold, such as a customer's policies.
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
    _boosting.check_arguments(model, is_dataset, num_boost_round, y, weights, offset)
    if is_dataset:
        y, weights = _labels_and_weights(X, _with_power(model, 1.5))
    y, weights, offset, groups = _boosting.read_vectors(X, y, weights, offset, groups)
    if isinstance(model, Mapping):
        data = X if is_dataset else lgb.Dataset(X, y, weight=weights, init_score=offset)
        predict = _native_predictor(model, data, num_boost_round)
    else:
        predict = _boosting.regressor_predictor(_predict_fold, model, X, y, weights, offset)
    pairs = _boosting.split(folds, y, groups, seed)
    return _boosting.profile_out_of_fold(predict, y, weights, pairs, options)
