"""`profile_many`, against one model at a time."""

import pickle
import tracemalloc
import warnings

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
from brute_force import DROP_95
from scipy import sparse, stats
from support import assert_close

import cytweedie as tw

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"group": RNG.choice(list("abc"), 300), "age": RNG.normal(size=300)})
MU = np.exp(1 + 0.4 * DATA["age"].to_numpy()[:, None] * np.linspace(-1, 1, 6))
Y = tw.rvs(MU, 3, np.linspace(1.3, 1.7, 6), rng=RNG)
Y[:, 2] = Y[:, 2].round()
W, OFFSET = RNG.uniform(0.5, 2, Y.shape), RNG.normal(0, 0.1, Y.shape)
W[:10, 1] = 0
MANY = tw.profile_many(DATA, Y)


def assert_each_as_alone(many, Y, weights=None, offset=None):
    for k in range(Y.shape[1]):
        vectors = {"weights": weights, "offset": offset}
        own = {role: x[:, k] if np.ndim(x) == 2 else x for role, x in vectors.items()}
        alone = tw.GLM(DATA, Y[:, k], **own).profile()
        for name in ("p", "se", "phi", "loglik"):
            assert_close(getattr(many, name)[k], getattr(alone, name), 1e-7)
        assert_close([many.coef[k], many.coef_se[k]], [alone.fit.coef, alone.fit.coef_se], 1e-7)
        assert_close([end[k] for end in many.interval()], list(alone.interval()), 1e-7)
        assert (many.corrections[k], many.status[k]) == (alone.corrections, "ok")
        assert many.names == alone.fit.names


def test_each_response_gets_its_own_profile():
    assert_each_as_alone(MANY, Y)
    assert "rounding" in MANY.corrections[2]
    assert_close(MANY.interval(0.5)[0][3], tw.GLM(DATA, Y[:, 3]).profile().interval(0.5).low, 1e-7)


@pytest.mark.parametrize(("weights", "offset"), [(W, OFFSET[:, 0]), (W[:, 1], OFFSET), (2, None)])
def test_weights_and_offsets_shared_or_by_response(weights, offset):
    spoilt = np.where(np.broadcast_to(np.transpose(weights), Y.T.shape).T == 0, np.nan, Y)
    many = tw.profile_many("~ group + age", spoilt, data=DATA, weights=weights, offset=offset)
    assert_each_as_alone(many, Y, weights, offset)


@pytest.mark.parametrize(
    "form",
    [
        sparse.csr_array,
        sparse.coo_matrix,
        pd.DataFrame,
        pl.DataFrame,
        np.asfortranarray,
        np.ndarray.tolist,
        lambda Y: da.from_array(Y, (100, 4)),
    ],
)
def test_any_form_of_y(form):
    many = tw.profile_many(DATA, form(Y))
    np.testing.assert_array_equal(many.p, MANY.p)
    np.testing.assert_array_equal(many.test("age")["q_value"], MANY.test("age")["q_value"])


def test_failures_are_statuses_under_one_warning():
    y, one = Y[:, 0], np.arange(300) == 5
    columns = {
        "all zero": 0 * y,
        "ok": y,
        "constant": 0 * y + 2,
        "one positive value": 1.7 * one,
        "missing y": np.where(one, np.nan, y),
        "negative y": y - 1,
        "not estimable": np.exp(DATA["age"]),
        "a level of zeros": y * (DATA["group"] != "c"),
    }
    for shared_p in (False, True):
        with pytest.warns(tw.TweedieWarning, match="7 of 8 responses") as caught:
            many = tw.profile_many(DATA, pd.DataFrame(columns), shared_p=shared_p)
        frame = many.to_pandas()
        assert len(caught) == 1
        assert list(frame.index) == list(frame["status"]) == list(columns)
        for figure in (
            frame["p"],
            frame["coef[age]"],
            many.interval(0.9)[0],
            many.test("age")["q_value"],
        ):
            assert np.isfinite(figure).tolist() == [k in (1, 7) for k in range(8)]


def test_score_tests_and_their_q_values():
    tests = MANY.test("age")
    alone = [
        tw.GLM(DATA, y).term_tests(p).to_pandas().loc["age"]
        for y, p in zip(Y.T, MANY.p, strict=True)
    ]
    assert_close(tests["statistic"], [test["statistic"] for test in alone], 1e-9)
    # Benjamini and Hochberg's definition.
    scaled = tests["p_value"] * 6 / stats.rankdata(tests["p_value"])
    least = [scaled[tests["p_value"] >= p].min() for p in tests["p_value"]]
    assert_close(tests["q_value"], least, 1e-12, floor=0)
    with pytest.raises(ValueError, match="term must be one of"):
        MANY.test("height")


