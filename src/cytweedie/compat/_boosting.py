"""What the LightGBM and XGBoost adapters share: the metric's value, folds, and their profile."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

import cytweedie as tw
from cytweedie.compat._dispersion import mean_loglik

Folds = list[tuple[NDArray[np.intp], NDArray[np.intp]]]
# From a power and the folds to the predictions for each fold's held-out rows.
Predictor = Callable[[float, Folds], list[Any]]

NAME = "tweedie_nll"
ROUNDS = 100
BOUNDS = (1.01, 1.99)  # both libraries need p below 2, even if no response is zero


@dataclass(frozen=True)
class NegativeLoglik:
    p: float
    phi: float | None

    def __post_init__(self) -> None:
        if not 1 < self.p < math.inf:
            raise ValueError(f"p is {self.p!r}: it must be finite and above 1")
        if self.phi is not None and not 0 < self.phi < math.inf:
            raise ValueError(f"phi is {self.phi!r}: it must be finite and positive")

    def value(self, y: Any, mu: Any, weights: Any) -> float:
        return -mean_loglik(y, mu, self.phi, self.p, weights)


def check_arguments(model: Any, is_native_data: bool, y: Any, weights: Any, rounds: Any) -> None:
    if not (isinstance(model, Mapping) or hasattr(model, "get_params")):
        raise TypeError(
            f"model must be a dict of parameters or a regressor, not {type(model).__name__}"
        )
    if not isinstance(model, Mapping) and (is_native_data or rounds is not None):
        raise TypeError("a regressor takes X and y, and its n_estimators is the number of rounds")
    if is_native_data and not (y is None and weights is None):
        raise TypeError("X already holds the labels and weights, so leave out y and weights")
    if not is_native_data and y is None:
        raise TypeError("y is needed, unless X is the library's own data set with labels")


def _split(folds: Any, n_rows: int, seed: int | None) -> Folds:
    rows = np.arange(n_rows)
    if isinstance(folds, Integral):
        if not 2 <= int(folds) <= n_rows:
            raise ValueError(f"folds is {folds}: it must be from 2 to the {n_rows} rows")
        fold_of = np.random.default_rng(seed).permutation(n_rows) % int(folds)
        folds = [(fold_of != k, fold_of == k) for k in range(int(folds))]
    elif hasattr(folds, "split"):
        folds = folds.split(rows)
    # LightGBM returns a fold's predictions in the order of the rows.
    pairs = [(np.sort(rows[train]), np.sort(rows[test])) for train, test in folds]
    if not pairs or any(np.isin(test, train).any() for train, test in pairs):
        raise ValueError("folds must give at least one (train, test) pair, with no row in both")
    return pairs


def regressor_predictor(regressor: Any, objective: str, X: Any, y: Any, weights: Any) -> Predictor:
    """For either library's scikit-learn wrapper."""
    from sklearn.base import clone
    from sklearn.utils import _safe_indexing, indexable

    X, y, weights = indexable(X, y, weights)

    def predict(p: float, folds: Folds) -> list[Any]:
        predictions = []
        for train, test in folds:
            model = clone(regressor).set_params(objective=objective, tweedie_variance_power=p)
            kept = None if weights is None else _safe_indexing(weights, train)
            model.fit(_safe_indexing(X, train), _safe_indexing(y, train), sample_weight=kept)
            predictions.append(model.predict(_safe_indexing(X, test)))
        return predictions

    return predict


def profile_out_of_fold(
    predict: Predictor, y: Any, weights: Any, folds: Any, seed: int | None, options: dict[str, Any]
) -> tw.Profile:
    given = [options[name] for name in ("bounds", "grid") if options.get(name) is not None]
    if not all(1 < p < 2 for powers in given for p in powers):
        raise ValueError("a booster's power is between 1 and 2, so bounds and grid must be too")
    if not given:
        options = options | {"bounds": BOUNDS}
    y = np.asarray(y, np.float64).ravel()
    weights = None if weights is None else np.asarray(weights, np.float64).ravel()
    if not y.any():  # LightGBM fills in missing labels with zeros
        raise ValueError("there are no labels, or every one is zero")
    tw.deviance(y, 1.0, 1.5, weights=weights)  # names a bad row before any training
    pairs = _split(folds, len(y), seed)
    held_out = np.concatenate([test for _, test in pairs])
    return tw.profile_power(
        y[held_out],
        lambda p: np.concatenate(predict(float(p), pairs), dtype=np.float64),
        weights=None if weights is None else weights[held_out],
        inference=False,
        **options,
    )
