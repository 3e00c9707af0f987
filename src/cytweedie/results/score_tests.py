"""Score tests of a model's terms.

Each term is added to the *null* model of all the terms that do not contain it (type II tests).
Only that model is fitted, so a term can be tested even if its own estimate is infinite.
"""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from cytweedie._kernels.requests import Sum
from cytweedie.data.chunk import Floats
from cytweedie.design import Design
from cytweedie.design.encoding import INTERCEPT, Product
from cytweedie.display import Table
from cytweedie.errors import ConvergenceError, NotEstimableError
from cytweedie.results.tables import table_of_tests
from cytweedie.solver.arrowhead import ArrowheadMatrix
from cytweedie.solver.problem import Model, Problem
from cytweedie.solver.solve import EXACT_FIT, converged, fit_powers
from cytweedie.solver.sums import GramLayout

Effect = frozenset[str]  # the factors of a main effect or an interaction; none for the constant


@dataclass(frozen=True)
class Score:
    """At the null model's fit, for its columns and the term's together, at phi = 1."""

    gradient: Floats
    information: ArrowheadMatrix
    phi: float  # Pearson's
    df: int

    def statistic(self) -> float:
        """The null model's own scores are 0, so this is the efficient score's quadratic form."""
        if not self.df:
            return math.nan
        solved = self.information.solve(self.gradient[:, None])
        if solved is None:
            raise ConvergenceError("the information is singular to working precision")
        return float(self.gradient @ solved[:, 0]) / self.phi


def _effects(products: Iterable[Product]) -> set[Effect]:
    """A category that has a column for every level also spans the effect without it."""
    effects = set()
    for product in products:
        factors = frozenset(coding.factor for coding in product.codings)
        full = [c.factor for c in product.codings if len(c.names) == c.n_levels]
        for n in range(len(full) + 1):
            effects |= {factors - set(without) for without in itertools.combinations(full, n)}
    return effects


def _null_columns(design: Design, term: str) -> list[int]:
    """The raw columns of the terms that do not contain this one, whatever their base levels."""
    products, categorical = design.encoding.products, design.encoding.levels
    factors: dict[str | None, set[str]] = {}
    for product in products:
        if product.term is not None:
            factors.setdefault(product.term, set()).update(c.factor for c in product.codings)
    left_out = {term} | {t for t in factors if term in factors and factors[t] > factors[term]}
    kept = [k for name, places in design.terms.items() if name not in left_out for k in places]
    columns = design.raw_index[kept].tolist()

    # A category may have been coded against a base level that only the tested term supplied.
    others = [product for product in products if product.term not in left_out]
    spanned = _effects(others) | {Effect()}
    if not design.encoding.intercept and Effect() in _effects(products) - _effects(others):
        columns.insert(0, 0)
    coded = [product for product in products if product.storage == "codes"]
    for product in others:
        margins = {e - {factor} for e in _effects([product]) for factor in e & categorical.keys()}
        if missing := margins - spanned:
            if product not in coded:
                margin = ":".join(sorted(min(missing, key=sorted)))
                raise ValueError(
                    f"a test of {term} would depend on the base level of {product.term}; "
                    f"write {margin} as a term of its own"
                )
            cells = GramLayout(design).cells(coded.index(product))
            columns += range(cells.start, cells.stop)
    return list(dict.fromkeys(columns))


def _of_columns(design: Design, columns: list[int]) -> Design:
    """A design for the same encoded rows, with coefficients for only these raw columns."""
    names = dict(zip(design.raw_index.tolist(), design.names, strict=True))
    encoding = copy.copy(design.encoding)
    encoding.names = tuple(names.get(raw, "a base level") for raw in columns)
    encoding.raw_index, encoding.to_user = np.array(columns, np.intp), None
    return replace(design, encoding=encoding)


def score(model: Model, term: str, p: float) -> Score:
    design, link = model.design, model.link
    columns = _null_columns(design, term)
    null = Model(_of_columns(design, columns), model.rows, link).estimable(p)
    raw = null.active.to_raw(converged(*fit_powers(null, [p], [], None)).beta)
    # Rows to which the null model gives a mean of 0 say nothing, and are not among its rows.
    columns += design.raw_index[list(design.terms[term])].tolist()
    both = _of_columns(design, list(dict.fromkeys(columns)))
    active = Problem.of(both, null.rows, link, null.coefficients.constant).without_aliased().active
    (sums,) = null.linear.add_up(null.rows, [null.linear.request(Sum.EXPECTED, p, raw)])
    if not sums.pearson > 0:
        raise NotEstimableError(EXACT_FIT)
    rank = len(null.active.raw)
    return Score(
        gradient=active.scores(sums.products)[:, 0],
        information=active.matrix(sums.products),
        phi=sums.pearson / (null.summary.count - rank),
        df=len(active.raw) - rank,
    )


def term_tests(model: Model, p: float) -> Table:
    design = model.design
    if design.penalties or design.dispersion is not None or design.n_clusters:
        raise ValueError(
            "score tests are not offered with smooths, random intercepts, a dispersion model or "
            "clusters; use fit.term_tests()"
        )
    model.problem(p)  # refuses responses that this power cannot have
    terms = [term for term in design.terms if term != INTERCEPT]
    df, statistic = np.zeros(len(terms), int), np.zeros(len(terms))
    for k, term in enumerate(terms):
        found = score(model, term, p)
        df[k], statistic[k] = found.df, found.statistic()
    return table_of_tests(terms, df, statistic)
