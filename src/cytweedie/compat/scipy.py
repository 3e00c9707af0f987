"""A scipy.stats distribution, in place of `tweedie.tweedie` from the package of that name."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
from scipy import integrate, optimize, stats

import cytweedie as tw

__all__ = ["tweedie"]

SHAPES = ("p", "mu", "phi")
MAX_POWER = 1000  # of `tw.logpdf`
LOWEST_FITTED_POWER = 1.01  # as in `tw.profile_power`
IMPOSSIBLE = 1e300  # a loss in place of infinity, which the search cannot subtract
FARTHEST_TAIL = 1e-300  # a probability just short of underflow
QUANTILES = (tw.ppf, tw.isf)


def _is_possible(p: Any, mu: Any, phi: Any) -> Any:
    has_mean = (p == 0) | (mu > 0) | ((mu == 0) & (p < 2))
    has_power = (p == 0) | ((p >= 1) & (p <= MAX_POWER))
    return has_power & has_mean & np.isfinite(mu) & (phi > 0) & np.isfinite(phi)


def _rescaled(p: Any, mu: Any, phi: Any, scale: Any) -> tuple[Any, Any, Any]:
    """A multiple of a Tweedie variable is another. Going through it leaves atoms undivided."""
    if isinstance(scale, int | float) and scale == 1:
        return p, mu, phi
    p, scale = np.asarray(p, float), np.where(np.greater(scale, 0), scale, np.nan)
    return p, np.multiply(scale, mu), np.multiply(scale ** (2 - p), phi)


def _evaluate(function: Callable[..., Any], x: Any, p: Any, mu: Any, phi: Any) -> Any:
    """Our functions refuse what scipy answers with NaN, and pass NaN through."""
    try:
        return function(x, mu, phi, p)
    except ValueError:
        x, p, mu, phi = (np.asarray(value, float) for value in (x, p, mu, phi))
    possible = _is_possible(p, mu, phi)
    if function in QUANTILES:
        x = np.where((x >= 0) & (x <= 1), x, np.nan)
    mu, phi, p = (np.where(possible, value, np.nan) for value in (mu, phi, p))
    return function(x, mu, phi, p)


def _methods(function: Callable[..., Any], summary: str) -> tuple[Any, Any]:
    """A public method that skips scipy's masking and copying, and the hook that scipy calls."""

    def of_value(self: Any, x: Any, *args: Any, **kwds: Any) -> Any:
        (p, mu, phi), loc, scale = self._arguments(args, kwds)
        if not (isinstance(loc, int | float) and loc == 0):
            x = np.subtract(x, loc)
        return _evaluate(function, x, *_rescaled(p, mu, phi, scale))

    def of_probability(self: Any, q: Any, *args: Any, **kwds: Any) -> Any:
        (p, mu, phi), loc, scale = self._arguments(args, kwds)
        return _evaluate(function, q, *_rescaled(p, mu, phi, scale)) + np.asarray(loc)

    def hook(self: Any, x: Any, p: Any, mu: Any, phi: Any) -> Any:
        return _evaluate(function, x, p, mu, phi)

    public = of_probability if function in QUANTILES else of_value
    # Bound methods are pickled by name, as when `tweedie.cdf` goes to another process.
    public.__name__, hook.__name__ = function.__name__, f"_{function.__name__}"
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


def _parts(data: Any) -> tuple[Any, Any, Any, Any]:
    """The exact, left-, right- and interval-censored values, which scipy keeps private."""
    if isinstance(data, stats.CensoredData):
        return data._uncensored, data._left, data._right, data._interval
    if np.ma.is_masked(data):
        raise ValueError("the data have masked values; pass data.compressed() to leave them out")
    return np.asarray(data, float), np.empty(0), np.empty(0), np.empty((0, 2))


def _probability_between(low: Any, high: Any, law: tw.Tweedie) -> Any:
    """P(low < Y <= high), from the tail in which the difference does not cancel."""
    below, above = law.cdf([low, high]), law.sf([low, high])
    return np.where(below[0] < 0.5, below[1] - below[0], above[0] - above[1])


