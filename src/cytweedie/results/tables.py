"""A fit's tables of coefficients and of terms."""

from __future__ import annotations

import itertools
import math
from collections.abc import Container, Iterator
from typing import Any, NamedTuple

import numpy as np

from cytweedie.data.chunk import Floats
from cytweedie.design import Design
from cytweedie.display import Table
from cytweedie.results.covariance import (
    MOST_SHORTFALL,
    NEGLIGIBLE_SHORTFALL,
    Covariance,
    critical_values,
    freedom,
    p_values,
    standard_errors,
)
from cytweedie.solver.coefficients import CoefficientMap

# A coefficient's name or a cell's label, a remark on it, a value and its standard error.
Row = tuple[str, str, float, float]
REMAINING = "among the other rows"
NO_TEST = "no test: its penalty was estimated, so chi-squared does not apply"
TWO_DECIMALS = 0.1  # the error that prints a test statistic as is usual


class TermEstimate(NamedTuple):
    """Of a smooth or a random intercept."""

    edf: float
    variance: float  # of the levels' effects; 0 for a smooth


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
        if design.categories[k].is_random:
            continue
        empty = (design.categories[k].labels[cell] for cell in unseen)
        yield from ((x, "no rows", math.nan, math.nan) for x in empty if x not in coded)

    to_zero = -math.inf if coefficients.linear.link >= 0 else math.inf
    shown = bases | {cells.get(k, design.names[k]) for k, x in limits.items() if x == to_zero}
    separated = set(coefficients.separated)
    yield from (
        (x, "all zero", to_zero, math.nan) for x in coefficients.separated if x not in shown
    )
    remaining = coefficients.of_remaining_rows(beta)
    for k in sorted(limits):
        if not math.isnan(remaining[k]):
            yield design.names[k], REMAINING, remaining[k], se[k]
        elif k in cells and cells[k] not in separated:
            yield cells[k], f"base {REMAINING}", 0.0, math.nan


def _subjects(design: Design, exposures: Floats | None) -> dict[str, tuple[str, str, float]]:
    """The term, the level and the exposure for each coefficient's name and each cell's label."""
    encoding, first_cell = design.encoding, 1 + design.n_dense + design.n_sparse
    terms = {k: term for term, positions in design.terms.items() for k in positions}

    def joint(choices: list[list[str]]) -> list[str]:
        parts = itertools.product(*choices[::-1])  # the first varies fastest
        return [":".join(filter(None, part[::-1])) for part in parts]

    def exposure(raw: int) -> float:
        return math.nan if exposures is None else exposures[raw]

    levels, is_group, cells = [""] * encoding.intercept, [True] * encoding.intercept, []
    for product in encoding.products:
        every = [list(map(str, encoding.levels.get(c.factor, ()))) for c in product.codings]
        levels += joint(
            [
                [own[k] for k in c.picks] if c.is_indicator else [""] * len(c.names)
                for c, own in zip(product.codings, every, strict=True)
            ]
        )
        indicates = product.scale == 1 and all(c.is_indicator for c in product.codings)
        is_group += [indicates] * product.width
        cells += joint(every) if product.storage == "codes" else []
        cells += [""] * product.codings[0].is_random  # for new levels
    labels = [(category.term, label) for category in design.categories for label in category.labels]
    subjects = {
        label: (term, cells[k], exposure(first_cell + k)) for k, (term, label) in enumerate(labels)
    }
    for k, (name, raw) in enumerate(zip(design.names, design.raw_index, strict=True)):
        subjects[name] = (terms.get(k, name), levels[k], exposure(raw) if is_group[k] else math.nan)
    return subjects


def coefficient_table(
    coefficients: CoefficientMap,
    beta: Floats,
    covariance: Covariance,
    exposures: Floats | None,
    z: float,
) -> Table:
    coef, errors = coefficients.for_user(beta), standard_errors(coefficients, covariance)
    is_log = coefficients.linear.link == 0
    bases = _base_levels(coefficients) if is_log else {}
    rows: list[Row] = []
    for k, name in enumerate(coefficients.design.names):
        if k in bases:
            value = -math.inf if bases[k] in coefficients.separated else 0.0
            rows.append((bases[k], "base", value, math.nan))
        rows.append((name, "", coef[k], errors[k] if math.isfinite(coef[k]) else math.nan))
    rows += _exceptions(coefficients, beta, errors, set(bases.values()))

    coef, se = np.array([row[2:] for row in rows]).reshape(-1, 2).T
    shortfalls = covariance.shortfalls(coefficients.matrix()[:, coefficients.raw])
    by_name = dict(zip(coefficients.design.names, shortfalls, strict=True))
    shortfalls = np.array([by_name.get(row[0], 0.0) for row in rows])
    low, high = coef + [[-1], [1]] * (critical_values(z, shortfalls) * se)
    with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
        names = [f"{name} ({remark})" if remark else name for name, remark, *_ in rows]
        table = Table(name=names, coef=coef, se=se, z=coef / se)
        table.update(p_value=p_values((coef / se) ** 2, 1, freedom(shortfalls)), low=low, high=high)
        precision = dict.fromkeys(("coef", "se", "low", "high"), se)
        if is_log:
            for name, values in {"": coef, "_low": low, "_high": high}.items():
                table[f"relativity{name}"] = np.exp(values)
                precision[f"relativity{name}"] = np.exp(values) * np.minimum(se, 1)
    table.errors = precision | {"z": np.full(len(rows), TWO_DECIMALS), "p_value": table["p_value"]}
    subjects = _subjects(coefficients.design, exposures)
    about = [subjects.get(row[0], ("", "", math.nan)) for row in rows]
    table.update(term=[row[0] for row in about], level=[row[1] for row in about])
    table.update(exposure=np.array([row[2] for row in about]))
    return table


