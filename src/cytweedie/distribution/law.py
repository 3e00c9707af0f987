"""One distribution for each row, of exact or of recorded values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cytweedie._kernels.faults import bad_value
from cytweedie.data.pairing import is_dask, is_pandas
from cytweedie.distribution import density, risk, sampling, tails
from cytweedie.distribution.calls import pair
from cytweedie.distribution.recording import Recording
from cytweedie.distribution.steps import Steps
from cytweedie.distribution.types import Floats, Result, Seed

# A law keeps its steps in `resolution`, so of a recording's step it asks only whether it is 0.
EXACT, WHOLE_STEPS = Recording(), Recording(1.0)


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Tweedie:
    """Tweedie variables with mean mu and variance phi mu^p, or those rounded to a resolution.

    Parameters broadcast with each other and with a method's argument, as in `logpdf`. Those in
    memory are copied. If any is a Dask collection, results are lazy, and so are the checks.

    Parameters
    ----------
    mu, phi, p : array_like
        As in `logpdf`.
    resolution : array_like
        The step to which values are rounded, for p above 1; 1 gives counts. The distribution is
        then discrete, and `mu` is the mean of the rounded values.

    Examples
    --------
    >>> import cytweedie as tw
    >>> law = tw.Tweedie([1, 4], 2, 1.5)
    >>> law.var(), law.cdf(0).round(4)
    (array([ 2., 16.]), array([0.3679, 0.1353]))
    >>> tw.Tweedie([1, 4], 2, 1.5, resolution=1).ppf(0.95)
    array([ 4., 12.])
    """

    mu: Any
    phi: Any
    p: Any
    resolution: Any
    _recording: Recording = EXACT
    _labelled: Any = None  # a pandas parameter, whose index an argument's must not contradict

    def __init__(
        self, mu: ArrayLike, phi: ArrayLike, p: ArrayLike, resolution: ArrayLike | None = 0
    ) -> None:
        if mu is None or phi is None or p is None:
            raise TypeError("mu, phi and p must be numbers, not None")
        resolution = 0 if resolution is None else resolution
        (_, mu, phi, p, resolution), is_lazy = pair(None, mu, phi, p, resolution)
        if not is_lazy:
            tails.isf(1.0, mu, phi, p)  # refuses impossible parameters
        given = {"mu": mu, "phi": phi, "p": p, "resolution": resolution}
        vars(self).update({name: _own(value) for name, value in given.items()})
        self._label(*given.values())
        if is_dask(resolution) or np.any(self.resolution):
            vars(self)["_recording"] = WHOLE_STEPS
            if not is_lazy:
                _with_steps(*map(np.asarray, self._parameters))

    @classmethod
    def _unchecked(
        cls, mu: Any, phi: Any, p: Any, resolution: Any = 0.0, recording: Recording = EXACT
    ) -> Tweedie:
        """For a law that does not outlive its parameters. Its methods still refuse bad ones."""
        law = cls.__new__(cls)
        vars(law).update(mu=mu, phi=phi, p=p, resolution=resolution, _recording=recording)
        return law

    @classmethod
    def _as_recorded(
        cls, recording: Recording, mu: Any, phi: Any, p: float, weights: Any
    ) -> Tweedie:
        """Of rows with these prior weights, or None for 1. A row of zero weight gives NaN."""
        given = (None, mu, None, None, None, weights)  # in the places that messages name
        if weights is not None:
            mu, weights = (_by_row(partial(_weighted, k), *given) for k in range(2))
            phi = phi / weights
        return cls(mu, phi, p, recording.steps(weights))._label(*given)._like(recording)

    def _label(self, *given: Any) -> Tweedie:
        """Completes a new law with the first pandas object among those that it was made from."""
        vars(self)["_labelled"] = next((v.copy() for v in given if is_pandas(v)), None)
        return self

    def _like(self, recording: Recording) -> Tweedie:
        """Completes a new law with what its resolution does not say, such as a second rounding."""
        vars(self)["_recording"] = recording
        return self

    @classmethod
    def from_poisson_gamma(
        cls, rate: ArrayLike, shape: ArrayLike, scale: ArrayLike, *, resolution: ArrayLike = 0
    ) -> Tweedie:
        """The sum of a Poisson number of gamma amounts, which is then rounded to `resolution`.

        Examples
        --------
        >>> import cytweedie as tw
        >>> tw.Tweedie.from_poisson_gamma(rate=2, shape=1, scale=2)
        Tweedie(mu=4., phi=2., p=1.5)
        """
        mu, phi, p = (_by_row(partial(_from_jumps, k), rate, shape, scale) for k in range(3))
        law = cls(mu, phi, p, resolution)._label(rate, shape, scale, resolution)
        if law._recording.step:
            vars(law)["_latent"] = law.mu
            vars(law)["mu"] = _own(law.stop_loss(0.0))
        return law

    def poisson_gamma(self) -> tuple[Result, Result, Result]:
        """The Poisson rate, and the gamma amounts' shape and scale, before any rounding.

        They exist for 1 < p < 2.
        """
        rate, shape, scale = (
            _by_row(partial(_to_jumps, k), self._latent, self.phi, self.p) for k in range(3)
        )
        return rate, shape, scale

    def __getstate__(self) -> dict[str, Any]:
        """Without a lazy latent mean, whose graph plain pickle cannot hold."""
        return {k: v for k, v in vars(self).items() if not (k == "_latent" and is_dask(v))}

    def __repr__(self) -> str:
        def shown(value: Any) -> str:
            if is_dask(value):
                return "<lazy>"
            return np.array2string(np.asarray(value), precision=6, threshold=6, separator=", ")

        names = ("mu", "phi", "p", "resolution")[: 3 + bool(self._recording.step)]
        return f"Tweedie({', '.join(f'{name}={shown(getattr(self, name))}' for name in names)})"

    @cached_property
    def _latent(self) -> Any:
        """The mean before rounding."""
        if not self._recording.step:
            return self.mu
        return _by_row(partial(_latent_mean, self._recording), *self._parameters)

    @property
    def _parameters(self) -> tuple[Any, Any, Any, Any]:
        return self.mu, self.phi, self.p, self.resolution

    def _evaluate(
        self, exact: Callable[..., Any], recorded: Callable[..., Any], x: Any, **options: Any
    ) -> Result:
        """By a function of (x, mu, phi, p), or by the method of `Steps` that corresponds to it."""
        if self._labelled is not None:
            pair(x, self._labelled)
        if not self._recording.step:
            return exact(x, self.mu, self.phi, self.p, **options)
        return self._of_recorded(recorded, x, **options)

    def _of_recorded(self, method: Callable[..., Any], x: Any, **options: Any) -> Result:
        function = partial(_of_steps, method, self._recording.precision / self._recording.step)
        return _by_row(function, x, self._latent, *self._parameters[1:], **options)

    def mean(self) -> Result:
        """`mu` for each row. A second rounding, after a change of units, moves it slightly."""
        if not self._recording.has_given_mean:
            return self.stop_loss(0.0)
        return _by_row(_mean, None, *self._parameters)

    def var(self) -> Result:
        """The variance: phi mu^p, unless values are rounded."""
        if not self._recording.has_given_mean:
            return self._of_recorded(lambda steps, _: steps.variance(), 0.0)
        return _by_row(partial(_variance, self._recording), *self._parameters)

    def std(self) -> Result:
        """The standard deviation."""
        return np.sqrt(self.var())

    def logpdf(self, y: ArrayLike) -> Result:
        """The log of the density, or of the probability of an atom or a recorded value."""
        return self._evaluate(density.logpdf, Steps.logpdf, y)

    def pdf(self, y: ArrayLike) -> Result:
        """The density, or the probability of an atom or a recorded value."""
        return self._evaluate(density.pdf, lambda steps, y: np.exp(steps.logpdf(y)), y)

    def _tail(self, tail: Callable[..., Any], y: ArrayLike) -> Result:
        return self._evaluate(tail, lambda steps, y: steps.tail(y, tail), y)

    def cdf(self, y: ArrayLike) -> Result:
        """P(Y <= y)."""
        return self._tail(tails.cdf, y)

    def sf(self, y: ArrayLike) -> Result:
        """P(Y > y)."""
        return self._tail(tails.sf, y)

    def logcdf(self, y: ArrayLike) -> Result:
        """log P(Y <= y)."""
        return self._tail(tails.logcdf, y)

    def logsf(self, y: ArrayLike) -> Result:
        """log P(Y > y)."""
        return self._tail(tails.logsf, y)

    def ppf(self, q: ArrayLike) -> Result:
        """The smallest y with P(Y <= y) >= q."""
        return self._evaluate(tails.ppf, Steps.quantile, q)

    def isf(self, q: ArrayLike) -> Result:
        """The smallest y with P(Y > y) <= q."""
        return self._evaluate(tails.isf, lambda steps, q: steps.quantile(q, is_upper=True), q)

    def rvs(self, size: int | Sequence[int] | None = None, rng: Seed = None) -> Result:
        """Random draws. The parameters broadcast to `size`, which by default is their shape."""
        draws = sampling.rvs(self._latent, self.phi, self.p, size=size, rng=rng)
        return self._of_recorded(Steps.record, draws) if self._recording.step else draws

    def quantile_residuals(self, y: ArrayLike, rng: Seed = None) -> Result:
        """Normal scores of F(y), which is drawn evenly across the probability of an atom."""
        return self._evaluate(sampling.quantile_residuals, Steps.quantile_residuals, y, rng=rng)

    def limited_mean(self, limit: ArrayLike) -> Result:
        """E min(Y, limit)."""
        return self._evaluate(risk.limited_mean, Steps.limited_mean, limit)

    def stop_loss(self, retention: ArrayLike) -> Result:
        """E max(Y - retention, 0)."""
        return self._evaluate(risk.stop_loss, Steps.stop_loss, retention)

    def tail_mean(self, q: ArrayLike) -> Result:
        """The mean of the quantiles above q: the tail value at risk."""
        return self._evaluate(risk.tail_mean, Steps.tail_mean, q)

    def crps(self, y: ArrayLike) -> Result:
        """The continuous ranked probability score as a forecast of y. Lower is better."""
        return self._evaluate(risk.crps, Steps.crps, y)


def _floats(value: Any) -> Floats:
    """A masked value is missing. Text and complex numbers are refused, as by the kernels."""
    array = np.asanyarray(value)
    is_text = array.dtype == object and any(isinstance(v, (str, bytes)) for v in array.flat)
    if is_text or array.dtype.kind not in "biufO":
        raise TypeError(f"each argument must hold real numbers, not {array.dtype}")
    return np.ma.filled(array.astype(float, copy=False), np.nan)


def _own(value: Any) -> Any:
    """A copy that nobody can change."""
    if is_dask(value):
        return value
    copy = np.array(_floats(value))
    copy.flags.writeable = False
    return copy if copy.ndim else float(copy)


def _by_row(function: Callable[..., Any], *arguments: Any, **options: Any) -> Result:
    """An element-wise function of arrays in memory, or of each block of Dask collections.

    None holds an argument's place. The only option is `rng`, of which each block gets its own.
    """

    def of_block(*block: Any, rng: Seed = None) -> Result:
        arrays: list[Any] = [None if value is None else _floats(value) for value in block]
        with np.errstate(all="ignore"):
            result = np.asarray(function(*arrays, **dict.fromkeys(options, rng)))
        # Dask expects a value for every row, even of a result that is the same for all.
        return np.array(np.broadcast_arrays(result, *arrays)[0]) if is_lazy else result[()]

    arguments, is_lazy = pair(*arguments)
    if not is_lazy:
        return of_block(*arguments, **options)
    from cytweedie.data import lazy

    return lazy.apply_random(of_block, options.get("rng"), arguments)


def _refuse(name: str, values: Any, bad: Any, rule: str) -> None:
    if np.any(bad):
        index = tuple(np.argwhere(bad)[0].tolist())
        raise bad_value(name, float(values[index]), index, rule)


def _of_steps(method: Any, finer: float, x: Floats, *parameters: Floats, **options: Any) -> Any:
    latent, phi, p, step = parameters
    return method(Steps(latent, phi, p, np.nan_to_num(step, nan=1), finer), x, **options)


def _with_steps(mu: Any, phi: Any, p: Any, steps: Any) -> tuple[Any, ...]:
    """Checked parameters. The kernels refuse a missing step, so it becomes a missing mean."""
    rule = "it must be positive and finite, or 0 for every row"
    _refuse("resolution", steps, (steps <= 0) | np.isinf(steps), rule)
    _refuse("p", p, p <= 1, "a resolution needs p above 1; at p = 1, values are multiples of phi")
    return mu + 0 * steps, phi, p, np.nan_to_num(steps, nan=1)


def _latent_mean(recording: Recording, *parameters: Floats) -> Floats:
    return recording.latent_mean(*_with_steps(*parameters))


def _mean(_: None, mu: Floats, phi: Floats, p: Floats, steps: Floats) -> Floats:
    """NaN where any parameter is missing. The quantile is asked for only to refuse bad ones."""
    return np.where(np.isnan(tails.isf(1.0, mu, phi, p) + steps), np.nan, mu)


def _variance(recording: Recording, mu: Floats, phi: Floats, p: Floats, steps: Floats) -> Floats:
    if recording.step:
        return recording.variance(*_with_steps(mu, phi, p, steps))
    power = mu**p  # which may leave the range of doubles though the variance does not
    is_lost = (power < np.finfo(float).tiny) | np.isinf(power)
    variance = np.where(is_lost, np.exp(np.log(phi) + p * np.log(mu)), phi * power)
    return variance + 0 * _mean(None, mu, phi, p, steps)


def _weighted(k: int, *arguments: Any) -> Floats:
    """The means or the weights, with NaN in the rows of zero weight."""
    mu, weights = arguments[1], arguments[-1]
    _refuse("weights", weights, weights < 0, "it must not be negative")
    _refuse("weights", weights, np.isinf(weights), "it must be finite")
    return np.where(weights > 0, (mu, weights)[k], np.nan)


def _to_jumps(k: int, mu: Floats, phi: Floats, p: Floats) -> Floats:
    _refuse("p", p, (p <= 1) | (p >= 2), "a Poisson sum of gamma amounts has 1 < p < 2")
    mu = _mean(None, mu, phi, p, np.zeros(()))
    rate, scale = mu ** (2 - p) / (phi * (2 - p)), phi * (p - 1) * mu ** (p - 1)
    return (rate, (2 - p) / (p - 1) + 0 * mu, scale)[k]


def _from_jumps(k: int, rate: Floats, shape: Floats, scale: Floats) -> Floats:
    _refuse("rate", rate, (rate < 0) | np.isinf(rate), "it must be finite and not negative")
    rule = "it must be positive and finite"
    _refuse("shape", shape, (shape <= 0) | np.isinf(shape), rule)
    _refuse("scale", scale, (scale < 0) | np.isinf(scale) | ((scale == 0) & (rate > 0)), rule)
    mu, q = rate * shape * scale, 1 / (shape + 1)
    # With all its mass at zero, a law is the same at any phi.
    return (mu, np.where(mu == 0, 1.0, scale / (q * mu**q)), 1 + q)[k]
