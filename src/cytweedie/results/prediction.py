"""What a fit says about new rows, in memory or a partition at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cytweedie.data.chunk import Columns, Floats
from cytweedie.data.pairing import is_dask, is_scalar
from cytweedie.design.design import VectorReader
from cytweedie.design.libraries import as_sequence
from cytweedie.distribution.deviance import unit_deviance
from cytweedie.distribution.law import Tweedie
from cytweedie.distribution.recording import Recording
from cytweedie.errors import warn
from cytweedie.results.covariance import NUMBERS_AT_ONCE, TOO_FEW_CLUSTERS, Covariance
from cytweedie.results.zero_means import ZeroGroups
from cytweedie.solver.coefficients import CoefficientMap
from cytweedie.solver.identify import Mask, depths
from cytweedie.solver.sums import inverse_link, link_name

if TYPE_CHECKING:
    from cytweedie.results.dispersion import Dispersion


@dataclass(frozen=True)
class Parameters:
    """The part of a fit that predictions need."""

    coefficients: CoefficientMap
    beta: Floats
    covariance: Covariance
    zero_groups: ZeroGroups | None
    p: float
    phi: float  # of the law that the likelihood describes, which for counts is Poisson's
    recording: Recording
    inflation: float  # the phi of `covariance`, over that; 1 for recorded values
    dispersion: Dispersion | None = None  # then `phi` is the training rows' geometric mean
    random_variances: dict[int, float] = field(default_factory=dict)  # by category


class NewRows(NamedTuple):
    """The caller's arguments, or one partition of each."""

    X: Any
    offset: Any = None
    weights: Any = None
    dispersion: Any = None  # the covariates of log phi, unless they are in X
    frequencies: Any = None


def ask(
    fit: Parameters,
    question: Callable[..., Floats],
    new: NewRows,
    *vectors: Any,
    n_outputs: int = 1,
    rng: np.random.Generator | None = None,
) -> Any:
    """`question(rows, *vectors)` for each new row, with any `rng`. On Dask the answer is lazy."""
    if not any(map(is_dask, (*new, *vectors))):
        return _answer(fit, question, rng, 0, *new, *vectors)
    from cytweedie.data.dask_rows import map_partitions

    seed = None if rng is None else int(rng.integers(1 << 63))
    answer = partial(_answer, fit, question, seed)
    return map_partitions(answer, *new, *vectors, n_outputs=n_outputs)


def summing(fit: Parameters, new: NewRows, *vectors: Any) -> Callable[..., Any]:
    """A function that adds up `question(rows, *vectors)` over all the rows, at each call."""
    if not any(map(is_dask, (*new, *vectors))):
        rows = Predictor(fit, new)
        return lambda question: question(rows, *vectors)
    from cytweedie.data.dask_rows import reduce_partitions

    return lambda question: reduce_partitions(partial(_sum, fit, question), *new, *vectors)


def _open(fit: Parameters, arguments: Sequence[Any]) -> tuple[Predictor, Sequence[Any]]:
    """From those of `NewRows`, followed by a question's own."""
    n = len(NewRows._fields)
    return Predictor(fit, NewRows(*arguments[:n])), arguments[n:]


def _answer(fit: Parameters, question: Any, rng: Any, partition: int, *arguments: Any) -> Floats:
    rows, vectors = _open(fit, arguments)
    if rng is None:
        return rows.spread(question(rows, *vectors))
    generator = np.random.default_rng([rng, partition]) if isinstance(rng, int) else rng
    return rows.spread(question(rows, *vectors, rng=generator))


def _sum(fit: Parameters, question: Any, _: int, *arguments: Any) -> Any:
    rows, vectors = _open(fit, arguments)
    return question(rows, *vectors)


