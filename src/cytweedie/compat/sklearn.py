"""scikit-learn's Tweedie metrics and regressor, with a likelihood that can choose the power.

Input that the kernels refuse goes to scikit-learn, so its errors and special cases are kept.
"""

from __future__ import annotations

import contextlib
import math
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

import cytweedie as tw
from cytweedie.compat._dispersion import mean_loglik
from cytweedie.distribution.types import Floats
from cytweedie.errors import require, warn
from cytweedie.solver.solve import converged, fit_powers

require("sklearn", "sklearn")

from sklearn import linear_model, metrics  # noqa: E402
from sklearn.utils._param_validation import StrOptions  # noqa: E402
from sklearn.utils.validation import (  # noqa: E402
    _check_sample_weight,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

__all__ = [
    "TweedieRegressor",
    "d2_tweedie_score",
    "mean_tweedie_deviance",
    "mean_tweedie_loglik",
    "tweedie_loglik_scorer",
]

# Newton's method costs the square of the number of columns a row, and L-BFGS only that number.
MOST_COLUMNS = 1000
# Beside the information of the smallest column: it moves the other rows' means by about as much.
VANISHING_RIDGE = 1e-10
NOT_ESTIMABLE = "phi and p cannot be estimated"
NEUTRAL_POWER = 1.5
FLOATS = [np.float64, np.float32]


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

    Examples
    --------
    >>> from cytweedie.compat.sklearn import mean_tweedie_loglik
    >>> round(mean_tweedie_loglik([0, 2], [1, 1], power=1.5, dispersion=0.1), 6)
    -11.862826
    """
    if not power > 1:
        raise ValueError(f"likelihoods can be compared only at powers above 1, not at {power!r}")
    check_consistent_length(y_true, y_pred, sample_weight)
    y, mu = (column_or_1d(values, dtype=np.float64) for values in (y_true, y_pred))
    weights = None if sample_weight is None else column_or_1d(sample_weight, dtype=np.float64)
    return mean_loglik(y, mu, dispersion, power, weights)


def _power_of(estimator: Any) -> float:
    if hasattr(estimator, "best_estimator_"):
        return _power_of(estimator.best_estimator_)
    if hasattr(estimator, "steps"):
        return _power_of(estimator.steps[-1][1])
    known = estimator.get_params(deep=False) | vars(estimator)
    for name in ("power_", "power", "tweedie_variance_power"):
        if known.get(name) is not None:
            return known[name]
    raise TypeError(
        f"{type(estimator).__name__} has no Tweedie power; "
        "give one with make_scorer(mean_tweedie_loglik, power=...)"
    )


def tweedie_loglik_scorer(estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    """A `scoring` argument: `mean_tweedie_loglik` at the estimator's own power.

    It reads `power_`, `power` or `tweedie_variance_power`, looking inside pipelines and searches.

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
    predicted = estimator.predict(X)
    return mean_tweedie_loglik(
        y, predicted, sample_weight=sample_weight, power=_power_of(estimator)
    )


def _finite_coefficients(model: tw.GLM, X: Any, y: Floats, p: float, alpha: float) -> Floats:
    """`GLM.coefficients`, in a form for which X @ coef gives the right predictions."""
    problem = model._model.problem(p, alpha)
    if problem.coefficients.separated:
        warn(
            [
                "Some features pick out rows whose responses are all zero, so their coefficients "
                "have no finite optimum. They were stopped where those rows' means are "
                "negligible; set alpha above 0 to shrink them."
            ]
        )
        sizes = abs(X).max(axis=0)
        sizes = sizes.toarray() if hasattr(sizes, "toarray") else sizes
        information = y.mean() ** (2 - p) * float(sizes[sizes > 0].min()) ** 2
        problem = model._model.problem(p, VANISHING_RIDGE * information)
    coef = problem.coefficients.for_user(converged(*fit_powers(problem, [p], [], None)).beta)
    return np.where(np.isnan(coef), 0.0, coef)  # an aliased column adds nothing to the others


class TweedieRegressor(linear_model.TweedieRegressor):
    """scikit-learn's `TweedieRegressor`, solved to convergence, and able to estimate its power.

    Parameters
    ----------
    power : float or "ml"
        "ml" estimates it by profile likelihood, without the penalty and with `sample_weight` as
        prior weights, and then fits with it. If the unpenalised fit is perfect, or the search
        does not converge, it warns and uses 1.5, with `dispersion_` NaN and `profile_` None.
    alpha : float
        The ridge penalty. At 0, a column that is collinear with earlier ones gets coefficient 0.
    fit_intercept : bool
        Whether to add an intercept, which is not penalised.
    link : {"auto", "identity", "log"}
        "auto" is the identity for a power of 0 or less, and otherwise the log.
    solver, max_iter, tol, warm_start, verbose
        For scikit-learn's solver, which takes over for 0 < power < 1, for "lbfgs" on more than
        1000 features, and where Newton's method finds no optimum.

    Attributes
    ----------
    coef_, intercept_, n_features_in_, feature_names_in_
        As in scikit-learn.
    n_iter_ : int
        The passes over the rows.
    power_ : float
        The power that was used.
    dispersion_ : float
        With ``power="ml"``, the maximum-likelihood phi of the unpenalised fit.
    profile_ : Profile
        With ``power="ml"``, the profile. It holds the training rows, and so does a pickle.

    Examples
    --------
    >>> import numpy as np, cytweedie as tw
    >>> from cytweedie.compat.sklearn import TweedieRegressor
    >>> X = np.linspace(0, 2, 20_000)[:, None]
    >>> y = tw.rvs(np.exp(X[:, 0]), 2, 1.6, rng=0)
    >>> model = TweedieRegressor(power="ml", alpha=0).fit(X, y)
    >>> round(model.power_, 1), round(model.dispersion_), model.coef_.round(1)
    (1.6, 2, array([1.]))
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **linear_model.TweedieRegressor._parameter_constraints,
        "power": [
            *linear_model.TweedieRegressor._parameter_constraints["power"],
            StrOptions({"ml"}),
        ],
    }

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the coefficients, and first the power if it is "ml"."""
        self._validate_params()
        estimates_power = self.power == "ml"
        X, y = validate_data(
            self,
            X,
            y,
            accept_sparse=["csc", "csr"],
            dtype=FLOATS,
            y_numeric=True,
            ensure_min_samples=2 if estimates_power else 1,
        )
        y = y.astype(np.float64, copy=False)
        weights = None if sample_weight is None else _check_sample_weight(sample_weight, X)
        self._link = self.link
        if self.link == "auto":
            self._link = "log" if estimates_power or self.power > 0 else "identity"
        options = {"weights": weights, "link": self._link, "intercept": bool(self.fit_intercept)}

        model = None
        if estimates_power:
            model = tw.GLM(X, y, **options)
            self._estimate_power(model, y)
        else:
            self.power_ = float(self.power)
            for stale in ("profile_", "dispersion_"):
                self.__dict__.pop(stale, None)

        too_wide = self.solver == "lbfgs" and X.shape[1] > MOST_COLUMNS
        if not (too_wide or 0 < self.power_ < 1):
            with contextlib.suppress(ValueError, tw.ConvergenceError):
                model = model or tw.GLM(X, y, **options)
                coef = _finite_coefficients(model, X, y, self.power_, float(self.alpha))
                coef = coef.astype(X.dtype)
                self.intercept_ = coef[0] if self.fit_intercept else 0.0
                self.coef_, self.n_iter_ = coef[-X.shape[1] :], model.passes
                return self
        return self._fit_with_sklearn(X, y, weights)

    def _estimate_power(self, model: tw.GLM, y: Floats) -> None:
        self.profile_: tw.Profile | None = None
        try:
            self.profile_ = model.profile(progress=bool(self.verbose))
        except (ValueError, tw.ConvergenceError) as error:
            # The penalised fit is still well defined where the unpenalised one says nothing of p.
            if isinstance(error, ValueError) and not (NOT_ESTIMABLE in str(error) and y.any()):
                raise
            warn([f"{error}. The fit uses power {NEUTRAL_POWER}, which is not an estimate."])
            self.power_, self.dispersion_ = NEUTRAL_POWER, math.nan
        else:
            self.power_, self.dispersion_ = self.profile_.p, self.profile_.phi

    def _fit_with_sklearn(self, X: Any, y: Floats, weights: Floats | None) -> Self:
        theirs = linear_model.TweedieRegressor(**self.get_params() | {"power": self.power_})
        if self.warm_start and hasattr(self, "coef_"):
            theirs.coef_, theirs.intercept_ = self.coef_, self.intercept_
        self._base_loss = theirs.fit(X, y, weights)._base_loss  # for the inherited score
        self.coef_, self.intercept_, self.n_iter_ = theirs.coef_, theirs.intercept_, theirs.n_iter_
        return self

    def predict(self, X: Any) -> Floats:
        """The fitted mean of each row."""
        check_is_fitted(self, "coef_")
        X = validate_data(self, X, accept_sparse=["csr", "csc", "coo"], dtype=FLOATS, reset=False)
        eta = X @ self.coef_ + self.intercept_
        return np.exp(eta) if self._link == "log" else eta

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """D^2, the share of the deviance that is explained. It cannot compare powers."""
        check_is_fitted(self, "coef_")
        if 0 < self.power_ < 1:  # only scikit-learn's loss has a deviance here
            return super().score(X, y, sample_weight)
        return d2_tweedie_score(y, self.predict(X), sample_weight=sample_weight, power=self.power_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only |= self.power == "ml"
        return tags
