"""scikit-learn's Tweedie regressor, which `cytweedie.compat.sklearn` exports."""

from __future__ import annotations

import contextlib
import math
import warnings
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn import linear_model
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

import cytweedie as tw
from cytweedie.errors import warn

Floats = NDArray[np.float64]

ORIGINAL = linear_model.TweedieRegressor
KNOWN = {
    *("power", "alpha", "fit_intercept", "link"),
    *("solver", "max_iter", "tol", "warm_start", "verbose"),
}
# The defaults of the parameters that later releases add, which only scikit-learn can honour.
UNKNOWN = {name: value for name, value in ORIGINAL().get_params().items() if name not in KNOWN}
DEFAULT_SOLVER, NEWTON = ORIGINAL().solver, "newton-cholesky"
FLOATS = [np.float64, np.float32]

NEUTRAL_POWER = 1.5
# Beside the information of the smallest column: it moves the other rows' means by about as much.
VANISHING_RIDGE = 1e-10
# A choice between two extremes: as a share of its terms, a converged score is near rounding error,
# and that of a level of zeros is 1.
STATIONARY = 1e-6
SEPARATED = (
    "Some features pick out rows whose responses are all zero, so their coefficients have no "
    "finite optimum. They were stopped where those rows' means are negligible; set alpha above 0 "
    "to shrink them."
)


def _fitted(estimator: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(estimator).items() if name.endswith("_")}


def _weights(sample_weight: Any, y: Floats) -> Floats | None:
    if sample_weight is None:
        return None
    if isinstance(sample_weight, Real):
        sample_weight = np.full(len(y), sample_weight)
    weights = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != y.shape:
        raise ValueError(f"sample_weight has shape {weights.shape}, where y has {y.shape}")
    if not weights.any():
        raise ValueError("every sample_weight is zero")
    return weights


