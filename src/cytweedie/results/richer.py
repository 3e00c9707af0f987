"""What `build_fit` and the score tests need for penalised terms, a dispersion model or clusters.

Their problems are settled: the rows' weights and the penalty are for one phi, the rows' geometric
mean, so that the penalty is phi times the precision of the coefficients' prior.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from cytweedie.data.chunk import Chunk, Columns, Floats, Rows
from cytweedie.distribution.recording import Recording
from cytweedie.errors import ConvergenceError
from cytweedie.results.clusters import (
    ClusterScores,
    clustered,
    mean_scores,
    mean_weights,
    nested_levels,
    shortfall,
)
from cytweedie.results.covariance import Covariance, for_rows, small_sample_factor
from cytweedie.results.dispersion import Dispersion
from cytweedie.results.tables import TermEstimate
from cytweedie.solver.arrowhead import ArrowheadFactor, ArrowheadMatrix
from cytweedie.solver.log_phi import reweighted
from cytweedie.solver.problem import Problem
from cytweedie.solver.solve import ProfilePoint
from cytweedie.solver.sums import LinearPredictor, counted, row_logliks, slices

STEP = 1e-4  # of a central difference in log phi, which then errs by about 1e-8
# Penalised degrees of freedom for each positive row. In simulations Pearson's phi fell short by
# about this share.
ABSORBED = 0.05
NO_FREEDOM = 1e-5  # ten times what the solver leaves a term whose penalty is infinite


def prior_penalty(problem: Problem) -> Floats:
    """That of the smooths and random intercepts. A ridge is not taken for a prior."""
    if problem.penalty is None or not problem.design.penalties:
        return np.zeros(len(problem.active.raw))
    return problem.penalty.diagonal


def _factor(information: ArrowheadMatrix) -> ArrowheadFactor:
    if (factor := information.factor()) is None:
        raise ConvergenceError("the information is singular to working precision")
    return factor


def freedoms(problem: Problem, information: ArrowheadMatrix) -> Floats:
    """Each coefficient's effective degrees of freedom, from the unpenalised information."""
    penalty = prior_penalty(problem)
    factor = _factor(information.plus_diagonal(penalty))
    return np.clip(1 - factor.inverse_entries().diagonal() * penalty, 0, 1)


def pearson_phi(problem: Problem, statistic: float, edf: float, phi: float) -> float:
    """Thin random levels follow their own large responses, which can halve the statistic.

    So with those it may not fall below the likelihood's `phi`.
    """
    absorbed = (edf - problem.n_unpenalised) / problem.summary.positive
    is_thin = problem.has_random_levels and absorbed > ABSORBED
    return max(statistic / (problem.summary.count - edf), phi * is_thin)


def term_estimates(problem: Problem, edf: Floats, phi: float) -> tuple[TermEstimate, ...]:
    design, estimates = problem.design, []
    by_name = np.zeros((2, len(design.names)))
    by_name[:, problem.active.positions] = edf, prior_penalty(problem)
    for term in design.penalties:
        own, penalty = by_name[:, term.positions]
        varies = term.is_random and own.sum() > NO_FREEDOM
        estimates.append(TermEstimate(float(own.sum()), phi / float(penalty[0]) if varies else 0.0))
    return tuple(estimates)


def with_prior(
    problem: Problem, information: ArrowheadFactor, meat: ArrowheadMatrix, phi: float
) -> Covariance:
    """The sandwich of the scores' covariance, `meat`, and the prior's.

    If the meat is phi times the information, this is the posterior covariance (Wood 2017, 6.10).
    Otherwise only the data's share changes, so a level with few rows keeps the term's variance.
    """
    meat = meat.plus_diagonal(phi * prior_penalty(problem))
    return Covariance.inverse_of(information).sandwich(meat)