class Predictor:
    """New rows, encoded, whose means the fit determines; any other row is refused.

    Rows of zero weight or frequency are left out whatever they hold, as in fitting. Every attribute
    and answer is for the other rows, and `spread` puts an answer back among all of them.
    """

    def __init__(self, fit: Parameters, new: NewRows) -> None:
        self.design, self.linear = fit.coefficients.design, fit.coefficients.linear
        self.fit, self.X, self.Z = fit, self.design.materialise(new.X), new.dispersion
        self.mask: Mask | None = None
        self.weights = self.frequencies = None
        if new.weights is not None or new.frequencies is not None:
            self.mask, self.weights, self.frequencies = self._weigh(new.weights, new.frequencies)
        self.columns, offset = self.design.encode(self.X, new.offset, mask=self.mask)
        self.eta = self.linear.evaluate(self.columns, offset, fit.coefficients.to_raw(fit.beta))
        # It is positive where the mean is 0.
        self.depth = self._check_determined(fit.coefficients, self.columns, "mean")

    def _weigh(self, *vectors: Any) -> tuple[Mask | None, Floats | None, Floats | None]:
        """The rows that count, with their weights and frequencies."""
        given = {
            role: as_sequence(role, value)
            for role, value in zip(("weights", "frequencies"), vectors, strict=True)
        }
        for role, value in given.items():
            if is_scalar(value) and value == 0:
                raise ValueError(f"{role} is 0 for every row: it must be positive")
        reader = VectorReader.open(self.design.source, {"X": self.X, **given})
        try:
            mask, weights, frequencies = reader.weigh(*given.values())
        except ValueError as error:
            roles = [role for role, value in given.items() if value is not None]
            ones = " and ".join(f"{role}=1" for role in roles)
            remedy = f"give the new rows' {' and '.join(roles)}, or {ones} if each has 1"
            raise ValueError(f"{error}: {remedy}") from error
        return mask.keep, weights, frequencies

    def _refuse(self, bad: Mask, problem: str, remedy: str = "") -> None:
        if bad.any():
            rows = np.flatnonzero(bad) if self.mask is None else np.flatnonzero(self.mask)[bad]
            raise ValueError(f"{problem} {len(rows)} new rows; the first is row {rows[0]}{remedy}")

    def _check_determined(
        self, coefficients: CoefficientMap, columns: Columns, what: str
    ) -> Floats | None:
        categories = coefficients.design.categories
        for k, cells in coefficients.unseen.items():
            if not categories[k].is_random and (unseen := np.isin(columns.codes[k], cells)).any():
                label = categories[k].labels[columns.codes[k][unseen.argmax()]]
                self._refuse(unseen, f"{label} was not seen in fitting, but is in")
        problem = f"the fit does not determine the {what} of"
        if coefficients.aliasing is not None:
            self._refuse(
                coefficients.aliasing.moves(columns, coefficients.linear),
                problem,
                ". It has a level, or a combination of values, that was not seen in fitting, so "
                "it needs an aliased coefficient. Leave such rows out, or simplify the model",
            )
        if not coefficients.separations:
            return None
        depth, undetermined = depths(columns, self.linear, coefficients.separations)
        self._refuse(
            undetermined,
            problem,
            ". It needs a coefficient that has no finite estimate, and is not like the rows whose "
            "responses were all zero. Leave such rows out, simplify the model, or use a ridge",
        )
        return depth

    def spread(self, answer: Floats) -> Floats:
        """Along the first axis, with NaN for the rows of zero weight."""
        if self.mask is None:
            return answer
        whole = np.full((len(self.mask), *answer.shape[1:]), np.nan)
        whole[self.mask] = answer
        return whole

    @property
    def _needs_positive_eta(self) -> bool:
        return self.linear.link != 0 and not (self.fit.p == 0 and self.linear.link == 1)

    def mean(self) -> Floats:
        mu = inverse_link(self.eta, self.linear.link)
        if self.depth is not None:
            mu = np.where(self.depth > 0, 0, mu)
        if self._needs_positive_eta:
            link = link_name(self.linear.link)
            self._refuse(~(mu >= 0), f"the {link} link gives no valid mean for")
        return mu

    def mean_slope(self) -> Floats:
        """The mean's derivative in the linear predictor; 0 in an all-zero level."""
        mu, link = self.mean(), self.linear.link
        with np.errstate(divide="ignore"):
            slope = mu if link == 0 else mu ** (1 - link) / link
        return slope if self.depth is None else np.where(self.depth > 0, 0, slope)

    def repeats(self) -> Floats:
        return np.ones(len(self.eta)) if self.frequencies is None else self.frequencies

    def exposure(self) -> Floats:
        """Of a row and its repeats together."""
        return self.repeats() if self.weights is None else self.repeats() * self.weights

    def variance_of_total(self) -> Floats:
        """Of weight times response, summed over a row's repeats, which are independent."""
        return self.exposure() * (1 if self.weights is None else self.weights) * self.variance()

    def phi(self) -> Any:
        """Of each row at weight 1: a number, or a vector."""
        return self.fit.phi if self.fit.dispersion is None else self._varying_phi

    @cached_property
    def _varying_phi(self) -> Floats:
        assert self.fit.dispersion is not None
        columns = self.design.encode_dispersion(self.X, self.Z, self.mask)
        self._check_determined(self.fit.dispersion._coefficients, columns, "dispersion")
        phi = self.fit.dispersion._phi(columns)
        self._refuse((phi == 0) | np.isinf(phi), "phi is beyond the range of floats for")
        return phi

    def in_new_levels(self) -> dict[int, Mask]:
        """For the category of each random term, the rows whose level was not seen in fitting."""
        codes, cells = self.columns.codes, self.columns.cells
        return {k: codes[k] == cells[k] - 1 for k in self.fit.random_variances}

    def slices(self) -> list[slice]:
        """Enough rows to pay for reading the covariance, but no copy of them all."""
        step = 8 * NUMBERS_AT_ONCE // (8 + len(self.columns.dense))
        return [slice(start, start + step) for start in range(0, len(self.eta), step)]

    def matrix(self, rows: slice) -> Any:
        """Sparse, with a column for each estimated coefficient."""
        return self.linear.matrix(self.columns.take(rows))[:, self.fit.coefficients.raw]

    def half_widths(self, z: float) -> Floats:
        """Of the linear predictor's intervals; NaN where too few clusters determine it."""
        of_new_levels, widths = np.zeros((2, len(self.eta)))
        for k, is_new in self.in_new_levels().items():
            of_new_levels[is_new] += self.fit.random_variances[k]
        for rows in self.slices():
            widths[rows] = self.fit.covariance.half_widths(
                self.matrix(rows), z, of_new_levels[rows]
            )
        return widths if self.depth is None else np.where(self.depth > 0, 0, widths)

    def interval(self, z: float) -> Floats:
        """Wald's on the scale of the link; for a mean of 0, the likelihood ratio's."""
        self.mean()
        fit, widths = self.fit, self.half_widths(z)
        if fit.covariance.shortfall is not None and np.isnan(widths).any():
            warn([f"The intervals of some means are NaN: {TOO_FEW_CLUSTERS}."])
        ends = self.eta[:, None] + widths[:, None] * [-1, 1]
        if self._needs_positive_eta:
            ends = np.maximum(ends, 0)
        ends = np.sort(inverse_link(ends, self.linear.link), axis=1)
        if self.depth is not None:
            rows = np.flatnonzero(self.depth)
            ends[rows] = 0, np.inf
            if fit.zero_groups is not None:
                zeros = (self.columns.take(rows), self.eta[rows], self.depth[rows])
                ends[rows, 1] = fit.zero_groups.upper_limits(
                    *zeros, fit.coefficients, fit.p, fit.phi * z * z / 2
                )
        return ends

    def law(self, mu: Floats | None = None) -> Tweedie:
        """Around the fitted means, or around others whose last axis is the rows."""
        fit, weights = self.fit, self.weights
        phi = self.phi() if weights is None else self.phi() / weights
        mu = self.mean() if mu is None else mu
        return Tweedie._unchecked(mu, phi, fit.p, fit.recording.steps(weights), fit.recording)

    def parameters(self) -> Floats:
        """A column each for the law's mu, phi and resolution."""
        law = self.law()
        return np.column_stack(np.broadcast_arrays(law.mu, law.phi, law.resolution))

    def variance(self) -> Floats:
        """Of each response, at the phi that the coefficients' errors have."""
        return self.fit.inflation * self.law().var()

    def zero(self) -> Floats:
        return self.law().cdf(0.0) if self.fit.p else np.zeros(len(self.mean()))

    def quantile(self, q: Any) -> Floats:
        return self.law().ppf(np.asarray(q)[..., None]).T

    def simulate(
        self, size: int | None, errors: Floats | None, effects: Any, rng: np.random.Generator
    ) -> Floats:
        """`errors` of the coefficients have a column for each simulation.

        `effects(self)` has a row for each, with the effects of any new levels.
        """
        mu = self.mean() if errors is None else self._perturbed_means(errors, effects)
        draws = self.law(mu).rvs((size or 1, len(self.eta)), rng)
        return draws[0] if size is None else draws.T

    def _perturbed_means(self, errors: Floats, effects: Any) -> Floats:
        self.mean()
        if self.fit.covariance.shortfall is not None:
            unknown = np.isnan(self.half_widths(1.0))
            self._refuse(unknown, "the uncertainty is unknown for", f": {TOO_FEW_CLUSTERS}")
        eta = np.tile(self.eta, (errors.shape[1], 1))
        if effects is not None:
            eta += effects(self)
        for rows in self.slices():
            eta[:, rows] += (self.matrix(rows) @ errors).T
        mu = inverse_link(eta.clip(0) if self._needs_positive_eta else eta, self.linear.link)
        if self.depth is not None:
            mu[:, self.depth > 0] = 0
        self._refuse(
            (np.isinf(mu) | ((mu == 0) & (self.fit.p >= 2))).any(axis=0),
            "the coefficients are so uncertain that some draws give no valid mean for",
            ". Leave uncertainty out, or use the log link",
        )
        return mu

    def response(self, y: Any) -> Floats:
        return self.design.vector(self.X, y, "y", mask=self.mask)

    def observations(self, y: Any) -> Floats:
        """`parameters`, and then a column each for the responses and their frequencies."""
        return np.column_stack([self.parameters(), self.response(y), self.repeats()])

    def residuals(self, y: Any, kind: str, rng: np.random.Generator) -> Floats:
        y = self.response(y)
        if kind == "quantile":
            return self.law().quantile_residuals(y, rng)
        mu, p, weights = self.mean(), self.fit.p, 1.0 if self.weights is None else self.weights
        if kind == "response":
            return y - mu
        if self.fit.dispersion is not None:  # so that every residual has the variance `fit.phi`
            weights = weights * self.fit.phi / self.phi()
        if kind == "deviance":
            return np.sign(y - mu) * np.sqrt(weights * unit_deviance(y, mu, p))
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(y == mu, 0, (y - mu) * np.sqrt(weights) / mu ** (p / 2))
