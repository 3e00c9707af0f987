"""Results do not depend on how many threads there are, nor on who else is calling."""

import os
import platform
import re
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl
from distribution.cases import call, flat_derivatives, ordinary
from distribution.tables import ROWS_FOR_THREADS
from support import TESTS, run_python

import cytweedie as tw
from cytweedie._kernels import threads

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
    "gradient": lambda *rows: tw.logpdf_gradient(*rows, 1 + rows[2] / 2).gradient,
    "cdf": lambda *rows: tw.cdf(*rows, 1.4),
    "cdf of similar rows": lambda y, mu, phi: tw.cdf(y, 1, 0.5, 1.4),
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


FLUSHING_CALLER = """
import ctypes
import numpy as np
import cytweedie as tw

libm, environment = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
y = np.full(200_000, 1e-310)
libm.fegetenv(environment)
environment[7] ^= 0x8040  # in MXCSR: flush to zero, and denormals are zero
libm.fesetenv(environment)
during, is_kept = tw.logpdf(y, 1, 1, 1.5), y[0] == 0
environment[7] ^= 0x8040
libm.fesetenv(environment)
print(is_kept, *np.unique([during, tw.logpdf(y, 1, 1, 1.5)]).round(9))
"""


@pytest.mark.skipif(
    (platform.machine(), platform.libc_ver()[0]) != ("x86_64", "glibc"), reason="glibc's fenv_t"
)
def test_a_caller_that_flushes_subnormals_changes_no_result_and_keeps_its_mode():
    # Near zero there is one exponential jump, so the density is 2 exp(-2) / 0.5.
    expected = f"True {np.log(4) - 2:.9f}"
    assert run_python(FLUSHING_CALLER, OMP_NUM_THREADS="3") == expected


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
    assert int(run_python(code, OMP_NUM_THREADS=None)) == min(len(allowed), threads._quota())


def test_python_cpu_count_sets_the_default():
    assert run_python(PRINT_THREADS, OMP_NUM_THREADS=None, PYTHON_CPU_COUNT="1") == "1"


@pytest.mark.parametrize("user_api", [None, "openmp"])
def test_threadpoolctl_limits_and_restores(user_api, set_threads):
    set_threads(5)
    with threadpoolctl.threadpool_limits(1, user_api):
        assert tw.get_num_threads() == 1
    assert tw.get_num_threads() == 5
    with threads.single_thread(), threadpoolctl.threadpool_limits(2, user_api):
        assert tw.get_num_threads() == 1
    assert tw.get_num_threads() == 5


def test_threadpoolctl_may_be_imported_later_or_be_absent():
    limit = "import cytweedie, threadpoolctl; threadpoolctl.threadpool_limits(1); "
    absent = "import sys; sys.modules['threadpoolctl'] = None; "
    assert run_python(limit + PRINT_THREADS, OMP_NUM_THREADS="3") == "1"
    assert run_python(absent + PRINT_THREADS, OMP_NUM_THREADS="3") == "3"


# The files' formats are from the Linux kernel's documentation of control groups.
@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, threads.MAX_THREADS),
        ("0::/pod/job", {"pod/cpu.max": "50000 100000", "pod/job/cpu.max": "400000 100000"}, 1),
        ("2:cpu,cpuacct:/x", {"cpu/cpu.cfs_quota_us": "300", "cpu/cpu.cfs_period_us": "100"}, 3),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 1024),
        ("", {}, threads.MAX_THREADS),
    ],
)
def test_a_containers_quota_limits_the_default(membership, files, cores, tmp_path, monkeypatch):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {**files, "proc/self/cgroup": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    quota = threads._quota(tmp_path)
    monkeypatch.setattr(threads, "_quota", lambda: quota)
    monkeypatch.setattr(threads, "_cores", lambda: 64)
    monkeypatch.setattr(threads, "_OMP_NUM_THREADS", None)
    assert tw.get_num_threads() == min(cores, 64)


# (leaf, register, bit) of CPUID, as in gcc's cpuid.h, for the x86-64 psABI's levels 3 and 4.
LEVEL_3 = {"fma": (1, 2, 12), "movbe": (1, 2, 22), "popcnt": (1, 2, 23), "f16c": (1, 2, 29)}
LEVEL_3 |= {"bmi1": (7, 1, 3), "bmi2": (7, 1, 8), "lzcnt": (0x80000001, 2, 5)}
LEVEL_4 = {"dq": (7, 1, 17), "cd": (7, 1, 28), "bw": (7, 1, 30), "vl": (7, 1, 31)}


@pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler here")
def test_windows_dispatch_needs_every_feature_that_its_flags_enable(tmp_path):
    """MSVC's branch, compiled against a mock processor that lacks one feature at a time."""
    source = (TESTS.parent / "src/cytweedie/_kernels/dispatch.pyx").read_text()
    (tmp_path / "windows.h").write_text(
        "#define PF_AVX2_INSTRUCTIONS_AVAILABLE 40\n#define PF_AVX512F_INSTRUCTIONS_AVAILABLE 41\n"
        "#define IsProcessorFeaturePresent(feature) (feature != lacks[0])\n"
    )
    (tmp_path / "intrin.h").write_text(
        "static unsigned lacks[3];\nstatic void __cpuidex(int *r, unsigned leaf, int sub) {\n"
        "r[0] = r[1] = r[2] = r[3] = -1; if (leaf == lacks[0]) r[lacks[1]] = ~(1u << lacks[2]); }\n"
    )
    (tmp_path / "main.c").write_text(
        "#include <stdio.h>\n#undef __GNUC__\n#define _M_X64\n"
        + re.search(r"#if defined.*?#endif", source, re.DOTALL)[0]
        + '\nint main(void) { while (scanf("%u %u %u", lacks, lacks + 1, lacks + 2) == 3)\n'
        'printf("%d ", HAS_AVX2 + HAS_AVX512); return 0; }\n'
    )
    subprocess.run(["cc", "-I.", "main.c", "-o", "main"], cwd=tmp_path, check=True)
    levels = {(0, 0, 0): "2", (40, 0, 0): "0", (41, 0, 0): "1"}
    levels |= dict.fromkeys(LEVEL_3.values(), "0") | dict.fromkeys(LEVEL_4.values(), "1")
    lacking = " ".join(str(number) for feature in levels for number in feature)
    printed = subprocess.check_output([tmp_path / "main"], input=lacking, text=True)
    assert printed.split() == list(levels.values())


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


def test_many_short_jobs_start_no_more_threads_than_allowed(set_threads):
    set_threads(3)
    before = threading.active_count()
    for _ in range(300):
        threads.share(lambda is_caller: None, lambda: None, 3)
    assert threading.active_count() <= before + 2


def test_blas_gets_its_threads_back_after_fits_that_overlap():
    def counts():
        return [
            x["num_threads"] for x in threadpoolctl.threadpool_info() if x["user_api"] == "blas"
        ]

    model = tw.GLM(
        np.random.default_rng(0).normal(size=(500, 20)), tw.rvs(1, 1, 1.5, size=500, rng=0)
    )
    with threadpoolctl.threadpool_limits(2, "blas"):
        before = counts()
        with threads.serial_blas:
            assert 1 in counts()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(model.fit, np.linspace(1.2, 1.8, 12)))
        assert counts() == before
