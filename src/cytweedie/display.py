"""Tables and summaries that read well in a terminal and in a notebook."""

from __future__ import annotations

import html
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from cytweedie.errors import require

MOST_ROWS = 80  # longer tables are shown with their middle left out


def number(value: Any) -> str:
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else f"{value:.6g}"
    return str(value)


def listing(names: Sequence[str], most: int = 12) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def _html_row(cells: Iterable[str], tag: str = "td") -> str:
    return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"


class Table(dict[str, Any]):
    """Columns by name, so `pandas.DataFrame(table)` and `polars.DataFrame(table)` both work."""

    def _cells(self) -> list[list[str]]:
        rows = list(zip(*self.values(), strict=True))
        if len(rows) > MOST_ROWS:
            rows[MOST_ROWS - 10 : -10] = [("...",) * len(self)]
        return [list(self), *([number(value) for value in row] for row in rows)]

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
        return f"<table>{_html_row(header, 'th')}{''.join(map(_html_row, rows))}</table>"

    def to_pandas(self) -> Any:
        """A data frame indexed by the first column."""
        return require("pandas", "formula").DataFrame(self).set_index(next(iter(self)))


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
        # Notebooks would otherwise typeset whatever stands between two dollar signs.
        summary._html = f'<div class="tex2jax_ignore mathjax_ignore">{"".join(page)}</div>'
        return summary

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self._html
