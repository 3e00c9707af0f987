"""Draw the pictures in the docs. Usage: python figures.py [FOLDER, by default docs/images]"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.colors import BoundaryNorm
from matplotlib.figure import Figure
from vega_datasets import local_data

import cytweedie as tw


def seattle_profile(figure: Figure) -> None:
    weather = local_data.seattle_weather()
    weather["month"] = weather["date"].dt.month
    profile = tw.GLM.from_formula("precipitation ~ C(month)", weather).profile()
    profile.plot(figure.subplots()).set_title("Daily rainfall in Seattle, by month")


def saddlepoint_error(figure: Figure) -> None:
    # The error depends only on p and x = phi y^(p-2), so y = 1 and phi = x cover every case.
    p, x = np.linspace(1.01, 4, 300), np.geomspace(1e-3, 100, 300)
    error = tw.saddlepoint_error(1, 1, x[:, None], p)
    sizes = [0.001, 0.01, 0.1, 1]
    levels = [-size for size in reversed(sizes)] + sizes
    ax, norm = figure.subplots(), BoundaryNorm(levels, 256, extend="both")
    filled = ax.contourf(p, x, error, levels, norm=norm, cmap="RdBu_r", extend="both")
    figure.colorbar(filled, ticks=levels, format="%g", label="saddlepoint minus exact log-density")
    ax.set(xlabel="power p", ylabel=r"$x = \phi\, y^{p-2}$", yscale="log")
    ax.set_title("Error of the saddlepoint approximation")


folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1] / "docs" / "images"
for name, draw in {"profile": seattle_profile, "saddlepoint_error": saddlepoint_error}.items():
    figure = Figure(figsize=(6.4, 4), layout="constrained")
    draw(figure)
    figure.savefig(folder / f"{name}.png", dpi=110, pil_kwargs={"optimize": True})
