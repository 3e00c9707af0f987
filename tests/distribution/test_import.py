"""What importing the package does, and what it leaves alone."""

from support import run_python

import cytweedie as tw
from cytweedie._kernels import dispatch

PRINT_LEVEL = "import cytweedie as tw; print(tw.instruction_set())"
LEVELS = ["baseline", "avx2", "avx512"]
OPTIONAL = {
    *("dask", "distributed", "formulaic", "lightgbm", "matplotlib", "narwhals", "numba"),
    *("pandas", "polars", "pyarrow", "sklearn", "statsmodels", "tabmat", "tqdm", "xgboost"),
}


def test_no_optional_library_is_loaded():
    code = "import sys, cytweedie as tw; tw.logpdf([0, 1], 1, 1, 1.5); print(*sys.modules)"
    assert not OPTIONAL & set(run_python(code).split())


def test_the_best_instruction_set_is_the_default():
    assert "baseline" in dispatch.available()
    best = max(dispatch.available(), key=LEVELS.index)
    assert run_python(PRINT_LEVEL, CYTWEEDIE_INSTRUCTION_SET=None) == best


def test_an_instruction_set_can_be_selected_or_forced(instruction_set):
    assert tw.instruction_set() == instruction_set
    assert run_python(PRINT_LEVEL, CYTWEEDIE_INSTRUCTION_SET=instruction_set) == instruction_set


def test_an_unknown_instruction_set_is_refused():
    code = f"try:\n    {PRINT_LEVEL}\nexcept Exception as error:\n    print(error)"
    message = run_python(code, CYTWEEDIE_INSTRUCTION_SET="mmx")
    assert "mmx" in message
    assert "baseline" in message
