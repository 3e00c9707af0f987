"""Every Python block in the README and the docs runs, in order, one page at a time.

Those that import a deep-learning or Bayesian framework run in frameworks/test_page.py instead.
"""

import re
import subprocess
import sys

import pytest
from support import TESTS

import cytweedie as tw

ROOT = TESTS.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FRAMEWORK = re.compile(r"^(import|from) .*\b(torch|jax|numpyro|pymc|pyro)\b", re.MULTILINE)


def blocks(page, *, of_frameworks=False):
    found = re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    return [block for block in found if bool(FRAMEWORK.search(block)) == of_frameworks]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda p: p.name)
def test_snippets_run(page, tmp_path, monkeypatch):
    script = tmp_path / "page.py"
    guard = "import warnings, cytweedie; warnings.simplefilter('error', cytweedie.TweedieWarning)"
    script.write_text("\n".join([guard, *blocks(page)]), "utf-8")
    monkeypatch.setenv("MPLBACKEND", "Agg")
    done = subprocess.run(
        [sys.executable, script], cwd=tmp_path, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_api_page_has_every_public_name():
    text = (ROOT / "docs/api.md").read_text("utf-8")
    assert [name for name in tw.__all__ if not re.search(rf"\b{name}\b", text)] == []
