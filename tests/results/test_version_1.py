"""Files that the first release wrote open, and give the answers that it recorded."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from results.saved_fits import other_fits

import cytweedie as tw

FOLDER = Path(__file__).with_name("saved_fits")
RECORDED = json.loads((FOLDER / "version_1/answers.json").read_text(encoding="utf-8"))
OTHERS = json.loads((FOLDER / "version_1_other/answers.json").read_text(encoding="utf-8"))
CASES = other_fits.cases()


def both_versions(path, tmp_path):
    fit = tw.load(path)
    fit.save(tmp_path / "again.json")
    return fit, tw.load(tmp_path / "again.json")


@pytest.mark.parametrize("name", RECORDED)
def test_recorded_answers(name, tmp_path):
    rows, expected = pd.read_csv(FOLDER / "version_1/rows.csv"), RECORDED[name]
    for fit in both_versions(FOLDER / f"version_1/{name}.json", tmp_path):
        assert fit.names == expected["names"]
        assert [fit.p, fit.phi, fit.loglik] == [expected[key] for key in ("p", "phi", "loglik")]
        assert_allclose(fit.predict(rows), expected["mean"], rtol=1e-12)
        assert_allclose(fit.predict_interval(rows)[0], expected["low"], rtol=1e-12)
        assert_allclose(fit.predict_zero(rows, weights="w"), expected["zero"], rtol=1e-12)


@pytest.mark.parametrize("name", OTHERS)
def test_every_kind_of_design(name, tmp_path):
    expected = OTHERS[name]
    for fit in both_versions(FOLDER / f"version_1_other/{name}.json", tmp_path):
        assert fit.names == expected["names"]
        found = other_fits.answers(fit, CASES[name][1])
        # That release showed 0 for a level that had become the base, and [0, 0] for a mean of 0.
        old = {key: np.array(expected[key]) for key in found}
        old["coef"][(old["coef"] == 0) & np.isnan(old["se"])] = np.nan
        old["high"][old["mean"] == 0] = np.inf
        for key, value in found.items():
            assert_allclose(value, old[key], rtol=1e-10, err_msg=key)


def test_a_large_category_is_never_held_dense(tmp_path):
    """The file is that of a fit whose levels are independent, each with a variance of its own."""
    m = 600
    saved = json.loads((FOLDER / "version_1_other/many_levels_alone.json").read_text())
    blocks, levels, _ = saved["design"]["layout"]
    coding = blocks[0]["fields"]["codings"]["arguments"][0]["fields"]
    coding["names"]["arguments"] = [f"C(many)[{k}]" for k in range(m)]
    coding["picks"]["arguments"] = levels["arguments"][0][1] = saved["estimated"] = list(range(m))
    saved |= {"centred_coef": [0.0] * m, "constant": list(range(1, m + 1))}
    saved["centred_covariance"] = [[0.0] * k + [k + 1.0] for k in range(m)]
    path = tmp_path / "fit.json"
    path.write_text(json.dumps(saved))
    tw.load(FOLDER / "version_1/plain.json")  # for its imports
    tracemalloc.start()
    fit = tw.load(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * m * m / 4
    assert_allclose(fit.coef_se**2, np.arange(1, m + 1))


def test_a_compact_covariance_is_the_stored_one():
    path = FOLDER / "version_1_other/many_levels.json"
    fit, saved = tw.load(path), json.loads(path.read_text())
    assert len(fit._covariance.inner.tail) == 49
    stored = dict(zip(saved["estimated"], saved["centred_covariance"], strict=True))
    assert_allclose(fit.cov[50, 2:51], stored[50][3:], rtol=1e-10)


def test_an_offset_column_may_be_named_like_a_call(tmp_path):
    """By the log link's definition, an offset of 1 multiplies the mean by e."""
    saved = json.loads((FOLDER / "version_1_other/many_levels_alone.json").read_text())
    saved["design"] |= {"has_offset": True, "offset_name": "offset(o)"}
    (tmp_path / "fit.json").write_text(json.dumps(saved))
    for fit in both_versions(tmp_path / "fit.json", tmp_path):
        without, with_one = fit.predict({"many": [3, 3], "offset(o)": [0.0, 1.0]})
        assert_allclose(with_one / without, np.e, rtol=1e-14)
