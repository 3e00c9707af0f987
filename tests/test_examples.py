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
    assert variables["by_age"].idxmax() == 18
    assert variables["tariff"].random_sd["re(Region)"] > 0


@needs_shared
def test_yearly_index(run):
    variables = run("yearly_index.py", SHARED / "data")[0]
    index, cases = variables["index"], json.loads((SHARED / "reference/models.json").read_text())
    # The example joins the smooth that mgcv fitted to the dispersion model that glmmTMB fitted,
    # and neither moves the other's estimates by much.
    smooth, dispersion = (cases[name]["expected"] for name in ("pcod_smooth", "pcod_dispersion"))
    tows, fit = variables["tows"].iloc[smooth["rows"]], variables["profile"].fit
    assert fit.edf["s(depth_scaled)"] == pytest.approx(smooth["edf"][0], abs=0.2)
    assert np.median(fit.predict(tows) / smooth["mean"]) == pytest.approx(1, abs=0.01)
    phi = index.set_index("year").loc[tows["year"], "phi"]
    assert phi.to_numpy() == pytest.approx(dispersion["phi"], rel=0.1)
    assert ((index["low"] < index["index"]) & (index["index"] < index["high"])).all()


def test_figures(run, tmp_path):
    run("figures.py", tmp_path)
    for name in ("profile.png", "saddlepoint_error.png"):
        assert imread(tmp_path / name).shape == imread(TESTS.parent / "docs/images" / name).shape