def cluster_covariance(
    problem: Problem,
    information: ArrowheadFactor,
    expected: ArrowheadMatrix,
    raw: Floats,
    p: float,
    phi: float,
    edf: Floats | None,
) -> Covariance:
    """With the small-sample factor if `edf` is given. `expected` has no penalty in it."""
    n_clusters = problem.design.n_clusters
    scores = problem.rows.reduce(mean_scores, problem.linear, raw, p, n_clusters)
    nested, sums = nested_levels(problem, scores), scores.sums[:, problem.active.raw]
    raised = 1.0
    if edf is not None:
        raised = for_rows(problem.summary.count, edf[~nested].sum())
        sums *= math.sqrt(small_sample_factor(scores.n_clusters, raised))
    if problem.penalty is not None:
        expected = problem.penalty.added_to(expected)
    weigh = partial(mean_weights, problem.linear, raw, p)
    columns = (weigh, problem.linear, problem.active, _factor(expected))
    return replace(
        clustered(information, sums, prior_penalty(problem), nested, phi),
        shortfall=shortfall(problem.rows, *columns, scores, nested, raised),
    )


def with_prior_weights(problem: Problem, point: ProfilePoint) -> Rows:
    """A settled problem's rows, as they were given."""
    assert problem.dispersion is not None
    assert point.components is not None
    raw = problem.dispersion.active.to_raw(point.components.working_gamma)
    return problem.rows.map(reweighted, problem.dispersion.linear, -raw, -point.working_log_phi)


def fitted_dispersion(
    problem: Problem, point: ProfilePoint, cov: str, method: str, recording: Recording
) -> Dispersion | None:
    """The means are orthogonal to log phi in expectation, so its sandwich can leave them out."""
    own, components = problem.dispersion, point.components
    if own is None or components is None:
        return None
    bread = components.covariance
    fitted = Dispersion(own.coefficients, components.dispersion, Covariance.of_dense(bread))
    if cov not in ("robust", "cluster"):
        return fitted
    n_clusters, raw = problem.design.n_clusters, own.active.raw
    rows = with_prior_weights(problem, point)
    means = (problem.linear, problem.active.to_raw(point.beta))
    law = (point.p, problem.density(method), recording)
    meat = rows.reduce(_dispersion_scores, fitted, *means, n_clusters, law)
    missed = None
    if n_clusters:
        raised, linear = for_rows(problem.summary.count, len(raw)), own.linear
        sums = own.expected_sums(1.5, np.zeros(len(raw)))
        columns = (_equal_weights, linear, own.active, _factor(own.active.matrix(sums.products)))
        missed = shortfall(rows, *columns, meat, np.zeros(len(raw), bool), raised)
        meat = small_sample_factor(meat.n_clusters, raised) * (meat.sums.T @ meat.sums)
    robust = bread @ sparse.csr_array(meat)[raw][:, raw].toarray() @ bread
    return replace(fitted, _covariance=replace(Covariance.of_dense(robust), shortfall=missed))


def _equal_weights(chunk: Chunk) -> tuple[Columns, Floats]:
    """A row's information on log phi is about a half, or less if it is mostly zero."""
    assert chunk.dispersion is not None
    return chunk.dispersion, np.ones(len(chunk.y))


def _dispersion_scores(
    chunk: Chunk,
    dispersion: Dispersion,
    mean: LinearPredictor,
    raw: Floats,
    n_clusters: int,
    law: tuple[float, str, Recording],
) -> ClusterScores | sparse.csr_array:
    """By cluster; or, if there are none, the sum of the rows' outer products."""
    assert chunk.dispersion is not None
    linear, phi = dispersion._coefficients.linear, dispersion._phi(chunk.dispersion)
    mu = mean.means(chunk, raw)
    lower, upper = (row_logliks(chunk, mu, phi * math.exp(side), *law) for side in (-STEP, STEP))
    scores = (upper - lower) / (2 * STEP)
    if n_clusters:
        return ClusterScores.of(chunk, chunk.dispersion, linear, scores, n_clusters)
    squares = counted(scores**2, chunk)
    total = sparse.csr_array((linear.layout.n_raw, linear.layout.n_raw))
    for part in slices(Chunk(chunk.dispersion, squares)):
        Z = linear.matrix(part.columns)
        total += Z.T @ sparse.diags_array(part.y) @ Z
    return total
