"""The covariance of the estimated coefficients, in memory linear in the largest category."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse, special
from scipy.linalg import lapack

from cytweedie.data.chunk import Floats
from cytweedie.display import listing
from cytweedie.solver.arrowhead import ALIASED, ArrowheadFactor, ArrowheadMatrix
from cytweedie.solver.coefficients import CoefficientMap
from cytweedie.solver.sums import FEW_LEVELS

NUMBERS_AT_ONCE = 1 << 20  # 8 MB of working space
# Picking out one entry of a matrix costs about this many of a matrix product's operations.
COST_OF_AN_ENTRY = 30
# A cluster sandwich misses 1 / m of the variance of a mean of m like clusters. From 20 clusters up,
# normal intervals of 95% still cover 93%. Under 2.5 there is about one degree of freedom, or none.
NEGLIGIBLE_SHORTFALL, MOST_SHORTFALL = 1 / 20, 1 / 2.5
TOO_FEW_CLUSTERS = (
    "one or two clusters determine them, and a cluster's own residuals hide its error"
)


class Shortfall(NamedTuple):
    """What a cluster sandwich misses on average, if the rows are as the model says.

    The estimates absorb part of each cluster's score: all of it, for a coefficient that only that
    cluster informs. With H_g the cluster's information and V = `whole` the model's covariance,
    `lost` is V (sum of H_g V H_g) V (Bell and McCaffrey 2002).
    """

    lost: Covariance
    whole: Covariance
    factor: float  # (n - 1) / (n - k), by which the sandwich has already been raised

    def share(self, lost: Floats, whole: Floats) -> Floats:
        return 1 - self.factor * (1 - lost / np.where(whole > 0, whole, np.inf))


@dataclass(frozen=True)
class Covariance:
    """U inner U', where U = [[I, 0], [-multipliers, I]].

    The coefficients are in the order of an `ArrowheadMatrix`: the corner's, and then the levels of
    the largest category. Adding `multipliers` times the former to the latter makes the levels
    uncorrelated with each other, and `inner` is the covariance after that change. Any dense
    covariance is the case of no levels.

    Methods take combinations of the coefficients as the rows of a sparse matrix. Each row involves
    at most one level, as a row of the design does.
    """

    inner: ArrowheadMatrix
    multipliers: Floats
    is_partial: bool = False  # whether levels are correlated even so, by amounts that are not kept
    shortfall: Shortfall | None = None  # of a cluster sandwich, unless it is negligible throughout

    @staticmethod
    def of_dense(matrix: Floats) -> Covariance:
        no_levels = np.empty((0, len(matrix)))
        return Covariance(ArrowheadMatrix(matrix, no_levels, np.empty(0)), no_levels)

    @staticmethod
    def inverse_of(information: ArrowheadFactor) -> Covariance:
        root, multipliers = information.root, information.multipliers
        corner = lapack.dpotrs(root, np.eye(len(root)))[0] if len(root) else root
        inner = ArrowheadMatrix(corner, np.zeros(multipliers.shape), 1 / information.tail)
        return Covariance(inner, multipliers)

    def scaled(self, phi: float) -> Covariance:
        return Covariance(self.inner.scaled(phi), self.multipliers)

    def sandwich(self, meat: ArrowheadMatrix) -> Covariance:
        """self meat self, for a covariance from `inverse_of`, whose `inner` is block diagonal."""
        bread, tail, multipliers = self.inner.corner, self.inner.tail, self.multipliers
        cross = meat.cross - meat.tail[:, None] * multipliers
        corner = meat.corner - meat.cross.T @ multipliers - multipliers.T @ cross
        inner = ArrowheadMatrix(
            bread @ corner @ bread, tail[:, None] * cross @ bread, tail * meat.tail * tail
        )
        return Covariance(inner, multipliers)

    def _entries(self) -> ArrowheadMatrix:
        """The covariance itself, but for the entries between two different levels."""
        inner, multipliers = self.inner, self.multipliers
        cross = inner.cross - multipliers @ inner.corner
        tail = inner.tail - np.einsum("ij,ij->i", multipliers, inner.cross + cross)
        return ArrowheadMatrix(inner.corner, cross, tail)

    def diagonal(self) -> Floats:
        return self._entries().diagonal()

    def shortfalls(self, x: sparse.csr_array) -> Floats:
        """The share of each row's variance that is missing, or 0 if that is negligible."""
        if (own := self.shortfall) is None:
            return np.zeros(x.shape[0])
        shares = own.share(own.lost.variances(x), own.whole.variances(x))
        return np.where(shares > NEGLIGIBLE_SHORTFALL, shares, 0)

    def variances(self, x: sparse.csr_array) -> Floats:
        """The diagonal of x cov x', with NaN where too few clusters determine it."""
        return np.where(self.shortfalls(x) > MOST_SHORTFALL, np.nan, self._variances(x))

    def _variances(self, x: sparse.csr_array) -> Floats:
        entries, r = self._entries(), len(self.inner.corner)
        columns = np.concatenate([entries.corner, 2 * entries.cross])
        variances = x[:, r:].power(2) @ entries.tail
        width = int(np.diff(x.indptr).max(initial=1))
        by_entry = COST_OF_AN_ENTRY * width**2 < r**2
        step = NUMBERS_AT_ONCE // (width**2 if by_entry else r + 1) + 1
        for start in range(0, x.shape[0], step):
            part = x[start : start + step]
            if by_entry:
                (i, left), (j, right) = _padded(part), _padded(part[:, :r])
                block = columns[i[:, :, None], j[:, None, :]]
                variances[start : start + step] += np.einsum("nij,ni,nj->n", block, left, right)
            else:
                first = part[:, :r].toarray()
                product = first @ columns[:r] + part[:, r:] @ columns[r:]
                variances[start : start + step] += np.einsum("ni,ni->n", product, first)
        return np.maximum(variances, 0)

    def half_widths(self, x: sparse.csr_array, z: float, added: Floats | float = 0.0) -> Floats:
        """Of intervals with the level of the normal score z. `added` is a known variance."""
        shortfalls = self.shortfalls(x)
        squares = critical_values(z, shortfalls) ** 2 * self._variances(x) + z * z * added
        return np.where(shortfalls > MOST_SHORTFALL, np.nan, np.sqrt(squares))

    def _in_inner_terms(self, x: sparse.csr_array) -> tuple[Floats, sparse.csr_array]:
        """x U, cut after the corner."""
        r = len(self.inner.corner)
        return x[:, :r].toarray() - x[:, r:] @ self.multipliers, x[:, r:]

    def _require_whole(self) -> None:
        if self.is_partial:
            raise ValueError(
                f"the clusters cut across {len(self.inner.tail):,} levels, too many for the fit to "
                "keep the covariances between them. Use coef_se and predict_interval, or clusters "
                "that lie within the levels"
            )

    def variances_of_sums(self, x: sparse.csr_array) -> Floats:
        """`variances` for rows that may involve any number of levels."""
        self._require_whole()
        inner, variances = self.inner, np.empty(x.shape[0])
        step = NUMBERS_AT_ONCE // (len(inner.corner) + 1) + 1
        for start in range(0, x.shape[0], step):
            first, levels = self._in_inner_terms(x[start : start + step])
            shared = np.einsum("ni,ni->n", first @ inner.corner + 2 * levels @ inner.cross, first)
            variances[start : start + step] = shared + levels.power(2) @ inner.tail
        if (own := self.shortfall) is not None:
            shares = own.share(own.lost.variances_of_sums(x), own.whole.variances_of_sums(x))
            variances[shares > MOST_SHORTFALL] = np.nan
        return np.maximum(variances, 0)

    def draw(self, size: int, rng: np.random.Generator) -> Floats:
        """Columns of normal errors with this covariance, which may be singular."""
        self._require_whole()
        inner, r = self.inner, len(self.inner.corner)
        normal = rng.standard_normal((r + len(inner.tail), size))
        levels = np.sqrt(inner.tail)[:, None] * normal[r:]
        slopes = inner.cross / np.where(inner.tail > 0, inner.tail, np.inf)[:, None]
        # In units of each error, so that a covariate's own units cost no digits.
        unit = np.sqrt(inner.corner.diagonal().clip(np.finfo(float).tiny))
        values, axes = np.linalg.eigh(
            (inner.corner - inner.cross.T @ slopes) / unit / unit[:, None]
        )
        corner = (unit[:, None] * axes * np.sqrt(values.clip(0))) @ normal[:r] + slopes.T @ levels
        return np.concatenate([corner, levels - self.multipliers @ corner])

    def dense(self, x: sparse.csr_array) -> Floats:
        """x cov x', in full."""
        r, inner = len(self.inner.corner), self.inner
        if not x[:, r:].nnz:
            return x[:, :r] @ (x[:, :r] @ inner.corner).T
        self._require_whole()
        first, levels = self._in_inner_terms(x)
        cross = levels @ inner.cross
        result = np.hstack([first @ inner.corner + cross, first]) @ np.hstack([first, cross]).T
        own = sparse.coo_array(levels @ sparse.diags_array(inner.tail) @ levels.T)
        result[own.row, own.col] += own.data
        return result

    def wald(self, x: sparse.csr_array, values: Floats) -> float:
        """values' (x cov x')^-1 values, or NaN if that covariance is singular.

        If the rows include levels, they must include each once, with a weight of 1. The statistic
        is the least of t' inner^-1 t over the t with x U t = values. That fixes t's levels given
        its corner, and so leaves a problem of the corner's size.
        """
        r, inner = len(self.inner.corner), self.inner
        if not x[:, r:].nnz:
            return _inverse_form(self.dense(x), values)
        # A sandwich is singular where a level has one row, whose residual is then 0.
        factor = None if self.is_partial else inner.factor()
        if factor is None or (inner.tail < ALIASED * np.median(inner.tail)).any():
            return math.nan
        first, levels = self._in_inner_terms(x)
        others = np.diff(levels.indptr) == 0
        slopes = np.concatenate([np.eye(r), -(levels.T @ first)])
        start = np.concatenate([np.zeros(r), levels.T @ values])[:, None]
        solved = factor.solve(slopes)
        spread = np.linalg.inv(slopes.T @ solved)
        corner = -spread @ (solved.T @ start)
        best = start + slopes @ corner
        gaps = values[others] - first[others] @ corner[:, 0]
        rest = _inverse_form(first[others] @ spread @ first[others].T, gaps)
        return float(np.vdot(best, factor.solve(best))) + rest


