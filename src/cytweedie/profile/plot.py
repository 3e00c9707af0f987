"""The picture of a profile."""

from __future__ import annotations

from typing import Any

import numpy as np

from cytweedie.data.chunk import Floats
from cytweedie.errors import require

DEPTH = 4.0  # the close view goes down this many times as far as the cut-off
_VIEW = "_cytweedie_view"  # on the axes, so that an overlay widens the view and never narrows it


def draw(
    ax: Any,
    curve: Floats,
    fitted: Floats,
    estimate: float,
    drop: float,
    bands: dict[tuple[float, float], str],
    view: tuple[float, float],
    whole: bool,
    style: dict[str, Any],
) -> Any:
    """`curve` and `fitted` have a row of p and one of log-likelihood, less its maximum."""
    if ax is None:
        ax = require("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]
    (line,) = ax.plot(*curve, **style)
    colour = line.get_color()
    ax.plot(*fitted, "o", color=colour, markersize=4)
    ax.axvline(estimate, color=colour, linewidth=1, linestyle=":")
    if bands:
        ax.axhline(-drop, color="0.4", linewidth=1, linestyle="--")
    for ends, label in bands.items():
        ax.axvspan(*ends, color=colour, alpha=0.12, linewidth=0, label=label)

    left, right = view
    bottom = min(np.nanmin(curve[1]), -drop) if whole else -DEPTH * drop
    before = getattr(ax, _VIEW, (left, right, bottom))
    left, right, bottom = min(left, before[0]), max(right, before[1]), min(bottom, before[2])
    setattr(ax, _VIEW, (left, right, bottom))
    margin = 0.03 * (right - left)
    ax.set(xlim=(left - margin, right + margin), ylim=(bottom, -0.08 * bottom))
    ax.set(xlabel="power p", ylabel="profile log-likelihood, less its maximum")
    ax.ticklabel_format(useOffset=False)
    ax.legend(loc="lower center", framealpha=0.95, fontsize="small")
    return ax
