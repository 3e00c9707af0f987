"""How a table becomes factors, and factors become blocks, under a formula."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from formulaic import SimpleFormula
from formulaic.materializers import FactorValues
from formulaic.parser.types import Factor, Term
from formulaic.utils.cast import as_columns

from cytweedie.design.blocks import Block, Coding, numeric
from cytweedie.design.checks import (
    Kept,
    checked_factor,
    checked_numbers,
    require_numbers,
)
from cytweedie.design.columns import Column, read_column
from cytweedie.design.formula.categories import Categorised, contrast_coding
from cytweedie.design.formula.scope import Scope
from cytweedie.design.layout import Factors, Layout, recode
from cytweedie.design.survey import Survey
from cytweedie.design.tables import Table, open_table
from cytweedie.design.values import Coded, Numbers, Values


@dataclass(frozen=True)
class FormulaSource:
    """The terms of a formula, with formulaic's names, order and choice of base levels."""

    formula: str
    terms: list[list[str]]
    codes: dict[str, str]  # the expression of each factor, the response and any offset
    scope: Scope

    @property
    def columns(self) -> tuple[str, ...]:
        return self.scope.columns

    def open(self, X: Any) -> tuple[Table, int]:
        table = open_table(X)
        return table, table.n_rows

    def column(self, data: Table, name: str, kept: Kept) -> Column:
        if name not in self.codes:
            return data.read(name, kept.mask)
        if kept.n_rows == 0:
            return np.empty(0)
        return _as_column(name, self.scope.evaluate(self.codes[name], data, kept), kept)

    def factors(self, data: Table, kept: Kept) -> Factors:
        names = dict.fromkeys(name for term in self.terms for name in term if name in self.codes)
        return {name: self.factor(data, name, kept) for name in names}

    def factor(self, data: Table, name: str, kept: Kept) -> Values:
        return _as_factor(name, self.scope.evaluate(self.codes[name], data, kept), kept)

    def layout(self, survey: Survey) -> Layout:
        levels = survey.levels()

        def coding(name: str, reduced: bool) -> Coding:
            values = survey.factors[name]
            if isinstance(values, Coded):
                return contrast_coding(name, levels[name], values.contrasts, reduced)
            return numeric(name, values.names, values.redundant if reduced else None)

        blocks, intercept = [], False
        for term, products in zip(self.terms, self._products(survey.factors), strict=True):
            for product in products:
                codings = tuple(coding(f.factor.expr, f.reduced) for f in product.factors)
                if codings:
                    blocks.append(Block(":".join(term), codings, float(product.scale)))
                else:
                    intercept = True
        return Layout(blocks, levels, intercept)

    def _products(self, factors: Factors) -> list[Any]:
        """For each term, the products of full or reduced factors that keep the design's rank full.

        That depends only on which factors span the intercept, so one made-up row is enough.
        """
        terms = [
            Term(Factor(n, eval_method="lookup" if n in factors else "literal") for n in term)
            for term in self.terms
        ]
        stand_ins = {
            name: FactorValues(np.ones(1), kind="numerical", spans_intercept=values.spans_intercept)
            for name, values in factors.items()
        }
        formula = SimpleFormula(terms, _ordering="none")
        matrix = formula.get_model_matrix(pd.DataFrame(index=[0]), stand_ins, output="numpy")
        return [term.scoped_terms for term in matrix.model_spec.structure]


def _as_factor(name: str, value: Any, kept: Kept) -> Values:
    if isinstance(value, Categorised):
        coded = value.coded
        checked_factor(name, _as_column(name, coded, kept), kept)
        if value.levels is None:
            return coded
        codes = recode(name, coded, value.levels, kept)
        return replace(coded, codes=codes, levels=value.levels, declared=True)
    if not isinstance(value, Coded):
        value = FactorValues(as_columns(value))
        if value.__formulaic_metadata__.encoder is not None:
            raise ValueError(f"{name} has an encoder of its own, which is not supported; use C()")
        if isinstance(value, dict):
            return _several_columns(name, value, kept)
    return checked_factor(name, _as_column(name, value, kept), kept)


def _several_columns(name: str, columns: Any, kept: Kept) -> Numbers:
    metadata = columns.__formulaic_metadata__
    fields = [field for field in columns if not str(field).startswith("__")]
    names = tuple(metadata.format.format(name=name, field=field) for field in fields)
    arrays = [require_numbers(name, _as_column(name, columns[field], kept)) for field in fields]
    numbers = checked_numbers(np.array(arrays).T, names, kept)
    if metadata.spans_intercept:
        numbers.redundant = fields.index(metadata.drop_field)
    return numbers


def _as_column(name: str, value: Any, kept: Kept) -> Column:
    if isinstance(value, FactorValues):
        value = value.__wrapped__
    if isinstance(value, Categorised):
        value = value.coded
    if np.shape(value.codes if isinstance(value, Coded) else value) != (kept.n_rows,):
        raise ValueError(f"{name} must give one value for each of the {kept.n_rows} rows")
    return value if isinstance(value, Coded) else read_column(value)
