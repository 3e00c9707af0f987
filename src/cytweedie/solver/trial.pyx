"""The fit at one power: Newton's method for the coefficients, and for phi in the same passes.

A profile takes dozens of such steps, each of which on a small sample costs Python more than the
pass does. Hence they are compiled.
"""

cimport numpy as cnp
from libc.math cimport (
    INFINITY, M_PI, NAN, copysign, exp, fabs, floor, isfinite, llround, log, sqrt,
)

from cytweedie._kernels.requests cimport SCALARS, Sum

import numpy as np

from cytweedie._kernels import passes
from cytweedie._kernels.messages import Request
from cytweedie.errors import NotEstimableError

cnp.import_array()

EXACT_FIT = "the means equal the responses, so there is no variation left to describe"


cdef new_request(int kind, double p, Py_ssize_t size, coefficients, double origin, double step):
    return tuple.__new__(Request, (kind, p, size, coefficients, origin, step, None, 0, None))


# Below this power the derivatives of C are dear, so a sketch has only a height, from the scan.
cdef const double LEAST_SLOPED = 1.0625
# That height also stands for the powers up to the next anchors. A spike's variance goes as p - 1,
# and getting it wrong by a factor of 2 costs a row 0.15.
cdef const double BETWEEN_ANCHORS = 0.25

include "mean.pxi"
include "dispersion.pxi"


cdef class Trial:
    """The searches for the coefficients and for phi, advanced together.

    Without a density `method`, only the coefficients are fitted.
    """

    cdef Means mean
    cdef DispersionSearch dispersion
    cdef readonly bint done
    cdef bint ends_at_scan
    cdef double log_determinant

    def __init__(self, Means mean, log_phi, method, double tolerance, adjustment):
        self.mean, self.log_determinant = mean, NAN
        if method is None:
            return
        summary, density = mean.problem.summary, mean.problem.density(method)
        self.dispersion = DispersionSearch(summary, mean.p, log_phi, tolerance, density, adjustment)
        if isinstance(mean, HeldMeans):
            # A step errs by its gain times its share of a spike's spacing, which is p - 1.
            self.dispersion.longest = min(mean.p - 1, 0.2) / 4
            self.ends_at_scan = self.dispersion.wants_histogram and mean.p < LEAST_SLOPED

    def requests(self):
        requests = [] if self.dispersion is None else self.dispersion.requests()
        if not self.mean.done:
            requests.append(self.mean.request())
        return requests

    def update(self, list answers):
        cdef Means mean = self.mean
        if not mean.done:
            mean.update(answers.pop())
        if mean.done and mean.factor is not None:  # which may be large, and is needed no more
            self.log_determinant, mean.factor = mean.factor.log_determinant(), None
        if self.dispersion is None or mean.failure:
            self.done = mean.done
            return
        if mean.is_exact_fit or (mean.done and not mean.deviance > 0):
            raise NotEstimableError(EXACT_FIT)
        cdef double error = max(mean.decrement / fabs(mean.deviance or 1), 1e-300)
        self.dispersion.update(answers, mean.deviance, 0 if mean.done else error)
        self.done = self.dispersion.done or (self.ends_at_scan and self.dispersion.modes)

    def figures(self):
        """The fields of a `ProfilePoint`.

        With psi = (beta, s), the profile has slope l_p and curvature l_pp + l_p,psi psi'.
        """
        cdef Means mean = self.mean
        cdef Mode mode = None
        failure = mean.failure
        if self.dispersion is not None and not (failure or self.ends_at_scan):
            failure, mode = self.dispersion.failure, self.dispersion.best()
            if not failure and fabs(mode.evaluated_at) > LARGEST_LOG_PHI:
                failure = "phi is out of range; rescale y"
        pearson = 0.0 if mean.is_exact_fit else mean.pearson
        fitted = (mean.p, mean.beta, mean.slope, failure, pearson, self.log_determinant, mean.drift)
        if self.ends_at_scan and not failure:
            return (*fitted, self.dispersion.top + BETWEEN_ANCHORS * mean.problem.summary.positive)
        if failure or mode is None:
            return fitted
        cdef Normaliser n = mode.normaliser
        cdef double precision = exp(-mode.evaluated_at), first = mean.deviance_slope * precision
        cdef double by_ss = n.ss - mean.deviance * precision, by_sp = n.sp + first
        cdef double slope = n.p - first + by_sp * mode.step
        cdef double curvature = n.pp - mean.deviance_curvature * precision - by_sp * by_sp / by_ss
        log_phi = mode.evaluated_at + mode.step
        return (*fitted, mode.loglik, slope, curvature, log_phi, -by_sp / by_ss, -by_ss)


def run_trials(list trials, add_up, Py_ssize_t together):
    """Answer the trials' requests by `add_up`, so many trials to a pass, until all are done."""
    cdef list running, asked, requests, answers, group
    cdef Py_ssize_t start
    while True:
        running = [trial for trial in trials if not trial.done][:together]
        if not running:
            return
        asked = [trial.requests() for trial in running]
        requests = [request for group in asked for request in group]
        answers, start = add_up(requests) if requests else [], 0
        for trial, group in zip(running, asked):
            trial.update(answers[start:start + len(group)])
            start += len(group)
