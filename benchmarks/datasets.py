"""Regression problems as data frames with categorical columns."""

import functools
from dataclasses import dataclass

import numpy as np
import pandas as pd
from support import SHARED

import cytweedie as tw

ROWS = {"fineroot": 511, "datacar": 67_856, "fremtpl2": 678_013}


@dataclass(frozen=True)
class Problem:
    frame: pd.DataFrame
    y: np.ndarray
    weights: np.ndarray | None = None

    @property
    def nbytes(self):
        arrays = [values for values in (self.y, self.weights) if values is not None]
        return self.frame.memory_usage().sum() + sum(values.nbytes for values in arrays)


def _fineroot():
    data = pd.read_csv(SHARED / "data" / "fineroot.csv")
    # One level for each cell is the model Zone * Stock, in a form that every package takes.
    frame = pd.DataFrame({"cell": data["Zone"] + data["Stock"]}, dtype="category")
    return Problem(frame, data["RLD"].to_numpy())


def _rates(data, amount, exposure, categorical):
    frame = data.drop(columns=[amount, exposure]).astype(float, errors="ignore")
    frame = frame.astype(dict.fromkeys(categorical, "category"))
    return Problem(frame, (data[amount] / data[exposure]).to_numpy(), data[exposure].to_numpy())


def _datacar():
    data = pd.read_csv(SHARED / "data" / "datacar.csv.gz")
    categorical = ["veh_body", "veh_age", "gender", "area", "agecat"]
    return _rates(data, "claimcst0", "exposure", categorical)


def _fremtpl2():
    data = pd.read_csv(SHARED / "data" / "fremtpl2.csv.gz")
    data["Density"] = np.log(data["Density"])
    return _rates(data, "ClaimAmount", "Exposure", ["Area", "VehBrand", "VehGas", "Region"])


@functools.cache
def real(name):
    return {"fineroot": _fineroot, "datacar": _datacar, "fremtpl2": _fremtpl2}[name]()


def enlarged(name, rows):
    """A real problem repeated up to `rows`, with a jitter so that no rows can be merged."""
    problem = real(name)
    index = np.resize(np.arange(len(problem.y)), rows)
    frame = problem.frame.iloc[index].reset_index(drop=True)
    if rows > len(problem.y):
        column = frame.select_dtypes(float).columns[0]
        frame[column] += np.random.default_rng(0).normal(0, 1e-3, rows)
    return Problem(frame, problem.y[index], problem.weights[index])


def wide(rows, columns=200):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x")
    return Problem(frame, tw.rvs(np.exp(0.05 * frame.sum(axis=1)), 2, 1.5, rng=rng))


def postcodes(rows, levels=5000):
    rng = np.random.default_rng(0)
    codes, x = rng.integers(levels, size=rows), rng.normal(size=rows)
    frame = pd.DataFrame({"postcode": pd.Categorical(codes), "x": x})
    return Problem(frame, tw.rvs(np.exp(0.5 * np.sin(codes) + 0.2 * x), 4, 1.5, rng=rng))


def crossed(rows, levels=(4000, 2000)):
    rng = np.random.default_rng(0)
    shop, product = (rng.integers(n, size=rows) for n in levels)
    frame = pd.DataFrame({"shop": shop, "product": product}, dtype="category")
    mu = np.exp(0.5 * np.sin(shop) + 0.5 * np.cos(product))
    return Problem(frame, tw.rvs(mu, 4, 1.5, rng=rng))


def simulated(seed, rows):
    """Four numeric columns and an intercept, at p = 1.5."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 4)), columns=list("abcd"))
    mu = np.exp(0.5 + frame.to_numpy() @ [0.4, -0.3, 0.2, 0.0])
    return Problem(frame, tw.rvs(mu, 1.5, 1.5, rng=rng))
