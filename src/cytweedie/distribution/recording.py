"""How responses were rounded when they were recorded."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cytweedie._kernels.interface import Operation
from cytweedie.distribution.calls import apply


class Suspicion(NamedTuple):
    """A sign that responses were recorded in some other way, and a step that would hide it."""

    sign: str
    step: float
    is_certain: bool = False  # whether no smooth distribution could have given the sign


@dataclass(frozen=True)
class Recording:
    """Rounding to whole steps. A step of 0 stands for exact values.

    A mean is always that of the recorded values. Where steps are coarse it differs from the
    *latent* mean, that of the Tweedie variable behind them.
    """

    step: float = 0.0
    of_totals: bool = False  # whether y times its weight was rounded, as claim counts are
    precision: float = 0.0  # the finer step of a second rounding, after a change of units
    gain: float = 1.0  # the responses' total, over their total before that second rounding
    keeps_mean: bool = True  # False in fits saved as version 1, whose means are latent ones
    suspicion: Suspicion | None = field(default=None, compare=False, repr=False)  # not saved

    @property
    def has_given_mean(self) -> bool:
        """Whether the recorded values' mean is `mu` exactly."""
        return not self.step or (self.keeps_mean and not self.precision)

    def steps(self, weights: Any) -> Any:
        """The step of y itself, in rows of these weights."""
        return self.step / weights if self.of_totals and weights is not None else self.step

    def describe(self) -> str:
        what = "totals (y times its weight)" if self.of_totals else "values"
        again = f" and then to {self.precision:g}" if self.precision else ""
        return f"{what} rounded to {self.step:g}{again}"

    def log_probability(self, y: Any, mu: Any, phi: Any, p: Any, steps: Any) -> Any:
        """Of the whole number of `steps` that is nearest to y."""
        if not self.keeps_mean:
            return apply(Operation.LOG_ROUNDED, "exact", None, y, mu, phi, p, steps)
        return apply(Operation.LOG_RECORDED, "exact", None, y, mu / self.gain, phi, p, steps)

    def latent_mean(self, mu: Any, phi: Any, p: Any, steps: Any) -> Any:
        if not self.keeps_mean:
            return mu
        return apply(Operation.LATENT_MEAN, "exact", None, 0.0, mu / self.gain, phi, p, steps)

    def variance(self, mu: Any, phi: Any, p: Any, steps: Any) -> Any:
        return apply(Operation.RECORDED_VARIANCE, "exact", None, 0.0, mu / self.gain, phi, p, steps)
