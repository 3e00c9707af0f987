"""Daily rainfall in Seattle, 2012 to 2015: 57% of days are dry. What is its Tweedie power?"""

from vega_datasets import local_data

import cytweedie as tw

weather = local_data.seattle_weather()
weather["month"] = weather["date"].dt.month

profile = tw.GLM.from_formula("precipitation ~ C(month)", weather).profile()
print(profile.summary())
