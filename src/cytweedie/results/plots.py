"""Pictures of how well a model fits. They take arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from cytweedie.data.chunk import Floats
from cytweedie.display import Table
from cytweedie.errors import require

Z_95 = float(special.ndtri(0.975))
MOST_TICKS = 25
ENVELOPE_POINTS = 400  # enough for a smooth outline


def quantile_quantile(residuals: Floats, ax: Any) -> Any:
    """The k-th of n uniform values is Beta(k, n + 1 - k), which gives the envelope."""
    residuals = np.sort(residuals[~np.isnan(residuals)])
    n = len(residuals)
    expected = special.ndtri((np.arange(n) + 0.5) / n)
    if ax is None:
        ax = require("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]
    if n:
        even = np.linspace(expected[0], expected[-1], ENVELOPE_POINTS)
        k = np.unique(np.searchsorted(expected, even))
        ends = special.ndtri(special.betaincinv(k + 1, n - k, [[0.025], [0.975]]))
        ax.fill_between(expected[k], *ends, color="0.85")
    ax.axline((0, 0), slope=1, color="0.5", linewidth=1)
    ax.plot(expected, residuals, ".", markersize=4, rasterized=n > 5000)
    ax.set(xlabel="normal quantile", ylabel="quantile residual")
    return ax


def calibration(table: Table, ax: Any, zeros_ax: Any) -> Any:
    if ax is None:
        has_zeros = zeros_ax is None and (table["zeros"] + table["expected_zeros"]).any()
        heights = [2, 1] if has_zeros else [1]
        options = {"sharex": True, "squeeze": False, "layout": "constrained"}
        pyplot = require("matplotlib.pyplot", "plot")
        axes = pyplot.subplots(len(heights), height_ratios=heights, **options)[1][:, 0]
        ax, zeros_ax = axes[0], axes[1] if has_zeros else zeros_ax
    names = list(table)[: table.n_keys]
    labels = [", ".join(map(str, key)) for key in zip(*map(table.get, names), strict=True)]
    x = np.arange(len(labels))

    bars = ax.twinx()
    bars.bar(x, table["exposure"], color="0.88")
    # The bars keep to the lower third, behind the means.
    top = table["exposure"].max()
    bars.set_yticks([tick for tick in bars.get_yticks()[::2] if tick <= 1.2 * top])
    bars.set_ylim(0, 3 * top)
    bars.set_ylabel("exposure", loc="bottom")
    ax.set_zorder(bars.get_zorder() + 1)
    ax.patch.set_visible(False)

    panels = [
        (ax, "mean", "actual", "expected", "se"),
        (zeros_ax, "share of zeros", "zeros", "expected_zeros", "zeros_se"),
    ]
    every = slice(None, None, math.ceil(len(x) / MOST_TICKS))
    is_crowded = len(x[every]) * max(map(len, labels)) > 60  # characters across a usual figure
    slant = {"rotation": 45, "ha": "right"} if is_crowded else {}
    for axes, title, actual, expected, se in panels[: 1 + (zeros_ax is not None)]:
        axes.plot(x, table[expected], "_-", color="C1", label="expected")
        axes.errorbar(x, table[actual], Z_95 * table[se], fmt="o", ms=4, label="actual, 95% bars")
        axes.set_ylabel(title)
        # Dollar signs in a user's text are not mathematics.
        axes.set_xticks(x[every], labels[every], parse_math=False, **slant)
    axes.set_xlabel(", ".join(names), parse_math=False)
    ax.legend(frameon=False)
    return ax
