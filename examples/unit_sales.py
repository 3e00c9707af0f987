"""Quantile forecasts of simulated unit sales, around LightGBM's means."""

import lightgbm
import numpy as np

import cytweedie as tw

rng = np.random.default_rng(0)
n = 30_000
popularity, discount, weekday = rng.normal(size=n), rng.random(n), rng.integers(7, size=n)
X = np.column_stack([popularity, discount, weekday])
demand = np.exp(0.3 + 0.9 * popularity + discount**2 * (1 + (weekday > 4)))
truth = tw.Tweedie(demand, 2, 1.5, resolution=1)
sales = truth.rvs(rng=rng)
train, tune, test = np.split(np.arange(n), [20_000, 25_000])

settings = {"objective": "tweedie", "num_leaves": 8, "num_threads": 1, "verbose": -1}
booster = lightgbm.train(settings, lightgbm.Dataset(X[train], sales[train]), 100)

# p and phi come from rows that the booster has not seen. The profile finds that they are counts.
profile = tw.profile_power(sales[tune], booster.predict(X[tune]))
print(f"p = {profile.p:.3f}, phi = {profile.phi:.3f}, step {profile.resolution:g}\n")

y, forecast = sales[test], profile.distribution(booster.predict(X[test]))
scores = {
    "the true distribution": truth.crps(sales)[test].mean(),
    "the forecast": forecast.crps(y).mean(),
    "Poisson's around the same means": tw.crps(y, forecast.mu, 1, 1).mean(),
}
for name, score in scores.items():
    print(f"CRPS of {name}: {score:.4f}")

# A whole number of units covers more than was asked of it; the cdf says how much.
coverage = {}
print("\nlevel  mean stock  promised  achieved")
for level in (0.5, 0.8, 0.95, 0.99):
    stock = forecast.ppf(level)
    promised, achieved = coverage[level] = forecast.cdf(stock).mean(), (y <= stock).mean()
    print(f"{level:5}  {stock.mean():10.2f}  {promised:8.3f}  {achieved:8.3f}")
