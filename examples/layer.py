"""A layer priced from a tariff. Usage: python layer.py FOLDER_WITH_fremtpl2.csv.gz PICTURE"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import cytweedie as tw

policies = pd.read_csv(Path(sys.argv[1], "fremtpl2.csv.gz"))
# A few huge claims are far beyond any Tweedie's tail. They are capped, and priced apart.
policies["cost"] = policies["ClaimAmount"].clip(upper=10_000)
policies["rate"] = policies["cost"] / policies["Exposure"]
held_out = np.random.default_rng(0).random(len(policies)) < 0.2
train, holdout = policies[~held_out], policies[held_out]

formula = "rate ~ VehPower + VehAge + DrivAge + log(BonusMalus) + VehBrand + log(Density)"
tariff = tw.GLM.from_formula(formula, train, weights="Exposure").profile().fit
print(f"p = {tariff.p:.3f}, balance {tariff.balance:.3f}\n")

# The distribution is of a rate, so limits on a policy's cost are divided by its exposure.
retention, limit = 1000, 5000
law, years = tariff.distribution(holdout), holdout["Exposure"]
price = years @ (law.stop_loss(retention / years) - law.stop_loss(limit / years))
paid = (holdout["cost"].clip(retention, limit) - retention).sum()
print(f"each policy's cost from {retention} to {limit}: price {price:,.0f}, paid {paid:,.0f}")
# The means are calibrated, but a layer depends on the claims' sizes too. Here many claims are for
# one fixed sum just above the retention, so the layer paid less than a Tweedie's would.
heaped = holdout["cost"][holdout["cost"] > 0].between(1100, 1250).mean()
print(f"{heaped:.0%} of the costs that are not zero lie from 1100 to 1250\n")

check = tariff.calibration(holdout)
print(check)
check.plot().figure.savefig(sys.argv[2])
