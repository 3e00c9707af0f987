"""An adapter loads its own library and no other, and says how to get a missing one."""

import ast
import re

from support import TESTS, run_python

import cytweedie as tw

LIBRARIES = ["sklearn", "statsmodels", "lightgbm", "xgboost", "torch", "jax", "numpyro", "pymc"]


def test_the_package_loads_no_library():
    code = f"import sys, cytweedie.compat; print(set(sys.modules) & { ({*LIBRARIES, 'scipy'}) })"
    assert run_python(code) == "set()"


def test_a_missing_library_names_its_extra():
    printed = run_python(
        f"""
import importlib, sys
class Absent:
    def find_spec(name, *rest):
        if name in {LIBRARIES}:
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Absent)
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


def test_adapters_use_only_the_packages_public_names():
    imported = {
        f"{node.module}.{name.name}" if isinstance(node, ast.ImportFrom) else name.name
        for path in (TESTS.parent / "src/cytweedie/compat").glob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for name in node.names
    }
    inner = {name for name in imported if name.startswith("cytweedie.") and ".compat" not in name}
    public = {f"cytweedie.{name}" for name in tw.__all__}
    assert inner - public == {"cytweedie.errors.require", "cytweedie.errors.warn"}
    private = {name for cls in (tw.Tweedie, tw.Fit, tw.Profile) for name in dir(cls)}
    private = {name for name in private if re.fullmatch(r"_[a-z]\w*", name)}
    for path in (TESTS.parent / "src/cytweedie/compat").glob("*.py"):
        assert not private & set(re.findall(r"(?<!self)\.(_\w+)", path.read_text("utf-8"))), path


def test_a_framework_is_imported_only_by_its_own_adapter():
    allowed = {
        "torch": ["torch"],
        "jax": ["jax", "numpyro"],
        "numpyro": ["numpyro"],
        "pymc": ["pymc"],
    }
    for path in (TESTS.parent / "src/cytweedie").rglob("*.py"):
        imports = re.findall(r"^ *(?:import|from) ([\w.]+)", path.read_text("utf-8"), re.MULTILINE)
        for framework, adapters in allowed.items():
            if any(framework in name for name in imports):
                assert any(adapter in path.stem for adapter in adapters), path
