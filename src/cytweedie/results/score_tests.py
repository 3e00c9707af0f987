"""Score tests of a model's terms.

Each term is added to the *null* model of all the terms that do not contain it (type II tests).
Only that model is fitted, so a term can be tested even if its own estimate is infinite.
"""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
from scipy import sparse

from cytweedie._kernels.messages import DesignSums
from cytweedie.design import Design
from cytweedie.design.encoding import Product
from cytweedie.display import Table
from cytweedie.errors import ConvergenceError, NotEstimableError
from cytweedie.results.tables import table_of_tests, wald
from cytweedie.solver.penalty import Penalty
from cytweedie.solver.problem import Model, Problem
from cytweedie.solver.solve import ProfilePoint, converged, fit_powers
from cytweedie.solver.sums import GramLayout
from cytweedie.solver.trial import EXACT_FIT

Effect = frozenset[str]  # the factors of a main effect or an interaction; none for the constant
# Estimates the penalties and the rows' dispersions at a power, and holds them there.
Settle = Callable[[Problem, float], tuple[Problem, ProfilePoint]]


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
    places = {raw: k for k, raw in enumerate(columns)}
    penalties = [
        term._replace(positions=np.array([places[raw] for raw in raws]))
        for term in design.penalties
        if (raws := design.raw_index[term.positions].tolist())[0] in places
    ]
    return replace(design, encoding=encoding, penalties=tuple(penalties))


def score_test(
    model: Model, term: str, p: float, settle: Settle | None = None
) -> tuple[int, float]:
    """The degrees of freedom and the statistic."""
    design, link = model.design, model.link
    columns = _null_columns(design, term)
    null = Model(_of_columns(design, columns), model.rows, link).estimable(p)
    if settle is not None and null.is_joint:
        null, point = settle(null, p)
    else:
        point = converged(*fit_powers(null, [p], [], None))
    # Rows to which the null model gives a mean of 0 say nothing, and are not among its rows.
    columns += design.raw_index[list(design.terms[term])].tolist()
    both = _of_columns(design, list(dict.fromkeys(columns)))
    problem = Problem.of(both, null.rows, link, null.coefficients.constant).without_aliased()
    sums = null.expected_sums(p, point.beta)
    if not sums.pearson > 0:
        raise NotEstimableError(EXACT_FIT)
    active, rank = problem.active, len(null.active.raw)
    df = len(active.raw) - rank
    if not df:
        return 0, math.nan
    if design.penalties or design.n_clusters:
        return df, _with_sandwich(null, point, problem, sums)
    # The null model's own scores are 0, so this is the efficient score's quadratic form.
    gradient, phi = active.scores(sums.products)[:, :1], sums.pearson / (null.summary.count - rank)
    solved = active.matrix(sums.products).solve(gradient)
    if solved is None:
        raise ConvergenceError("the information is singular to working precision")
    return df, float(np.vdot(gradient, solved)) / phi


def _with_sandwich(null: Problem, point: ProfilePoint, both: Problem, sums: DesignSums) -> float:
    """The generalised score test (Boos 1992), which is Wald's for one Newton step from the null.

    The null model's penalties are held at their estimates, and their priors count as variation.
    """
    from cytweedie.results import richer

    design, active, raw = both.design, both.active, null.active.to_raw(point.beta)
    penalty = null.active.to_raw(richer.prior_penalty(null))[active.raw]
    both = replace(both, penalty=Penalty(penalty))
    expected = active.matrix(sums.products)
    factor = expected.plus_diagonal(penalty).factor()
    if factor is None:
        raise ConvergenceError("the information is singular to working precision")
    step = factor.solve(active.scores(sums.products)[:, :1] - (penalty * raw[active.raw])[:, None])
    phi = math.exp(point.working_log_phi) if design.penalties else 1.0
    if design.n_clusters:
        covariance = richer.cluster_covariance(both, factor, expected, raw, point.p, phi, None)
    else:
        edf = richer.freedoms(null, null.active.matrix(sums.products)).sum()
        meat = expected.scaled(richer.pearson_phi(null, sums.pearson, edf, phi))
        covariance = richer.with_prior(both, factor, meat, phi)
    added = np.flatnonzero(~np.isin(active.raw, null.active.raw))
    x = sparse.eye_array(len(step), format="csr")[added]
    return wald(design, covariance, x, step[added, 0])


def term_tests(model: Model, p: float, settle: Settle) -> Table:
    design = model.design
    model.problem(p)  # refuses responses that this power cannot have
    terms = design.testable_terms
    df, statistic = np.zeros(len(terms), int), np.full(len(terms), np.nan)
    for k, term in enumerate(terms):
        if all(term != penalised.term for penalised in design.penalties):
            df[k], statistic[k] = score_test(model, term, p, settle)
    return table_of_tests(terms, df, statistic, design)
