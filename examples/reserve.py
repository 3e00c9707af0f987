"""A claims reserve from a simulated run-off triangle. Usage: python reserve.py [REPLICATES]"""

import sys

import numpy as np
import pandas as pd

import cytweedie as tw

rng = np.random.default_rng(0)
square = pd.DataFrame([(i, j) for i in range(10) for j in range(10)], columns=["origin", "lag"])
truth = tw.Tweedie(2000 * 1.05 ** square["origin"] * 0.7 ** square["lag"], 2, 1.3)
is_known = square["origin"] + square["lag"] < 10
future = square[~is_known]


def triangle_model(paid: np.ndarray) -> tw.GLM:
    return tw.GLM.from_formula("paid ~ C(origin) + C(lag)", square.assign(paid=paid)[is_known])


fit = triangle_model(truth.rvs(rng=rng)).fit(1.3)
print(fit.predict_total(future, by="origin"), fit.predict_total(future), sep="\n\n")
outcomes = fit.simulate(future, size=10_000, uncertainty=True, rng=rng).sum(axis=0)
print(f"\nsimulated: error {outcomes.std():.0f}, 99.5% quantile {np.quantile(outcomes, 0.995):.0f}")

# The stated error should be the typical miss, over many triangles whose future is then revealed.
misses, errors = [], []
for paid in truth.rvs((int(sys.argv[1]) if len(sys.argv) > 1 else 1000, len(square)), rng):
    reserve = triangle_model(paid).fit(1.3).predict_total(future)
    misses.append(reserve["total"][0] - paid[~is_known].sum())
    errors.append(reserve["prediction_se"][0])
typical_miss, typical_error = np.sqrt(np.mean(np.square([misses, errors]), axis=1))
print(f"over {len(misses)} triangles: stated error {typical_error:.0f}, miss {typical_miss:.0f}")
