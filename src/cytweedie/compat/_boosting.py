"""What the LightGBM and XGBoost adapters share: the metric's value, folds, and their profile."""

from __future__ import annotations

import inspect
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

import cytweedie as tw

Link = Literal["log", "identity"] | None
Folds = list[tuple[NDArray[np.intp], NDArray[np.intp]]]
# From a power and the folds to the predictions for each fold's held-out rows.
Predictor = Callable[[float, Folds], list[Any]]

NAME = "tweedie_nll"
ROUNDS = 100
BOUNDS = (1.01, 1.99)  # both libraries need p below 2, even if no response is zero
# Labels and weights are held in single precision, so their product errs by up to twice 6e-8.
COUNT_ERROR = 2e-7


def calling_frames(library: str) -> Iterator[dict[str, Any]]:
    """The local variables of the library's functions that led to this call, innermost first.

    Neither library tells a metric whether it is given means or raw scores. Only its caller knows.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals.get("__name__", "").partition(".")[0] == library:
            yield frame.f_locals


@dataclass(frozen=True)
class NegativeLoglik:
    p: float
    phi: float | None
    link: Link = None
    resolution: float | str = "auto"

    def __post_init__(self) -> None:
        if not 1 <= self.p < math.inf:
            raise ValueError(f"p is {self.p!r}: it must be finite and at least 1")
        if self.phi is not None and not 0 < self.phi < math.inf:
            raise ValueError(f"phi is {self.phi!r}: it must be finite and positive")
        if self.link not in (None, "log", "identity"):
            raise ValueError(f'link is {self.link!r}: it must be "log" or "identity"')
        if self.p == 1 and self.resolution not in ("auto", 0):
            raise ValueError("at p = 1 the likelihood is of counts already; leave out resolution")

    def value(self, y: Any, predicted: Any, weights: Any, is_raw: bool | None = None) -> float:
        """`is_raw` is whether the booster gave raw scores, or None if no booster is calling."""
        if is_raw and self.link is None:
            raise ValueError(
                "the booster gives this metric raw scores, as it does for a custom objective. Say "
                'what they are with metric(p, link="log") or metric(p, link="identity")'
            )
        is_log = self.link == "log" and is_raw is not False
        mu = np.exp(np.asarray(predicted, np.float64)) if is_log else predicted
        if self.p == 1:
            return -_mean_poisson_loglik(y, mu, self.phi or 1.0, weights)
        options = {"phi": self.phi, "weights": weights, "resolution": self.resolution}
        fit = tw.fit_dispersion(y, mu, self.p, **options)
        return -fit.loglik / fit.n_rows


def _mean_poisson_loglik(y: Any, mu: Any, phi: float, weights: Any) -> float:
    tw.deviance(y, mu, 1, weights=weights)  # names a bad row
    y, mu, weights = np.broadcast_arrays(y, mu, 1.0 if weights is None else weights)
    kept = weights > 0
    exposure = weights[kept].astype(np.float64) / phi
    counts = y[kept] * exposure
    if not np.allclose(counts, counts.round(), rtol=COUNT_ERROR, atol=0):
        raise ValueError("at p = 1, y * weight / phi must be a whole number; use a p above 1")
    fit = tw.fit_dispersion(counts.round(), mu[kept] * exposure, 1, phi=1, resolution=0)
    return fit.loglik / fit.n_rows


def check_arguments(model: Any, is_native_data: bool, rounds: Any, y: Any, *vectors: Any) -> None:
    if not (isinstance(model, Mapping) or hasattr(model, "get_params")):
        raise TypeError(
            f"model must be a dict of parameters or a regressor, not {type(model).__name__}"
        )
    if not isinstance(model, Mapping) and (is_native_data or rounds is not None):
        raise TypeError("a regressor takes X and y, and its n_estimators is the number of rounds")
    if is_native_data and any(vector is not None for vector in (y, *vectors)):
        raise TypeError("X already holds the labels, weights and offset, so leave them out")
    if not is_native_data and y is None:
        raise TypeError("y is needed, unless X is the library's own data set with labels")


def _vector(name: str, values: Any, n_rows: int, dtype: Any = np.float64) -> Any:
    if values is None:
        return None
    if np.shape(values) not in ((n_rows,), (n_rows, 1)) or np.ma.is_masked(values):
        raise ValueError(f"{name} must have one value, not masked, for each of {n_rows} rows")
    return np.asarray(values, dtype).ravel()


def _check_pairing(given: dict[str, Any]) -> None:
    """Apply the rule by which our own functions pair rows, to pandas objects of one length."""
    indexes = {name: value.index for name, value in given.items() if hasattr(value, "iloc")}
    for first, second in itertools.combinations(indexes, 2):
        import pandas as pd

        try:  # of these ones, only the labels can be refused
            tw.deviance(pd.Series(1.0, indexes[first]), pd.Series(1.0, indexes[second]), 0)
        except ValueError:
            raise ValueError(
                f"the indexes of {first} and {second} hold the same labels in different orders. "
                f"Rows are matched by position: reindex one like the other, or pass an array"
            ) from None


def read_vectors(X: Any, y: Any, weights: Any, offset: Any, groups: Any) -> tuple[Any, ...]:
    """All but X as checked arrays, so that a bad row is named before any training."""
    n_rows = X.shape[0] if hasattr(X, "shape") else len(y)
    given = {"y": y, "weights": weights, "offset": offset}
    y, weights, offset = (_vector(name, values, n_rows) for name, values in given.items())
    labels = _vector("groups", groups, n_rows, None)
    _check_pairing({"X": X, **given, "groups": groups})
    if not y.any():  # LightGBM fills in missing labels with zeros
        raise ValueError("there are no labels, or every one is zero")
    tw.deviance(y, 1.0, 1.5, weights=weights)
    if offset is not None and not np.isfinite(offset).all():
        raise ValueError("offset must be finite; leave out the rows that have no exposure")
    return y, weights, offset, labels


def split(folds: Any, y: Any, groups: Any, seed: int | None) -> Folds:
    rows = np.arange(len(y))
    unit = rows if groups is None else np.unique(groups, return_inverse=True)[1]
    if isinstance(folds, Integral):
        n_units, what = unit.max() + 1, "rows" if groups is None else "groups"
        if not 2 <= int(folds) <= n_units:
            raise ValueError(f"folds is {folds}: it must be from 2 to the {n_units} {what}")
        fold_of = np.random.default_rng(seed).permutation(n_units)[unit] % int(folds)
        folds = [(fold_of != k, fold_of == k) for k in range(int(folds))]
    elif seed:
        raise ValueError("seed shuffles a number of folds; a splitter has its own random_state")
    elif hasattr(folds, "split"):
        folds = folds.split(rows, y, groups)
    # LightGBM returns a fold's predictions in the order of the rows.
    pairs = [(np.sort(rows[train]), np.sort(rows[test])) for train, test in folds]
    if not pairs or any(np.isin(unit[test], unit[train]).any() for train, test in pairs):
        what = "row" if groups is None else "group"
        raise ValueError(f"folds must give at least one (train, test) pair, with no {what} in both")
    return pairs


def regressor_predictor(
    predict_fold: Callable[..., Any], model: Any, X: Any, y: Any, weights: Any, offset: Any
) -> Predictor:
    """`predict_fold` takes the scikit-learn wrapper, p, and (X, y, weights, offset) twice."""
    from sklearn.utils import _safe_indexing, indexable  # both in its public reference

    columns = indexable(X, y, weights, offset)

    def take(rows: Any) -> list[Any]:
        return [None if column is None else _safe_indexing(column, rows) for column in columns]

    return lambda p, folds: [predict_fold(model, p, *map(take, fold)) for fold in folds]


def profile_out_of_fold(
    predict: Predictor, y: Any, weights: Any, pairs: Folds, options: dict[str, Any]
) -> tw.Profile:
    if "frequencies" in options:
        raise TypeError("a row of several frequencies cannot be cut into folds; repeat the rows")
    given = [options[name] for name in ("bounds", "grid") if options.get(name) is not None]
    if not all(1 < p < 2 for powers in given for p in powers):
        raise ValueError("a booster's power is between 1 and 2, so bounds and grid must be too")
    if not given:
        options = options | {"bounds": BOUNDS}
    held_out = np.concatenate([test for _, test in pairs])
    return tw.profile_power(
        y[held_out],
        lambda p: np.concatenate(predict(float(p), pairs), dtype=np.float64),
        weights=None if weights is None else weights[held_out],
        inference=False,
        **options,
    )
