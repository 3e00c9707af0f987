"""Polynomials that rows share agree with the direct values, whatever came before."""

import os

import numpy as np
import pytest
from distribution.cases import RISKS, TAILS, each, flat_derivatives
from support import assert_close, run_python

import cytweedie as tw

ROWS = 60_000


@pytest.mark.usefixtures("instruction_set")
def test_the_atlas_agrees_with_the_series_up_to_its_edges():
    rng = np.random.default_rng(0)
    edges = 1 + np.ldexp(rng.integers(16, 33, 150), rng.integers(-9, -1, 150))
    p = np.r_[edges, np.nextafter(edges, 0), 1 + 2 ** rng.uniform(-4.2, 2.2, 300)]
    phi = np.exp(np.r_[rng.normal(0, 2, 500), rng.choice([-12, 12], 100) + rng.normal(0, 0.1, 100)])
    expected = tw.logpdf(1, 1, phi, p, method="series")
    assert_close(tw.logpdf(1, 1, phi, p), expected, 1e-13, phi=phi, p=p)
    assert_close(tw.logpdf_gradient(1, 1, phi, p).value, expected, 1e-13, phi=phi, p=p)


@pytest.mark.parametrize("p", [1.0625, 1.3, 1.5, 2, 4.99])
@pytest.mark.usefixtures("instruction_set")
def test_a_table_cut_from_the_atlas_agrees_with_it(p):
    phi = np.exp(np.random.default_rng(0).normal(0, 1, 5_000))
    mixed = np.resize([p, 1.7], len(phi))
    by_row = flat_derivatives(2, 1, phi, mixed)[::2]
    assert_close(flat_derivatives(2, 1, phi, p)[::2], by_row, 1e-11)


DIGEST = """
import hashlib, os, threading
import numpy as np
import cytweedie as tw

def digest(seed):
    rng = np.random.default_rng(seed)
    rows = *rng.lognormal(size=(3, 20_000)), rng.uniform(1.2, 1.9, 20_000)
    parts = *tw.logpdf_derivatives(*rows), tw.logpdf(*rows), tw.logpdf(*rows[:3], 1.5)
    return hashlib.sha1(b"".join(part.tobytes() for part in parts)).hexdigest()
"""
AFTER_RACING_THREADS = """
threads = [threading.Thread(target=digest, args=[seed]) for seed in range(1, 5)]
for thread in threads:
    thread.start()
print(digest(0))
"""
FORKED_WHILE_BUILDING = """
import warnings
warnings.simplefilter("ignore")
threading.Thread(target=digest, args=[1]).start()
threading.Event().wait(0.02)
if os.fork():
    os.wait()
else:
    print(digest(0), flush=True)
    os._exit(0)
"""


def test_no_result_depends_on_who_built_a_cell():
    first = run_python(DIGEST + "print(digest(0))", OMP_NUM_THREADS="1")
    assert run_python(DIGEST + AFTER_RACING_THREADS) == first
    if hasattr(os, "fork"):
        assert run_python(DIGEST + FORKED_WHILE_BUILDING) == first


def assert_another_route(large, small):
    np.testing.assert_allclose(large, small, rtol=1e-11)
    assert np.mean(large != small) > 0.2  # or no surface was read


def similar_rows(name, phi, p):
    """Rows that fill their squares, among them some that no square serves."""
    rng = np.random.default_rng(0)
    mu = rng.lognormal(0, 0.1, ROWS)
    y = rng.uniform(0.3, 0.99, ROWS) if name == "tail_mean" else mu * rng.lognormal(0, 0.3, ROWS)
    y[:5] = [0, 1, np.nan, 1e-300, 1e-9] if name == "tail_mean" else [0, -1, np.nan, np.inf, 1e9]
    mu[5:8] = y[5], 1e-200, 1e200
    return y, mu, np.full(ROWS, phi), np.full(ROWS, p)


@each([*TAILS, *RISKS])
@pytest.mark.parametrize(("phi", "p"), [(1, 1.5), (0.05, 1.3), (8, 1.7), (0.5, 2), (0.2, 3)])
@pytest.mark.usefixtures("instruction_set")
def test_surfaces_agree_with_small_calls(name, phi, p):
    """Small calls are checked against ball arithmetic."""
    function, rows = getattr(tw, name), similar_rows(name, phi, p)
    large, small = function(*rows[:2], phi, p)[:300], function(*(v[:300] for v in rows))
    assert_another_route(large, small)


def test_crps_with_p_by_row_agrees_with_small_calls():
    y, mu, phi, _ = (values[:15_000] for values in similar_rows("crps", 1, 1.5))
    rows = y, mu, phi, np.random.default_rng(1).uniform(1.3, 1.9, len(y))
    large, small = tw.crps(*rows)[:300], tw.crps(*(v[:300] for v in rows))
    assert_another_route(large, small)


@each([*TAILS, *RISKS])
@pytest.mark.parametrize(("place", "value"), [(1, -1.0), (1, np.inf), (2, 0.0), (2, np.inf)])
def test_a_large_call_still_refuses_an_impossible_row(name, place, value):
    rows = similar_rows(name, 1.0, 1.5)
    rows[place][700] = value
    with pytest.raises(ValueError, match="at index 700"):
        getattr(tw, name)(*rows[:3], 1.5)
