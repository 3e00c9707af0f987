"""The profiles of real data in ../shared/reference/fits.json, at the tolerances stated there."""

import json
import re
from functools import cache

import formulaic
import numpy as np
import pandas as pd
import pytest
from support import SHARED, assert_close, needs_shared
from vega_datasets import local_data

import cytweedie as tw

CASES = json.loads((SHARED / "reference/fits.json").read_text()) if SHARED.is_dir() else {}
ON_ARRAYS = [k for k, case in CASES.items() if "link_power" not in case and k != "fremtpl2"]
TEXTBOOK = {"resolution": 0, "adjust": False}


@cache
def read(file):
    return pd.read_csv(SHARED / "data" / file)


def check(model, case):
    expected = case["expected"]
    if "method" in case:
        with pytest.warns(tw.TweedieWarning, match="exact likelihood rejects"):
            profile = model.profile(method=case["method"], **TEXTBOOK)
    else:
        profile = model.profile(**TEXTBOOK)
    fit = profile.fit
    coef, se = (np.array(list(expected[key].values())) for key in ("coef", "coef_se"))
    assert (fit.n_rows, profile.resolution) == (expected["rows"], 0)
    assert [profile.p, *profile.interval(robust=False)] == pytest.approx(
        [expected["p"], *expected["interval_95"]], abs=1e-6
    )
    assert_close(profile.se, expected["se"], 1e-4, floor=0)
    assert_close(profile.loglik, expected["loglik"], 1e-9, floor=0)
    for name in ("phi", "pearson_phi", "deviance"):
        assert_close(getattr(fit, name), expected[name], 1e-5, floor=0)
    assert_close(fit.coef / se, coef / se, 1e-4 / np.maximum(1, np.abs(coef / se)))
    assert_close(fit.coef_se, se, 1e-4, floor=0)
    return profile


def offset(case, data):
    return np.log(data[case["log_offset"]]) if "log_offset" in case else None


@needs_shared
@pytest.mark.parametrize("name", CASES)
def test_through_a_formula(name):
    case = CASES[name]
    data = read(case["data"])
    options = {"weights": case.get("weights"), "link": case.get("link_power", 0)}
    model = tw.GLM.from_formula(case["formula"], data, offset=offset(case, data), **options)
    profile = check(model, case)
    assert profile.fit.names == list(case["expected"]["coef"])
    assert name != "fremtpl2" or profile.passes <= 14
    if name in ("fineroot", "motorins", "pcod", "datacar"):
        default = model.profile()
        assert default.p == default.uncorrected_p == profile.p


@needs_shared
@pytest.mark.parametrize("name", ON_ARRAYS)
def test_from_arrays(name):
    case = CASES[name]
    data, weights = read(case["data"]), None
    if "weights" in case:
        data = data[data[case["weights"]] > 0]
        weights = data[case["weights"]].to_numpy()
    y, X = map(np.asarray, formulaic.model_matrix(case["formula"], data))
    check(tw.GLM(X, y[:, 0], weights=weights, offset=offset(case, data), intercept=False), case)


def test_seattle_rainfall():
    weather = local_data.seattle_weather()
    weather["month"] = weather["date"].dt.month
    model = tw.GLM.from_formula("precipitation ~ C(month)", weather)
    summary = model.profile(**TEXTBOOK).summary()
    for figure in ("1.541116", "0.013681", "1.514485 to 1.568063", "6.10020"):
        assert figure in summary
    # The gauge read hundredths of an inch, which were then given as tenths of a millimetre.
    profile = model.profile()
    assert (profile.resolution, profile.corrections) == (0.254, ("rounding",))
    assert profile.p == pytest.approx(1.648, abs=0.02)
    assert "rounded to 0.254 and then to 0.1 (uncorrected p = 1.541116)" in profile.summary()


@needs_shared
def test_a_few_claims_carry_the_doubt_about_the_french_policies():
    case = CASES["fremtpl2"]
    model = tw.GLM.from_formula(case["formula"], read(case["data"]), weights=case["weights"])
    profile = model.profile()
    low, high = profile.interval()
    assert profile.corrections == ("misfit",)
    # 2.228 is Student's t on ten degrees of freedom.
    assert (high - low) / 2 == pytest.approx(2.228 * profile.robust_se, rel=0.01)
    assert re.search(r"unsafe\. (One row carries|\d rows carry) \d\d%", profile.summary())
