"""After any steps that move rows, Dask gives the answer of the same table in memory."""

import pytest
from data import reordering

CASES = [[step] for step in reordering.STEPS] + list(map(reordering.random_steps, range(4)))


@pytest.mark.parametrize(("seed", "steps"), list(enumerate(CASES)), ids=map("-".join, CASES))
def test_sums_rows_and_fits(seed, steps, tmp_path):
    frame, lazy = reordering.prepared(seed, steps, None if seed % 4 == 1 else tmp_path)
    reordering.assert_same_sums(frame, lazy)
    reordering.assert_same_rows(frame, lazy)
    reordering.assert_same_fit(frame, lazy)


@pytest.mark.parametrize(
    "steps", [["merge", "filter"], ["shuffle", "more"], ["sort", "set_index"]], ids="-".join
)
def test_profiles(steps, tmp_path):
    reordering.assert_same_profiles(*reordering.prepared(0, steps, tmp_path))
