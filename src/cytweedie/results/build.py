"""From a maximum of the likelihood to a `Fit`."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from cytweedie._kernels.requests import Sum
from cytweedie.data.chunk import Chunk, Floats
from cytweedie.distribution.density import loglik
from cytweedie.distribution.recording import Recording
from cytweedie.errors import ConvergenceError, NotEstimableError
from cytweedie.results.covariance import Covariance
from cytweedie.results.fit import Fit
from cytweedie.results.zero_means import ZeroGroups
from cytweedie.solver.identify import RemainingRows
from cytweedie.solver.problem import Problem
from cytweedie.solver.solve import ProfilePoint
from cytweedie.solver.sums import DataSummary, LinearPredictor
from cytweedie.solver.trial import EXACT_FIT

COVARIANCES = ("pearson", "ml", "robust")
SANDWICHES = {"robust": (Sum.SQUARED_SCORE, Sum.OBSERVED), "cluster": (Sum.OBSERVED,)}
# Shares of a deviance's natural size. Residuals below the first are rounding error, and no
# response that can be zero is as precise as the second, a millionth of its mean.
ROUNDING, IMPLAUSIBLE = 1e-25, 1e-12
FEWEST_ZEROS = 10  # a variance from fewer rows has a standard error of about half itself


def build_fit(
    problem: Problem,
    point: ProfilePoint,
    method: str,
    recording: Recording,
    cov: str,
    corrections: tuple[str, ...],
    ridge: float = 0.0,
    p_estimated: bool = False,
) -> Fit:
    """One more pass at the maximum, for the deviance and the covariance."""
    linear, active, summary, p = problem.linear, problem.active, problem.summary, point.p
    design, raw, penalty = problem.design, active.to_raw(point.beta), problem.penalty
    cov = "cluster" if design.n_clusters else cov
    kinds = [Sum.EXPECTED, *SANDWICHES.get(cov, ())]
    answers = linear.add_up(problem.rows, [linear.request(kind, p, raw) for kind in kinds])
    sums, deviance = answers[0], 2 * answers[0].half_deviance
    products = {kind: active.matrix(x.products) for kind, x in zip(kinds, answers, strict=True)}
    expected = products[Sum.EXPECTED]
    information = products.get(Sum.OBSERVED, expected)
    if penalty is not None:
        information = penalty.added_to(information)
    factor = information.factor()
    _require_variation(summary, deviance, p, 0 if penalty else len(point.beta))
    if factor is None:
        raise ConvergenceError(f"at p = {p!r} the information is singular to working precision")
    problem.require_precision(factor.least_remainder(information), p)
    if design.penalties or design.dispersion or design.n_clusters:
        from cytweedie.results import richer

    inverse, edf = Covariance.inverse_of(factor), np.ones(len(point.beta))
    if design.penalties:  # by the expected information, so that AIC does not depend on `cov`
        edf = richer.freedoms(problem, expected)
    elif penalty is not None:
        shifts = penalty.to_user
        variances = inverse.diagonal() if shifts is None else inverse.variances(shifts)
        edf -= variances * penalty.diagonal
    df_model = float(edf.sum())
    pearson_phi = statistic = sums.pearson / (summary.count - df_model)

    phi, value = math.exp(point.log_phi), point.loglik
    if p <= 1:
        phi = pearson_phi if p == 1 else deviance / summary.count
        value = problem.rows.reduce(_closed_loglik, linear, raw, 1.0 if p == 1 else phi, p)
        value = value if math.isfinite(value) else math.nan
    # The penalty is on the scale of this phi, which for rounded values is not the law's.
    working = math.exp(point.working_log_phi) if point.components else phi
    if design.penalties:
        pearson_phi = richer.pearson_phi(problem, sums.pearson, df_model, working)

    scale, squares = pearson_phi if cov == "pearson" else working, products.get(Sum.SQUARED_SCORE)
    if cov == "cluster":
        edf = edf if design.penalties else np.ones(len(edf))  # a ridge's do not count here
        covariance = richer.cluster_covariance(problem, factor, expected, raw, p, working, edf)
    elif design.penalties:
        # The squared scores fall short wherever Pearson's statistic does.
        meat = squares.scaled(pearson_phi / statistic) if squares else expected.scaled(scale)
        covariance = richer.with_prior(problem, factor, meat, working)
    else:
        covariance = inverse.sandwich(squares) if squares else inverse.scaled(scale)

    zero_groups, dispersion, fitted, every_row = None, None, sums.fitted, summary.every_row
    if design.dispersion:
        dispersion = richer.fitted_dispersion(problem, point, cov, method, recording)
        as_given = replace(problem, rows=richer.with_prior_weights(problem, point))
        fitted = as_given.expected_sums(p, point.beta).fitted
    balance = fitted / summary.y.total if summary.y.total else math.nan
    if isinstance(problem.rows, RemainingRows):
        zero_groups = ZeroGroups.of(problem.rows.whole, problem.coefficients, raw, p)
        every_row = problem.rows.every_row
    return Fit(
        p=p,
        phi=phi,
        pearson_phi=pearson_phi,
        loglik=value,
        deviance=deviance,
        n_rows=summary.count,
        n_left_out=summary.left_out,
        df_model=df_model,
        method=method,
        cov_type=cov,
        ridge=ridge,
        p_estimated=p_estimated,
        recording=recording,
        corrections=corrections,
        balance=balance if math.isfinite(balance) else math.nan,
        _exposures=linear.layout.exposures(every_row),
        _coefficients=problem.coefficients,
        _beta=point.beta,
        _covariance=covariance,
        _zero_groups=zero_groups,
        _terms=richer.term_estimates(problem, edf, working) if design.penalties else (),
        dispersion=dispersion,
    )


def _require_variation(summary: DataSummary, deviance: float, p: float, rank: int) -> None:
    """Refuse a fit that passes through its positive responses and gives the zeros no weight."""
    largest = max(summary.y.high, -summary.y.low)
    if p <= 1 and not deviance > ROUNDING * summary.total_weight * largest ** (2 - p):
        raise NotEstimableError(EXACT_FIT)
    if p < 1 or summary.positive == summary.count:
        return
    # A zero of typical weight, whose mean is a typical response, has 2 / (2 - p) times this.
    typical = math.exp(
        (summary.log_weight.total + (2 - p) * summary.log_y.total) / summary.positive
    )
    least = IMPLAUSIBLE
    if summary.positive <= rank:
        # The fit can pass through every positive response, so all that is known of phi is in the
        # zeros. If a slope has emptied nine tenths of them, then enough must be left.
        zeros = min(FEWEST_ZEROS, (summary.count - summary.positive) / 10)
        least = max(1, zeros * 2 / (2 - p)) if p > 1 and rank > 1 else 1
    if deviance < least * typical:
        raise NotEstimableError(
            f"the fit all but passes through the {summary.positive:g} positive responses and gives "
            "the zeros means of nearly 0, so nothing is left; simplify the model, or use a ridge"
        )


def _closed_loglik(
    chunk: Chunk, linear: LinearPredictor, raw: Floats, phi: float, p: float
) -> float:
    y, mu, weights = chunk.y, linear.means(chunk, raw), chunk.weights
    if p == 1 and weights is not None:
        # A rate times its exposure is a count only as nearly as the rate was written down:
        # to seven digits, in single precision.
        counts = y * weights
        y = np.where(np.isclose(counts, counts.round(), rtol=1e-7, atol=0), counts.round(), counts)
        mu, weights = mu * weights, None
    return loglik(y, mu, phi, p, weights=weights, frequencies=chunk.frequencies)
