"""A scipy.stats distribution, in place of `tweedie.tweedie` from the package of that name."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats

import cytweedie as tw
from cytweedie._kernels.interface import MAX_POWER
from cytweedie.compat._dispersion import ml_dispersion

__all__ = ["tweedie"]

SHAPES = ("p", "mu", "phi")


def _is_possible(p: Any, mu: Any, phi: Any) -> Any:
    has_mean = (p == 0) | (mu > 0) | ((mu == 0) & (p < 2))
    has_power = (p == 0) | ((p >= 1) & (p <= MAX_POWER))
    return has_power & has_mean & np.isfinite(mu) & (phi > 0) & np.isfinite(phi)


def _rescaled(p: Any, mu: Any, phi: Any, scale: Any) -> tuple[Any, Any, Any]:
    """A multiple of a Tweedie variable is another. Going through it leaves atoms undivided."""
    if isinstance(scale, int | float) and scale == 1:
        return p, mu, phi
    p, scale = np.asarray(p, float), np.where(np.greater(scale, 0), scale, np.nan)
    return p, scale * mu, scale ** (2 - p) * phi


def _evaluate(kernel: Callable[..., Any], x: Any, p: Any, mu: Any, phi: Any) -> Any:
    """The kernels refuse what scipy answers with NaN, and pass NaN through."""
    try:
        return kernel(x, mu, phi, p)
    except ValueError:
        x, p, mu, phi = (np.asarray(value, float) for value in (x, p, mu, phi))
    possible = _is_possible(p, mu, phi)
    if kernel in (tw.ppf, tw.isf):
        x = np.where((x >= 0) & (x <= 1), x, np.nan)
    return kernel(x, *(np.where(possible, value, np.nan) for value in (mu, phi, p)))


def _methods(kernel: Callable[..., Any], summary: str) -> tuple[Any, Any]:
    """A public method that skips scipy's masking and copying, and the hook that scipy calls."""

    def of_value(self: Any, x: Any, *args: Any, **kwds: Any) -> Any:
        (p, mu, phi), loc, scale = self._parse_args(*args, **kwds)
        if not (isinstance(loc, int | float) and loc == 0):
            x = np.subtract(x, loc)
        return _evaluate(kernel, x, *_rescaled(p, mu, phi, scale))

    def of_probability(self: Any, q: Any, *args: Any, **kwds: Any) -> Any:
        (p, mu, phi), loc, scale = self._parse_args(*args, **kwds)
        return _evaluate(kernel, q, *_rescaled(p, mu, phi, scale)) + np.asarray(loc)

    def hook(self: Any, x: Any, p: Any, mu: Any, phi: Any) -> Any:
        return _evaluate(kernel, x, p, mu, phi)

    public = of_probability if kernel in (tw.ppf, tw.isf) else of_value
    # Bound methods are pickled by name, as when `tweedie.cdf` goes to another process.
    public.__name__, hook.__name__ = kernel.__name__, f"_{kernel.__name__}"
    public.__doc__ = f"{summary}, given ``p, mu, phi, loc=0, scale=1``."
    return public, hook


def _fixed_shapes(kwds: dict[str, Any]) -> list[Any]:
    """Take scipy's three spellings of each fixed shape out of `kwds`."""
    fixed = []
    for index, name in enumerate(SHAPES):
        given = [kwds.pop(key) for key in (f"f{index}", f"f{name}", f"fix_{name}") if key in kwds]
        if len(given) > 1:
            raise ValueError(f"{name} is fixed by more than one keyword")
        fixed.append(given[0] if given else None)
    return fixed


