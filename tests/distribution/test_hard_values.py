"""Values that other packages get wrong. The expected numbers are from ball arithmetic."""

import numpy as np
import pytest
from distribution.tables import ROWS_FOR_A_TABLE
from support import assert_close

import cytweedie as tw

pytestmark = pytest.mark.usefixtures("instruction_set")

LOGPDF = {
    "textbook": (2, 1, 0.1, 1.5, -3.72565252462003),
    "terms overflow": (150, 150, 1, 1.02, -3.4749827096914774),
    "long series": (7.5, 7.5, 1, 1.995, -3.00947888478323),
    "money": (2.1e7, 1.8e7, 2.5e5, 1.03, -16.391950120637173),
    "density underflows": (1e6, 1, 1, 1.5, -1996013.2806652135),
    "tiny y is not zero": (1e-300, 10, 4.5, 1.98, 663.5405975923406),
    "tiny phi": (1, 1, 1e-30, 1.5, 33.61983786170601),
    "huge phi": (1, 1, 1e30, 1.5, -136.76881121852284),
    "on a spike": (3, 3, 1, 1.0001, 1.640948667496117),
    "between spikes": (3.5, 3, 1, 1.0001, -339.9279080781071),
    "gamma limit": (2, 1, 0.5, 2 - 1e-9, -1.9205584581097266),
}


@pytest.mark.parametrize("case", LOGPDF)
@pytest.mark.parametrize("method", ["exact", "series"])
@pytest.mark.parametrize("rows", [1, ROWS_FOR_A_TABLE])
def test_logpdf(case, method, rows):
    y, mu, phi, p, expected = LOGPDF[case]
    actual = tw.logpdf(np.full(rows, y), mu, phi, p, method=method)
    assert_close(actual, expected, 1e-11 if p < 1.005 else 1e-12)


@pytest.mark.parametrize(
    ("y", "p", "expected"),
    [
        (2, 1.5, 0.024259090224905647),
        (2, 1.25, 0.021524172333174885),
        (2, 1.75, 0.026878274192068598),
        (0.25, 1.5, 0.02404266746885515),
        (4, 1.5, 9.193384712220686e-10),
    ],
)
def test_saddlepoint_pdf(y, p, expected):
    assert_close(tw.pdf(y, 1, 0.1, p, method="saddlepoint"), expected, 1e-12, floor=0)


def test_textbook_deviance():
    assert_close(tw.unit_deviance(2, 1, 1.5), 0.6862915010152396, 1e-12, floor=0)


def test_the_two_kinds_of_weight():
    assert_close(tw.loglik(240, 240, 1, 1.5, weights=16), -3.643501776524587, 1e-12)
    assert_close(tw.loglik(240, 240, 1, 1.5, frequencies=16), 16 * -5.035518794506672, 1e-12)


@pytest.mark.parametrize("p", [-2, 0, 1, 1 + 1e-9, 1.3, 1.5, 2 - 1e-9, 2, 2.5, 3, 10])
def test_deviance_is_zero_at_the_mean_and_positive_beside_it(p):
    assert tw.unit_deviance(0.02, 0.02, p) == 0
    y = 0.02 + np.spacing(0.02) * np.r_[-300:0, 1:301]
    # The first term of Taylor's series; the next is below 1e-12 of it.
    assert_close(tw.unit_deviance(y, 0.02, p), (y - 0.02) ** 2 / 0.02**p, 2e-12, floor=0, y=y)


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("logcdf", (1e-300, 10, 4.5, 1.98), -11.634753420210043),
        ("logsf", (35000, 40000, 2000, 1.7), -3.4396174743810044),
        ("logcdf", (0.02, 4, 0.01, 1.01), -387.90274854765886),
        ("logsf", (400, 1, 1, 1.5), -728.0601243887547),
    ],
)
def test_tails(name, arguments, expected):
    assert_close(getattr(tw, name)(*arguments), expected, 1e-10)


@pytest.mark.parametrize("p", [-1.5, 0, 1, 1.2, 1.5, 2, 3])
def test_a_zero_deviance_has_no_sign(p):
    assert not np.signbit(tw.unit_deviance([0.02, 1, 7], [0.02, 1, 7], p)).any()
