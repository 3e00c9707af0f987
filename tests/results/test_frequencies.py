"""Totals and checks count a row as often as its frequency. The reference is the repeated rows."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from support import assert_close

import cytweedie as tw

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame({"x": RNG.normal(size=400), "w": RNG.uniform(0.5, 2, 400)})
ROWS["g"], ROWS["y"] = RNG.choice(list("ab"), 400), tw.rvs(np.exp(ROWS.x), 2 / ROWS.w, 1.5, rng=0)
ROWS["k"] = np.where(ROWS.y == 0, 9, 1)
ROWS.loc[:2, ["k", "x", "w"]] = 0, np.nan, np.nan
REPEATED = ROWS.loc[ROWS.index.repeat(ROWS.k)]
EXPECTED = tw.GLM.from_formula("y ~ x", REPEATED, weights="w").fit(1.5)


def fitted(frequencies):
    return tw.GLM.from_formula("y ~ x", ROWS, weights="w", frequencies=frequencies).fit(1.5)


@pytest.mark.parametrize("method", ["predict_total", "calibration"])
@pytest.mark.parametrize("by", [None, "g"])
def test_named_frequencies_are_read_from_the_new_rows(method, by, tmp_path):
    fitted("k").save(tmp_path / "fit.json")
    fit = tw.load(tmp_path / "fit.json")
    expected = getattr(EXPECTED, method)(REPEATED, by=by).to_pandas().select_dtypes("number")
    for rows in (ROWS, dd.from_pandas(ROWS, 3)):
        table = getattr(fit, method)(rows, by=by).to_pandas().select_dtypes("number")
        assert_close(table.to_numpy(), expected.to_numpy(), 1e-6)


def test_other_frequencies_must_be_given_again(tmp_path):
    fitted(ROWS.k).save(tmp_path / "fit.json")
    fit, once = tw.load(tmp_path / "fit.json"), REPEATED.drop(columns="k")
    for method in (fit.predict_total, fit.calibration, fit.plot_qq, fitted("k").predict_total):
        with pytest.raises(ValueError, match="frequencies=1"):
            method(once)
    expected = EXPECTED.predict_total(once)["total"]
    assert_close(fit.predict_total(ROWS, frequencies=ROWS.k)["total"], expected, 1e-6)
    assert_close(fit.predict_total(once, frequencies=1)["total"], expected, 1e-6)


def test_the_quantile_plot_has_a_residual_for_each_repeat():
    ours, expected = (
        fit.plot_qq(rows, rng=0, ax=Figure().subplots()).lines[-1].get_xydata()
        for fit, rows in ((fitted("k"), ROWS), (EXPECTED, REPEATED))
    )
    assert_close(ours[:, 0], expected[:, 0], 1e-12)
    assert np.median(np.abs(ours - expected)[:, 1]) < 0.1  # zeros have random residuals
