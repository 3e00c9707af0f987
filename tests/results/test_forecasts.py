"""Distributions, totals, simulations and checks of a fit, against dense algebra and pandas."""

import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import cytweedie as tw
from cytweedie.display import number

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::cytweedie.TweedieWarning")


def sample(n=3000, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.random(n), "w": rng.uniform(0.2, 2, n)})
    data["zone"] = rng.choice(["$1 to $2", "b", "c"], n)
    data["shop"] = pd.Categorical(rng.integers(60, size=n), categories=range(59, -1, -1))
    data["y"] = tw.rvs(
        np.exp(1 + data["x"] + 0.3 * (data["zone"] == "b")), 2 / data["w"], 1.5, rng=rng
    )
    return data


DATA = sample()
MODEL = tw.GLM.from_formula("y ~ x + zone + shop", DATA, weights="w")
FIT = MODEL.fit(1.5)
COUNTS = DATA.assign(
    y=tw.Tweedie(np.exp(DATA["x"] - 1) * DATA["w"], 2, 1.5, 1).rvs(rng=0) / DATA["w"]
)
OF_COUNTS = tw.GLM.from_formula("y ~ x", COUNTS, weights="w").profile()
NEW = sample(400, 1)


def test_a_fits_distribution():
    rows = NEW.assign(w=NEW["w"].where(NEW.index != 3, 0), x=NEW["x"].where(NEW.index != 3))
    law = FIT.distribution(rows)
    assert_allclose(np.delete(law.mu, 3), FIT.predict(rows.drop(3)))
    assert_allclose(law.phi, FIT.phi / rows["w"].replace(0, np.nan))
    assert_array_equal(law.cdf(0), FIT.predict_zero(rows))
    assert np.flatnonzero(np.isnan(law.crps(1))).tolist() == [3]


def test_after_a_profile_of_counts_the_law_is_theirs():
    fit, weights = OF_COUNTS.fit, COUNTS["w"]
    sent = pickle.loads(pickle.dumps(OF_COUNTS.without_rows()))
    for law in (fit.distribution(COUNTS), sent.distribution(fit.predict(COUNTS), weights)):
        assert_allclose(law.resolution, 1 / weights)
        assert_allclose(law.logpdf(COUNTS["y"]).sum(), fit.loglik, rtol=1e-7)
        assert_allclose(law.stop_loss(0), fit.predict(COUNTS), rtol=1e-6)
    assert np.isnan(sent.distribution([1, -np.inf], [1, 0]).crps(1)).tolist() == [False, True]
    with pytest.raises(ValueError, match="weights=1"):
        sent.distribution([1, 2])
    with pytest.raises(ValueError, match=r"weights is -1\.0 at index 1"):
        sent.distribution([1, 2], [1, -1])


@pytest.mark.parametrize("cov", ["pearson", "ml", "robust"])
@pytest.mark.parametrize("link", [0, 0.5, 1, -1])
def test_totals_against_the_dense_delta_method(link, cov):
    fit = tw.GLM.from_formula("y ~ x + zone + shop", DATA, weights="w", link=link).fit(1.5, cov=cov)
    X, w, mu = fit.design(NEW), NEW["w"].to_numpy(), fit.predict(NEW)
    inverse = np.exp if link == 0 else lambda eta: eta ** (1 / link)
    slope = inverse(X @ fit.coef + 1e-20j).imag * 1e20
    members = pd.get_dummies(NEW["zone"]).to_numpy().T
    gradient = members @ ((w * slope)[:, None] * X)
    estimation = np.diag(gradient @ fit.cov @ gradient.T)
    process = members @ (w * mu**1.5) * (fit.phi if cov == "ml" else fit.pearson_phi)
    table = fit.predict_total(NEW, by="zone")
    assert table["zone"] == ["$1 to $2", "b", "c"]
    assert_allclose(table["total"], members @ (w * mu))
    assert_allclose(table["se"] ** 2, estimation)
    assert_allclose(table["prediction_se"] ** 2, estimation + process)
    overall = gradient.sum(axis=0)
    assert_allclose(fit.predict_total(NEW)["se"] ** 2, overall @ fit.cov @ overall)


@pytest.mark.parametrize(
    "by",
    [
        ["zone", "shop"],
        [NEW["zone"], "shop"],
        NEW[["zone", "shop"]],
        {"zone": list(NEW["zone"]), "shop": NEW["shop"]},
    ],
)
def test_totals_by_several_columns(by):
    totals = NEW.assign(total=NEW["w"] * FIT.predict(NEW))
    expected = totals.groupby(["zone", "shop"], observed=True)["total"].sum()
    found = FIT.predict_total(NEW, by=by).to_pandas()["total"]
    assert list(found.index) == list(expected.index)
    assert_allclose(found, expected)


