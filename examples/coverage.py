"""How often the default 95% interval holds the true p, on data recorded as people record it.

Usage: python coverage.py [REPLICATES] [TEXT]. With TEXT, only the cells whose names hold it run.
"""

import sys
import warnings
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy import optimize

import cytweedie as tw

Draw = Callable[[np.random.Generator], tw.GLM]


def phi_for(zero_share: float, mu: np.ndarray, p: float) -> float:
    return optimize.brentq(lambda phi: tw.cdf(0, mu, phi, p).mean() - zero_share, 1e-3, 1e4)


def covariates(rng: np.random.Generator, n: int, k: int = 2) -> tuple[np.ndarray, np.ndarray]:
    """Normal covariates, and means that average 1."""
    X = rng.normal(size=(n, k))
    return X, np.exp(X @ np.resize([0.6, -0.6], k) / np.sqrt(k) - 0.18)


def exact(p: float, zero_share: float, n: int, k: int, rng: np.random.Generator) -> tw.GLM:
    X, mu = covariates(rng, n, k)
    return tw.GLM(X, tw.rvs(mu, phi_for(zero_share, mu, p), p, rng=rng))


def rounded(p: float, step: float, rng: np.random.Generator) -> tw.GLM:
    X, mu = covariates(rng, 2000)
    return tw.GLM(X, step * np.rint(tw.rvs(mu, 2 if step < 10 else 6, p, rng=rng) / step))


def hundreds(p: float, phi: float, rng: np.random.Generator) -> tw.GLM:
    X, mu = covariates(rng, 1000)
    return tw.GLM(X, tw.rvs(300 * mu, phi, p, rng=rng).round())


def converted(p: float, unit: float, decimals: int, rng: np.random.Generator) -> tw.GLM:
    X, mu = covariates(rng, 1500)
    return tw.GLM(X, (unit * tw.rvs(10 * mu, 4, p, rng=rng).round()).round(decimals))


def over_exposure(p: float, decimals: int, rng: np.random.Generator) -> tw.GLM:
    X, mu = covariates(rng, 2000)
    exposure = rng.uniform(0.1, 2, len(mu))
    totals = (exposure * tw.rvs(3 * mu, 2 / exposure, p, rng=rng)).round()
    return tw.GLM(X, (totals / exposure).round(decimals), weights=exposure)


def slow_sellers(p: float, rng: np.random.Generator) -> tw.GLM:
    mu = np.geomspace(0.06, 1, 5).repeat(600)
    return tw.GLM(
        {"shop": mu.astype("U4").astype(object) + "a"}, tw.rvs(mu, 1.5, p, rng=rng).round()
    )


def groups(p: float, zero_share: float, step: float, rng: np.random.Generator) -> tw.GLM:
    group = np.arange(2000).repeat(5)
    mu = 10 * rng.lognormal(0, 0.5, 2000)[group]
    y = tw.rvs(mu, phi_for(zero_share, mu, p), p, rng=rng)
    return tw.GLM.from_formula("y ~ C(group)", {"y": y.round() if step else y, "group": group})


def triangle(p: float, rng: np.random.Generator) -> tw.GLM:
    origin, end = np.triu_indices(10)
    delay = end - origin
    mu = 1000 * (1 + 0.05 * origin) * (1 + delay) * np.exp(-0.55 * delay)
    y = tw.rvs(mu, 30 * 500 ** (1 - p), p, rng=rng)
    return tw.GLM.from_formula(
        "y ~ C(origin) + C(delay)", {"y": y, "origin": origin, "delay": delay}
    )


def lognormal_claims(sigma: float, n: int, rng: np.random.Generator) -> tw.GLM:
    X, rate = covariates(rng, n)
    owner = np.arange(n).repeat(rng.poisson(0.3 * rate))
    return tw.GLM(X, np.bincount(owner, rng.lognormal(0, sigma, len(owner)), n))


def varying_dispersion(p: float, rng: np.random.Generator) -> tw.GLM:
    (X, mu), zone = covariates(rng, 1000), rng.integers(4, size=1000)
    phi = phi_for(0.4, mu, p) * np.exp(0.4 * X[:, 0] + 0.3 * (zone - 1.5))
    data = {"y": tw.rvs(mu, phi, p, rng=rng), "a": X[:, 0], "b": X[:, 1], "zone": zone}
    return tw.GLM.from_formula("y ~ a + b", data, dispersion="~ a + C(zone)")


def smooth(p: float, rng: np.random.Generator) -> tw.GLM:
    x = rng.uniform(0, 8, 500)
    mu = np.exp(np.sin(x) + 0.1 * x)
    y = tw.rvs(mu, phi_for(0.4, mu, p), p, rng=rng)
    return tw.GLM.from_formula("y ~ s(x)", {"y": y, "x": x})


