"""Signs of a recording that neither the density nor one rounding describes.

Rounding any values to a coarse enough step hides how they were recorded, and costs only precision.
So each sign comes with such a step, and `estimate.py` warns if that step would move p, as in
Hausman's test. A false sign therefore costs time, but seldom raises an alarm.
"""

from __future__ import annotations

import math

import numpy as np

from cytweedie.distribution.recording import Recording, Suspicion
from cytweedie.profile.tally import LOWEST, SLACK, Positives, Tally, common_step, is_multiple

# The lowest k rows are compared with the next k. A Tweedie variable's look as abrupt as an edge
# with a chance of about 0.75^k, so k is at least the first figure.
FEWEST_AT_EDGE, MOST_AT_EDGE = 15, 30
# Of the positive rows, within twice the lowest. Even at p = 1.9 a cut has removed only twelve times
# as many, so fewer cannot move p enough to be worth a second search.
EDGE_SHARE = 1e-3
AT_MINIMUM = 5  # times the rows of any value just above it, in a heap at a threshold
# A heap has this share of the positive rows, and exceeds what its neighbours imply by this much in
# logs and by these standard errors. Pounds as whole kilograms give an excess of 0.4.
HEAP_SHARE, EXCESS, SIGMAS = 0.03, 0.25, 3
CERTAIN_SIGMAS = 4  # chance gives so many at one of a dozen values in one sample of 2,500
OFF_CUBIC = np.array([1, -4, 6, -4, 1]) / 6  # a value, less the cubic through its four neighbours


def suspect(positives: Positives, recording: Recording) -> Suspicion | None:
    """The first sign that the responses show, given the rounding that was recognised."""
    step, n_rows = recording.step, positives.n_rows
    if n_rows < 5 * FEWEST_AT_EDGE:
        return None
    tallies = [positives.tallies[recording.of_totals]] if step else positives.tallies
    if positives.has_zeros and not any(map(_has_minimum, tallies)):
        for tally in reversed(tallies):
            if tally.values[0] > 1.5 * step and _starts_abruptly(tally, n_rows):
                return _edge(tally, step)
    heaps = (_heap(tally, n_rows, step) for tally in tallies if not recording.precision)
    return next(filter(None, heaps), None)


def _has_minimum(tally: Tally) -> bool:
    """Amounts that were raised to a minimum leave the zeros as they were."""
    return tally.counts[0] > AT_MINIMUM * tally.counts[1:10].max(initial=0)


def _starts_abruptly(tally: Tally, n_positive: float) -> bool:
    """A Tweedie variable's lowest values thin out as a power of y. A cut leaves them dense."""
    lowest = tally.values <= 2 * tally.values[0]
    if not lowest.all() and tally.counts[lowest].sum() < EDGE_SHARE * n_positive:
        return False
    values, counts = tally.take(slice(2 * MOST_AT_EDGE))
    if counts.max() > 1 and not (
        common_step(values[:8]) or is_multiple(values[1:], values[0]).any()
    ):
        counts, n_positive = np.ones(len(values)), len(tally.values)  # ties are repeated rows
    k = min(MOST_AT_EDGE, n_positive / 5)
    middle, top = values.take(counts.cumsum().searchsorted([k, 2 * k]), mode="clip").tolist()
    return k >= FEWEST_AT_EDGE and middle / values[0] <= min((top / middle) ** 2, 2)


def _edge(tally: Tally, step: float) -> Suspicion:
    values, counts = tally
    lowest = values[0]
    gap, past_gap, past_second = values.searchsorted(lowest * np.array([1.35, 1.65, 2.5]))
    if gap == past_gap < past_second:  # the values cluster, around one count and then two
        return Suspicion(
            "The responses cluster on several grids, as counts do once they are divided by an "
            "exposure. If they were, give the exposure as weights",
            float(f"{np.average(values[:gap], weights=counts[:gap]):.3g}"),
        )
    # Just short of the lowest value, which must still round up to one step.
    limit = lowest - max(step / 2, SLACK * lowest)
    scale = 10.0 ** (2 - math.floor(math.log10(limit)))
    return Suspicion(
        f"The positive responses start abruptly at {lowest:.4g}, as if smaller amounts were "
        "recorded as zero, below a detection limit. If they are counts over an exposure instead, "
        "give the exposure as weights",
        2 * math.floor(round(limit * scale, 6)) / scale,
    )


def _heap(tally: Tally, n_positive: float, step: float) -> Suspicion | None:
    """A value with far more rows than its neighbours imply, which marks a coarser grid."""
    values, counts = tally
    if counts.max() < HEAP_SHARE * n_positive:
        return None
    if step:
        multiples = np.rint(values / step).clip(0, LOWEST).astype(int)
        counts = np.bincount(multiples, counts)[1:].astype(float)
        values = step * np.arange(1, len(counts) + 1, dtype=np.float64)
    places = 2 + np.flatnonzero(counts[2:-2] >= HEAP_SHARE * n_positive / 3)
    around = counts[places[:, None] + np.arange(-2, 3)] + 0.5
    excess = np.log(around) @ OFF_CUBIC
    sigmas = excess / np.sqrt(1 / around @ OFF_CUBIC**2)
    is_heap = (excess > EXCESS) & (sigmas > SIGMAS)
    heaps, is_large = values[places[is_heap]], counts[places[is_heap]] >= HEAP_SHARE * n_positive
    for heap in heaps[is_large].tolist():
        # Among exact values, a heap with none at its double is a standard amount, and no grid.
        if step or (np.abs(heaps - 2 * heap) < heap / LOWEST).any():
            return Suspicion(
                f"The responses have a heap at {heap:.6g}, as if some were rounded more coarsely "
                "than the rest, or all were converted and rounded again",
                float(f"{heap:.6g}"),
                sigmas[is_heap].max() > CERTAIN_SIGMAS,
            )
    return None
