"""A fit's tables of coefficients and of terms."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from scipy import special

from cytweedie.data.chunk import Floats
from cytweedie.display import Table
from cytweedie.results.covariance import Covariance
from cytweedie.solver.problem import CoefficientMap

Row = tuple[str, float, float]  # a name, a coefficient and its standard error
REMAINING = "among the other rows"


def standard_errors(coefficients: CoefficientMap, covariance: Covariance) -> Floats:
    """Those of `CoefficientMap.of_remaining_rows`."""
    return np.sqrt(covariance.variances(coefficients.matrix()[:, coefficients.raw]))


def _base_levels(coefficients: CoefficientMap) -> dict[int, str]:
    """Each category's single uncoded level, by the position of the coefficient that follows it."""
    design, layout = coefficients.design, coefficients.linear.layout
    position = np.full(layout.n_raw, -1)
    position[design.raw_index] = np.arange(len(design.names))
    bases = {}
    for k, category in enumerate(design.categories):
        positions = position[layout.cells(k)]
        if np.count_nonzero(positions < 0) == 1 and len(positions) > 1:
            base = int(positions.argmin())
            if base not in coefficients.unseen.get(k, ()):
                bases[int(positions[positions >= 0].min())] = category.labels[base]
    return bases


def _exceptions(
    coefficients: CoefficientMap, beta: Floats, se: Floats, bases: set[str]
) -> Iterator[Row]:
    """What a product of the ordinary rows' relativities would get wrong, or leave as 0 times inf.

    These are the empty and the all-zero cells that have no row of their own, and the values that
    serve the other rows in place of coefficients with no finite estimate.
    """
    design, limits = coefficients.design, coefficients.limits
    labels = [label for category in design.categories for label in category.labels]
    first = coefficients.linear.layout.category_starts[0]
    cells = {k: labels[raw - first] for k, raw in enumerate(design.raw_index) if raw >= first}
    coded = set(cells.values())
    for k, unseen in coefficients.unseen.items():
        empty = (design.categories[k].labels[cell] for cell in unseen)
        yield from ((f"{x} (no rows)", math.nan, math.nan) for x in empty if x not in coded)

    to_zero = -math.inf if coefficients.linear.link >= 0 else math.inf
    shown = bases | {cells.get(k, design.names[k]) for k, x in limits.items() if x == to_zero}
    separated = set(coefficients.separated)
    yield from (
        (f"{x} (all zero)", to_zero, math.nan) for x in coefficients.separated if x not in shown
    )
    remaining = coefficients.of_remaining_rows(beta)
    for k in sorted(limits):
        if not math.isnan(remaining[k]):
            yield f"{design.names[k]} ({REMAINING})", remaining[k], se[k]
        elif k in cells and cells[k] not in separated:
            yield f"{cells[k]} (base {REMAINING})", 0.0, math.nan


def coefficient_table(
    coefficients: CoefficientMap, beta: Floats, covariance: Covariance, z: float
) -> Table:
    coef, errors = coefficients.for_user(beta), standard_errors(coefficients, covariance)
    is_log = coefficients.linear.link == 0
    bases = _base_levels(coefficients) if is_log else {}
    rows: list[Row] = []
    for k, name in enumerate(coefficients.design.names):
        if k in bases:
            value = -math.inf if bases[k] in coefficients.separated else 0.0
            rows.append((f"{bases[k]} (base)", value, math.nan))
        rows.append((name, coef[k], errors[k] if math.isfinite(coef[k]) else math.nan))
    rows += _exceptions(coefficients, beta, errors, set(bases.values()))

    coef, se = np.array([row[1:] for row in rows]).reshape(-1, 2).T
    low, high = coef - z * se, coef + z * se
    with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
        table = Table(name=[row[0] for row in rows], coef=coef, se=se, z=coef / se)
        table.update(p_value=2 * special.ndtr(-np.abs(coef / se)), low=low, high=high)
        if is_log:
            table.update(
                relativity=np.exp(coef), relativity_low=np.exp(low), relativity_high=np.exp(high)
            )
    return table


def term_tests(coefficients: CoefficientMap, beta: Floats, covariance: Covariance) -> Table:
    """As if all-zero rows were absent, since an infinite coefficient has no Wald test."""
    terms = dict(coefficients.design.terms)
    terms.pop("Intercept", None)
    estimated, coef = set(coefficients.positions.tolist()), coefficients.of_remaining_rows(beta)
    matrix = coefficients.matrix()[:, coefficients.raw]
    tested = [[k for k in positions if k in estimated] for positions in terms.values()]
    df = np.array([len(kept) for kept in tested], int)
    statistic = np.array(
        [covariance.wald(matrix[kept], coef[kept]) if kept else math.nan for kept in tested]
    )
    return Table(
        term=list(terms), df=df, statistic=statistic, p_value=special.chdtrc(df, statistic)
    )


def describe_rows(n_rows: float, n_left_out: int) -> str:
    left_out = f" ({n_left_out:,} of zero weight or frequency left out)" if n_left_out else ""
    return f"{n_rows:,.10g}{left_out}"


def brief_table(table: Table) -> Table:
    """A coefficient table that is narrow enough for a summary."""
    return Table({name: table[name] for name in table if not name.startswith("relativity_")})
