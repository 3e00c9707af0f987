"""From a maximum of the likelihood to a `Fit`."""

from __future__ import annotations

import math

import numpy as np

from cytweedie._kernels.requests import Sum
from cytweedie.data.chunk import Chunk, Floats
from cytweedie.distribution.density import loglik
from cytweedie.errors import ConvergenceError, NotEstimableError
from cytweedie.results.fit import Fit
from cytweedie.solver.problem import Problem
from cytweedie.solver.solve import EXACT_FIT, ProfilePoint
from cytweedie.solver.sums import LinearPredictor

COVARIANCES = ("pearson", "ml", "robust")


def build_fit(
    problem: Problem,
    point: ProfilePoint,
    method: str,
    cov: str = "pearson",
    ridge: float = 0.0,
    p_estimated: bool = False,
    resolution: float = 0.0,
    rounded_totals: bool = False,
    corrections: tuple[str, ...] = (),
) -> Fit:
    """One more pass at the maximum, for the deviance and the covariance."""
    linear, active, summary, p = problem.linear, problem.active, problem.summary, point.p
    raw = active.to_raw(point.beta)
    kinds = [Sum.EXPECTED, Sum.SQUARED_SCORE][: 1 + (cov == "robust")]
    if cov == "robust":
        kinds.append(Sum.OBSERVED)
    sums, *robust = linear.add_up(problem.rows, [linear.request(kind, p, raw) for kind in kinds])
    deviance, pearson = 2 * sums.half_deviance, sums.pearson
    if p <= 1 and not deviance > 1e-25 * summary.total_weight * max(
        summary.y.high, -summary.y.low
    ) ** (2 - p):
        raise NotEstimableError(EXACT_FIT)

    information = active.matrix((robust[1] if robust else sums).products)
    if problem.penalty is not None:
        information = problem.penalty.added_to(information)
    covariance = information.inverse()
    if covariance is None:
        raise ConvergenceError(f"at p = {p!r} the information is singular to working precision")
    n_coef = float(len(point.beta))
    if problem.penalty is not None:
        n_coef -= float(covariance.diagonal() @ problem.penalty.diagonal)
    pearson_phi = pearson / (summary.count - n_coef)

    phi, value = math.exp(point.log_phi), point.loglik
    if p <= 1:
        phi = pearson_phi if p == 1 else deviance / summary.count
        value = problem.rows.reduce(_closed_loglik, linear, raw, 1.0 if p == 1 else phi, p)
        value = value if math.isfinite(value) else math.nan
    elif problem.penalty is not None:
        value = problem.rows.reduce(_closed_loglik, linear, raw, phi, p, method)
    if robust:
        covariance = covariance @ active.matrix(robust[0].products).times(covariance)
    else:
        covariance *= pearson_phi if cov == "pearson" else phi
    return Fit(
        p=p,
        phi=phi,
        pearson_phi=pearson_phi,
        loglik=value,
        deviance=deviance,
        n_rows=summary.count,
        n_left_out=summary.left_out,
        df_model=n_coef,
        method=method,
        cov_type=cov,
        ridge=ridge,
        p_estimated=p_estimated,
        resolution=resolution,
        rounded_totals=rounded_totals,
        _coefficients=problem.coefficients,
        _beta=point.beta,
        _covariance=covariance,
        corrections=corrections,
    )


def _closed_loglik(
    chunk: Chunk, linear: LinearPredictor, raw: Floats, phi: float, p: float, method: str = "exact"
) -> float:
    y, mu, weights = chunk.y, linear.means(chunk, raw), chunk.weights
    if p == 1 and weights is not None:
        # A rate times its exposure is a count only as nearly as the rate was written down.
        counts = y * weights
        y = np.where(np.isclose(counts, counts.round(), rtol=1e-7, atol=0), counts.round(), counts)
        mu, weights = mu * weights, None
    options = {"weights": weights, "frequencies": chunk.frequencies, "method": method}
    return loglik(y, mu, phi, p, **options)  # type: ignore[arg-type]
