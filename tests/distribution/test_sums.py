"""`deviance` and `loglik`: weights, frequencies and the likelihood of rounded values."""

import math

import numpy as np
import pytest
from distribution.cases import SUMS, call, each, ordinary
from distribution.tables import ROWS_FOR_A_TABLE, ROWS_FOR_THREADS
from scipy import stats
from support import assert_close

import cytweedie as tw

sizes = pytest.mark.parametrize("rows", [7, ROWS_FOR_A_TABLE, ROWS_FOR_THREADS])
kinds_of_weight = pytest.mark.parametrize("kind", ["weights", "frequencies"])


@sizes
@pytest.mark.parametrize("p", [0, 1.4, 2, 2.7])
@pytest.mark.parametrize("kinds", [(), ("weights",), ("frequencies",), ("weights", "frequencies")])
@pytest.mark.usefixtures("instruction_set")
def test_sums_add_up_their_rows(rows, p, kinds):
    y, mu, phi = ordinary(rows, zeros=0.4 if p < 2 else 0)
    rng = np.random.default_rng(3)
    options = {kind: rng.uniform(0.2, 4, rows) for kind in kinds}
    weights, frequencies = options.get("weights", 1), options.get("frequencies", 1)
    deviances = weights * frequencies * tw.unit_deviance(y, mu, p)
    assert_close(tw.deviance(y, mu, p, **options), deviances.sum(), 1e-12)
    for method in "exact", "saddlepoint":
        terms = frequencies * tw.logpdf(y, mu, phi / weights, p, method=method)
        total = tw.loglik(y, mu, phi, p, method=method, **options)
        assert_close(total, terms.sum(), 1e-12, floor=np.abs(terms).sum())


@each(SUMS)
def test_frequencies_repeat_rows(name):
    rows, counts = ordinary(40, zeros=0.3), np.arange(40) % 4
    repeated = call(name, *(np.repeat(values, counts) for values in rows), 1.6)
    assert_close(call(name, *rows, 1.6, frequencies=counts), repeated, 1e-12)


@each(SUMS)
@sizes
@kinds_of_weight
@pytest.mark.parametrize("junk", [np.nan, np.inf, -1.0])
@pytest.mark.parametrize("column", range(4), ids=["y", "mu", "phi", "other weight"])
def test_zero_weight_leaves_a_row_out_whatever_it_holds(name, rows, kind, junk, column):
    other = "frequencies" if kind == "weights" else "weights"
    columns = np.array([*ordinary(rows, zeros=0.3), np.full(rows, 2.0)])
    kept = np.arange(rows) % 3 > 0
    expected = call(name, *columns[:3, kept], 1.5, **{other: 2.0})
    columns[column, ~kept] = junk
    actual = call(name, *columns[:3], 1.5, **{kind: kept * 1.0, other: columns[3]})
    assert_close(actual, expected, 1e-11)


@each(SUMS)
def test_no_rows_sum_to_zero(name):
    assert call(name, [], [], 1, 1.5) == 0
    assert call(name, [1, 2], 1, 1, 1.5, weights=0) == 0


@each(SUMS)
def test_sums_broadcast_and_give_a_float(name):
    y, mu, phi = ordinary(6)
    p = np.array([[1.2], [1.8], [2.5]])
    total = call(name, y, mu, phi, p, weights=[[1], [2], [3]])
    assert isinstance(total, float)
    parts = [call(name, y, mu, phi, p[row, 0], weights=row + 1) for row in range(3)]
    assert_close(total, sum(parts), 1e-12)


def test_a_response_outside_the_support_has_no_likelihood():
    assert tw.loglik([1, -1], 1, 1, 1.5) == -np.inf
    assert tw.loglik([1, 0], 1, 1, 2.5) == -np.inf


def test_rounding_errors_do_not_pile_up():
    y = np.full(3_000_000, 0.1)
    assert_close(tw.deviance(y, 0.0, 0), math.fsum(y * y), 1e-13)