def _moment_shapes(y: Any, p: Any, mu: Any, phi: Any, powers: tuple[float, float]) -> list[float]:
    """The shapes that are not given, from the variance phi mu^p and the skewness p sd / mu."""
    if not _is_possible(
        1.5 if p is None else p, 1 if mu is None else mu, 1 if phi is None else phi
    ):
        raise ValueError(f"the fixed shapes are impossible: p = {p}, mu = {mu}, phi = {phi}")
    mu = y.mean() if mu is None else mu
    variance = np.mean((y - mu) ** 2)
    if (variance == 0 and phi is None) or (mu == 0 and p != 0):
        raise tw.NotEstimableError("the data are all equal, or their mean is zero")
    if p is None:
        p = np.clip(stats.skew(y) * mu / y.std(), *powers) if np.ptp(y) else 1.5
    return [p, mu, variance / mu**p if phi is None else phi]


class _Rounded(stats.CensoredData):
    """Values that were rounded to `step`, and whose own mean is what `mu` then gives.

    Each exact one is held as an interval, since scipy's `fit` unwraps data with nothing censored.
    """

    step: float


def _check_determined(data: Any, n_free: int) -> None:
    exact, left, right, between = _parts(data)
    distinct = np.unique(np.concatenate([exact, left, right, between.ravel()]))
    if len(data) in (len(left), len(right)) or len(distinct) < n_free:
        raise ValueError(
            "the censored data are too coarse to determine the shapes; fix more of them"
        )


def _as_recorded(data: Any, loc: float) -> Any:
    """The data, marked as `_Rounded` if its exact values are counts or were rounded."""
    exact, left, right, between = _parts(data)
    y = exact - loc
    step = y.any() and tw.fit_dispersion(y, y.mean(), 1.5, phi=1).resolution
    if not step:
        return data
    multiples = loc + step * np.rint(y / step)
    around = multiples[:, None] + [-step / 2, step / 2]
    rounded = _Rounded(left=left, right=right, interval=np.concatenate([around, between]))
    rounded.step = step
    return rounded


def _minimise(loss: Callable[[Any], float], start: Sequence[float], free: Any) -> Any:
    """Search over p, the mean and the variance, in units that suit data of any size."""
    p0, mu0, phi0 = start
    sd = math.sqrt(phi0 * mu0**p0)

    def shapes(values: Any) -> list[float]:
        step = np.zeros(3)
        step[free] = values
        p = p0 + step[0]
        mu = mu0 + sd * step[1] if p == 0 else mu0 * np.exp(step[1])
        return [p, mu, phi0 * np.exp(step[2]) * mu0 ** (p0 - p) if free[2] else phi0]

    # scipy's own search stops at an absolute 1e-4, and returns whether or not it converged. The
    # tolerance here is a choice near the root of eps, which is all that values say of a maximum.
    corners = 0.1 * np.eye(sum(free) + 1, sum(free), -1)
    lowest = np.array([LOWEST_FITTED_POWER - p0, -np.inf, -np.inf])[free]
    found = optimize.minimize(
        lambda values: np.fmin(loss(shapes(values)), IMPOSSIBLE),
        corners[0],
        method="Nelder-Mead",
        bounds=optimize.Bounds(lowest),
        options={"initial_simplex": corners, "xatol": 1e-7, "fatol": np.inf, "maxfev": 3000},
    )
    if not (found.success and found.fun < IMPOSSIBLE) or (found.x <= lowest + 1e-6).any():
        raise ValueError(
            f"the likelihood has no maximum with p above {LOWEST_FITTED_POWER}; "
            "check the fixed shapes, or fix p with fp"
        )
    return shapes(found.x)


