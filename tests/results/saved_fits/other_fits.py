"""Models of every kind of design. Run with a release that writes version 1, this makes the files
in version_1_other, with that release's answers. They are never made again."""

import json
import math
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

import cytweedie as tw

CONTEXT = {
    **{"np": np, "pd": pd, "math": math, "knots": [1.5, 2.0], "power": 2, "steps": range(0, 5)},
    **{"bins": np.array([0, 2, np.inf]), "order": np.array(["west", "north", "east"])},
    "area": {"west": 1.0, "east": 2.5, "north": 4.0},
}
FORMULAS = {
    "intercept": "y ~ 1",
    "dot": "y / w ~ (. - t - day - many - gap - a - k - z - dummy)**2",
    "scaled": "y ~ x * z + 2.5:w + 3:a - 1",
    "custom_contrasts": "y ~ C(a, [[1, 0], [1, 1], [0, 2]]) + C(k, contr.poly):x + C(b, Helmert)",
    "levels": "y ~ C(a, levels=order) + C(k, levels=[4, 3, 2, 1, 0]) + C(z > 2)",
    "states": "y ~ bs(z, knots=knots):b + cc(x, df=3) + scale(log(w)) + standardize(k)",
    "repeats": "y ~ I(center(x) * center(z)) + I(center(Q('w')) * center(w)) + poly(k, 2)",
    "full_spline": "y ~ bs(z, df=4, include_intercept=True) + poly(x, 2, raw=True)",
    "context": "y ~ I(x**power) + pd.cut(z, bins) + a.map(area) + np.sin(math.pi * w)",
    "range": "y ~ pd.cut(z, steps, labels=False) + offset(log(w)) + offset(x / 9)",
    "dates": "y ~ C(t.dt.date) + I(t.dt.hour >= 12) + C(pd.to_datetime(day).dt.to_period('Q'))",
    "timestamps": "y ~ C(t.dt.normalize()) + b.str.upper()",
    "zero_cell": "gap ~ a * b + x",
    "zero_dummy": "I(y * (1 - dummy)) ~ dummy + x",
    "zero_slope": "I(y * (x < 1)) ~ np.maximum(x - 1, 0) + z",
    "many_levels": "y ~ x + C(many) + b",
    "many_levels_alone": "y ~ 0 + C(many)",
}


def data():
    rng = np.random.default_rng(5)
    n = 900
    frame = pd.DataFrame({"x": rng.normal(size=n), "z": rng.uniform(1, 3, n)})
    frame["w"], frame["k"] = rng.uniform(0.5, 2, n), rng.integers(1, 5, n)
    frame["a"], frame["b"] = rng.choice(["west", "east", "north"], n), rng.choice(["u", "v"], n)
    frame["many"], frame["dummy"] = rng.permutation(n) % 50, rng.integers(0, 2, n)
    frame["t"] = pd.Timestamp("2021-03-01") + pd.to_timedelta(rng.integers(0, 72, n), unit="h")
    frame["day"] = rng.choice(["2021-01-15", "2021-05-01", "2021-08-09"], n)
    frame["y"] = rng.gamma(2, np.exp(0.3 * frame.x)) * (rng.random(n) < 0.7)
    frame["gap"] = frame.y * ((frame.a != "east") | (frame.b != "u"))
    return frame


def cases():
    """By name: a function that makes the fit, and its covariates."""
    d = data()
    matrix = np.column_stack([d.x, d.dummy, d.k == 2, 2 * d.x])
    csr, table = sparse.csr_array(matrix[:, :3]), d[["a", "x", "b"]]

    def formula(text, **options):
        return lambda: tw.GLM.from_formula(text, d, context=CONTEXT).fit(1.5, **options), d

    return {name: formula(text) for name, text in FORMULAS.items()} | {
        "many_levels_robust": formula("y ~ x + C(many)", cov="robust"),
        "ridge": formula("gap ~ a * b + x", ridge=0.1),
        "matrix": (lambda: tw.GLM(matrix, d.y).fit(1.2, cov="ml"), matrix),
        "sparse": (lambda: tw.GLM(csr, d.y, link="sqrt").fit(1.7), csr),
        "normal": (lambda: tw.GLM(table, d.y, link="identity", intercept=False).fit(0), table),
        "quasi_poisson": (lambda: tw.GLM(table, d.y).fit(1), table),
        "rounded": (lambda: tw.GLM(table, d.y.round()).profile(resolution=1).fit, table),
    }


def answers(fit, X):
    X = X[:12]
    low, high = fit.predict_interval(X)
    found = {"coef": fit.coef, "se": fit.coef_se, "mean": fit.predict(X), "low": low, "high": high}
    found |= {"zero": fit.predict_zero(X), "wald": fit.term_tests()["statistic"]}
    return {name: np.asarray(value).tolist() for name, value in found.items()}


if __name__ == "__main__":
    warnings.simplefilter("ignore", tw.TweedieWarning)
    folder, recorded = Path(sys.argv[1]), {}
    for name, (make, X) in cases().items():
        fit = make()
        fit.save(folder / f"{name}.json")
        recorded[name] = answers(fit, X) | {"names": fit.names}
    (folder / "answers.json").write_text(json.dumps(recorded))
