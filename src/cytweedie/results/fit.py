"""A fitted model."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import special

from cytweedie.data.chunk import Floats
from cytweedie.design import is_dask
from cytweedie.display import Summary, Table
from cytweedie.distribution.types import Result, Seed
from cytweedie.errors import require
from cytweedie.results import storage, tables
from cytweedie.results.prediction import Predictor
from cytweedie.solver.problem import CoefficientMap
from cytweedie.solver.sums import link_name

RESIDUALS = ("deviance", "pearson", "response", "quantile")


def normal_score(level: float) -> float:
    """Half the width of a central normal interval."""
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}")
    return float(-special.ndtri((1 - level) / 2))


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A Tweedie GLM at one power. It holds no training rows.

    Methods that take new rows `X` accept what the model was built from. Their `offset`, `weights`
    and `y` are arrays or column names, and on Dask collections they return lazy arrays.

    Attributes
    ----------
    p : float
        The power.
    phi, pearson_phi : float
        The maximum-likelihood dispersion (Pearson's at p = 1), and Pearson's.
    loglik, deviance, aic, bic : float
        At p = 1 the log-likelihood is Poisson's, and NaN unless the responses are counts.
    names, coef, coef_se, cov
        In the design's order, the intercept first. An aliased coefficient is NaN.
    n_rows, n_left_out, df_model : number
        Rows used, with their frequencies; rows of zero weight or frequency; the design's rank,
        or the effective number of coefficients under a ridge.
    resolution, rounded_totals
        As in `Profile`. If the likelihood was that of rounded values, then `predict_zero`,
        quantiles, simulations and quantile residuals are those of rounded values too.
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
    resolution: float
    rounded_totals: bool
    _coefficients: CoefficientMap
    # Of centred columns, so that a covariate far from zero costs no digits.
    _beta: Floats
    _covariance: Floats
    corrections: tuple[str, ...] = ()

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
        coefficients = self._coefficients
        estimated = coefficients.uncentre(coefficients.uncentre(self._covariance).T)
        cov = np.full((len(self.coef),) * 2, np.nan)
        cov[np.ix_(coefficients.positions, coefficients.positions)] = estimated
        return cov

    @property
    def coef_se(self) -> Floats:
        return np.sqrt(self.cov.diagonal())

    @property
    def df_resid(self) -> float:
        return self.n_rows - self.df_model

    @property
    def n_parameters(self) -> float:
        """The coefficients, phi unless p = 1, and p if it was estimated."""
        return self.df_model + (self.p != 1) + self.p_estimated

    @property
    def aic(self) -> float:
        return 2 * self.n_parameters - 2 * self.loglik

    @property
    def bic(self) -> float:
        return math.log(self.n_rows) * self.n_parameters - 2 * self.loglik

    def table(self, level: float = 0.95) -> Table:
        """Coefficients with Wald intervals; under the log link, relativities and base levels."""
        return tables.coefficient_table(self, normal_score(level))

    def term_tests(self) -> Table:
        """For each term, the Wald test that all its coefficients are zero."""
        return tables.term_tests(self)

    def summary(self) -> Summary:
        """Text for a terminal, which a notebook shows as HTML."""
        return tables.summary(self)

    def __repr__(self) -> str:
        return f"<Fit p={self.p:.6g} phi={self.phi:.6g} with {len(self.names)} coefficients>"

    def __str__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def predict(self, X: Any, *, offset: Any = None) -> Result:
        """The mean of each new row."""
        return self._ask(Predictor.mean, X, offset)

    def predict_interval(self, X: Any, *, offset: Any = None, level: float = 0.95) -> Result:
        """A confidence interval for each mean, as (low, high). It holds p fixed."""
        ends = self._ask(partial(Predictor.interval, z=normal_score(level)), X, offset, n_outputs=2)
        return ends[:, 0], ends[:, 1]

    def predict_zero(self, X: Any, *, offset: Any = None, weights: Any = None) -> Result:
        """P(Y = 0) for each new row."""
        return self._ask(Predictor.zero, X, offset, weights)

    def predict_quantile(
        self, X: Any, q: Any, *, offset: Any = None, weights: Any = None
    ) -> Result:
        """The q-quantile of each new row's response; a list of q gives a column for each."""
        return self._ask(partial(Predictor.quantile, q=q), X, offset, weights, n_outputs=np.size(q))

    def simulate(
        self, X: Any, *, offset: Any = None, weights: Any = None, rng: Seed = None
    ) -> Result:
        """One random response for each new row."""
        return self._ask(Predictor.simulate, X, offset, weights, rng=np.random.default_rng(rng))

    def residuals(
        self,
        X: Any,
        y: Any = None,
        *,
        kind: str = "deviance",
        offset: Any = None,
        weights: Any = None,
        rng: Seed = None,
    ) -> Result:
        """Residuals of kind "deviance", "pearson", "response" or (randomised) "quantile".

        Without `y`, the model's response is taken from `X`. So are its weights, if they were
        given by name.
        """
        if kind not in RESIDUALS:
            raise ValueError(f"kind must be one of {list(RESIDUALS)}, not {kind!r}")
        design = self._coefficients.design
        y = design.response if y is None else y
        weights = design.weights_name if weights is None else weights
        question = partial(Predictor.residuals, kind=kind)
        return self._ask(question, X, offset, weights, y, rng=np.random.default_rng(rng))

    def plot_qq(self, X: Any, y: Any = None, *, ax: Any = None, **options: Any) -> Any:
        """A normal Q-Q plot of the quantile residuals; `options` go to `residuals`."""
        residuals = np.sort(np.asarray(self.residuals(X, y, kind="quantile", **options)))
        expected = special.ndtri((np.arange(len(residuals)) + 0.5) / len(residuals))
        if ax is None:
            ax = require("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]
        ax.axline((0, 0), slope=1, color="0.5", linewidth=1)
        ax.plot(expected, residuals, ".", markersize=4, rasterized=len(residuals) > 5000)
        ax.set(xlabel="normal quantile", ylabel="quantile residual")
        return ax

    def design(self, X: Any, *, sparse: bool = False) -> Any:
        """The design matrix of new rows in memory, with a column for each of `names`."""
        design, linear = self._coefficients.design, self._coefficients.linear
        matrix = linear.matrix(design.encode(X, 0.0)[0], centred=False)[:, design.raw_index]
        return matrix if sparse else matrix.toarray()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit as JSON, which `cytweedie.load` reads."""
        storage.write(self, path)

    def _ask(
        self,
        question: Any,
        X: Any,
        *vectors: Any,
        n_outputs: int = 1,
        rng: np.random.Generator | None = None,
    ) -> Result:
        """`vectors` are the offset, the weights, and then the question's own."""
        if not any(map(is_dask, (X, *vectors))):
            return _answer(self, question, rng, 0, X, *vectors)
        from cytweedie.data.dask_rows import map_partitions

        seed = None if rng is None else int(rng.integers(1 << 63))
        answer = partial(_answer, self, question, seed)
        return map_partitions(answer, X, *vectors, n_outputs=n_outputs)


def _answer(
    fit: Fit, question: Any, rng: np.random.Generator | int | None, part: int, X: Any, *vectors: Any
) -> Floats:
    rows = Predictor(fit, X, *vectors[:2])
    if rng is None:
        return question(rows)
    generator = np.random.default_rng([rng, part]) if isinstance(rng, int) else rng
    return question(rows, *vectors[2:], rng=generator)


def load(path: str | os.PathLike[str]) -> Fit:
    """Read a fit that `Fit.save` wrote.

    Nothing is unpickled. But a formula is Python code, which runs at prediction, so load only
    files that you trust.

    Examples
    --------
    >>> import cytweedie as tw, pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "fit.json")
    ...     tw.GLM([0, 0, 0, 1, 1, 1], [0, 1, 2, 0, 3, 9]).fit(1.5).save(path)
    ...     tw.load(path).p
    1.5
    """
    return storage.read(path, Fit)