def _integral(func: Any, law: Any, low: float, high: float, options: dict[str, Any]) -> Any:
    """E func(Y) over low < Y <= high, for a law with no atom there.

    This integrates over the log of each tail's probability, which finds the mass at any scale.
    """
    total = 0.0
    for quantile, outer, inner in [
        (law.ppf, law.cdf(low), law.cdf(high)),
        (law.isf, law.sf(high), law.sf(low)),
    ]:

        def integrand(depth: float, quantile: Any = quantile) -> Any:
            tail = math.exp(-depth)
            # A quantile that underflows is still not the atom.
            return tail and tail * func(quantile(tail) or math.ulp(0))

        if outer < min(inner, 0.5):
            ends = -math.log(min(inner, 0.5)), -math.log(outer) if outer else math.inf
            total += integrate.quad(integrand, *ends, **options)[0]
    return total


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

    def _arguments(self, args: Any, kwds: Any) -> Any:
        """The shapes, loc and scale. scipy generates this private parser for each distribution."""
        return self._parse_args(*args, **kwds)

    def _shape_info(self) -> NoReturn:
        raise ValueError(
            "scipy.stats.fit and make_distribution assume a distribution without atoms, which a "
            "Tweedie variable can have. Use tweedie.fit(data), or tweedie(p, mu, phi)"
        )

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
        """The expectation of `func` from `lb` to `ub`, with any atoms there, ends included.

        `kwds` may hold `quad`'s ``epsabs``, ``epsrel``, ``limit``, ``points`` and ``complex_func``.
        """
        points = kwds.pop("points", None)
        if unknown := kwds.keys() - {"epsabs", "epsrel", "limit", "complex_func"}:
            raise TypeError(f"expect does not take {sorted(unknown)}; put any weight into func")
        (p, mu, phi), _, _ = self._arguments(args, {})
        p, mu, phi = shapes = _rescaled(p, mu, phi, scale)
        if not self._argcheck(*shapes):
            return np.float64(np.nan)
        law = tw.Tweedie(mu, phi, p)
        low = max(self.support(*shapes)[0], -np.inf if lb is None else lb - loc)
        high = np.inf if ub is None else ub - loc
        if np.isnan([lb or 0, ub or 0]).any():
            return np.float64(np.nan)
        if None not in (lb, ub) and lb > ub:  # type: ignore[operator]
            raise ValueError(f"lb = {lb!r} is above ub = {ub!r}")
        if high < low:  # below the support
            return np.float64(np.nan if conditional else 0)

        def shifted(x: Any) -> Any:
            return x + loc if func is None else func(x + loc)

        if p == 1:
            ends = max(low, law.ppf(FARTHEST_TAIL)), min(high, law.isf(FARTHEST_TAIL))
            # Rounded, so that a bound of 0.3 includes the third multiple of 0.1.
            first, last = np.round(np.divide(ends, phi), 9)
            counts = np.arange(np.ceil(min(first, last + 1)), np.floor(last) + 1)
            masses = tw.pdf(counts, mu / phi, 1, 1)
            total, mass = masses @ [shifted(x) for x in counts * phi], masses.sum()
        else:
            inside = [x - loc for x in ([] if points is None else points) if low < x - loc < high]
            options = {"epsabs": 0, "limit": 500} | kwds
            pieces = itertools.pairwise([low, *sorted(inside), high])
            total = sum(_integral(shifted, law, *piece, options) for piece in pieces)
            mass = _probability_between(low, high, law)
            if 1 < p < 2 and low == 0 and (atom := law.pdf(0.0)):
                total, mass = total + atom * shifted(0.0), mass + atom
        return np.divide(total, mass if conditional else 1)

    def entropy(self, *args: Any, **kwds: Any) -> Any:
        """The expectation of ``-logpdf``, to which an atom adds as a discrete value does."""
        (p, mu, phi), _, scale = self._arguments(args, kwds)

        def of_one(*shapes: float) -> float:
            # Values that underflow are left out. The share that is allowed is a choice.
            if self.cdf(math.ulp(0), *shapes) - self.cdf(0, *shapes) > 1e-6:
                raise ValueError("at this phi, too many values underflow for an entropy")
            return self.expect(lambda x: -self.logpdf(x, *shapes), shapes)

        return np.vectorize(of_one, otypes=[float])(*_rescaled(p, mu, phi, scale))[()]

    def nnlf(self, theta: Sequence[float], x: Any) -> Any:
        """The negative log-likelihood of `x`, censored or not, at (p, mu, phi, loc, scale)."""
        p, mu, phi, loc, scale = theta
        p, mu, phi = _rescaled(p, mu, phi, scale)
        step = x.step if isinstance(x, _Rounded) else 0
        if not self._argcheck(p, mu, phi) or (step and p <= 1):
            return np.inf
        law = tw.Tweedie(mu, phi, p, resolution=step)
        exact, left, right, between = (part - loc for part in _parts(x))
        with np.errstate(divide="ignore"):
            intervals = np.log(_probability_between(between[:, 0], between[:, 1], law))
        censored = np.concatenate([law.logcdf(left), law.logsf(right), intervals])
        return -law.logpdf(exact).sum(axis=0) - censored.sum()

    # What scipy's `fit` gives an optimizer. Its own drops zeros from censored data.
    _penalized_nnlf = nnlf

    def fit(self, data: Any, *args: Any, **kwds: Any) -> tuple[float, ...]:
        """Estimate ``(p, mu, phi, loc, scale)`` by maximum likelihood, with `tw.profile_power`.

        `loc` and `scale` stay at 0 and 1, or at `floc` and `fscale`: the atom fixes the first, and
        the shapes absorb the second. Fix shapes with `fp`, `fmu` and `fphi`. An `optimizer` or the
        method of moments goes to scipy's general search. In `CensoredData`, an interval (a, b)
        means a < Y <= b, so use left censoring for "at most b, and perhaps zero".

        Counts and rounded values have the likelihood that `tw.profile_power` gives them: mu is
        their mean, while p and phi describe the amounts before rounding.

        Examples
        --------
        >>> from cytweedie.compat.scipy import tweedie
        >>> data = tweedie.rvs(1.4, 3, 2, size=20_000, random_state=0)
        >>> [round(value, 1) for value in tweedie.fit(data)]
        [1.4, 3.0, 2.0, 0.0, 1.0]
        """
        p, mu, phi = fixed = _fixed_shapes(kwds)
        free = [value is None for value in fixed]
        loc, scale = kwds.pop("floc", 0.0), kwds.pop("fscale", 1.0)
        if (kwds.pop("loc", loc), kwds.pop("scale", scale)) != (loc, scale):
            raise ValueError("loc and scale are not estimated; fix them with floc and fscale")
        if kwds.get("method", "mle").lower() == "mle":
            kwds.pop("method", None)
        exact, left, right, between = _parts(data)
        # A value for each row, which for a censored one serves only to start the search.
        y = np.concatenate([exact.ravel(), left, right, between.mean(axis=1)]) - loc
        if not (y.size and np.isfinite(y).all() and scale > 0):
            raise ValueError("the data must be finite and not empty, and the scale positive")
        if p != 0 and min(part.min(initial=loc) for part in (exact, left, between[:, 1])) < loc:
            raise ValueError(f"the data go below loc = {loc!r}, which is possible only at p = 0")
        y = (y if p == 0 else y.clip(0)) / scale
        data = data if isinstance(data, stats.CensoredData) else exact.ravel()
        # A likelihood's search starts well inside the powers that allow zeros.
        start = _moment_shapes(y, p, mu, phi, (1, 10) if "method" in kwds else (1.1, 1.9))
        is_censored = exact.size < y.size
        if is_censored:
            _check_determined(data, sum(free))
        is_searched = kwds or is_censored or phi is not None
        if is_searched and "method" not in kwds and (p is None or p > 1):
            data = _as_recorded(data, loc)
        if kwds or len(args) > len(SHAPES) or not any(free):
            kwds |= {f"f{k}": value for k, value in enumerate(fixed) if value is not None}
            kwds |= {"loc": loc, "scale": scale, "floc": loc, "fscale": scale}
            return super().fit(data, *args, *start[len(args) :], **kwds)
        if is_searched:
            start[: len(args)] = np.where(free[: len(args)], args, start[: len(args)])
            p, mu, phi = _minimise(
                lambda shapes: self.nnlf([*shapes, loc, scale], data), start, free
            )
        elif p is None:
            profile = tw.profile_power(y, mu := start[1])
            p, phi = profile.p, profile.phi
        else:
            phi = tw.fit_dispersion(y, mu := start[1], p).phi
        return tuple(map(float, (p, mu, phi, loc, scale)))


tweedie = tweedie_gen(name="tweedie", a=0.0, shapes=", ".join(SHAPES))
