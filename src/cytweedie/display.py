"""Tables and summaries that read well in a terminal and in a notebook."""

from __future__ import annotations

import html
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from cytweedie.errors import require

MOST_ROWS = 80  # longer tables are shown with their middle left out
# Notebooks would otherwise typeset whatever stands between two dollar signs.
NO_MATHEMATICS = "tex2jax_ignore mathjax_ignore"


def number(value: Any, error: float = math.nan) -> str:
    """A figure that has an error ends at that error's second significant digit."""
    if not isinstance(value, float | np.floating):
        return str(value)
    value = float(value)
    if not (math.isfinite(value) and 0 < error < math.inf):
        return "" if math.isnan(value) else f"{value:.6g}"
    decimals = 1 - math.floor(math.log10(error))
    rounded = round(value, decimals) + 0.0  # which is never -0
    if -9 <= decimals <= 6 and abs(value) < 1e12:
        return f"{rounded:.{max(decimals, 0)}f}"
    digits = math.floor(math.log10(abs(rounded) or error)) + decimals
    return f"{rounded:#.{min(digits + 1, 15)}g}"


def listing(names: Sequence[str], most: int = 12) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def _html_row(cells: Iterable[str], tag: str = "td") -> str:
    return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"


class Table(dict[str, Any]):
    """Columns by name, so `pandas.DataFrame(table)` and `polars.DataFrame(table)` both work."""

    n_keys = 1  # how many of the first columns name a row
    errors: Mapping[str, Any] = {}  # by column; they round what is printed, never what is stored

    def _cells(self) -> list[list[str]]:
        columns = []
        for name, values in self.items():
            errors = self.errors.get(name, [math.nan] * len(values))
            pairs = list(zip(values, errors, strict=True))
            if len(pairs) > MOST_ROWS:
                pairs[MOST_ROWS - 10 : -10] = [("...", math.nan)]
            columns.append([name, *(number(*pair) for pair in pairs)])
        return list(map(list, zip(*columns, strict=True)))

    def __repr__(self) -> str:
        cells = self._cells()
        first, *others = (max(map(len, column)) for column in zip(*cells, strict=True))
        return "\n".join(
            "  ".join([row[0].ljust(first), *map(str.rjust, row[1:], others)]).rstrip()
            for row in cells
        )

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))

    def _repr_html_(self) -> str:
        header, *rows = self._cells()
        body = _html_row(header, "th") + "".join(map(_html_row, rows))
        return f'<table class="{NO_MATHEMATICS}">{body}</table>'

    def to_pandas(self) -> Any:
        """A data frame indexed by the first column, or by each that names a group."""
        return require("pandas", "formula").DataFrame(self).set_index(list(self)[: self.n_keys])


class Summary(str):
    """Text that also prints without quotes at a prompt, and as HTML in a notebook."""

    _html: str

    @classmethod
    def of(
        cls, title: str, facts: dict[str, str], table: Table | None, notes: Sequence[str]
    ) -> Summary:
        width = max(map(len, facts))
        text = [title + "".join(f"\n  {key:<{width}}  {value}" for key, value in facts.items())]
        page = [
            f"<h4>{html.escape(title)}</h4><table>{''.join(map(_html_row, facts.items()))}</table>"
        ]
        if table is not None:
            text.append(repr(table))
            page.append(table._repr_html_())
        if notes:
            text.append("\n".join(f"Note: {note}" for note in notes))
            page += [f"<p>Note: {html.escape(note)}</p>" for note in notes]
        summary = cls("\n\n".join(text))
        summary._html = f'<div class="{NO_MATHEMATICS}">{"".join(page)}</div>'
        return summary

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self._html
