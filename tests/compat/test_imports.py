"""An adapter loads its own library and no other, and says how to get a missing one."""

from support import run_python

LIBRARIES = ["sklearn", "statsmodels", "lightgbm", "xgboost"]


def test_the_package_loads_no_library():
    code = f"import sys, cytweedie.compat; print(set(sys.modules) & { ({*LIBRARIES, 'scipy'}) })"
    assert run_python(code) == "set()"


def test_a_missing_library_names_its_extra():
    printed = run_python(
        f"""
import importlib, sys
sys.modules.update(dict.fromkeys({LIBRARIES}))
import cytweedie.compat.scipy
for name in {LIBRARIES}:
    try:
        importlib.import_module("cytweedie.compat." + name)
    except ImportError as error:
        print(error)
"""
    )
    for name, line in zip(LIBRARIES, printed.splitlines(), strict=True):
        assert f"cytweedie[{name}]" in line