@pytest.mark.parametrize("form", [list, np.array, lambda labels: np.array(labels)[:, None]])
def test_totals_by_labels(form):
    found = FIT.predict_total(NEW, by=form(NEW["zone"]))
    assert_allclose(found["total"], FIT.predict_total(NEW, by="zone")["total"])


@pytest.mark.parametrize(
    ("by", "message"),
    [
        ("region", "no column 'region'"),
        (["zone", "region"], "no column 'region'"),
        (3, "by must be"),
        (np.arange(3), "by has 3 rows"),
        (NEW["zone"][::-1], "different orders"),
        (NEW["zone"].where(NEW.index != 5), "missing in 1 row, first at row 5"),
    ],
)
def test_bad_groups(by, message):
    with pytest.raises(ValueError, match=message):
        FIT.predict_total(NEW, by=by)


def test_rows_of_zero_weight_and_all_zero_levels():
    data = DATA.assign(y=DATA["y"].where(DATA["zone"] != "c", 0))
    fit = tw.GLM.from_formula("y ~ x + zone", data, weights="w").fit(1.5)
    padded = pd.concat([NEW, NEW[:2].assign(w=0, x=np.nan, zone=None, y=np.nan)])
    table = fit.predict_total(padded, by="zone").to_pandas()
    pd.testing.assert_frame_equal(table, fit.predict_total(NEW, by="zone").to_pandas())
    assert not table.loc["c"].any()
    assert fit.predict_total(padded[-2:])["total"] == fit.predict_total(NEW[:0])["se"] == [0]
    assert sum(fit.calibration(padded)["n_rows"]) == len(NEW)
    draws = fit.simulate(padded, size=3, uncertainty=True, rng=0)
    assert np.isnan(draws[-2:]).all()
    assert not draws[padded["zone"] == "c"].any()
    exposure = fit.table().to_pandas().loc["zone[T.c]", "exposure"]
    assert_allclose(exposure, data["w"][data["zone"] == "c"].sum())
    assert_allclose(fit.balance, data["w"] @ fit.predict(data) / (data["w"] @ data["y"]))


@pytest.mark.parametrize(
    "fit", [MODEL.fit(1.5, cov="ml"), OF_COUNTS.fit], ids=["amounts", "counts"]
)
@pytest.mark.parametrize("uncertainty", [False, True])
def test_simulated_totals_have_the_stated_errors(fit, uncertainty):
    rows = NEW[:40].assign(w=NEW["w"] * (40 if uncertainty else 1))
    table, draws = (
        fit.predict_total(rows),
        fit.simulate(rows, size=8000, uncertainty=uncertainty, rng=0),
    )
    assert draws.shape == (40, 8000)
    variance = table["prediction_se"] ** 2 - (not uncertainty) * table["se"] ** 2
    assert_allclose((rows["w"].to_numpy() @ draws).var(), variance, rtol=0.06)


def test_drawn_coefficients_have_a_sandwichs_covariance():
    fit = MODEL.fit(1.5, cov="robust")
    rows = NEW[:6]
    draws = np.log(fit.simulate(rows, size=40_000, uncertainty=True, weights=1e9, rng=0))
    expected = fit.design(rows) @ fit.cov @ fit.design(rows).T
    assert_allclose(np.cov(draws), expected, atol=0.03 * expected.max())
    with pytest.raises(ValueError, match="size must be"):
        fit.simulate(rows, size=(2, 6))


def test_calibration_against_pandas():
    mu, w = FIT.predict(NEW), NEW["w"]
    parts = {"exposure": w, "actual": w * NEW["y"], "expected": w * mu, "n_rows": 1}
    parts |= {"variance": w * FIT.pearson_phi * mu**1.5, "zeros": NEW["y"] == 0}
    parts["expected_zeros"] = np.exp(-2 * w * mu**0.5 / FIT.phi)
    sums = pd.DataFrame(parts).groupby(NEW["zone"]).sum()
    table = FIT.calibration(NEW, by="zone").to_pandas()
    assert_allclose(table[["n_rows", "exposure"]], sums[["n_rows", "exposure"]])
    for name in ("actual", "expected"):
        assert_allclose(table[name], sums[name] / sums["exposure"])
    for name in ("zeros", "expected_zeros"):
        assert_allclose(table[name], sums[name] / sums["n_rows"])
    assert_allclose(table["se"], np.sqrt(sums["variance"]) / sums["exposure"])


