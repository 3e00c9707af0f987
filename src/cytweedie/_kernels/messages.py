"""What Python asks of the compiled pass over a model's rows, and what it gets back."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


class Request(NamedTuple):
    """One question for a pass over the rows. requests.pxd lists the kinds."""

    kind: int
    p: float
    size: int  # of the answer
    coefficients: Floats | None = None  # one for each raw column
    origin: float = 0.0  # log phi, or a histogram's first point
    step: float = 0.0  # between a histogram's points
    dispersion: Floats | None = None  # raw coefficients of log phi, where it varies
    normaliser: int = 0  # the kind that goes with those
    covariance: Floats | None = None  # for leverages


class DesignSums(NamedTuple):
    """The answer to a request about the design, at phi = 1."""

    half_deviance: float
    deviance_slope: float  # the first derivative of that half in p
    deviance_curvature: float  # and the second
    pearson: float
    working_weight: float  # the sum of the W in X'WX
    fitted: float  # for EXPECTED, the weighted sum of the means
    products: Floats  # X'WX and the scores, as `ActiveColumns` reads them


class Leverages(NamedTuple):
    """The derivatives of log det(X'WX + S) through the rows' weights W."""

    total: float  # in log W, which is the sum of the rows' leverages
    by_p: float
    by_coefficients: Floats  # raw ones
    by_dispersion: Floats  # in minus the raw coefficients of log phi, where it varies


class Jet(NamedTuple):
    """Part of a log-likelihood, with its derivatives in s = log phi and in p."""

    value: float
    s: float
    p: float
    ss: float
    sp: float
    pp: float
