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
# The ages get smooth curves. A region's relativity is shrunk by how little is known of it.
formula = (
    "PurePremium ~ VehPower + VehBrand + BonusMalus + log(Density)"
    " + s(DrivAge) + s(VehAge, k=5) + re(Region)"
)
model = tw.GLM.from_formula(formula, train, weights="Exposure")
profile = model.profile()
print("p = {:.4f}, 95% interval {:.4f} to {:.4f}".format(profile.p, *profile.interval()))

# Claims have a heavier tail than a Tweedie's, so take the errors from the sandwich.
tariff = model.fit(profile.p, cov="robust")
table = tariff.table().to_pandas()
relativities = table.loc[~table["term"].isin(tariff.edf), "relativity":"relativity_high"]
print(relativities.round(3), tariff.term_tests(), sep="\n\n", end="\n\n")

ages = train.iloc[[0] * 5].assign(DrivAge=[18, 25, 35, 50, 75])
premiums = tariff.predict(ages)
by_age = pd.Series(premiums / premiums[3], index=ages["DrivAge"], name="relativity to age 50")
print(by_age.round(2).to_frame(), end="\n\n")

with tempfile.TemporaryDirectory() as folder:
    tariff.save(Path(folder, "tariff.json"))
    deployed = tw.load(Path(folder, "tariff.json"))

flat = tw.GLM.from_formula("PurePremium ~ 1", train, weights="Exposure").fit(profile.p)
for name, fit in {"flat rate": flat, "tariff": tariff, "loaded tariff": deployed}.items():
    y, mu = holdout["PurePremium"], fit.predict(holdout)
    loglik = tw.loglik(y, mu, fit.phi, fit.p, weights=holdout["Exposure"])
    print(f"holdout log-likelihood, {name}: {loglik:.2f}")