def _is_too_wide(X: Any) -> bool:
    """Whether Newton's method would take over three times as long as L-BFGS, and 10 ms more.

    It pays for each pair of a row's entries and for a factorisation, and L-BFGS only for each
    entry. The nanoseconds are from timing whole fits of 30 to 900 columns on one core.
    """
    n_rows, n_columns = X.shape
    entries, per_pair = (X.nnz, 5.0) if sparse.issparse(X) else (X.size, 0.3)
    newton = per_pair * entries**2 / n_rows + 0.08 * n_columns**3
    lbfgs = 2e6 + 300 * n_rows + 10 * entries
    return newton > 3 * lbfgs + 1e7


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
        As in scikit-learn. Newton's method serves the default solver and "newton-cholesky", and
        goes to full precision. scikit-learn does the fit, with these settings, if any other
        solver or parameter is set (such as `l1_ratio`), for a warm start, for 0 < power < 1, where
        L-BFGS would be much quicker than the default, and where Newton's method finds no optimum
        within `max_iter` passes.

    Attributes
    ----------
    coef_, intercept_, n_features_in_, feature_names_in_
        As in scikit-learn.
    n_iter_ : int
        The passes over the rows, or scikit-learn's iterations.
    solver_ : str
        The method that was used.
    power_ : float
        The power that was used.
    dispersion_ : float
        With ``power="ml"``, the maximum-likelihood phi of the unpenalised fit.
    profile_ : Profile
        With ``power="ml"``, the profile, which holds no training rows.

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

    # scikit-learn has no public way to extend its checks of parameters.
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **ORIGINAL._parameter_constraints,
        "power": [*ORIGINAL._parameter_constraints["power"], StrOptions({"ml"})],
    }

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the coefficients, and first the power if it is "ml"."""
        self._validate_params()
        estimates_power = self.power == "ml"
        earlier = {name: self.__dict__.pop(name) for name in _fitted(self)}
        is_warm = self.warm_start and "coef_" in earlier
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
        weights = _weights(sample_weight, y)
        self._link = self.link
        if self.link == "auto":
            self._link = "log" if estimates_power or self.power > 0 else "identity"
        options = {"weights": weights, "link": self._link, "intercept": bool(self.fit_intercept)}

        model = tw.GLM(X, y, **options) if estimates_power else None
        self.power_ = float(self.power) if model is None else self._estimate_power(model, y)
        if not is_warm and self._suits_newton(X):
            with contextlib.suppress(ValueError, tw.ConvergenceError):
                return self._fit_newton(model or tw.GLM(X, y, **options), X, y, weights)
        params = {name: getattr(self, name) for name in (*KNOWN, *UNKNOWN)}
        theirs = ORIGINAL(**params | {"power": self.power_})
        if is_warm:
            theirs.coef_, theirs.intercept_ = earlier["coef_"], earlier["intercept_"]
        self.__dict__.update({"solver_": self.solver} | _fitted(theirs.fit(X, y, weights)))
        return self

    def _estimate_power(self, model: tw.GLM, y: Floats) -> float:
        self.profile_: tw.Profile | None = None
        try:
            self.profile_ = model.profile(progress=bool(self.verbose)).without_rows()
        except (tw.NotEstimableError, tw.ConvergenceError) as error:
            # The penalised fit is still well defined where the unpenalised one says nothing of p.
            if not y.any():
                raise
            warn([f"{error}. The fit uses power {NEUTRAL_POWER}, which is not an estimate."])
            self.dispersion_ = math.nan
            return NEUTRAL_POWER
        self.dispersion_ = self.profile_.phi
        return self.profile_.p

    def _suits_newton(self, X: Any) -> bool:
        for name, default in UNKNOWN.items():
            value = getattr(self, name)
            if not (value is default or (np.isscalar(value) and value == default)):
                return False
        if 0 < self.power_ < 1:
            return False
        return self.solver == NEWTON or (self.solver == DEFAULT_SOLVER and not _is_too_wide(X))

    def _fit_newton(self, model: tw.GLM, X: Any, y: Floats, weights: Floats | None) -> Self:
        earlier, p = model.passes, self.power_
        # The model's notes are of NaN and infinite coefficients, which are replaced here.
        with warnings.catch_warnings(action="ignore", category=tw.TweedieWarning):
            coef = model.coefficients(p, ridge=float(self.alpha))
        is_separated = False
        if not np.isfinite(coef).all():
            coef = np.where(np.isfinite(coef), coef, 0.0)  # right for a column that is aliased
            is_separated = not self._is_stationary(coef, X, y, weights)
        if is_separated:
            sizes = abs(X).max(axis=0)
            sizes = sizes.toarray() if sparse.issparse(sizes) else sizes
            information = y.mean() ** (2 - p) * float(sizes[sizes > 0].min()) ** 2
            coef = model.coefficients(p, ridge=VANISHING_RIDGE * information)
        passes = model.passes - earlier
        if passes > self.max_iter:
            raise tw.ConvergenceError(f"{passes} passes are more than max_iter")
        if is_separated:
            warn([SEPARATED])
        if self.verbose:
            print(f"Newton's method converged after {passes} passes over the rows.")
        self.intercept_, self.coef_ = self._split(coef.astype(X.dtype))
        self.n_iter_, self.solver_ = passes, NEWTON
        return self

    def _split(self, coef: Floats) -> tuple[Any, Floats]:
        return (coef[0], coef[1:]) if self.fit_intercept else (0.0, coef)

    def _means(self, X: Any, intercept: float, coef: Floats) -> Floats:
        eta = X @ coef + intercept
        return np.exp(eta) if self._link == "log" else eta

    def _is_stationary(self, coef: Floats, X: Any, y: Floats, weights: Floats | None) -> bool:
        """Whether `coef` solves the score equations, as none does if an optimum is at infinity."""
        if y.all():
            return True
        with np.errstate(all="ignore"):
            mu = self._means(X, *self._split(coef))
            factor = mu ** ((self._link == "log") - self.power_) * (
                1 if weights is None else weights
            )
            scores, sizes = X.T @ (factor * (y - mu)), abs(X).T @ (factor * (abs(y) + abs(mu)))
        return bool((abs(scores) <= STATIONARY * sizes).all() and np.isfinite(sizes).all())

    def predict(self, X: Any) -> Floats:
        """The fitted mean of each row."""
        check_is_fitted(self, "coef_")
        X = validate_data(self, X, accept_sparse=["csr", "csc", "coo"], dtype=FLOATS, reset=False)
        return self._means(X, self.intercept_, self.coef_)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """D^2, the share of the deviance that is explained. It cannot compare powers."""
        mu, p = self.predict(X), self.power_
        y = column_or_1d(y, dtype=np.float64)
        check_consistent_length(y, mu)
        weights = _weights(sample_weight, y)
        if np.ptp(y if weights is None else y[weights != 0]) > 0:
            with contextlib.suppress(ValueError, ZeroDivisionError):
                null = tw.deviance(y, np.average(y, weights=weights), p, weights=weights)
                return 1 - tw.deviance(y, mu, p, weights=weights) / null
        # scikit-learn has its own answers for a constant y, and for 0 < power < 1. Only a fitted
        # regressor gives them, so fit a trivial one and hand it these coefficients.
        theirs = ORIGINAL(power=p, link=self._link).fit(np.zeros((2, len(self.coef_))), np.ones(2))
        vars(theirs).update(_fitted(self))
        return theirs.score(X, y, weights)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only |= self.power == "ml"
        return tags