def test_more_rows_than_a_32_bit_index_holds():
    rows = 2**31 + 1001
    assert tw.deviance(np.broadcast_to(3.0, rows), 1.0, 0) == 4.0 * rows


def compound_sf(y, mu, phi, p):
    """P(Y > y) for 1 < p < 2 as a Poisson mixture of scipy's gamma tails."""
    counts = np.arange(1, 600)[:, None]
    jumps = stats.gamma(counts * (2 - p) / (p - 1), scale=phi * (p - 1) * mu ** (p - 1))
    mixture = stats.poisson(mu ** (2 - p) / (phi * (2 - p))).pmf(counts) * jumps.sf(y)
    return np.where(y < 0, 1.0, mixture.sum(axis=0))


@pytest.mark.parametrize(
    ("p", "sf"),
    [
        (0, lambda y, mu, phi, p: stats.norm(mu, np.sqrt(phi)).sf(y)),
        (1.1, compound_sf),
        (1.5, compound_sf),
        (1.9, compound_sf),
        (2, lambda y, mu, phi, p: stats.gamma(1 / phi, scale=mu * phi).sf(y)),
        (3, lambda y, mu, phi, p: stats.invgauss(mu * phi, scale=1 / phi).sf(y)),
    ],
)
@pytest.mark.parametrize("step", [0.5, 1, 3])
def test_resolution_gives_the_probability_of_each_recorded_value(p, sf, step):
    # The last value is so far out that the cdf rounds to 1 at both ends of its interval.
    y = np.array([0, step, 2 * step, 3 * step, 24.0 if p == 0 else 120.0])
    mu, weights, frequencies = np.array([0.8, 1, 2, 3, 1]), np.array([1, 2, 0.5, 1, 1]), y + 1
    low, high = (sf(y + side * step / 2, mu, 1.2 / weights, p) for side in (-1, 1))
    for row, expected in enumerate(np.log(low - high)):
        actual = tw.loglik(y[row], mu[row], 1.2 / weights[row], p, resolution=step, latent=True)
        assert_close(actual, expected, 1e-10, y=y[row])
    total = tw.loglik(
        y, mu, 1.2, p, weights=weights, frequencies=frequencies, resolution=step, latent=True
    )
    assert_close(total, frequencies @ np.log(low - high), 1e-10)


def test_resolution_far_in_the_left_tail():
    low, high = stats.gamma(200, scale=0.25).cdf([1.5, 2.5])
    assert_close(tw.loglik(2, 50, 0.005, 2, resolution=1, latent=True), np.log(high - low), 1e-10)


@pytest.mark.parametrize("p", [1.3, 2.4])
def test_fine_resolution_approaches_the_density(p):
    rows = ordinary(20)
    density = tw.loglik(*rows, p)
    assert tw.loglik(*rows, p, resolution=0) == density
    # The midpoint rule errs by h^2 f'' / (24 f) a row.
    for y, latent in [(rows[0], True), (rows[0].round(5), False)]:
        rounded = tw.loglik(y, *rows[1:], p, resolution=1e-5, latent=latent)
        assert_close(rounded - 20 * np.log(1e-5), tw.loglik(y, *rows[1:], p), 1e-6)


def test_resolution_leaves_out_rows_of_zero_weight():
    actual = tw.loglik([2, np.nan], 3, 1, 1.5, weights=[1, 0], resolution=1)
    assert actual == tw.loglik(2, 3, 1, 1.5, resolution=1)


def test_with_a_resolution_the_mean_is_that_of_the_recorded_values():
    counts = np.arange(200)
    masses = np.exp([tw.loglik(count, 0.2, 2, 1.5, resolution=1) for count in counts])
    assert_close([masses.sum(), masses @ counts], [1, 0.2], 1e-8)
    y = tw.rvs(0.3, 2, 1.5, size=500, rng=0).round()
    fit = tw.GLM(None, y).fit(1.5)
    assert_close(tw.loglik(y, y.mean(), fit.phi, 1.5, resolution=1), fit.loglik, 1e-8)
    with pytest.raises(ValueError, match="above 1"):
        tw.loglik(1, 1, 1, 0, resolution=1)
