"""The regression model that users build."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from cytweedie.data.chunk import Floats
from cytweedie.design import callers_variables, read_arrays, read_formula
from cytweedie.display import Table
from cytweedie.distribution.deviance import unit_deviance
from cytweedie.distribution.tails import isf
from cytweedie.distribution.types import Method
from cytweedie.errors import check_choice, warn
from cytweedie.profile.estimate import (
    EXPECTED_PASSES,
    Options,
    build_profile,
    estimate,
    fit_at,
    settle,
)
from cytweedie.profile.result import Profile
from cytweedie.progress import Progress, Setting
from cytweedie.results.build import COVARIANCES
from cytweedie.results.covariance import notes
from cytweedie.results.fit import Fit
from cytweedie.solver.problem import Model, threads_for
from cytweedie.solver.solve import converged, fit_powers
from cytweedie.solver.sums import link_exponent

Covariance = Literal["pearson", "ml", "robust"]


class GLM:
    """A Tweedie generalised linear model: Var(Y) = phi mu^p / weight.

    Parameters
    ----------
    X : array, sparse matrix, or pandas, polars, Arrow or Dask table
        The covariates, which are copied. Text and categorical columns become categories.
    y : array_like or column name
        The responses.
    weights : array_like or column name, optional
        Prior weights, such as the exposure of a rate: a row has dispersion phi / weight.
    frequencies : array_like or column name, optional
        How many times each row occurred. A row of zero weight or frequency is left out.
    offset : array_like or column name, optional
        Added to the linear predictor.
    link : {"log", "identity", "sqrt", "inverse"} or float
        A number k means that mu^k is linear, and 0 means log.
    intercept : bool
        Whether to add one. It comes first among the coefficients.
    dispersion : formula, matrix or table, optional
        Covariates of log phi, such as "~ C(year)" in the columns of a table. An intercept is added.
    counts : array_like or column name, optional
        How many claims make up each response, for the joint likelihood of counts and amounts.
    clusters : array_like or column name, optional
        Labels of any type. Errors, tests and the interval for p then allow for any dependence
        among the rows of a cluster.
    persist : bool or "auto"
        For Dask data, whether the workers keep the encoded rows between passes. By default they
        do if they have ample memory.

    Examples
    --------
    >>> import numpy as np, cytweedie as tw
    >>> x = np.linspace(0, 2, 20_000)
    >>> y = tw.rvs(np.exp(x), 2, 1.6, rng=0)
    >>> profile = tw.GLM(x, y).profile()
    >>> round(profile.p, 1), round(profile.phi)
    (1.6, 2)
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        *,
        weights: Any = None,
        frequencies: Any = None,
        offset: Any = None,
        link: str | float = "log",
        intercept: bool = True,
        dispersion: Any = None,
        counts: Any = None,
        clusters: Any = None,
        persist: Setting = "auto",
    ) -> None:
        k = link_exponent(link)
        vectors = {"weights": weights, "frequencies": frequencies, "offset": offset}
        vectors |= {"dispersion": dispersion, "counts": counts, "clusters": clusters}
        if isinstance(dispersion, str):
            vectors["context"] = callers_variables()
        self._model = Model(*read_arrays(X, y, intercept=intercept, persist=persist, **vectors), k)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        *,
        weights: Any = None,
        frequencies: Any = None,
        offset: Any = None,
        link: str | float = "log",
        dispersion: Any = None,
        counts: Any = None,
        clusters: Any = None,
        persist: Setting = "auto",
        context: Mapping[str, Any] | None = None,
    ) -> GLM:
        """Build a model from a formulaic formula, which is Python code.

        Names that are not columns of `data` are looked up in `context`, by default the caller's
        variables. The other arguments are those of `GLM`.

        Three kinds of term are penalised, by REML: `s(x, k=10)` is a cubic spline with k knots,
        `te(x, z, k=5)` a surface, and `re(group)` a random intercept.

        Examples
        --------
        >>> import cytweedie as tw
        >>> data = {"cost": [0, 2, 4, 0, 9, 9], "zone": list("aaabbb")}
        >>> tw.GLM.from_formula("cost ~ zone", data).fit(1.5).names
        ['Intercept', 'zone[T.b]']
        """
        k = link_exponent(link)
        context = callers_variables() if context is None else context
        vectors = {"weights": weights, "frequencies": frequencies, "offset": offset}
        vectors |= {"dispersion": dispersion, "counts": counts, "clusters": clusters}
        model = cls.__new__(cls)
        model._model = Model(
            *read_formula(formula, data, context=context, persist=persist, **vectors), k
        )
        return model

    @property
    def names(self) -> list[str]:
        """The coefficients' names, in order."""
        return list(self._model.design.names)

    @property
    def passes(self) -> int:
        """How many times the rows have been read so far."""
        return self._model.rows.passes

    def __repr__(self) -> str:
        design = self._model.design
        return f"<GLM {design.formula or design.response} with {len(design.names)} coefficients>"

    def _check_cov(self, cov: str) -> None:
        check_choice("cov", cov, COVARIANCES)
        if cov == "ml" and self._model.design.n_clusters:
            raise ValueError("cov='ml' would ignore the clusters; leave out one or the other")

    def fit(
        self,
        p: float,
        *,
        method: Method = "exact",
        cov: Covariance = "pearson",
        ridge: float = 0.0,
        resolution: float | str = "auto",
        adjust: Setting = "auto",
        progress: Setting = "auto",
    ) -> Fit:
        """Fit the coefficients and phi at a given power.

        Parameters
        ----------
        p : float
            0, or from 1 up. Zero responses need p below 2.
        method : {"exact", "series", "saddlepoint"}
            The density behind phi and the log-likelihood.
        cov : {"pearson", "ml", "robust"}
            The coefficients' covariance: with Pearson's phi, as in R; with the maximum-likelihood
            phi; or the sandwich. With clusters it is always their sandwich, and "ml" is refused.
        ridge : float
            Minimise deviance / (2 sum of weights) + ridge |coef|^2 / 2, as scikit-learn's alpha
            does. The intercept is not penalised.
        resolution, adjust
            As in `profile`. Here they change only phi and what depends on it, for p above 1.
        progress : bool or "auto"
            "auto" shows a bar after two seconds, in a terminal or a notebook.

        Raises
        ------
        ConvergenceError
            If there is no converged fit to return.
        """
        options = Options(method, resolution=resolution, adjust=adjust)
        self._check_cov(cov)
        p, ridge = float(p), float(ridge)
        isf(1.0, 1.0, 1.0, p)  # refuses a power that has no distribution
        with Progress(progress, "fitting", 8), threads_for(self._model.design):
            fit = fit_at(self._model.estimable(p, ridge), p, options, cov, ridge)
        warn(fit._notes())
        return fit

    def coefficients(self, p: float, *, ridge: float = 0.0) -> Floats:
        """Only the coefficients of `fit`.

        They need no likelihood, so p may be negative too, and the fit may be perfect, unless
        the model has penalised terms or a dispersion model.
        """
        unit_deviance(1.0, 1.0, p)  # refuses a power that has no deviance
        with threads_for(self._model.design):
            problem = self._model.problem(float(p), float(ridge))
            if problem.is_joint:
                return self.fit(p, progress=False).coef
            beta = converged(*fit_powers(problem, [float(p)], [], None)).beta
        warn(notes(problem.coefficients))
        return problem.coefficients.for_user(beta)

    def term_tests(self, p: float) -> Table:
        """The score test of each term, given all the terms that do not contain it.

        Each is scaled by Pearson's phi of the fit without the term. On skewed data these keep
        their level where Wald and likelihood-ratio tests do not. With clusters they are
        cluster-robust. Smooths and random intercepts are in every null model, and are not tested.

        Examples
        --------
        >>> import cytweedie as tw
        >>> data = {"cost": [0, 0, 0, 4, 9, 5], "zone": list("aaabbb")}
        >>> tw.GLM.from_formula("cost ~ zone", data).term_tests(1.5)
        term  df  statistic  p_value
        zone   1       3.97    0.046
        """
        from cytweedie.results.score_tests import term_tests

        unit_deviance(1.0, 1.0, p)  # refuses a power that has no deviance
        with threads_for(self._model.design):
            return term_tests(self._model, float(p), settle)

    def profile(
        self,
        *,
        method: Method = "exact",
        bounds: Sequence[float] | None = None,
        grid: Sequence[float] | None = None,
        resolution: float | str = "auto",
        adjust: Setting = "auto",
        cov: Covariance = "pearson",
        progress: Setting = "auto",
    ) -> Profile:
        """Estimate p by profile likelihood, refitting the coefficients and phi at every power.

        Parameters
        ----------
        method : {"exact", "series", "saddlepoint"}
            The density.
        bounds : (low, high), optional
            By default 1.01 to 1.99, or up to 10 if no response is zero.
        grid : sequence of float, optional
            The powers to scan before refining the best. Its ends are the default bounds.
        resolution : float or "auto"
            The step to which y was rounded, for the likelihood of rounded values. "auto" finds it
            from the responses, and 0 uses the density.
        adjust : bool or "auto"
            Whether to allow for what the coefficients absorb, by Cox and Reid's adjusted profile.
            "auto" does so if that would move p or phi by a material part of a standard error.
        cov, progress
            As in `fit`.
        """
        options = Options(method, bounds, grid, resolution, adjust)
        self._check_cov(cov)
        with Progress(progress, "profiling p", EXPECTED_PASSES), threads_for(self._model.design):
            profile = build_profile(estimate(self._model.estimable(1.5), options), options, cov=cov)
        warn(profile.warnings)
        return profile
