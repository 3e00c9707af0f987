"""Upper confidence limits for means that are estimated as 0.

Rows of weights w and means mu are all zero with log-likelihood -sum(w mu^q) / (phi q), where
q = 2 - p. The likelihood-ratio limit is the mean at which that has fallen to -z^2 / 2. The ratios
between the rows' means are held at their estimates, as phi and p are.

Only rows whose means fall together inform each other's limit. They form a *group*, such as an
all-zero cell. A new row that is in no group has no finite limit.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cytweedie.data.chunk import Chunk, Columns, Floats, Rows
from cytweedie.solver.coefficients import CoefficientMap
from cytweedie.solver.identify import depths

# Keys are compared to this many bits, about ten digits: rounding errors are far smaller.
KEY_BITS = 34
# Cells make about one group for each raw column. Far more arise only where a slope makes every
# row a group of its own, and then the lightest are dropped, since a fit holds no rows.
GROUPS_PER_COLUMN = 4


@dataclass(frozen=True)
class ZeroGroups:
    """In order of their keys. A fit saved as version 1 has none."""

    keys: Floats
    exposures: Floats  # the sum of w mu^q, at the coefficients of the remaining rows
    depths: Floats  # the mean, under those weights, of how fast the rows' predictors fall

    @staticmethod
    def of(rows: Rows, coefficients: CoefficientMap, raw: Floats, p: float) -> ZeroGroups:
        keys, exposures, moments = rows.reduce(
            _groups, coefficients, raw, p, combine=lambda *parts: _merged(np.hstack(parts))
        )
        kept = np.sort(np.argsort(-exposures)[: GROUPS_PER_COLUMN * len(raw)])
        kept = kept[(exposures[kept] > 0) & np.isfinite(moments[kept])]
        return ZeroGroups(keys[kept], exposures[kept], moments[kept] / exposures[kept])

    def upper_limits(
        self,
        columns: Columns,
        eta: Floats,
        depth: Floats,
        coefficients: CoefficientMap,
        p: float,
        allowance: float,
    ) -> Floats:
        """For rows of mean 0, with `allowance` = phi z^2 / 2.

        Where a group's rows fall at different rates, their mean rate errs on the wide side, by
        Jensen's inequality.
        """
        keys, limits = _keys(columns, depth, coefficients), np.full(len(eta), np.inf)
        known = np.isin(keys, self.keys)
        group = np.searchsorted(self.keys, keys[known])
        rise = np.log((2 - p) * allowance / self.exposures[group]) / (2 - p)
        base = _log_ratios(eta[known], coefficients)
        with np.errstate(over="ignore"):
            limits[known] = np.exp(base + rise * depth[known] / self.depths[group])
        return limits


def _log_ratios(eta: Floats, coefficients: CoefficientMap) -> Floats:
    """Only the log link fixes the ratios of means near 0. Under others a group shares one mean."""
    return eta if coefficients.linear.link == 0 else np.zeros(len(eta))


def _keys(columns: Columns, depth: Floats, coefficients: CoefficientMap) -> Floats:
    """Equal for rows whose parts outside the span of the remaining rows are proportional."""
    probe = np.sum([separation.probe.vector for separation in coefficients.separations], axis=0)
    fraction, exponent = np.frexp(coefficients.linear.evaluate(columns, None, probe) / depth)
    return np.ldexp(np.rint(np.ldexp(fraction, KEY_BITS)), exponent - KEY_BITS)


def _groups(chunk: Chunk, coefficients: CoefficientMap, raw: Floats, p: float) -> Floats:
    linear = coefficients.linear
    depth = depths(chunk.columns, linear, coefficients.separations)[0]
    chunk, depth = chunk.take(np.flatnonzero(depth)), depth[depth > 0]
    eta = _log_ratios(linear.evaluate(chunk.columns, chunk.offset, raw), coefficients)
    with np.errstate(over="ignore"):
        exposures = np.exp((2 - p) * eta)
    for counts in (chunk.weights, chunk.frequencies):
        exposures *= 1 if counts is None else counts
    keys = _keys(chunk.columns, depth, coefficients)
    return _merged(np.array([keys, exposures, exposures * depth]))


def _merged(groups: Floats) -> Floats:
    """Add up the columns that have the same key, which is in the first row."""
    keys, group = np.unique(groups[0], return_inverse=True)
    return np.array([keys, *(np.bincount(group, row, len(keys)) for row in groups[1:])])