def random_intercept(p: float, rng: np.random.Generator) -> tw.GLM:
    group = np.arange(200).repeat(5)
    mu = 10 * rng.lognormal(0, 0.5, 200)[group]
    y = tw.rvs(mu, phi_for(0.4, mu, p), p, rng=rng)
    return tw.GLM.from_formula("y ~ re(group)", {"y": y, "group": group})


def thin_levels(p: float, phi: float, size: int, rng: np.random.Generator) -> tw.GLM:
    policy = np.arange(3000).repeat(size)
    y = tw.rvs(rng.lognormal(0, 0.7, 3000)[policy], phi, p, rng=rng)
    return tw.GLM.from_formula("y ~ re(policy)", {"y": y, "policy": policy})


def slow_levels(p: float, rng: np.random.Generator) -> tw.GLM:
    item = np.arange(400).repeat(5)
    y = tw.rvs(0.5 * rng.lognormal(0, 0.8, 400)[item], 1.2, p, rng=rng).round()
    return tw.GLM.from_formula("y ~ re(item)", {"y": y, "item": item})


def cells() -> Iterator[tuple[str, float | None, Draw]]:
    """Each cell's name, its true p (None for the large-sample one), and how to draw its model."""
    for p in (1.2, 1.5, 1.8):
        for zeros, n in ((0.1, 100), (0.1, 500), (0.5, 500), (0.9, 500), (0.5, 2500)):
            yield f"exact, {n:,} rows, {zeros:.0%} zeros", p, partial(exact, p, zeros, n, 2)
        yield "ten positive rows in 100", p, partial(exact, p, 0.9, 100, 2)
        yield "40 covariates on 200 rows", p, partial(exact, p, 0.2, 200, 40)
        for zeros in (0.05, 0.45):
            yield f"2,000 groups of 5, {zeros:.0%} zeros", p, partial(groups, p, zeros, 0)
        yield "10 by 10 triangle", p, partial(triangle, p)
        yield "a varying dispersion", p, partial(varying_dispersion, p)
        yield "a smooth of 500 rows", p, partial(smooth, p)
        yield "a random intercept, 200 levels of 5", p, partial(random_intercept, p)
        yield "3,000 thin levels of 3, 90% zeros", p, partial(thin_levels, p, 10 / (2 - p), 3)
        for step in (0.01, 0.1, 1, 10):
            yield (
                f"step of {step:,.0%} of the mean",
                p + 0.1 * (p > 1.7),
                partial(rounded, p + 0.1 * (p > 1.7), step),
            )
        yield "counts in the hundreds", p, partial(hundreds, p, 2)
        yield "hundredths of an inch, as 0.1 mm", p, partial(converted, p, 0.254, 1)
        yield "pounds, as 0.01 kg", p, partial(converted, p, 0.45359237, 2)
        yield "totals over exposure", p, partial(over_exposure, p, 12)
        yield "the same, to three decimals", p, partial(over_exposure, p, 3)
        yield "counts with means from 0.06 to 1", p, partial(slow_sellers, p)
        yield "such counts in 400 random levels of 5", p, partial(slow_levels, p)
    for p in (2.0, 2.5, 3.0):
        yield "3,000 thin levels of 4, no zeros", p, partial(thin_levels, p, 0.5, 4)
    for sigma in (1.0, 1.8):
        yield f"lognormal claims, sigma {sigma}", None, partial(lognormal_claims, sigma)


def study(name: str, p: float | None, draw: Draw, replicates: int) -> tuple[float, Counter[str]]:
    """The true p, and how many replicates covered it, were corrected, and warned or raised."""
    rng = np.random.default_rng(zlib.crc32(f"{name} {p}".encode()))
    if p is None:
        p, draw = draw(4_000_000, rng).profile().p, partial(draw, 10_000)
    tally: Counter[str] = Counter()
    for _ in range(replicates):
        try:
            profile = draw(rng).profile()
        except (tw.NotEstimableError, tw.ConvergenceError):  # it counts as a miss
            tally["raised"] += 1
            continue
        low, high = profile.interval()
        tally.update(covered=low <= p <= high, corrected=bool(profile.corrections))
        tally.update(profile.corrections)
    return p, tally


if __name__ == "__main__":
    replicates = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    warnings.simplefilter("ignore", tw.TweedieWarning)
    rows: dict[str, list[str]] = {}
    for name, p, draw in cells():
        if len(sys.argv) < 3 or sys.argv[2] in name:
            p, tally = study(name, p, draw, replicates)
            covered, corrected = (tally[key] / replicates for key in ("covered", "corrected"))
            rows.setdefault(name, []).append(f"{covered:.1%} ({corrected:.0%})")
            print(f"{name}, p = {p:.3f}: {dict(tally)}", file=sys.stderr, flush=True)
    print("| Data | p = 1.2 | 1.5 | 1.8 |\n|---|---|---|---|")
    for name, shares in rows.items():
        print(f"| {name} | {' | '.join(shares)} |")
