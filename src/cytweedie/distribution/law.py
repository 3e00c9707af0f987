"""One distribution for each row, of exact or of recorded values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from cytweedie.distribution import sampling, tails
from cytweedie.distribution.recording import Recording
from cytweedie.distribution.types import Result, Seed

# A value this share of a step below a multiple is that multiple, as 0.3 is three tenths.
ROUNDING_ERROR = 1e-6


class Tweedie:
    """Tweedie variables with mean mu and variance phi mu^p, or those rounded to a resolution."""

    def __init__(self, mu: Any, phi: Any, p: Any, resolution: Any = 0) -> None:
        self.mu, self.phi, self.p, self.resolution = mu, phi, p, resolution
        self._recording = Recording(1.0 if np.any(resolution) else 0.0)

    @classmethod
    def _as_recorded(
        cls, recording: Recording, mu: Any, phi: float, p: float, weights: Any
    ) -> Tweedie:
        """The law of rows with these prior weights, or None for weights of 1."""
        law = cls(mu, phi if weights is None else phi / weights, p, recording.steps(weights))
        law._recording = recording
        return law

    @cached_property
    def _latent(self) -> tuple[Any, Any, Any]:
        """The parameters before rounding."""
        if not self._recording.step:
            return self.mu, self.phi, self.p
        mu = self._recording.latent_mean(self.mu, self.phi, self.p, self.resolution)
        return mu, self.phi, self.p

    def _record(self, y: Any) -> Result:
        recording = self._recording
        if not recording.step:
            return y
        counts = np.rint(y / self.resolution)
        if recording.precision:
            finer = recording.precision / recording.step
            counts = np.floor(counts / finer + 0.5) * finer
        return counts * self.resolution

    def _tail(self, tail: Callable[..., Any], y: Any) -> Result:
        """A recorded value is at most y if the latent one is below the next half step."""
        recording = self._recording
        if recording.step:
            finer = recording.precision / recording.step or 1.0
            top = (np.floor(y / self.resolution / finer + ROUNDING_ERROR) + 0.5) * finer
            y = (np.ceil(top) - 0.5) * self.resolution
        return tail(y, *self._latent)

    def cdf(self, y: Any) -> Result:
        return self._tail(tails.cdf, y)

    def ppf(self, q: Any) -> Result:
        return self._record(tails.ppf(q, *self._latent))

    def rvs(self, size: int | Sequence[int] | None = None, rng: Seed = None) -> Result:
        return self._record(sampling.rvs(*self._latent, size=size, rng=rng))

    def quantile_residuals(self, y: Any, rng: Seed = None) -> Result:
        """Normal scores of F(y), which is drawn evenly across the probability of an atom."""
        if not self._recording.step:
            return sampling.quantile_residuals(y, *self._latent, rng=rng)
        counts = np.rint(y / self.resolution)
        # A stream of its own, in case the same seed made the data.
        stream = np.random.default_rng(np.random.default_rng(rng).integers(1 << 63))
        share = stream.uniform(2.0**-60, 1, np.broadcast(y, *self._latent).shape)
        log_cdf, log_sf = (
            np.logaddexp(
                np.log1p(-share) + tail((counts - 0.5) * self.resolution, *self._latent),
                np.log(share) + tail((counts + 0.5) * self.resolution, *self._latent),
            )
            for tail in (tails.logcdf, tails.logsf)
        )
        return np.sign(log_sf - log_cdf) * special.ndtri_exp(np.minimum(log_cdf, log_sf))