def for_rows(n_rows: float, n_coefficients: float) -> float:
    """The small-sample factor's part (n - 1) / (n - k)."""
    return float((n_rows - 1) / (n_rows - n_coefficients))


def small_sample_factor(n_clusters: int, for_rows: float) -> float:
    """That of statsmodels and Stata."""
    if n_clusters < 2:
        raise ValueError("only one of the clusters has rows whose mean is not zero")
    return n_clusters / (n_clusters - 1) * for_rows


def freedom(shortfalls: Floats) -> Floats:
    """The degrees of freedom of a variance from like clusters: one less than their number."""
    with np.errstate(divide="ignore"):
        return 1 / np.minimum(shortfalls, MOST_SHORTFALL) - 1


def critical_values(z: float, shortfalls: Floats) -> Floats:
    """In standard errors: z, or where clusters are few, Student's t for the unbiased variance."""
    values, few = np.full(len(shortfalls), z), shortfalls > 0
    df = freedom(shortfalls[few])
    values[few] = -special.stdtrit(df, special.ndtr(-z)) * np.sqrt(1 + 1 / df)
    return values


def p_values(statistics: Floats, q: Floats | int, df: Floats) -> Floats:
    """Of Wald statistics on q coefficients, whose covariance has df degrees of freedom.

    By Hotelling's distribution, after removing the bias that `critical_values` removes.
    """
    found = special.chdtrc(q, statistics)
    if np.isinf(df).all():
        return found
    with np.errstate(invalid="ignore", divide="ignore"):
        exact = special.fdtrc(q, df - q + 1, statistics * (df - q + 1) / (q * (df + 1)))
    return np.where(np.isinf(df), found, exact)


