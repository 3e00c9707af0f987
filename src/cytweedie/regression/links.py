"""Power links, each held as its exponent k: mu^k is linear, and k = 0 means log."""

from __future__ import annotations

import math
from numbers import Real

import numpy as np

from cytweedie.regression.chunk import Floats

NAMED = {"log": 0.0, "identity": 1.0, "sqrt": 0.5, "inverse": -1.0}


def exponent(link: str | float) -> float:
    if isinstance(link, str) and link in NAMED:
        return NAMED[link]
    if isinstance(link, Real) and math.isfinite(link):
        return float(link)
    raise ValueError(f"link must be one of {list(NAMED)} or a number k for mu^k, not {link!r}")


def name(k: float) -> str:
    return next((name for name, value in NAMED.items() if value == k), f"mu^{k:g}")


def mean(eta: Floats, k: float) -> Floats:
    """NaN where no mean has this linear predictor, except under the identity link."""
    if k == 1:
        return eta
    with np.errstate(over="ignore", divide="ignore"):
        return np.exp(eta) if k == 0 else np.where(eta < 0, np.nan, np.abs(eta) ** (1 / k))
