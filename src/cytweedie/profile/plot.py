"""The picture of a profile."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from cytweedie.errors import require
from cytweedie.results.fit import normal_score

if TYPE_CHECKING:
    from cytweedie.profile.result import Profile

DEPTH = 4.0  # the close view goes down this many times as far as the cut-off
_VIEW = "_cytweedie_view"  # on the axes, so that an overlay widens the view and never narrows it


def draw(profile: Profile, ax: Any, level: float, whole: bool, style: dict[str, Any]) -> Any:
    if ax is None:
        ax = require("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]
    search, drop = profile._search, normal_score(level) ** 2 / 2
    interval = profile.interval(level) if profile.inference else None
    top = search.best.loglik
    shown = search.above(-np.inf if whole else top - DEPTH * drop)
    left, right = shown[0][0], shown[-1][1]

    p: list[float] = []
    loglik: list[float] = []
    for piece in search.pieces():
        ends = np.clip([left, right], piece.left.p, piece.right.p)
        close = [(search.scale.z(end) - piece.start) / piece.width for end in ends]
        positions = np.union1d(np.linspace(0, 1, 30), np.linspace(close[0], close[1], 60))
        if p and p[-1] < piece.left.p - 1e-9:  # a gap, where a fit failed
            p.append(piece.left.p)
            loglik.append(np.nan)
        p += [piece.p(x) for x in positions]
        loglik += [piece.loglik(x) - top for x in positions]

    name = "rounded" if profile.resolution else profile.method
    label = f"{name}: p = {profile.p:.4f}" + (", on the bound" if profile.at_boundary else "")
    (line,) = ax.plot(p, loglik, **{"label": label} | style)
    colour = line.get_color()
    ax.plot(profile.curve.p, profile.curve.loglik - top, "o", color=colour, markersize=4)
    ax.axvline(profile.p, color=colour, linewidth=1, linestyle=":")
    if interval is not None:
        ax.axhline(-drop, color="0.4", linewidth=1, linestyle="--")
        label = f"{100 * level:g}% interval: {interval.low:.4f} to {interval.high:.4f}"
        label += ", cut off" if interval.low_cut_off or interval.high_cut_off else ""
        ax.axvspan(interval.low, interval.high, color=colour, alpha=0.12, linewidth=0, label=label)
        for low, high in interval.other_pieces:
            ax.axvspan(low, high, color=colour, alpha=0.12, linewidth=0)

    bottom = np.nanmin(loglik) if whole else -DEPTH * drop
    before = getattr(ax, _VIEW, (left, right, bottom))
    left, right, bottom = min(left, before[0]), max(right, before[1]), min(bottom, before[2])
    setattr(ax, _VIEW, (left, right, bottom))
    margin = 0.03 * (right - left)
    ax.set(xlim=(left - margin, right + margin), ylim=(bottom, -0.08 * bottom))
    ax.set(xlabel="power p", ylabel="profile log-likelihood, less its maximum")
    ax.ticklabel_format(useOffset=False)
    ax.legend(loc="lower center", framealpha=0.95, fontsize="small")
    return ax
