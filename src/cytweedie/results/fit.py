"""A fitted model."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass, fields
from functools import cached_property, partial
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from cytweedie.data.chunk import Floats
from cytweedie.data.pairing import column
from cytweedie.design import MAX_COEFFICIENTS
from cytweedie.display import Summary, Table
from cytweedie.distribution.law import Tweedie
from cytweedie.distribution.recording import Recording
from cytweedie.distribution.types import Result, Seed
from cytweedie.errors import check_choice, warn
from cytweedie.results import storage, tables
from cytweedie.results.covariance import Covariance, normal_score, notes, standard_errors
from cytweedie.results.prediction import NewRows, Parameters, Predictor, ask
from cytweedie.results.tables import TermEstimate
from cytweedie.results.zero_means import ZeroGroups
from cytweedie.solver.coefficients import CoefficientMap
from cytweedie.solver.sums import link_name

if TYPE_CHECKING:
    from cytweedie.results.dispersion import Dispersion

RESIDUALS = ("deviance", "pearson", "response", "quantile")
SHORT_BALANCE = 0.9  # in simulations, thin levels then put a total 5 to 12 errors too low
STANDARD_ERRORS = {
    "pearson": "from Pearson's phi",
    "ml": "from the maximum-likelihood phi",
    "robust": "sandwich",
    "cluster": "cluster-robust",
}
CORRECTIONS = {
    "adjustment": "phi is from the likelihood adjusted for the number of coefficients.",
    "misfit": "The data are only roughly Tweedie, so comparisons of AIC and forecasts of the "
    "tails are unsafe.",
}


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A Tweedie GLM at one power. It holds no training rows.

    Methods that take new rows `X` accept what the model was built from. Their `offset`, `weights`
    and `y` are arrays or column names, and on Dask collections they return lazy arrays. A row
    whose mean the fit does not determine is refused. Weights that the model took by name come from
    `X`; other weights must be given again, or as `weights=1`. A row of zero weight gives NaN.
    Totals and checks follow the same rule for `frequencies`.
    If the covariates of log phi were a matrix or a table, `dispersion` gives the new rows' own.

    Attributes
    ----------
    p : float
        The power.
    phi, pearson_phi : float
        The maximum-likelihood dispersion (Pearson's at p = 1), and Pearson's. With a model of the
        dispersion, they are geometric means over the rows, and the deviance is scaled to them.
        With thin random levels, Pearson's is at least the other.
    dispersion : Dispersion or None
        The model of log phi, with `names`, `coef`, `coef_se` and `table()`.
    edf, random_sd : dict
        By term: each smooth's effective degrees of freedom, and each random intercept's deviation.
    loglik, deviance, aic, bic : float
        At p = 1 the log-likelihood is Poisson's, and NaN unless the responses are counts.
    names, coef, coef_se, cov
        In the design's order, the intercept first. An aliased coefficient is NaN. One with no
        finite estimate is inf or -inf, or NaN if it has no one limit. With clusters, the error of
        one that only a cluster or two determine is NaN.
    n_rows, n_left_out, df_model : number
        Rows used, with their frequencies; rows of zero weight or frequency; the number of
        estimated coefficients, or their effective number under a penalty. Levels in `all_zero`
        count in none of these, but do count in `n_parameters`, `aic` and `bic`.
    resolution, rounded_totals, recording
        As in `Profile`. If the likelihood was that of rounded values, then `predict_zero`,
        quantiles, simulations and quantile residuals are those of rounded values too.
    balance : float
        The training rows' predicted total over their observed total, both weighted. NaN in a fit
        that was saved as version 1.
    corrections : tuple of str
        Which of "rounding", "adjustment" and "misfit" were applied, as in `Profile`.

    Examples
    --------
    >>> import cytweedie as tw
    >>> fit = tw.GLM([0, 0, 0, 1, 1, 1], [0, 1, 2, 0, 3, 9]).fit(1.5)
    >>> fit.predict([0, 1]).round(6)
    array([1., 4.])
    """

    p: float
    phi: float
    pearson_phi: float
    loglik: float
    deviance: float
    n_rows: float
    n_left_out: int
    df_model: float
    method: str
    cov_type: str
    ridge: float
    p_estimated: bool
    recording: Recording
    _coefficients: CoefficientMap
    # Of centred columns, so that a covariate far from zero costs no digits.
    _beta: Floats
    _covariance: Covariance
    _zero_groups: ZeroGroups | None = None
    corrections: tuple[str, ...] = ()
    balance: float = math.nan
    _exposures: Floats | None = None  # the total weight in each raw column that is an indicator
    _terms: tuple[TermEstimate, ...] = ()  # one for each of the design's penalised terms
    dispersion: Dispersion | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Without the cached `cov`, which may be huge."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def resolution(self) -> float:
        return self.recording.step

    @property
    def rounded_totals(self) -> bool:
        return self.recording.of_totals

    @property
    def names(self) -> list[str]:
        return list(self._coefficients.design.names)

    @property
    def link(self) -> str:
        return link_name(self._coefficients.linear.link)

    @property
    def aliased(self) -> tuple[str, ...]:
        """The coefficients that the rows do not determine."""
        return self._coefficients.aliased

    @property
    def all_zero(self) -> tuple[str, ...]:
        """The levels whose responses are all zero, and whose mean is therefore 0."""
        return self._coefficients.separated

    @cached_property
    def coef(self) -> Floats:
        return self._coefficients.for_user(self._beta)

    @cached_property
    def cov(self) -> Floats:
        """Built when it is first asked for: nothing else needs the dense matrix."""
        if len(self._beta) > MAX_COEFFICIENTS:
            raise ValueError(
                f"a dense covariance may have {MAX_COEFFICIENTS:,} rows, not {len(self._beta):,}; "
                "use coef_se, predict_interval or predict_total"
            )
        cov = self._covariance.dense(self._coefficients.matrix()[:, self._coefficients.raw])
        unknown = np.isnan(self.coef_se)
        cov[unknown] = cov[:, unknown] = np.nan
        return cov

    @cached_property
    def coef_se(self) -> Floats:
        errors = standard_errors(self._coefficients, self._covariance)
        return np.where(np.isfinite(self.coef), errors, np.nan)

    @property
    def _penalised(self) -> list[tuple[Any, TermEstimate]]:
        return list(zip(self._coefficients.design.penalties, self._terms, strict=True))

    @property
    def edf(self) -> dict[str, float]:
        return {term.term: x.edf for term, x in self._penalised if not term.is_random}

    @property
    def random_sd(self) -> dict[str, float]:
        return {term.term: math.sqrt(x.variance) for term, x in self._penalised if term.is_random}

    @property
    def df_resid(self) -> float:
        return self.n_rows - self.df_model

    @property
    def n_parameters(self) -> float:
        """The coefficients, of all-zero levels too; phi's unless p = 1; and p if estimated."""
        of_phi = self.p != 1 if self.dispersion is None else len(self.dispersion._gamma)
        infinite = self._coefficients.rank - len(self._beta)
        return self.df_model + infinite + of_phi + self.p_estimated

    @property
    def aic(self) -> float:
        return 2 * self.n_parameters - 2 * self.loglik

    @property
    def bic(self) -> float:
        n_rows = self.n_rows + self._coefficients.n_separated
        return math.log(n_rows) * self.n_parameters - 2 * self.loglik

    def table(self, level: float = 0.95) -> Table:
        """Coefficients with Wald intervals; under the log link, relativities and base levels.

        Further rows at the end name the empty and the all-zero cells that have no coefficient of
        their own. If those make some coefficient infinite, as an all-zero base level does, then a
        row marked "among the other rows" gives the value that takes its place outside them.

        `term` and `level` name what a row is about, and `exposure` is that level's total weight.
        """
        estimates = (self._coefficients, self._beta, self._covariance, self._exposures)
        return tables.coefficient_table(*estimates, normal_score(level))

    def term_tests(self) -> Table:
        """For each term, the Wald test that its coefficients are zero. See `GLM.term_tests` too.

        A smooth or a random intercept has its effective degrees of freedom, but no test.
        """
        edf = {term.term: estimate.edf for term, estimate in self._penalised}
        return tables.term_tests(self._coefficients, self._beta, self._covariance, edf)

    def plot_term(self, name: str, *, level: float = 0.95, ax: Any = None) -> Any:
        """Draw a smooth's curve and band, a surface, or a random intercept's ranked levels.

        `name` is the term as in the formula, with or without its `k`. Returns the axes.

        Examples
        --------
        >>> import numpy as np, cytweedie as tw
        >>> x = np.linspace(0, 6, 500)
        >>> data = {"x": x, "y": tw.rvs(np.exp(np.sin(x)), 1, 1.5, rng=0)}
        >>> tw.GLM.from_formula("y ~ s(x, k=8)", data).fit(1.5).plot_term("s(x)").get_xlabel()
        'x'
        """
        if not self._terms:
            raise ValueError("plot_term draws s(), te() and re() terms, and the model has none")
        from cytweedie.results.penalised import plot_term

        estimates = (self._coefficients, self._beta, self._covariance)
        return plot_term(*estimates, name, normal_score(level), ax)

    def _notes(self) -> list[str]:
        found = notes(self._coefficients, self._covariance)
        if self.dispersion is not None:
            of_phi = notes(self.dispersion._coefficients, self.dispersion._covariance)
            found += [f"In the dispersion model: {note}" for note in of_phi]
        return found

    def _short_totals(self) -> list[str]:
        if not (self.random_sd and self.balance < SHORT_BALANCE):
            return []
        return [
            f"The training rows' predictions add up to {self.balance:.0%} of their responses. They "
            "are at each level's estimated effect, and an uncertain effect raises the mean. For "
            "totals that allow for this, use simulate(uncertainty=True)."
        ]

    def _brief(self) -> tuple[dict[str, str], Table]:
        """For summaries: a line for each of a richer model's parts, and the other coefficients."""
        design, facts = self._coefficients.design, {}
        if self.dispersion is not None:
            facts["log phi"] = self.dispersion._coefficients.design.formula or "by row"
            facts["log phi"] += " (phi is the rows' geometric mean)"
        if design.has_counts:
            facts["counts"] = "in the likelihood, with the amounts"
        if design.n_clusters:
            facts["clusters"] = f"{design.n_clusters:,}"
        for term, (edf, variance) in self._penalised:
            spread = f"sd {math.sqrt(variance):.4g} over {len(term.positions):,} levels; "
            facts[term.term] = f"{spread * term.is_random}{edf:,.2f} effective degrees of freedom"
        log_phi = None if self.dispersion is None else self.dispersion.table()
        without = {term.term for term in design.penalties}
        return facts, tables.brief_table(self.table(), without, log_phi)

    def summary(self) -> Summary:
        """Text for a terminal, which a notebook shows as HTML."""
        design = self._coefficients.design
        likelihood = f"of {self.recording.describe()}" if self.resolution else self.method
        facts = {
            "rows": tables.describe_rows(self.n_rows, self.n_left_out),
            "link": self.link,
            "p": f"{self.p:.6f} (estimated)" if self.p_estimated else f"{self.p:g} (given)",
            "phi": f"{self.phi:#.6g} (Pearson's: {self.pearson_phi:#.6g})",
            "deviance": f"{self.deviance:.10g} on {self.df_resid:,.10g} degrees of freedom",
            "log-likelihood": f"{self.loglik:.4f} ({likelihood})",
            "AIC, BIC": f"{self.aic:.2f}, {self.bic:.2f}",
            "standard errors": f"{STANDARD_ERRORS[self.cov_type]}; 95% intervals",
        }
        if not math.isnan(self.balance):
            facts["balance"] = f"{self.balance:.4f} (predicted over observed total)"
        if self.ridge:
            facts["ridge"] = f"{self.ridge:g}"
        notes = self._notes() + self._short_totals()
        notes += [CORRECTIONS[name] for name in self.corrections if name in CORRECTIONS]
        title = f"Tweedie GLM: {design.formula or design.response}"
        parts, table = self._brief()
        return Summary.of(title, facts | parts, table, notes)

    def __repr__(self) -> str:
        return f"<Fit p={self.p:.6g} phi={self.phi:.6g} with {len(self.names)} coefficients>"

    def __str__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def predict(self, X: Any, *, offset: Any = None) -> Result:
        """The mean of each new row."""
        return ask(self._parameters, Predictor.mean, NewRows(X, offset))

    def predict_interval(self, X: Any, *, offset: Any = None, level: float = 0.95) -> Result:
        """A confidence interval for each mean, as (low, high). It holds p fixed.

        For a mean of 0 it runs from 0 to the likelihood ratio's upper limit.
        """
        question = partial(Predictor.interval, z=normal_score(level))
        ends = ask(self._parameters, question, NewRows(X, offset), n_outputs=2)
        return column(ends, 0), column(ends, 1)

    def predict_zero(
        self, X: Any, *, offset: Any = None, weights: Any = None, dispersion: Any = None
    ) -> Result:
        """P(Y = 0) for each new row."""
        return ask(self._parameters, Predictor.zero, self._new(X, offset, weights, dispersion))

    def predict_quantile(
        self, X: Any, q: Any, *, offset: Any = None, weights: Any = None, dispersion: Any = None
    ) -> Result:
        """The q-quantile of each new row's response; a list of q gives a column for each."""
        new = self._new(X, offset, weights, dispersion)
        found = ask(self._parameters, partial(Predictor.quantile, q=q), new, n_outputs=np.size(q))
        return _as_columns(found) if np.ndim(q) else found

    def distribution(
        self, X: Any, *, offset: Any = None, weights: Any = None, dispersion: Any = None
    ) -> Tweedie:
        """The distribution of each new row's response, at the estimates.

        Examples
        --------
        >>> import cytweedie as tw
        >>> fit = tw.GLM([0, 0, 0, 1, 1, 1], [0, 1.1, 1.9, 0, 3.3, 8.7]).fit(1.5)
        >>> fit.distribution([0, 1]).limited_mean(2).round(2)
        array([0.69, 1.38])
        """
        new = self._new(X, offset, weights, dispersion)
        rows = ask(self._parameters, Predictor.parameters, new, n_outputs=3)
        mu, phi, steps = (column(rows, k) for k in range(3))
        return Tweedie(mu, phi, self.p, steps if self.resolution else 0)._like(self.recording)

    def predict_total(
        self,
        X: Any,
        *,
        by: Any = None,
        offset: Any = None,
        weights: Any = None,
        frequencies: Any = None,
        dispersion: Any = None,
    ) -> Table:
        """The sum of weight times mean over new rows, with its errors.

        `se` is from the coefficients' covariance. `prediction_se` adds the variance of the total
        that will be observed, at that covariance's phi, or else that of recorded values. `by` is a
        column's name, a vector, or a list of either. A row counts as often as its frequency.

        Examples
        --------
        >>> import cytweedie as tw
        >>> fit = tw.GLM([0, 0, 0, 1, 1, 1], [0, 1.1, 1.9, 0, 3.3, 8.7]).fit(1.5)
        >>> fit.predict_total([0, 1, 1], by=["old", "new", "new"])
        group  total    se  prediction_se
        new      8.0   4.2            6.7
        old     1.00  0.74            1.5
        """
        from cytweedie.results.groups import totals

        new = self._repeated(self._new(X, offset, weights, dispersion), frequencies)
        warn(self._short_totals())
        return totals(self._parameters, new, by)

    def calibration(
        self,
        X: Any,
        y: Any = None,
        *,
        by: Any = None,
        offset: Any = None,
        weights: Any = None,
        frequencies: Any = None,
        dispersion: Any = None,
    ) -> Any:
        """A table of actual against expected means and shares of zeros, with a `plot` method.

        `by` is as in `predict_total`. Without it the rows are put in order of their predictions
        and cut into tenths of the exposure, with equal predictions kept together.
        """
        from cytweedie.results.calibration import calibration

        y = self._coefficients.design.response if y is None else y
        new = self._repeated(self._new(X, offset, weights, dispersion), frequencies)
        return calibration(self._parameters, new, y, by)

    def simulate(
        self,
        X: Any,
        *,
        size: int | None = None,
        uncertainty: bool = False,
        offset: Any = None,
        weights: Any = None,
        dispersion: Any = None,
        rng: Seed = None,
    ) -> Result:
        """A random response for each new row; `size` of them make a column each.

        With `uncertainty`, each column has its own coefficients, drawn from their normal
        approximation, and its own effects for new levels of a random term. phi and p stay fixed.
        """
        if not (size is None or (isinstance(size, Integral) and size > 0)):
            raise ValueError(f"size must be a positive whole number of simulations, not {size!r}")
        new, rng = self._new(X, offset, weights, dispersion), np.random.default_rng(rng)
        errors = self._covariance.draw(size or 1, rng) if uncertainty else None
        effects = None
        if uncertainty and self.random_sd:
            from cytweedie.results.new_levels import draw_effects

            shape = (size or 1, len(self._coefficients.design.categories))
            effects = partial(draw_effects, seeds=rng.integers(1 << 64, size=shape, dtype="u8"))
        question = partial(Predictor.simulate, size=size, errors=errors, effects=effects)
        draws = ask(self._parameters, question, new, n_outputs=size or 1, rng=rng)
        return draws if size is None else _as_columns(draws)

    def residuals(
        self,
        X: Any,
        y: Any = None,
        *,
        kind: str = "deviance",
        offset: Any = None,
        weights: Any = None,
        dispersion: Any = None,
        rng: Seed = None,
    ) -> Result:
        """Residuals of kind "deviance", "pearson", "response" or (randomised) "quantile".

        Without `y`, the model's response is taken from `X`.
        """
        check_choice("kind", kind, RESIDUALS)
        design = self._coefficients.design
        y = design.response if y is None else y
        if kind != "response" or design.weights_name is not None:
            weights = self._weights(weights)
        if kind != "response" or dispersion is not None:
            design.check_dispersion(dispersion)
        question = partial(Predictor.residuals, kind=kind)
        new = NewRows(X, offset, weights, dispersion)
        return ask(self._parameters, question, new, y, rng=np.random.default_rng(rng))

    def plot_qq(
        self,
        X: Any,
        y: Any = None,
        *,
        ax: Any = None,
        offset: Any = None,
        weights: Any = None,
        frequencies: Any = None,
        dispersion: Any = None,
        rng: Seed = None,
    ) -> Any:
        """A normal Q-Q plot of the quantile residuals, with one for each repeat of a row.

        If the model is right, each residual is inside the envelope 95% of the time.
        """
        from cytweedie.results.calibration import quantile_residuals
        from cytweedie.results.plots import quantile_quantile

        y = self._coefficients.design.response if y is None else y
        new = self._repeated(self._new(X, offset, weights, dispersion), frequencies)
        return quantile_quantile(quantile_residuals(self._parameters, new, y, rng), ax)

    def design(self, X: Any, *, sparse: bool = False) -> Any:
        """The design matrix of new rows in memory, with a column for each of `names`."""
        design, linear = self._coefficients.design, self._coefficients.linear
        columns = design.encode(X, 0.0, shifted=False)[0]
        matrix = linear.matrix(columns, centred=False)[:, design.raw_index]
        return matrix if sparse else matrix.toarray()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit as JSON, which `cytweedie.load` reads.

        It warns if the formula will need `load(path, trusted=True)`, and refuses one that depends
        on other rows or on a function that cannot be imported.
        """
        storage.write(self.__getstate__(), path)

    def _weights(self, weights: Any) -> Any:
        design = self._coefficients.design
        if weights is None and design.has_weights and design.weights_name is None:
            raise ValueError(
                "the model was fitted with weights, so new rows need weights=; "
                "pass weights=1 to describe rows of weight 1"
            )
        return design.weights_name if weights is None else weights

    def _new(self, X: Any, offset: Any, weights: Any, dispersion: Any) -> NewRows:
        """With all that their distributions need."""
        new = NewRows(X, offset, self._weights(weights), dispersion)
        self._coefficients.design.check_dispersion(dispersion)
        return new

    def _repeated(self, new: NewRows, frequencies: Any) -> NewRows:
        design = self._coefficients.design
        frequencies = design.frequencies_name if frequencies is None else frequencies
        if frequencies is None and design.has_frequencies:
            raise ValueError(
                "the model was fitted with frequencies, so new rows need frequencies= to be added "
                "up; pass frequencies=1 to count each row once"
            )
        return new._replace(frequencies=frequencies)

    @cached_property
    def _parameters(self) -> Parameters:
        # The likelihood of counts is Poisson's, whatever Pearson's phi is.
        phi = 1.0 if self.p == 1 and math.isfinite(self.loglik) else self.phi
        estimates = (self._coefficients, self._beta, self._covariance, self._zero_groups)
        of_errors = self.phi if self.cov_type == "ml" else self.pearson_phi
        inflation = 1.0 if self.resolution else of_errors / phi
        variances = {term.term: estimate.variance for term, estimate in self._penalised}
        categories = enumerate(self._coefficients.design.categories)
        random = {k: variances[category.term] for k, category in categories if category.is_random}
        return Parameters(
            *estimates, self.p, phi, self.recording, inflation, self.dispersion, random
        )


def _as_columns(result: Result) -> Result:
    """On Dask a single column comes as a vector."""
    if result.ndim == 2:
        return result
    return result.to_frame() if hasattr(result, "to_frame") else result[:, None]


def load(path: str | os.PathLike[str], *, trusted: bool = False) -> Fit:
    """Read a fit that `Fit.save` wrote.

    Nothing is unpickled, and the file chooses no code to run: a formula's expressions are held to
    a list of ordinary operations. A fit that goes beyond the list opens with its tables, but
    refuses to predict.

    Parameters
    ----------
    path : str or path
        The file, of any released version of the format.
    trusted : bool
        Let the formula run any Python code at prediction. Pass True only for a file that you would
        run as a script.

    Raises
    ------
    ValueError
        If the file is damaged.

    Examples
    --------
    >>> import cytweedie as tw, pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "fit.json")
    ...     tw.GLM([0, 0, 0, 1, 1, 1], [0, 1, 2, 0, 3, 9]).fit(1.5).save(path)
    ...     tw.load(path).p
    1.5
    """
    return Fit(**storage.read(path, trusted is True))
