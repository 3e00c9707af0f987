"""Fits saved as JSON, and everything pickled."""

import dataclasses
import datetime
import json
import os
import pickle
import tracemalloc
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from results.saved_fits import other_fits
from samples import FORMULA, assert_same_profile, dummies, policies
from scipy import sparse
from support import assert_close

import cytweedie as tw
from cytweedie.distribution.recording import Recording
from cytweedie.results import storage

DATA = policies()
CASES = other_fits.cases()
VERSION_1 = Path(__file__).with_name("fit_version_1.json")


@pytest.mark.filterwarnings("ignore::cytweedie.TweedieWarning")
@pytest.mark.parametrize("p", [1, 1.5])
@pytest.mark.parametrize(
    "X",
    [
        "y ~ bs(x, df=4) + scale(w) + C(zone, contr.treatment('b')) * kind",
        dummies(DATA),
        sparse.csr_array(dummies(DATA)),
        DATA[["x", "zone"]].assign(again=DATA["x"]),
    ],
    ids=lambda X: type(X).__name__,
)
def test_a_loaded_fit_is_the_saved_one(X, p, tmp_path):
    data = DATA.assign(y=DATA["y"] * (DATA["zone"] != "c"))
    if isinstance(X, str):
        model, X = tw.GLM.from_formula(X, data, offset="o"), data
    else:
        model = tw.GLM(X, data["y"], offset=data["o"], link="sqrt")
    fit = model.fit(p, cov="robust")
    fit.save(tmp_path / "fit.json")
    json.loads((tmp_path / "fit.json").read_text(), parse_constant=pytest.fail)
    for copy in (tw.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        assert copy.summary() == fit.summary()
        np.testing.assert_array_equal(copy.coef, fit.coef)
        ends = copy.predict_interval(X[:40], offset=0.1)
        assert_close(ends, np.array(fit.predict_interval(X, offset=0.1))[:, :40], 1e-12)


def test_version_1_always_loads():
    """The file is never regenerated. Its expected means are those of statsmodels on its data."""
    fit = tw.load(VERSION_1)
    new = pd.DataFrame({"x": [0.5, 1.5, 1.0], "zone": ["a", "d", "c"], "o": [0.0, 0.2, 0.0]})
    assert_close(fit.predict(new), [0.934717443, 3.646681391, 0], 1e-7)
    assert (fit.p, fit.all_zero) == (1.5, ("zone[c]",))


@pytest.mark.parametrize(
    ("damage", "why"),
    [
        (lambda saved: pickle.dumps(saved), "not JSON"),
        (lambda saved: b"[]", "not a saved fit"),
        (lambda saved: saved | {"version": 3}, "version 3"),
        (lambda saved: saved | {"centred_coef": [1]}, "damaged"),
        (lambda saved: saved | {"centres": []}, "damaged"),
        (lambda saved: saved | {"figures": {"loglik": 1}}, "damaged"),
    ],
)
def test_other_files_are_refused(damage, why, tmp_path):
    content = damage(json.loads(VERSION_1.read_text()))
    path = tmp_path / "fit.json"
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    with pytest.raises(ValueError, match=why):
        tw.load(path)


def test_a_fit_holds_no_rows():
    assert len(pickle.dumps(tw.GLM.from_formula(FORMULA, policies(20_000)).profile().fit)) < 20_000


def test_models_and_profiles_cross_processes():
    models = [tw.GLM.from_formula("y ~ np.log(x) + zone", policies(seed=k)) for k in range(3)]
    profiles = joblib.Parallel(2)(joblib.delayed(tw.GLM.profile)(model) for model in models)
    for model, profile in zip(models, profiles, strict=True):
        assert_same_profile(profile, model.profile())
        assert_close(list(profile.interval(0.5)), list(model.profile().interval(0.5)), 1e-8)
        assert pickle.loads(pickle.dumps(profile.summary()))._repr_html_() == profile._repr_html_()


def test_every_plain_field_is_saved():
    public = {field.name for field in dataclasses.fields(tw.Fit) if field.name[0] != "_"}
    assert public == {*storage.FIGURES, "recording", "dispersion"}
    of_recording = {field.name for field in dataclasses.fields(Recording)}
    assert of_recording == {*storage.RECORDING, "suspicion"}  # which only a profile's warning reads


@pytest.mark.filterwarnings("ignore::cytweedie.TweedieWarning")
@pytest.mark.parametrize("name", CASES)
def test_every_kind_of_design_keeps_its_answers(name, tmp_path):
    make, X = CASES[name]
    fit = make()
    fit.save(tmp_path / "fit.json")
    loaded = tw.load(tmp_path / "fit.json")
    assert loaded.summary() == fit.summary()
    for key, expected in other_fits.answers(fit, X).items():
        np.testing.assert_allclose(other_fits.answers(loaded, X)[key], expected, rtol=1e-10)


@pytest.mark.filterwarnings("ignore::cytweedie.TweedieWarning")
@pytest.mark.parametrize("cov", ["pearson", "robust"])
def test_size_and_memory_are_linear_in_the_levels(cov, tmp_path):
    """With some levels all zero. A dense covariance would take 128 MB."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"code": [f"P{k:05}" for k in range(4000)] * 5, "x": rng.normal(size=20_000)}
    )
    data["y"] = tw.rvs(np.exp(0.3 * data.x), 2, 1.5, rng=rng)
    fit = tw.GLM.from_formula("y ~ x + code", data).fit(1.5, cov=cov)
    tracemalloc.start()
    fit.save(tmp_path / "fit.json")
    loaded = tw.load(tmp_path / "fit.json")
    str(loaded.summary())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (tmp_path / "fit.json").stat().st_size < 1e6
    assert peak < 16e6
    assert_close(loaded.predict_interval(data[:99]), fit.predict_interval(data[:99]), 1e-12)


@pytest.fixture(scope="module")
def small_fit():
    return tw.GLM(DATA[["x"]], DATA["y"]).fit(1.5)


def test_a_failed_save_names_the_callers_path(small_fit, tmp_path):
    with pytest.raises(FileNotFoundError) as caught:
        small_fit.save(tmp_path / "absent" / "fit.json")
    assert caught.value.filename == str(tmp_path / "absent" / "fit.json")


@pytest.mark.skipif(os.name != "posix", reason="named pipes and long paths are POSIX's")
def test_a_pipe_and_a_long_name_are_written_as_they_are(small_fit, tmp_path):
    pipe, long = tmp_path / "pipe", tmp_path / ("a" * 250)  # most file systems allow 255 bytes
    small_fit.save(long)
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        small_fit.save(pipe)
        assert reader.read() == long.read_bytes()
    assert pipe.is_fifo()


def test_intervals_of_time_may_span_summer_time(tmp_path):
    """With one category, the fitted means are the groups' averages."""
    edges = pd.DatetimeIndex(["2020-01-01", "2020-07-01", "2021-01-01"], tz="Europe/Oslo")
    data = pd.DataFrame({"t": edges[[1, 1, 2, 2]], "y": [1.0, 3.0, 4.0, 8.0]})
    data["half"] = pd.cut(data.t, edges)
    for term in ["half", "pd.cut(t, edges)", "pd.cut(t, listed)"]:
        context = {"edges": edges, "listed": list(edges)}
        tw.GLM.from_formula(f"y ~ {term}", data, context=context).fit(1.5).save(tmp_path / "f")
        assert_close(tw.load(tmp_path / "f").predict(data), [2, 2, 6, 6], 1e-9)


@pytest.mark.parametrize("term", ["C(pair, levels=pairs)", "I(wait / age)"])
def test_a_value_that_would_not_load_is_refused_plainly(term, tmp_path):
    data = pd.DataFrame({"pair": [(1, 2), (3, 4)] * 2, "y": [1.0, 3.0, 4.0, 8.0]})
    data["wait"] = pd.to_timedelta([1, 2, 1, 2], unit="D").as_unit("us")
    context = {"pairs": data.pair.unique(), "age": datetime.timedelta(days=150_000)}
    fit = tw.GLM.from_formula(f"y ~ {term}", data, context=context).fit(1.5)
    with pytest.raises(ValueError, match="cannot be saved as JSON"):
        fit.save(tmp_path / "fit.json")
    assert not list(tmp_path.iterdir())
