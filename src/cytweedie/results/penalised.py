"""What a fit says about its smooths and random intercepts, and pictures of them."""

from __future__ import annotations

import ast
from typing import Any

import numpy as np
from scipy import sparse

from cytweedie.data.chunk import Floats
from cytweedie.design import PenalisedTerm
from cytweedie.design.expressions import syntax_tree
from cytweedie.design.smooths import basis
from cytweedie.errors import require
from cytweedie.results.covariance import Covariance
from cytweedie.solver.coefficients import CoefficientMap
from cytweedie.solver.sums import link_name

CURVE_POINTS, SURFACE_POINTS = 200, 60  # enough for smooth outlines
MOST_LABELS = 40  # that fit down the side of a figure
MOST_RANKS = 2000  # more than a figure has pixels across


def _arguments(term: str) -> list[str]:
    return list(map(ast.unparse, getattr(syntax_tree(term), "args", ())))


def find_term(terms: tuple[PenalisedTerm, ...], name: str) -> PenalisedTerm:
    """By its name in the formula, with or without its k and its spaces, or by its variable."""

    def spellings(term: str) -> list[str]:
        arguments = ",".join(_arguments(term))
        return [term, f"{term.partition('(')[0]}({arguments})", arguments]

    for k in range(3):
        found = [
            t for t in terms if spellings(t.term)[k].replace(" ", "") == str(name).replace(" ", "")
        ]
        if len(found) == 1:
            return found[0]
    names = ", ".join(term.term for term in terms) or "the model has none"
    raise ValueError(f"{name!r} is not one of the smooths and random intercepts: {names}")


def plot_term(
    coefficients: CoefficientMap, beta: Floats, covariance: Covariance, name: str, z: float, ax: Any
) -> Any:
    design, link = coefficients.design, coefficients.linear.link
    term = find_term(design.penalties, name)
    estimated = sparse.eye_array(len(design.names), format="csr")[:, coefficients.positions]

    def effects(columns: Any) -> tuple[Floats, Floats]:
        """The term's values, and half the widths of their intervals."""
        x = sparse.csr_array(columns) @ estimated[term.positions]
        return x @ beta, covariance.half_widths(x, z)

    if ax is None:
        ax = require("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]
    scale = "effect on " + ("log mean" if link == 0 else f"the {link_name(link)} link's scale")
    if term.is_random:
        levels = design.encoding.levels[term.term]
        labels = _ranked(ax, levels, *effects(sparse.eye_array(len(levels))), scale)
    else:
        state = design.source.smooth_state(term.term)  # type: ignore[attr-defined]
        n_points = CURVE_POINTS if len(state["knots"]) == 1 else SURFACE_POINTS
        grids = np.meshgrid(*(np.linspace(k[0], k[-1], n_points) for k in state["knots"]))
        values, widths = effects(basis([grid.ravel() for grid in grids], None, state))
        if len(grids) == 1:
            _curve(ax, grids[0], values, widths, state["knots"][0])
        else:
            _surface(ax, grids, values, widths, scale)
        labels = [*_arguments(term.term), scale]
    # Dollar signs in a user's text are not mathematics.
    ax.set_xlabel(labels[0], parse_math=False)
    ax.set_ylabel(labels[1], parse_math=False)
    ax.set_title(term.term, parse_math=False)
    return ax


def _curve(ax: Any, x: Floats, values: Floats, widths: Floats, knots: Floats) -> None:
    ax.axhline(0, color="0.6", linewidth=1)
    (line,) = ax.plot(x, values)
    ax.fill_between(x, values - widths, values + widths, color=line.get_color(), alpha=0.2, lw=0)
    along_the_axis = ax.get_xaxis_transform()
    ax.plot(knots, np.zeros(len(knots)), "|", color="0.3", ms=12, transform=along_the_axis)


def _surface(ax: Any, grids: Any, values: Floats, widths: Floats, scale: str) -> None:
    """It is hatched where its interval includes 0, as it does far from the data."""
    values, widths = (each.reshape(grids[0].shape) for each in (values, widths))
    # Wild corners without data would otherwise take all the colours.
    reach = np.abs(values[~(widths > 2 * np.median(widths))]).max() or 1.0
    ticker = require("matplotlib.ticker", "plot")
    steps = ticker.MaxNLocator(14, symmetric=True).tick_values(-reach, reach)
    filled = ax.contourf(*grids, values, steps, cmap="RdBu_r", extend="both")
    ax.figure.colorbar(filled, ax=ax, label=f"{scale}; dotted where its interval includes 0")
    ax.contourf(*grids, np.abs(values) - widths, [-np.inf, 0], colors="none", hatches=["."])


def _ranked(ax: Any, levels: list[Any], values: Floats, widths: Floats, scale: str) -> list[str]:
    order = np.argsort(values, kind="stable")
    ax.axvline(0, color="0.6", linewidth=1)
    if len(order) <= MOST_LABELS:
        ranks = np.arange(len(order))
        ax.errorbar(values[order], ranks, xerr=widths[order], fmt="o", markersize=4, linewidth=1)
        size = "medium" if len(order) <= MOST_LABELS / 2 else "x-small"
        ax.set_yticks(ranks, [str(levels[k]) for k in order], parse_math=False, fontsize=size)
        return [scale, ""]
    ranks = np.unique(np.linspace(0, len(order) - 1, MOST_RANKS).round().astype(int))
    values, widths = values[order[ranks]], widths[order[ranks]]
    (line,) = ax.plot(values, ranks + 1, ".", markersize=3)
    ax.hlines(ranks + 1, values - widths, values + widths, color=line.get_color(), alpha=0.2, lw=1)
    return [scale, f"rank among {len(order):,} levels"]
