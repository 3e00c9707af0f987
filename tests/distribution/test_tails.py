"""What the cdf and the quantiles must satisfy."""

import numpy as np
import pytest
from distribution import textbook
from distribution.cases import log_atom
from support import assert_close

import cytweedie as tw

POWERS = [1.01, 1.2, 1.5, 1.8, 1.999, 2, 2.001, 2.5, 3, 7]
MEAN = 1.7

powers = pytest.mark.parametrize("p", POWERS)
dispersions = pytest.mark.parametrize("phi", [1e-5, 0.02, 1.0, 60.0])


@powers
@dispersions
def test_tails_are_monotone_and_complementary(p, phi):
    near = MEAN * np.exp(np.linspace(-12, 12, 300) * min(0.3, np.sqrt(phi)))
    y = np.sort(np.r_[0, MEAN, near, 10 ** np.random.default_rng(0).uniform(-12, 5, 200)])
    cdf, sf = tw.cdf(y, MEAN, phi, p), tw.sf(y, MEAN, phi, p)
    # Where the distribution is flat to the last bits, neighbours may differ by rounding.
    assert np.all(cdf[1:] >= cdf[:-1] * (1 - 1e-14))
    assert np.all(sf[:-1] >= sf[1:] * (1 - 1e-14))
    assert np.all((cdf >= 0) & (cdf <= 1) & (sf >= 0) & (sf <= 1))
    assert_close(cdf + sf, 1, 1e-10, y=y)


@powers
@dispersions
def test_each_tail_equals_the_textbook_one(p, phi):
    # The kernel computes the tail beyond the mean and takes the other from it, so try both sides.
    y = MEAN * np.exp(np.array([-1.0, 1.0]) * min(0.5, np.sqrt(phi)))
    assert_close(tw.cdf(y, MEAN, phi, p), textbook.cdf(y, MEAN, phi, p), 1e-10, floor=0, y=y)
    assert_close(tw.sf(y, MEAN, phi, p), textbook.sf(y, MEAN, phi, p), 1e-10, floor=0, y=y)


@powers
@pytest.mark.parametrize("phi", [0.05, 2.0])
def test_cdf_is_the_integral_of_the_density(p, phi):
    edges = np.linspace(1.0, 2.5, 16)
    nodes, weights = np.polynomial.legendre.leggauss(40)
    mass = 0.05 * tw.pdf(edges[:-1, None] + 0.05 * (1 + nodes), MEAN, phi, p) @ weights
    assert_close(np.diff(tw.cdf(edges, MEAN, phi, p)), mass, 1e-10, low=edges[:-1])


@powers
@dispersions
@pytest.mark.parametrize(("inverse", "log_tail"), [("ppf", "logcdf"), ("isf", "logsf")])
@pytest.mark.usefixtures("instruction_set")
def test_quantiles_invert_the_tails(p, phi, inverse, log_tail):
    inverse, log_tail = getattr(tw, inverse), getattr(tw, log_tail)
    # Probabilities between the tail's values at 1e-290 and at infinity: the others belong to the
    # atom, or to quantiles that underflow.
    low, high = np.sort(np.exp(log_tail([1e-290, np.inf], MEAN, phi, p)))
    shares = np.r_[1e-250, 1e-60, 1e-12, 1e-4, np.random.default_rng(1).random(25), 1 - 1e-9]
    q = low + (high - low) * shares
    q = q[q > low * (1 + 1e-9)]
    y = inverse(q, MEAN, phi, p)
    assert_close(log_tail(y, MEAN, phi, p), np.log(q), 1e-10, q=q, y=y)


@pytest.mark.parametrize("p", [1, 1.01, 1.5, 1.9])
@pytest.mark.parametrize("phi", [0.5, 3.0, 1e12])
def test_the_atom(p, phi):
    log_mass = log_atom(MEAN, phi, p)
    assert_close(tw.logcdf(0, MEAN, phi, p), log_mass, 1e-13, floor=0)
    assert_close(tw.sf(0, MEAN, phi, p), -np.expm1(log_mass), 1e-13, floor=0)
    mass, rest = tw.cdf(0, MEAN, phi, p), tw.sf(0, MEAN, phi, p)
    assert tw.ppf([0, mass / 2, mass], MEAN, phi, p).tolist() == [0, 0, 0]
    assert tw.isf([1, (1 + rest) / 2, rest], MEAN, phi, p).tolist() == [0, 0, 0]
    assert tw.ppf((1 + mass) / 2, MEAN, phi, p) > 0
    assert tw.isf(rest / 2, MEAN, phi, p) > 0


@pytest.mark.parametrize("p", [0, 1, 1.5, 2, 2.5])
def test_ends_of_the_support(p):
    below = -np.inf if p == 0 else -1e-300 if p < 2 else 0.0
    y = [-np.inf, below, np.inf]
    assert tw.cdf(y, MEAN, 1, p).tolist() == [0, 0, 1]
    assert tw.sf(y, MEAN, 1, p).tolist() == [1, 1, 0]
    assert tw.logcdf(y, MEAN, 1, p).tolist() == [-np.inf, -np.inf, 0]
    assert tw.logsf(y, MEAN, 1, p).tolist() == [0, 0, -np.inf]
    ends = [-np.inf if p == 0 else 0, np.inf]
    assert tw.ppf([0, 1], MEAN, 1, p).tolist() == ends
    assert tw.isf([1, 0], MEAN, 1, p).tolist() == ends
