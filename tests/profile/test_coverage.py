"""A short run of examples/coverage.py, the study of how often the default interval holds p."""

import runpy

import pytest
from scipy import stats
from support import TESTS

STUDY = runpy.run_path(str(TESTS.parent / "examples/coverage.py"))
CELLS = list(STUDY["cells"]())
NAMES = list(dict.fromkeys(name for name, *_ in CELLS))
SLOW = ("step", "counts with", "inch", "pounds", "totals", "decimals", "groups", "thin")

pytestmark = pytest.mark.filterwarnings("ignore::cytweedie.TweedieWarning")


@pytest.mark.parametrize("name", NAMES)
def test_the_default_interval_covers(name):
    replicates = 2 if any(word in name for word in SLOW) else 20
    replicates = 1 if "random levels" in name else replicates
    tallies = [STUDY["study"](*cell, replicates)[1] for cell in CELLS if cell[0] == name]
    n = replicates * len(tallies)
    # A true coverage of 92% fails this once in a thousand seeds.
    assert sum(tally["covered"] for tally in tallies) >= stats.binom.ppf(0.001, n, 0.92)
    assert not any(tally["raised"] for tally in tallies)
    if name.startswith("exact") and "100 rows" not in name:
        assert sum(tally["corrected"] for tally in tallies) <= stats.binom.isf(0.001, n, 0.05)