class tweedie_gen(stats.rv_continuous):
    """A Tweedie variable with shapes ``p, mu, phi``: its mean is mu and its variance phi mu^p.

    p is 0, or from 1 to 1000. At an atom `pdf` is a probability, so for 1 <= p < 2,
    ``pdf(0) = cdf(0) = P(Y = 0)``. Impossible parameters give NaN.

    Examples
    --------
    >>> from cytweedie.compat.scipy import tweedie
    >>> claims = tweedie(p=1.5, mu=1, phi=1)
    >>> print(claims.pdf(0).round(6), claims.cdf(0).round(6), claims.var())
    0.135335 0.135335 1.0
    """

    pdf, _pdf = _methods(tw.pdf, "The density at x, or an atom's probability")
    logpdf, _logpdf = _methods(tw.logpdf, "The log of `pdf` at x")
    cdf, _cdf = _methods(tw.cdf, "P(Y <= x)")
    logcdf, _logcdf = _methods(tw.logcdf, "log P(Y <= x)")
    sf, _sf = _methods(tw.sf, "P(Y > x)")
    logsf, _logsf = _methods(tw.logsf, "log P(Y > x)")
    ppf, _ppf = _methods(tw.ppf, "The smallest x with P(Y <= x) >= q")
    isf, _isf = _methods(tw.isf, "The smallest x with P(Y > x) <= q")

    def _argcheck(self, p: Any, mu: Any, phi: Any) -> Any:
        return _is_possible(np.asarray(p), np.asarray(mu), np.asarray(phi))

    def _get_support(self, p: Any, mu: Any, phi: Any) -> tuple[Any, Any]:
        low = np.where(np.equal(p, 0), -np.inf, 0.0)
        return low[()], np.full_like(low, np.inf)[()]

    def _rvs(self, p: Any, mu: Any, phi: Any, size: Any = None, random_state: Any = None) -> Any:
        if isinstance(random_state, np.random.RandomState):
            random_state = np.random.default_rng(random_state.randint(1 << 31, size=4))
        return tw.rvs(mu, phi, p, size=size, rng=random_state)

    def _stats(self, p: Any, mu: Any, phi: Any) -> tuple[Any, Any, Any, Any]:
        base = np.where(p == 0, 1.0, mu)  # a normal mean may be zero or negative
        with np.errstate(divide="ignore"):
            spread = phi * base ** (p - 2.0)
        return mu, phi * base**p, p * np.sqrt(spread), p * (2 * p - 1) * spread

    def _munp(self, n: int, p: Any, mu: Any, phi: Any) -> Any:
        # Each cumulant is phi mu^p times the derivative in mu of the one before.
        base = np.where(p == 0, 1.0, mu)
        cumulants, moments = [mu, phi * base**p], [1.0]
        for k in range(1, int(n) - 1):
            cumulants.append(cumulants[-1] * phi * base ** (p - 1.0) * (k * (p - 1) + 1))
        for k in range(int(n)):
            terms = (math.comb(k, j) * cumulants[j] * moments[k - j] for j in range(k + 1))
            moments.append(sum(terms))
        return moments[-1]

    def expect(
        self,
        func: Callable[[Any], Any] | None = None,
        args: tuple[float, ...] = (),
        loc: float = 0,
        scale: float = 1,
        lb: float | None = None,
        ub: float | None = None,
        conditional: bool = False,
        **kwds: Any,
    ) -> Any:
        """The expectation of `func` from `lb` to `ub`, with any atoms there, ends included."""
        p, mu, phi = shapes = _rescaled(*self._parse_args(*args)[0], scale)  # type: ignore[call-arg]
        if not self._argcheck(*shapes):
            return np.float64(np.nan)
        low = max(self._get_support(*shapes)[0], -np.inf if lb is None else lb - loc)
        high = np.inf if ub is None else ub - loc

        def shifted(x: Any) -> Any:
            return x + loc if func is None else func(x + loc)

        if p == 1:
            counts = {"lb": np.ceil(low / phi), "ub": np.floor(high / phi)}
            on_lattice = np.vectorize(lambda k: shifted(k * phi), otypes=[float])
            return stats.poisson(mu / phi).expect(
                on_lattice, conditional=conditional, maxcount=np.inf, **counts
            )
        total = super().expect(shifted, shapes, lb=low, ub=high, **kwds)
        mass = self.sf(low, *shapes) - self.sf(high, *shapes)
        if 1 < p < 2 and low == 0 <= high:
            atom = self.pdf(0.0, *shapes)
            total, mass = total + atom * shifted(0.0), mass + atom
        return total / mass if conditional else total

    def entropy(self, *args: Any, **kwds: Any) -> Any:
        """The expectation of ``-logpdf``, to which an atom adds as a discrete value does."""
        (p, mu, phi), _, scale = self._parse_args(*args, **kwds)

        def of_one(*shapes: float) -> float:
            return self.expect(lambda x: -self.logpdf(x, *shapes), shapes)

        return np.vectorize(of_one, otypes=[float])(*_rescaled(p, mu, phi, scale))[()]

    def _fitstart(self, data: Any, args: Any = None) -> tuple[float, ...]:
        values = data._uncensor() if isinstance(data, stats.CensoredData) else data
        mean = np.mean(values)
        return 1.5, mean, np.var(values) / abs(mean) ** 1.5, 0.0, 1.0

    def fit(self, data: Any, *args: Any, **kwds: Any) -> tuple[float, ...]:
        """Estimate ``(p, mu, phi, loc, scale)`` by maximum likelihood, with `tw.profile_power`.

        `loc` and `scale` stay at 0 and 1, or at `floc` and `fscale`: the atom fixes the first, and
        the shapes absorb the second. Fix shapes with `fp`, `fmu` and `fphi`. A fixed phi, censored
        data, an `optimizer` or the method of moments go to scipy's general search.

        Examples
        --------
        >>> from cytweedie.compat.scipy import tweedie
        >>> data = tweedie.rvs(1.4, 3, 2, size=20_000, random_state=0)
        >>> [round(value, 1) for value in tweedie.fit(data)]
        [1.4, 3.0, 2.0, 0.0, 1.0]
        """
        p, mu, phi = fixed = _fixed_shapes(kwds)
        loc, scale = kwds.pop("floc", 0.0), kwds.pop("fscale", 1.0)
        if kwds.get("method", "mle").lower() == "mle":
            kwds.pop("method", None)
        only_guesses = kwds.keys() <= {"loc", "scale"} and len(args) <= len(SHAPES)
        if phi is not None or isinstance(data, stats.CensoredData) or not only_guesses:
            kwds |= {f"f{k}": value for k, value in enumerate(fixed) if value is not None}
            return super().fit(data, *args, floc=loc, fscale=scale, **kwds)
        y = (np.asarray(data, float).ravel() - loc) / scale
        if not (y.size and np.isfinite(y).all() and scale > 0):
            raise ValueError("the data must be finite and not empty, and the scale positive")
        if p != 0 and y.min() < 0:
            raise ValueError(f"the data go below loc = {loc!r}, which is possible only at p = 0")
        mu = y.mean() if mu is None else mu
        if p is None:
            profile = tw.profile_power(y, np.full(len(y), mu))
            p, phi = profile.p, profile.phi
        else:
            phi = ml_dispersion(y, np.full(len(y), mu), p)
        return tuple(map(float, (p, mu, phi, loc, scale)))


tweedie = tweedie_gen(name="tweedie", a=0.0, shapes=", ".join(SHAPES))
