"""A motor tariff on the French policies. Usage: python tariff.py FOLDER_WITH_fremtpl2.csv.gz"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import cytweedie as tw

policies = pd.read_csv(Path(sys.argv[1], "fremtpl2.csv.gz"))
policies["PurePremium"] = policies["ClaimAmount"] / policies["Exposure"]
held_out = np.random.default_rng(0).random(len(policies)) < 0.2
train, holdout = policies[~held_out], policies[held_out]

# A rate's variance falls with its exposure, which makes exposure a prior weight.
formula = "PurePremium ~ VehPower + VehAge + DrivAge + BonusMalus + VehBrand + log(Density)"
model = tw.GLM.from_formula(formula, train, weights="Exposure")
profile = model.profile()
print("p = {:.4f}, 95% interval {:.4f} to {:.4f}".format(profile.p, *profile.interval()))

# Claims have a heavier tail than a Tweedie's, so take the errors from the sandwich.
tariff = model.fit(profile.p, cov="robust")
relativities = tariff.table().to_pandas()[["relativity", "relativity_low", "relativity_high"]]
print(relativities.round(3), tariff.term_tests(), sep="\n\n", end="\n\n")

with tempfile.TemporaryDirectory() as folder:
    tariff.save(Path(folder, "tariff.json"))
    deployed = tw.load(Path(folder, "tariff.json"))

flat = tw.GLM.from_formula("PurePremium ~ 1", train, weights="Exposure").fit(profile.p)
for name, fit in {"flat rate": flat, "tariff": tariff, "loaded tariff": deployed}.items():
    y, mu = holdout["PurePremium"], fit.predict(holdout)
    loglik = tw.loglik(y, mu, fit.phi, fit.p, weights=holdout["Exposure"])
    print(f"holdout log-likelihood, {name}: {loglik:.2f}")
