"""A yearly index of Pacific cod density. Usage: python yearly_index.py FOLDER_WITH_pcod.csv"""

import sys
from pathlib import Path

import pandas as pd

import cytweedie as tw

tows = pd.read_csv(Path(sys.argv[1], "pcod.csv"))
# Density is a smooth function of depth, and some years' catches are patchier than others'.
model = tw.GLM.from_formula("density ~ 0 + C(year) + s(depth_scaled)", tows, dispersion="~ C(year)")
profile = model.profile()
print("p = {:.4f}, 95% interval {:.4f} to {:.4f}\n".format(profile.p, *profile.interval()))

# The index is the expected density at one depth, so it does not move with the depths sampled.
years = pd.DataFrame({"year": sorted(set(tows["year"])), "depth_scaled": 0})
index = pd.DataFrame({"year": years["year"], "index": profile.fit.predict(years)})
index["low"], index["high"] = profile.fit.predict_interval(years)
index["phi"] = profile.fit.distribution(years).phi
index["empty_tows"] = profile.fit.predict_zero(years)
print(index.round(2).to_string(index=False))
