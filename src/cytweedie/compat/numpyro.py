"""The Tweedie distribution in NumPyro."""

from __future__ import annotations

from typing import Any, ClassVar

from cytweedie.errors import require

require("numpyro", "numpyro")

import jax.numpy as jnp
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.util import validate_sample

from cytweedie.compat import _host
from cytweedie.compat._jax_callbacks import draw, elementwise, floats
from cytweedie.compat.jax import logpdf

__all__ = ["Tweedie"]


class Tweedie(Distribution):
    """The Tweedie distribution with mean mu and variance phi mu^p, for p > 1.

    It serves for observed sites and predictive draws. NUTS cannot sample a site that has an atom.

    Parameters
    ----------
    mu, phi, p : array_like
        They broadcast. Below p = 2 there is an atom at zero, whose probability `log_prob` gives.
    resolution : array_like, optional
        The step to which values are rounded: 1 for counts. Every method is then that of the
        rounded variable, and mu is its mean.
    validate_args : bool, optional
        As for every distribution of NumPyro.

    Examples
    --------
    >>> from cytweedie.compat.numpyro import Tweedie
    >>> round(float(Tweedie(1.0, 0.1, 1.5).log_prob(2.0)), 4)
    -3.7257
    """

    arg_constraints: ClassVar[dict[str, Any]] = {
        "mu": constraints.nonnegative,
        "phi": constraints.positive,
        "p": constraints.greater_than(1.0),
    }
    support = constraints.nonnegative
    pytree_data_fields = ("mu", "phi", "p", "resolution")

    def __init__(
        self,
        mu: Any,
        phi: Any,
        p: Any,
        *,
        resolution: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        self.mu, self.phi, self.p = mu, phi, p
        self.resolution = _host.checked_resolution(resolution)
        shape = jnp.broadcast_shapes(*(jnp.shape(x) for x in self._law if x is not None))
        super().__init__(shape, validate_args=validate_args)

    @property
    def _law(self) -> tuple[Any, ...]:
        return self.mu, self.phi, self.p, self.resolution

    @property
    def mean(self) -> Any:
        return jnp.broadcast_to(floats(*self._law)[0], self.batch_shape)

    @property
    def variance(self) -> Any:
        mu, phi, p, resolution = floats(*self._law)
        if resolution is None:
            return phi * mu**p
        return elementwise(_host.variance, 1, mu, phi, p, resolution)[0]

    @validate_sample
    def log_prob(self, value: Any) -> Any:
        return logpdf(value, self.mu, self.phi, self.p, resolution=self.resolution)

    def cdf(self, value: Any) -> Any:
        return elementwise(_host.cdf, 1, *floats(value, *self._law))[0]

    def icdf(self, q: Any) -> Any:
        return elementwise(_host.ppf, 1, *floats(q, *self._law))[0]

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Any:
        return draw(key, self.shape(tuple(sample_shape)), *floats(*self._law))