def test_a_shared_power_maximises_the_sum_of_the_profiles():
    draws = tw.rvs(MU, np.linspace(1, 4, 6), 1.5, rng=1)
    many = tw.profile_many(DATA, draws, shared_p=True, adjust=False)
    p, models = many.p[0], [tw.GLM(DATA, y) for y in draws.T]

    def total(p):
        return sum(model.fit(p).loglik for model in models)

    before, at, after = (total(p + step) for step in (-1e-3, 0, 1e-3))
    assert (many.p == p).all()
    assert abs(after - before) / (2 * at - before - after) * 1e-3 < 1e-5
    assert many.se[0] == pytest.approx(1e-3 / np.sqrt(2 * at - before - after), rel=1e-3)
    assert_close([total(end[0]) for end in many.interval()], at - DROP_95, 1e-8)
    assert_close(many.phi, [model.fit(p).phi for model in models], 1e-7)
    assert_close(many.loglik.sum(), at, 1e-10)


def test_a_shared_power_is_adjusted_for_all_the_coefficients():
    X = np.random.default_rng(0).normal(size=(25, 3))
    draws = tw.rvs(1, 1, 1.5, size=(25, 250), rng=2)
    with warnings.catch_warnings(action="ignore", category=tw.TweedieWarning):
        plain, default = (
            tw.profile_many(X, draws, shared_p=True, adjust=x) for x in (False, "auto")
        )
    assert abs(default.p[0] - 1.5) < 3 * default.se[0] < 1.5 - plain.p[0]


def test_a_changed_y_is_refused_and_a_result_pickles():
    mine = Y[:, :2].copy()
    many = tw.profile_many(DATA, mine)
    assert (
        pickle.loads(pickle.dumps(many)).test("age")["statistic"][1]
        == many.test("age")["statistic"][1]
    )
    mine[7, 1] += 1
    with pytest.raises(ValueError, match="response 1 has changed"):
        many.test("age")


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        ({"Y": Y[:50]}, "50 rows"),
        ({"X": "~ age", "data": DATA, "Y": Y[:50]}, "50 rows"),
        ({"Y": Y[:, :0]}, "no columns"),
        ({"Y": pd.DataFrame(Y)[::-1]}, "different orders"),
        ({"Y": pd.DataFrame(Y).assign(gene="x")}, "'gene' must hold numbers"),
        ({"weights": W[:, :3]}, "weights has shape"),
        ({"X": "y ~ age", "data": DATA}, "starts with '~'"),
        ({"X": "~ age"}, "data goes with a formula"),
        ({"X": "~ offset(age)", "data": DATA, "offset": OFFSET}, "must not be given as well"),
        ({"bounds": (2, 1)}, "bounds must"),
    ],
)
def test_bad_arguments(arguments, why):
    with pytest.raises((TypeError, ValueError), match=why):
        tw.profile_many(**{"X": DATA, "Y": Y} | arguments)


def test_a_sparse_y_is_never_dense_all_at_once():
    Y = sparse.csc_array((5000, 2000))
    tracemalloc.start()
    with pytest.warns(tw.TweedieWarning, match=r"all zero \(2,000\)"):
        tw.profile_many(None, Y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.2 * 8 * 5000 * 2000


def test_progress_counts_responses(capsys):
    tw.profile_many(DATA, Y[:, :2], progress=True)
    assert "response" in capsys.readouterr().err


def test_a_shared_power_sees_the_rounding_that_short_responses_hide():
    rng = np.random.default_rng(1)
    counts = tw.rvs(np.exp(rng.normal(2, 1, 20)) * np.ones((8, 1)), 2, 1.5, rng=rng).round()
    with warnings.catch_warnings(action="ignore", category=tw.TweedieWarning):
        alone = tw.profile_many(np.arange(8) % 2, counts)
        found, told = (
            tw.profile_many(np.arange(8) % 2, counts, shared_p=True, resolution=x)
            for x in ("auto", 1)
        )
    assert not all("rounding" in applied for applied in alone.corrections if applied)
    assert_close(found.p, told.p, 1e-6)


def test_a_rejected_saddlepoint_is_a_status():
    draws = tw.rvs(MU[:, :1], 8, 1.7, rng=0)
    with pytest.warns(tw.TweedieWarning, match="saddlepoint rejected"):
        tw.profile_many(DATA, draws, method="saddlepoint")


def test_penalised_terms_are_held_in_tests_and_refused_for_a_shared_power():
    many = tw.profile_many("~ group + s(age)", Y[:, :1], data=DATA)
    alone = tw.GLM.from_formula("y ~ group + s(age)", DATA.assign(y=Y[:, 0])).term_tests(many.p[0])
    assert_close(many.test("group")["statistic"], alone["statistic"][:1], 1e-9)
    with pytest.raises(ValueError, match="no test"):
        many.test("s(age)")
    with pytest.raises(ValueError, match="shared_p=True cannot be combined"):
        tw.profile_many("~ s(age)", Y, data=DATA, shared_p=True)


def test_a_shared_power_is_not_biased_by_a_phi_for_each_response():
    """The adjusted sum alone gives 2.13 with an error of 0.05."""
    draws = tw.rvs(20, 1, 1.8, size=(8, 400), rng=3)
    with warnings.catch_warnings(action="ignore", category=tw.TweedieWarning):
        low, high = tw.profile_many(np.arange(8) % 2, draws, shared_p=True).interval()
    assert 1.6 < low[0] < 1.8 < high[0] < 2.13 - 2 * 0.05
