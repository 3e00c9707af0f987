"""Centre a covariate that is far from zero inside a product, without changing the model.

With t near 1e9, the column t:a is 1e9 times the column a, to rounding, and would be dropped as
aliased. (t - c):a is not, and spans the same model if a is in it too. The design then encodes the
shifted product, and gives the sparse matrix T for which encoded columns = user's columns @ T, so
that the user's coefficients are T times the fitted ones. The solver centres main effects itself.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from cytweedie.design.encoding import Encoding, FactorSummary, Product

# Past about twice this ratio of mean to range, the solver takes an unshifted product for aliased.
_ALIASED_BEYOND = 3e4
_MAX_CELLS = 100_000  # ten times the most coefficients; a larger grid is mostly without any
# An exact fit leaves rounding error, and any other leaves residuals like the entries themselves.
# This share of a column's largest entry is a choice between the two.
_NOISE = 1e-10
_SLICE = 64  # columns that are dense at a time; a choice, which changes only memory and speed


def with_shifts(encoding: Encoding, summary: FactorSummary) -> Encoding:
    """The encoding with every shift that its lower terms can absorb."""
    products = list(encoding.products)
    for k, product in enumerate(encoding.products):
        for j, coding in enumerate(product.codings if len(product.codings) > 1 else ()):
            centres = summary.far_centres(coding.factor)
            if not centres.any():
                continue
            codings = list(products[k].codings)
            codings[j] = replace(coding, shifts=tuple(centres[list(coding.picks)].tolist()))
            shifted = replace(product, codings=tuple(codings))
            if _lower_terms(encoding, shifted) is not None:
                products[k] = shifted
            elif summary.far_centres(coding.factor, _ALIASED_BEYOND).any():
                _refuse_if_aliased(encoding, shifted, coding.factor)
    return shifted_encoding(products, encoding.levels, encoding.intercept)


def _refuse_if_aliased(encoding: Encoding, product: Product, factor: str) -> None:
    """Without a in the model, the columns of t:a still add up to t, which is nearly constant."""
    numeric = replace(product, codings=tuple(c for c in product.codings if not c.n_levels))
    full = all(len(c.names) >= c.n_levels for c in product.codings)
    if full and _lower_terms(encoding, numeric) is not None:
        raise ValueError(
            f"{factor!r} is too far from zero, for its range, to tell the columns of "
            f"{product.term} from the other terms. Write center({factor}), or use * for :"
        )


def shifted_encoding(
    products: list[Product], levels: dict[str, list[Any]], intercept: bool
) -> Encoding:
    """The encoding of some products, with T if any is shifted."""
    plain = Encoding([product.unshifted() for product in products], levels, intercept)
    if not any(coding.shifts for product in products for coding in product.codings):
        return plain
    columns = [sparse.csc_array((len(plain.names), int(intercept)))]
    columns += [_lower_terms(plain, product) for product in products]
    if any(part is None for part in columns):
        raise ValueError("a product is shifted without the terms that absorb the shift")
    to_user = sparse.eye_array(len(plain.names)) + sparse.hstack(columns)
    return Encoding(products, levels, intercept, sparse.csr_array(to_user))


def _lower_terms(plain: Encoding, product: Product) -> sparse.csc_array | None:
    """The shifted product less the plain one, in the model's columns; None if they cannot say it.

    Multiplying out (t - c)(u - d):a gives a term for each set of factors replaced by constants.
    """
    total = sparse.csc_array((len(plain.names), product.width))
    shifted = [coding for coding in product.codings if coding.shifts]
    for size in range(1, len(shifted) + 1):
        for subset in itertools.combinations(shifted, size):
            constants = {c.factor: np.bincount(c.picks, np.negative(c.shifts)) for c in subset}
            part = _in_model_columns(plain, product.unshifted(), constants)
            if part is None:
                return None
            total += part
    return total


def _in_model_columns(
    plain: Encoding, product: Product, constants: Mapping[str, Any]
) -> sparse.csc_array | None:
    """Regress the product, with some factors held constant, on the terms that could equal it.

    The rows are a grid of every level of each category and a unit vector for each numeric column,
    so an exact fit there is exact for any data.
    """
    free = [coding for coding in product.codings if coding.factor not in constants]
    numeric = {coding.factor for coding in free if not coding.n_levels}
    factors = {coding.factor for coding in free}
    if not numeric and not plain.intercept:  # the first category stands in for it
        alone = (p.codings[0] for p in plain.products if len(p.codings) == 1)
        factors |= set([coding.factor for coding in alone if coding.n_levels][:1])
    starts = itertools.accumulate((p.width for p in plain.products), initial=int(plain.intercept))
    terms = {
        start: term
        for start, term in zip(starts, plain.products, strict=False)
        if numeric <= {coding.factor for coding in term.codings} <= factors
    }
    positions = [0] * (plain.intercept and not numeric)
    has_constant = bool(positions)
    positions += [start + k for start, term in terms.items() for k in range(term.width)]
    sizes: dict[str, int] = {}
    for coding in [*free, *(coding for term in terms.values() for coding in term.codings)]:
        size = coding.n_levels or 1 + max(coding.picks)
        sizes[coding.factor] = max(size, sizes.get(coding.factor, 0))
    n_cells = math.prod(sizes.values())
    if not positions or n_cells * math.prod(map(len, constants.values())) > _MAX_CELLS:
        return None

    arrays = {name: np.broadcast_to(row, (n_cells, len(row))) for name, row in constants.items()}
    for name, cell in zip(sizes, np.indices(list(sizes.values())), strict=True):
        unit = sparse.eye_array(sizes[name], format="csr")
        arrays[name] = unit[cell.ravel()] if name in numeric else cell.ravel()
    columns = [sparse.csr_array(np.ones((n_cells, 1)))] * has_constant
    X = sparse.hstack(columns + [term.sparse(arrays) for term in terms.values()], format="csc")
    solution = _solve_exactly(X, product.sparse(arrays).tocsc())
    identity = sparse.eye_array(len(plain.names), format="csc")
    return None if solution is None else identity[:, positions] @ solution


def _solve_exactly(X: Any, Y: Any) -> Any:
    """A sparse B with X B = Y, or None. Y is taken in slices, so that memory stays linear."""
    from scipy.sparse.linalg import splu  # which is slow to import, and seldom needed

    A, B = (X, Y) if X.shape[0] == X.shape[1] else (X.T @ X, X.T @ Y)
    try:
        solve = splu(sparse.csc_matrix(A)).solve
    except RuntimeError:  # singular
        return None
    parts = []
    for start in range(0, Y.shape[1], _SLICE):
        columns = slice(start, start + _SLICE)
        target, part = Y[:, columns].toarray(), solve(B[:, columns].toarray())
        noise = _NOISE * np.abs(target).max(axis=0)
        if not (np.abs(X @ part - target) <= noise).all():
            return None
        parts.append(sparse.csc_array(np.where(np.abs(part) > noise, part, 0)))
    return sparse.hstack(parts, format="csc")
