"""A design with its rows: what may be asked of them, and the fit at one power."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from cytweedie._kernels.broadcast import METHODS
from cytweedie._kernels.interface import Sum
from cytweedie.distribution.density import loglik
from cytweedie.distribution.tails import isf
from cytweedie.errors import ConvergenceError, warn
from cytweedie.regression import links
from cytweedie.regression.chunk import Chunk, Floats
from cytweedie.regression.design import Design
from cytweedie.regression.fit import Fit
from cytweedie.regression.optimise import EXACT_FIT, Point, Start, optimise
from cytweedie.regression.problem import Problem
from cytweedie.regression.restarts import SEVERAL_MAXIMA, rival_maxima
from cytweedie.regression.rows import Rows
from cytweedie.regression.sums import Basis, Request
from cytweedie.regression.warm import starts_from_sample

COVARIANCES = ("pearson", "ml", "robust")


def check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}, not {value!r}")


def check_method(method: str) -> None:
    check_choice("method", method, tuple(METHODS))


class Model:
    def __init__(self, design: Design, rows: Rows, link: float) -> None:
        self.design = design
        self.rows = rows
        self.link = link

    @cached_property
    def whole(self) -> Problem:
        return Problem.survey(self.design, self.rows, self.link)

    @cached_property
    def _identified(self) -> Problem:
        return self.whole.centred().without_aliased()

    @cached_property
    def _finite(self) -> Problem:
        return self._identified.without_separated()

    def problem(self, p: float, ridge: float = 0.0) -> Problem:
        """The problem that has a unique, finite solution at this power."""
        census, response = self.whole.census, self.design.response
        if math.isnan(p):
            raise ValueError("p is nan")
        if not 0 <= ridge < math.inf:
            raise ValueError(f"ridge is {ridge!r}: it must be finite and not negative")
        if census.negative_y and p > 0:
            raise ValueError(census.negative_y)
        if census.y.high <= 0 and not (p == 0 and self.link == 1):
            raise ValueError(
                f"phi and p cannot be estimated: every value of {response} is zero"
                + (" or negative" if census.y.low < 0 else "")
            )
        if p >= 2 and census.positive < census.count:
            raise ValueError(
                f"{response} is zero in {census.count - census.positive:.0f} rows, "
                f"which is impossible at p = {p!r}; zeros need p below 2"
            )
        if ridge:
            return self.whole.with_ridge(ridge)
        has_either_sign = census.y.low < 0 or (p == 0 and self.link == 1)
        return self._identified if has_either_sign else self._finite

    def estimable(self, p: float, ridge: float = 0.0) -> Problem:
        """The same, if it leaves any variation from which to estimate phi."""
        problem = self.problem(p, ridge)
        census, rank = problem.census, len(problem.selection.raw)
        if census.y.low == census.y.high and census.offset.low == census.offset.high:
            raise ValueError(
                f"phi and p cannot be estimated: the values of {self.design.response} "
                "are all equal" + (" where the mean is not zero" if self._lost(problem) else "")
            )
        if min(census.stored, census.count) <= rank and not ridge:
            raise ValueError(
                f"phi and p cannot be estimated: there are as many coefficients as rows ({rank})"
                + (" whose mean is not zero" if self._lost(problem) else "")
                + (", counted by their frequencies" if census.count < census.stored else "")
            )
        return problem

    @staticmethod
    def _lost(problem: Problem) -> bool:
        return bool(problem.coefficients.directions)

    def fit(self, p: float, method: str, cov: str, ridge: float) -> Fit:
        check_method(method)
        check_choice("cov", cov, COVARIANCES)
        isf(1.0, 1.0, 1.0, p)  # refuses a power that has no distribution
        problem = self.estimable(p, ridge)
        return conclude(problem, solve(problem, p, method if p > 1 else None), method, cov, ridge)


def solve(problem: Problem, p: float, method: str | None) -> Point:
    starts = [Start(p)] if problem.rows.in_memory else starts_from_sample(problem, [p], method)
    (point,) = optimise(problem, starts, method)
    if point.failure:
        raise ConvergenceError(f"the fit at p = {p!r} did not converge: {point.failure}")
    rivals = rival_maxima(problem, [point], method) if method else []
    if rivals:
        warn([SEVERAL_MAXIMA])
    return max([point, *rivals], key=lambda maximum: maximum.loglik)


def conclude(
    problem: Problem,
    point: Point,
    method: str,
    cov: str = "pearson",
    ridge: float = 0.0,
    p_estimated: bool = False,
    resolution: float = 0.0,
    rounded_totals: bool = False,
) -> Fit:
    """One more pass at the maximum, for the deviance and the covariance."""
    basis, selection, census, p = problem.basis, problem.selection, problem.census, point.p
    raw = selection.spread(point.beta)
    kinds = [Sum.EXPECTED, Sum.SQUARED_SCORE][: 1 + (cov == "robust")]
    requests: list[Request] = [(kind, p, basis.layout.size, raw, 0.0, 0.0) for kind in kinds]
    if cov == "robust":
        requests.append((Sum.OBSERVED, *requests[0][1:]))
    sums, *robust = basis.add_up(problem.rows, requests)
    deviance, pearson = 2 * float(sums[0]), float(sums[3])
    if p <= 1 and not deviance > 1e-25 * census.mass * max(census.y.high, -census.y.low) ** (2 - p):
        raise ValueError(EXACT_FIT)

    information = selection.matrix(robust[1] if robust else sums)
    if problem.penalty is not None:
        information = information.plus_diagonal(problem.penalty)
    covariance = information.inverse()
    if covariance is None:
        raise ConvergenceError(f"at p = {p!r} the information is singular to working precision")
    n_coef = float(len(point.beta))
    if problem.penalty is not None:
        n_coef -= float(covariance.diagonal() @ problem.penalty)
    pearson_phi = pearson / (census.count - n_coef)

    phi, value = math.exp(point.log_phi), point.loglik
    if p <= 1:
        phi = pearson_phi if p == 1 else deviance / census.count
        value = problem.rows.reduce(_closed_loglik, basis, raw, 1.0 if p == 1 else phi, p)
        value = value if math.isfinite(value) else math.nan
    elif problem.penalty is not None:
        value = problem.rows.reduce(_closed_loglik, basis, raw, phi, p, method)
    if robust:
        covariance = covariance @ selection.matrix(robust[0]).times(covariance)
    else:
        covariance *= pearson_phi if cov == "pearson" else phi
    return Fit(
        p=p,
        phi=phi,
        pearson_phi=pearson_phi,
        loglik=value,
        deviance=deviance,
        n_rows=census.count,
        n_left_out=census.left_out,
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
    )


def chunk_means(chunk: Chunk, basis: Basis, raw: Floats) -> Floats:
    return links.mean(basis.predictor(chunk.columns, chunk.offset, raw), basis.link)


def _closed_loglik(
    chunk: Chunk, basis: Basis, raw: Floats, phi: float, p: float, method: str = "exact"
) -> float:
    y, mu, weights = chunk.y, chunk_means(chunk, basis, raw), chunk.weights
    if p == 1 and weights is not None:
        # A rate times its exposure is a count only as nearly as the rate was written down.
        counts = y * weights
        y = np.where(np.isclose(counts, counts.round(), rtol=1e-7, atol=0), counts.round(), counts)
        mu, weights = mu * weights, None
    options = {"weights": weights, "frequencies": chunk.frequencies, "method": method}
    return loglik(y, mu, phi, p, **options)  # type: ignore[arg-type]
