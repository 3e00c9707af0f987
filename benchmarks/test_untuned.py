"""The log-density on awkward inputs, where it should still be slower than no peer."""

import contextlib
import functools

import numpy as np

import cytweedie as tw
from cytweedie._kernels import dispatch

from .comparison import Contender, compare, faster
from .peers import LOGPDF, logpdf_peers
from .workloads import draw, on, ours, workload

ROWS = 100_000
PEER_ROWS = 5_000
MODERATE = workload("moderate")


def twelve_decades(rows):
    y = 10 ** np.random.default_rng(0).uniform(-6, 6, rows)
    return y, 1.1 * y, 1.0, 1.5


def phi_by_row(rows):
    return draw(1.5, np.random.default_rng(1).uniform(0.2, 5, rows), rows)


def p_by_row(rows):
    # PyPI tweedie, the only peer that takes p by row, stalls when the range reaches down to 1.1.
    return draw(np.random.default_rng(1).uniform(1.4, 1.8, rows), 1.0, rows)


def converted(convert, rows):
    y, mu, phi, p = MODERATE(rows)
    return convert(y), convert(mu), phi, p


@contextlib.contextmanager
def baseline():
    level = tw.instruction_set()
    dispatch.select("baseline")
    yield
    dispatch.select(level)


def untuned(make_rows, peers=LOGPDF, **options):
    return [
        Contender("exact", on(make_rows, ours("logpdf")), ROWS, faster(1), **options),
        *logpdf_peers(make_rows, PEER_ROWS, peers),
    ]


test_untuned = compare(
    {
        # PyPI tweedie does not finish these rows in 25 seconds.
        "logpdf, p = 1.001": untuned(
            functools.partial(draw, 1.001, 1.0), set(LOGPDF) - {"PyPI tweedie"}
        ),
        "logpdf, p = 1.999": untuned(functools.partial(draw, 1.999, 1.0)),
        "logpdf, y over twelve decades": untuned(twelve_decades),
        "logpdf, phi by row": untuned(phi_by_row, ["statsmodels", "PyPI tweedie"]),
        "logpdf, p by row": untuned(p_by_row, ["PyPI tweedie"]),
        "logpdf, float32": untuned(functools.partial(converted, np.float32)),
        "logpdf, strided": untuned(functools.partial(converted, lambda x: np.repeat(x, 2)[::2])),
        "logpdf, baseline instructions": untuned(MODERATE, context=baseline),
    }
)