def test_deciles_are_tenths_that_keep_ties_together():
    table = FIT.calibration(NEW, weights=0.1)
    assert (table["decile"], set(table["n_rows"])) == (list(range(1, 11)), {40})
    assert_allclose(table["expected"], np.sort(FIT.predict(NEW)).reshape(10, -1).mean(axis=1))
    by_zone = tw.GLM.from_formula("y ~ zone", DATA).fit(1.5).calibration(NEW)
    assert sorted(by_zone["n_rows"]) == sorted(NEW["zone"].value_counts())


def test_level_names_stay_text_in_a_plot():
    rows = NEW.assign(**{"$a^$": NEW["zone"].replace("b", r"$\nonsense$")})
    table = FIT.calibration(rows, by="$a^$")
    ax, zeros_ax = Figure().subplots(2)
    assert table.plot(ax, zeros_ax=zeros_ax) is ax
    ax.figure.draw_without_rendering()
    assert [label.get_text() for label in ax.get_xticklabels()] == table["$a^$"]
    assert "mathjax_ignore" in table._repr_html_()


def test_the_envelope_is_that_of_order_statistics():
    ax = FIT.plot_qq(NEW, ax=Figure().subplots(), rng=0)
    x, y = ax.collections[0].get_paths()[0].vertices.T
    largest = stats.norm.ppf(np.array([0.025, 0.975]) ** (1 / len(NEW)))
    assert_allclose(np.unique(y[x == x.max()]), largest)


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_dask_gives_the_same_tables(is_shuffled):
    dd = pytest.importorskip("dask.dataframe")
    lazy = dd.from_pandas(NEW, 3)
    lazy = lazy.shuffle("zone") if is_shuffled else lazy
    questions = [
        lambda rows: FIT.predict_total(rows),
        lambda rows: FIT.predict_total(rows, by=["shop", rows["zone"]]),
        lambda rows: FIT.predict_total(rows, by=rows[["zone", "shop"]]),
        lambda rows: OF_COUNTS.fit.calibration(rows),
    ]
    for ask in questions:
        pd.testing.assert_frame_equal(ask(lazy).to_pandas(), ask(NEW).to_pandas())
    scores = [OF_COUNTS.fit.distribution(rows).crps(rows["y"]) for rows in (lazy, NEW)]
    assert_allclose(np.sort(scores[0].compute()), np.sort(scores[1]), rtol=1e-6)
    zeros = [OF_COUNTS.distribution(rows["x"], 1).cdf(0) for rows in (lazy, NEW)]
    assert_allclose(np.sort(zeros[0].compute()), np.sort(zeros[1]), rtol=1e-6)
    assert FIT.simulate(lazy, size=1, rng=0).compute().shape == (len(NEW), 1)
    draws = FIT.simulate(lazy, size=2, uncertainty=True, weights=1e14, rng=0).compute()
    in_memory = FIT.simulate(NEW, size=2, uncertainty=True, weights=1e14, rng=0)
    assert_allclose(np.sort(draws, axis=0), np.sort(in_memory, axis=0), rtol=1e-5)


def test_a_rating_table_needs_no_parsing(tmp_path):
    data = DATA.assign(age=np.where(DATA["x"] < 0.5, "young", "old"), n=2)
    fit = tw.GLM.from_formula("y ~ zone * age + x:zone", data, weights="w", frequencies="n").fit(
        1.5
    )
    fit.save(tmp_path / "fit.json")
    table = tw.load(tmp_path / "fit.json").table().to_pandas().set_index(["term", "level"])
    exposure = 2 * data.groupby(["zone", "age"])["w"].sum()
    assert_allclose(table.loc["zone", "exposure"], exposure.groupby("zone").sum())
    assert list(table.loc["zone"].index) == ["$1 to $2", "b", "c"]
    assert_allclose(table.loc[("zone:age", "c:young"), "exposure"], exposure["c", "young"])
    assert_allclose(table.loc["Intercept", "exposure"], exposure.sum())
    assert table.loc["x:zone", "exposure"].isna().all()
    assert f"{fit.balance:.4f} (predicted over observed total)" in fit.summary()


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (0.123456, 0.0312, "0.123"),
        (-0.0001, 0.5, "0.00"),
        (1234567.8, 23456.0, "1235000"),
        (1.23456e-9, 3e-11, "1.235e-09"),
        (3.14159e-80, 3.14159e-80, "3.1e-80"),
        (0.123456789, np.nan, "0.123457"),
        (-np.inf, np.nan, "-inf"),
    ],
)
def test_printed_figures_end_where_their_errors_do(value, error, text):
    assert number(value, error) == text
