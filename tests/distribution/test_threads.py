"""Results do not depend on how many threads there are, nor on who else is calling."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from distribution.cases import call, flat_derivatives, ordinary
from distribution.tables import ROWS_FOR_THREADS
from support import run_python

import cytweedie as tw

PRINT_THREADS = "import cytweedie as tw; print(tw.get_num_threads())"

CALLS = {
    "unit_deviance": lambda *rows: call("unit_deviance", *rows, 1.4),
    "deviance": lambda *rows: call("deviance", *rows, 1.4, weights=rows[2]),
    "logpdf": lambda *rows: tw.logpdf(*rows, 1.4),
    "logpdf near 1": lambda *rows: tw.logpdf(*rows, 1.003),
    "logpdf above 2": lambda *rows: tw.logpdf(*rows, 2.6),
    "series": lambda *rows: tw.logpdf(*rows, 1.4, method="series"),
    "p by row": lambda *rows: tw.logpdf(*rows, 1 + rows[2] / 2),
    "loglik": lambda *rows: tw.loglik(*rows, 1.4, frequencies=rows[1]),
    "derivatives": lambda *rows: flat_derivatives(*rows, 1.4),
    "cdf": lambda *rows: tw.cdf(*rows, 1.4),
    "ppf": lambda *rows: tw.ppf(*rows, 0),
    "rvs": lambda y, mu, phi: tw.rvs(mu, phi, 1.4, rng=5),
}


@pytest.mark.parametrize("case", CALLS)
@pytest.mark.usefixtures("instruction_set")
def test_identical_to_the_bit_for_any_thread_count(case, set_threads):
    rows = ordinary(ROWS_FOR_THREADS + 37, zeros=0.3)
    set_threads(1)
    expected = CALLS[case](*rows)
    for count in 2, 5:
        set_threads(count)
        np.testing.assert_array_equal(CALLS[case](*rows), expected)


def test_many_python_threads_at_once():
    def work(task):
        p, size = 1.1 + task % 7 * 0.27, [3, 2_000, ROWS_FOR_THREADS][task % 3]
        rows = ordinary(size)
        return np.append(tw.logpdf(*rows, p), tw.loglik(*rows, p))

    expected = [work(task) for task in range(21)]
    with ThreadPoolExecutor(8) as pool:
        for task, actual in enumerate(pool.map(work, range(105))):
            np.testing.assert_array_equal(actual, expected[task % 21])


def test_setting_and_restoring_the_count(set_threads):
    default = tw.get_num_threads()
    set_threads(default + 3)
    assert tw.get_num_threads() == default + 3
    set_threads(None)
    assert tw.get_num_threads() == default


@pytest.mark.parametrize("count", [0, -1, 1.5, "2"])
def test_impossible_count(count, set_threads):
    with pytest.raises((TypeError, ValueError)):
        set_threads(count)


@pytest.mark.parametrize("count", ["1", "3"])
def test_omp_num_threads_sets_the_default(count):
    assert run_python(PRINT_THREADS, OMP_NUM_THREADS=count) == count


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="no processor affinity here")
@pytest.mark.parametrize("cores", [1, 2])
def test_default_is_the_cores_that_the_process_may_use(cores):
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    code = f"import os; os.sched_setaffinity(0, {allowed}); {PRINT_THREADS}"
    assert int(run_python(code, OMP_NUM_THREADS=None)) == len(allowed)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")
@pytest.mark.parametrize("busy", [False, True], ids=["idle", "busy"])
def test_forked_child_neither_hangs_nor_differs(busy):
    code = """
import os, signal, threading
import numpy as np
import cytweedie as tw

tw.set_num_threads(3)
y = np.linspace(0, 9, 300_000)
expected = tw.loglik(y, 2, 1, 1.5)

def keep_the_pool_busy():
    while not finished.is_set():
        tw.loglik(y, 2, 1, 1.5)

finished = threading.Event()
other = threading.Thread(target=keep_the_pool_busy)
for attempt in range(6):
    if attempt == 1 and BUSY:
        other.start()
    if os.fork() == 0:
        signal.alarm(8)
        os._exit(int(tw.loglik(y, 2, 1, 1.5) != expected))
    print(os.wait()[1], end=" ", flush=True)
finished.set()
"""
    assert run_python(f"BUSY = {busy}" + code).split() == ["0"] * 6
