"""The scripts in examples/ run, and print what they should."""

import json
import re
import runpy
import sys

import numpy as np
import pytest
from matplotlib.image import imread
from support import SHARED, TESTS, needs_shared


@pytest.fixture
def run(monkeypatch, capsys):
    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        variables = runpy.run_path(str(TESTS.parent / "examples" / script), run_name="__main__")
        return variables, capsys.readouterr().out

    return run


def test_seattle_rain(run):
    variables, printed = run("seattle_rain.py")
    assert variables["profile"].p == pytest.approx(1.648, abs=0.02)
    assert "uncorrected p = 1.541116" in printed


@needs_shared
def test_tariff(run):
    variables, printed = run("tariff.py", SHARED / "data")
    flat, tariff, loaded = map(float, re.findall(r"holdout log-likelihood, .*: (.*)", printed))
    assert flat < tariff == loaded
    assert variables["relativities"].loc["VehBrand[B1] (base)", "relativity"] == 1
    assert re.search(r"\nVehBrand +10 ", printed)


@needs_shared
def test_yearly_index(run):
    index = run("yearly_index.py", SHARED / "data")[0]["index"]
    expected = json.loads((SHARED / "reference/fits.json").read_text())["pcod"]["expected"]
    names = [f"C(year)[{year}]" for year in index["year"]]
    coef, se = (np.array([expected[key][name] for name in names]) for key in ("coef", "coef_se"))
    ends = np.exp(coef + 1.959964 * se * [[0], [-1], [1]])
    assert pytest.approx(ends, rel=1e-5) == index[["index", "low", "high"]].to_numpy().T


def test_figures(run, tmp_path):
    run("figures.py", tmp_path)
    for name in ("profile.png", "saddlepoint_error.png"):
        assert imread(tmp_path / name).shape == imread(TESTS.parent / "docs/images" / name).shape
