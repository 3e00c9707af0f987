"""Nanoseconds a row for each public function and kind of input, over sizes, to show any cliff.

python benchmarks/sizes.py
"""

import functools
import time
import warnings

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl

import cytweedie as tw

SIZES = [1, 100, 10_000, 10_000_000]
LONGEST = 1.5  # seconds; a call that would take longer is timed on fewer rows
KINDS = {
    "numpy": lambda values: values,
    "float32": np.float32,
    "strided": lambda values: np.repeat(values, 2)[::2],
    "pandas": pd.Series,
    "polars": pl.Series,
    "dask": lambda values: da.from_array(values, chunks=1_000_000, name=False),
}
TABLES = {
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
    "dask": lambda data: dd.from_pandas(pd.DataFrame(data), chunksize=1_000_000).persist(),
}
OF_ROWS = ["logpdf", "loglik", "loglik_derivatives", "saddlepoint_error", "cdf", "logsf"]
FUNCTIONS = {name: getattr(tw, name) for name in OF_ROWS} | {
    "deviance": lambda y, mu, phi, p: tw.deviance(y, mu, p),
    "ppf": lambda y, mu, phi, p: tw.ppf(0.9, mu, phi, p),
    "rvs": lambda y, mu, phi, p: tw.rvs(mu, phi, p, rng=0),
    "quantile_residuals": functools.partial(tw.quantile_residuals, rng=0),
}


@functools.cache
def rows(n):
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=n), rng.integers(4, size=n)
    mu = np.exp(0.7 + 0.4 * x + 0.1 * g)
    return {"x": x, "g": g, "mu": mu, "y": tw.rvs(mu, 1.3, 1.37, rng=rng)}


def seconds(call):
    times = []
    while sum(times) < 0.05 or len(times) < 2:
        start = time.perf_counter()
        result = call()
        if dask.is_dask_collection(result):
            result.compute()
        times.append(time.perf_counter() - start)
    return min(times)


def show(label, prepare, sizes=SIZES):
    cells, pace = [], 0.0
    for n in sizes:
        n = min(n, 1_000_000) if pace * n > LONGEST else n
        pace = seconds(prepare(n)) / n
        cells.append(f"{pace * 1e9:14,.1f}")
    print(f"{label:36}" + " " * 14 * (len(SIZES) - len(sizes)) + "".join(cells), flush=True)


def on_vectors(function, kind, n):
    return functools.partial(function, kind(rows(n)["y"]), kind(rows(n)["mu"]), 1.3, 1.37)


def on_table(work, table, n):
    data = table(rows(n))
    fit = tw.GLM.from_formula("y ~ x + C(g)", rows(10_000)).fit(1.37)
    return lambda: work(data, fit)


MODELS = {
    "fit": lambda data, _: tw.GLM(data[["x", "g", "y"]], "y").fit(1.37),
    "formula profile": lambda data, _: tw.GLM.from_formula("y ~ x + C(g)", data).profile(),
    "profile_power": lambda data, _: tw.profile_power(data["y"], data["mu"]),
    "predict": lambda data, fit: fit.predict(data),
    "residuals": lambda data, fit: fit.residuals(data),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", tw.TweedieWarning)
    print(" " * 36 + "".join(f"{n:14,}" for n in SIZES))
    for name, function in FUNCTIONS.items():
        for label, kind in KINDS.items():
            show(f"{name}, {label}", functools.partial(on_vectors, function, kind))
    for name, work in MODELS.items():
        for label, table in TABLES.items():
            show(f"{name}, {label}", functools.partial(on_table, work, table), SIZES[1:])
