"""The examples of forecasts run, and their forecasts come true."""

import pytest
from matplotlib.image import imread
from support import SHARED, needs_shared
from test_examples import run  # noqa: F401

# ruff: noqa: F811


def test_a_reserves_error_agrees_with_simulation(run):
    found = run("reserve.py", 300)[0]
    # Three standard errors of a deviation from 300 values.
    assert found["typical_error"] == pytest.approx(found["typical_miss"], rel=0.12)
    stated = found["fit"].predict_total(found["future"])["prediction_se"][0]
    assert found["outcomes"].std() == pytest.approx(stated, rel=0.1)


@needs_shared
def test_a_layers_price_is_its_simulated_cost(run, tmp_path):
    found = run("layer.py", SHARED / "data", tmp_path / "calibration.png")[0]
    check = found["check"]
    costs = found["law"].rvs((20, len(found["years"])), 0) * found["years"].to_numpy()
    layers = (costs.clip(found["retention"], found["limit"]) - found["retention"]).sum(axis=1)
    assert abs(found["price"] - layers.mean()) < 4 * layers.std() / 20**0.5
    assert (abs(check["actual"] - check["expected"]) < 4 * check["se"]).all()
    assert imread(tmp_path / "calibration.png").std() > 0


def test_quantiles_of_unit_sales_are_calibrated(run):
    pytest.importorskip("lightgbm")
    found = run("unit_sales.py")[0]
    truth, forecast, poisson = found["scores"].values()
    assert found["profile"].resolution == 1
    assert truth < forecast < min(poisson, 1.03 * truth)
    for promised, achieved in found["coverage"].values():
        assert abs(achieved - promised) < 4 * (promised * (1 - promised) / 5000) ** 0.5


def test_score_tests_keep_their_level_under_permutation(run):
    rejections = run("permuted_labels.py", 400)[0]["rejections"]
    assert max(score for score, _ in rejections.values()) <= 0.065