def table_of_tests(
    terms: list[str],
    df: Any,
    statistic: Floats,
    design: Design | None = None,
    of_covariance: Any = math.inf,
) -> Table:
    """`of_covariance` is the degrees of freedom behind each statistic's covariance."""
    p_value = p_values(statistic, df, of_covariance)
    table = Table(term=terms, df=df, statistic=statistic, p_value=p_value)
    table.errors = {"statistic": np.full(len(terms), TWO_DECIMALS), "p_value": table["p_value"]}
    if design is not None and (design.penalties or design.n_clusters):
        penalised = {term.term for term in design.penalties}
        table.errors |= {"df": np.where(df == np.rint(df), np.nan, TWO_DECIMALS)}
        too_few = np.where(
            np.isnan(p_value) & (df > 0), "no test: too few clusters, or too many levels", ""
        )
        notes = too_few.tolist() if design.n_clusters else [""] * len(terms)
        table["note"] = [
            NO_TEST if t in penalised else x for t, x in zip(terms, notes, strict=True)
        ]
    return table


def wald(design: Design, covariance: Covariance, x: Any, values: Floats) -> float:
    """`Covariance.wald`, or NaN where the clusters' scores cannot span the rows of x."""
    if design.n_clusters:
        # The scores add up to zero, and those of a term that is constant in each cluster are zero.
        if len(values) >= max(design.n_clusters - 1, 2):
            return math.nan
        if covariance.shortfalls(x).max() > MOST_SHORTFALL:
            return math.nan
        in_corner = not x[:, len(covariance.inner.corner) :].nnz
        if in_corner and not Covariance.of_dense(covariance.dense(x)).inner.is_regular():
            return math.nan
    return covariance.wald(x, values)


def term_tests(
    coefficients: CoefficientMap, beta: Floats, covariance: Covariance, edf: dict[str, float]
) -> Table:
    """As if all-zero rows were absent, since an infinite coefficient has no Wald test."""
    design = coefficients.design
    terms = {name: () if name in edf else design.terms[name] for name in design.testable_terms}
    estimated, coef = set(coefficients.positions.tolist()), coefficients.of_remaining_rows(beta)
    matrix = coefficients.matrix()[:, coefficients.raw]
    tested = [[k for k in positions if k in estimated] for positions in terms.values()]
    df = np.array([edf.get(name, len(kept)) for name, kept in zip(terms, tested, strict=True)])
    statistic = np.array(
        [
            wald(design, covariance, matrix[kept], coef[kept]) if kept else math.nan
            for kept in tested
        ]
    )
    of_covariance = [_pooled_freedom(design, covariance, matrix[kept]) for kept in tested]
    return table_of_tests(list(terms), df, statistic, design, np.array(of_covariance))


def _pooled_freedom(design: Design, covariance: Covariance, x: Any) -> float:
    """Of the covariance of these q contrasts, as if q + 1 groups of clusters each gave half theirs.

    The half is because their variances are not pooled. The size of a chi-squared test errs in
    proportion to q^1.5 / df, so where that is negligible, the result is inf.
    """
    if not (design.n_clusters and (q := x.shape[0])):
        return math.inf
    df = float(freedom(covariance.shortfalls(x).mean())) * (q + 1) / 2
    df = min(df, (design.n_clusters - 1) * (q + 1) / (2 * q))
    return df if q**1.5 > NEGLIGIBLE_SHORTFALL * (df + 1) else math.inf


def describe_rows(n_rows: float, n_left_out: int) -> str:
    left_out = f" ({n_left_out:,} of zero weight or frequency left out)" if n_left_out else ""
    return f"{n_rows:,.10g}{left_out}"


def brief_table(table: Table, without: Container[str] = (), log_phi: Table | None = None) -> Table:
    """A coefficient table that suits a summary: narrow, without some terms, and then log phi's."""
    left_out = ("relativity_low", "relativity_high", "term", "level", "exposure")
    rows = [k for k, term in enumerate(table["term"]) if term not in without]
    more = log_phi or Table()

    def joined(ours: Any, theirs: Any, name: str) -> list[Any]:
        return [*(ours[name][k] for k in rows), *theirs.get(name, ())]

    brief = Table({name: joined(table, more, name) for name in table if name not in left_out})
    brief["name"][len(rows) :] = [f"log phi: {name}" for name in more.get("name", ())]
    brief.errors = {name: joined(table.errors, more.errors, name) for name in table.errors}
    return brief