def _inverse_form(matrix: Floats, values: Floats) -> float:
    factor = Covariance.of_dense(matrix).inner.factor()
    return math.nan if factor is None else float(np.vdot(values, factor.solve(values[:, None])))


def _padded(x: sparse.csr_array) -> tuple[np.ndarray, Floats]:
    """Each row's columns and values, filled with zeros to one length."""
    counts = np.diff(x.indptr)
    filled = np.arange(counts.max()) < counts[:, None]
    index, value = np.zeros(filled.shape, np.intp), np.zeros(filled.shape)
    index[filled], value[filled] = x.indices, x.data
    return index, value


def normal_score(level: float) -> float:
    """Half the width of a central normal interval."""
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}")
    return float(-special.ndtri((1 - level) / 2))


def standard_errors(coefficients: CoefficientMap, covariance: Covariance) -> Floats:
    """Those of `CoefficientMap.of_remaining_rows`."""
    inner, to_user = covariance.inner, coefficients.of_remaining_rows
    if len(inner.cross) or covariance.shortfall is not None or len(inner.corner) > FEW_LEVELS:
        return np.sqrt(covariance.variances(coefficients.matrix()[:, coefficients.raw]))
    # For so few, making sparse matrices would take longer than the fit did.
    return np.sqrt(np.fmax(to_user(to_user(inner.corner).T).diagonal(), 0))


def notes(coefficients: CoefficientMap, covariance: Covariance | None = None) -> list[str]:
    """On each coefficient that has no estimate, or no error."""
    found, names = [], coefficients.design.names
    if coefficients.separated:
        infinite = listing([names[k] for k in sorted(coefficients.limits)])
        found.append(
            f"Every response is zero for {listing(coefficients.separated)}, so the mean there is "
            f"0, and there is no finite estimate of {infinite}. All else is as if those rows were "
            "absent, except that AIC and BIC count them and their coefficients."
        )
    if aliased := coefficients.aliased:
        found.append(
            "These coefficients are aliased (collinear with others, or without rows) and are NaN: "
            f"{listing(aliased)}."
        )
    if covariance is not None and covariance.shortfall is not None:
        unknown = np.flatnonzero(np.isnan(standard_errors(coefficients, covariance)))
        if len(unknown):
            found.append(
                f"The standard errors of {listing([names[k] for k in unknown])} are NaN: "
                f"{TOO_FEW_CLUSTERS}. In place of a fixed effect for each cluster, use re()."
            )
    return found
