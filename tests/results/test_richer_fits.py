"""Fits with a dispersion model, penalised terms, counts or clusters, as users see them."""

import json
import pickle
import subprocess
import sys
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, stats
from support import SHARED, needs_shared

import cytweedie as tw

F = tw.GLM.from_formula
P, Z95 = 1.5, stats.norm.ppf(0.975)
RICH = "y ~ a + s(x, k=6) + re(g)"


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    n = 1500
    d = pd.DataFrame({"x": rng.uniform(0, 6, n), "z": rng.normal(size=n)})
    d = d.assign(a=rng.choice(list("abc"), n), g=rng.integers(60, size=n), w=rng.uniform(1, 2, n))
    d = d.assign(h=rng.integers(25, size=n), town=d.g // 3, few=d.g // 2)
    mu = np.exp(np.sin(d.x) + rng.normal(0, 0.5, 60)[d.g]).to_numpy()
    phi = np.exp(0.5 + 0.4 * d.z.to_numpy()) / d.w.to_numpy()
    d["n"] = rng.poisson(2 * np.sqrt(mu) / phi)
    return d.assign(y=rng.gamma(d.n, phi * np.sqrt(mu) / 2))


@pytest.fixture(scope="module")
def rich(data):
    return F(RICH, data, dispersion="~ z", weights="w").fit(P)


def row_phi(fit, d):
    return np.exp(fit.dispersion.coef[0] + fit.dispersion.coef[1] * d.z.to_numpy())


def dense_parts(fit, d):
    """By dense algebra, in units of the likelihood: X, the rows' scores, their expected and
    observed weights, and the penalty, which is what cancels the score at the estimates."""
    X, mu, y = fit.design(d), fit.predict(d), d.y.to_numpy()
    precision = 1 / fit.distribution(d).phi
    scores = precision * (y - mu) * mu ** (1 - P)
    expected = precision * mu ** (2 - P)
    penalty = np.zeros(len(fit.names))
    for term, positions, [diagonal] in fit._coefficients.design.penalties:
        beta = fit.coef[positions]
        penalty[positions] = diagonal * (beta @ (X.T @ scores)[positions]) / (diagonal @ beta**2)
        if term in fit.random_sd:
            assert_allclose(penalty[positions], fit.random_sd[term] ** -2, rtol=1e-5)
    return X, scores, expected, expected + (P - 1) * scores, np.diag(penalty)


def gram(X, weights):
    return X.T @ (weights[:, None] * X)


def assert_same_covariance(ours, theirs, tolerance=1e-5):
    unit = np.outer(*[np.sqrt(theirs.diagonal())] * 2)
    assert_allclose(ours / unit, theirs / unit, atol=tolerance)


@needs_shared
@pytest.mark.parametrize(
    "name",
    ["motorins_dispersion", "pcod_smooth", "pcod_tensor", "fineroot_random", "motorins_counts"],
)
def test_saved_fits_agree_with_mgcv_and_glmmtmb(name, tmp_path):
    case = json.loads((SHARED / "reference/models.json").read_text())[name]
    d, expected = pd.read_csv(SHARED / "data" / case["data"]), case["expected"]
    options = {key: case[key] for key in ("dispersion", "weights", "counts") if key in case}
    F(case["formula"], d, **options).profile().fit.save(tmp_path / "fit.json")
    fit = tw.load(tmp_path / "fit.json")
    law = fit.distribution(d.iloc[expected["rows"]], weights=1)
    assert_allclose([law.mu, law.phi], [expected["mean"], expected["phi"]], rtol=1e-4)
    assert_allclose(list(fit.edf.values()), expected.get("edf", []), atol=1e-3)
    assert_allclose(list(fit.random_sd.values()), expected.get("random_sd", []), rtol=1e-4)


@pytest.mark.parametrize("cov", ["ml", "pearson", "robust"])
def test_covariances_include_the_prior(data, cov):
    fit = F(RICH, data, dispersion="~ z", weights="w").fit(P, cov=cov)
    X, scores, expected, observed, S = dense_parts(fit, data)
    bread = linalg.inv(gram(X, observed if cov == "robust" else expected) + S)
    meat = {"ml": expected, "pearson": expected * fit.pearson_phi / fit.phi, "robust": scores**2}
    assert_same_covariance(fit.cov, bread @ (gram(X, meat[cov]) + S) @ bread)

    edf = linalg.solve(gram(X, expected) + S, gram(X, expected)).diagonal()
    assert fit.edf == {"s(x, k=6)": pytest.approx(edf[3:8].sum(), abs=1e-4)}
    loglik = fit.distribution(data).logpdf(data.y).sum()
    assert fit.aic == pytest.approx(2 * (edf.sum() + 2) - 2 * loglik, abs=1e-3)


def test_every_forecast_has_its_rows_phi(data, rich):
    d, mu = data.iloc[:50], rich.predict(data.iloc[:50])
    y, w = d.y.to_numpy(), d.w.to_numpy()
    phi = row_phi(rich, d) / w
    assert_allclose(rich.predict_zero(d), np.exp(-2 * np.sqrt(mu) / phi))
    assert_allclose(rich.predict_quantile(d, 0.9), tw.ppf(0.9, mu, phi, P))
    assert_allclose(rich.simulate(d, rng=1), tw.rvs(mu, phi, P, rng=1))
    assert_allclose(rich.residuals(d, kind="pearson"), (y - mu) / np.sqrt(phi / rich.phi * mu**P))
    assert np.square(rich.residuals(data)).sum() == pytest.approx(rich.deviance)
    total, process = rich.predict_total(d), rich.pearson_phi / rich.phi * w**2 @ (phi * mu**P)
    assert_allclose(total["prediction_se"] ** 2 - total["se"] ** 2, process)
    assert_allclose(rich.calibration(d, by=np.zeros(50))["se"], np.sqrt(process) / w.sum())
    assert rich.balance == pytest.approx(data.w @ rich.predict(data) / (data.w @ data.y))
    table = rich.table().to_pandas()
    assert table.loc["re(g)[7]", "exposure"] == pytest.approx(data.w[data.g == 7].sum())


def test_an_array_model_needs_the_new_rows_dispersion(data):
    X, Z, w = data[["x"]].to_numpy(), data[["z"]].to_numpy(), data.w.to_numpy()
    fit = tw.GLM(X, data.y, dispersion=Z, weights=w).fit(P)
    named = tw.GLM(data[["x", "y", "w"]].assign(), "y", dispersion=data.z, weights="w").fit(P)
    assert (fit.dispersion.names, named.dispersion.names[1]) == (["Intercept", "x0"], "z")
    assert_allclose(fit.dispersion.coef, named.dispersion.coef)
    assert_allclose(fit.distribution(X, weights=1, dispersion=Z).phi, row_phi(fit, data))
    fit.predict_interval(X)
    with pytest.raises(ValueError, match="new rows need it too"):
        fit.predict_zero(X, weights=1)
    with pytest.raises(ValueError, match="takes no dispersion="):
        tw.GLM(X, data.y).fit(P).simulate(X, dispersion=Z)
    Z = np.where(np.arange(len(Z))[:, None] == 0, np.nan, Z)
    zeros = fit.predict_zero(X, weights=np.r_[0, w[1:]], dispersion=Z)
    assert np.isnan(zeros).tolist() == [True] + [False] * (len(Z) - 1)


def test_an_unseen_level_of_the_dispersion_is_refused(data):
    d = data.assign(a=pd.Categorical(data.a, list("abcd")))
    with pytest.warns(tw.TweedieWarning, match="In the dispersion model"):
        fit = F("y ~ x", d, dispersion="~ a").fit(P)
    with pytest.raises(ValueError, match=r"a\[d\] was not seen"):
        fit.predict_zero({"x": [1], "a": ["d"]})


@pytest.mark.parametrize("options", [{}, {"counts": "n"}, {"clusters": "h"}])
def test_the_dispersions_sandwich(data, options):
    model = F("y ~ x", data, dispersion="~ z", weights="w", **options)
    fit, Z = model.fit(P, cov="robust"), np.column_stack([np.ones(len(data)), data.z])
    mu, y, n = fit.predict(data), data.y.to_numpy(), data.n.to_numpy()

    def logliks(step):
        phi = row_phi(fit, data) / data.w.to_numpy() * np.exp(step)
        if "counts" not in options:
            return tw.logpdf(y, mu, phi, P)
        amounts = stats.gamma.logpdf(y, n, scale=phi * np.sqrt(mu) / 2)
        return stats.poisson.logpmf(n, 2 * np.sqrt(mu) / phi) + np.where(n > 0, amounts, 0)

    scores = Z * ((logliks(1e-5) - logliks(-1e-5)) / 2e-5)[:, None]
    if "clusters" in options:
        scores = pd.DataFrame(scores).groupby(data.h).sum().to_numpy()
        scores = scores * np.sqrt(25 / 24 * 1499 / 1498)
    bread = linalg.inv(gram(Z, (2 * logliks(0) - logliks(1e-3) - logliks(-1e-3)) / 1e-6))
    # Our bread allows for the means too, which are orthogonal to phi only in expectation.
    assert_allclose(
        fit.dispersion.coef_se**2, (bread @ scores.T @ scores @ bread).diagonal(), rtol=0.02
    )


def test_a_new_level_is_the_population_with_the_terms_variance(data, rich):
    new = pd.DataFrame({"a": "b", "x": 1.0, "z": 0.0, "w": 1.0, "g": [-1, -1, -2, 5]})
    X, variance = rich.design(new), rich.random_sd["re(g)"] ** 2
    assert not X[:3, 8:].any()
    mu, shared = np.exp(X @ rich.coef), linalg.block_diag(np.ones((2, 2)), 1, 0)
    cov = X @ rich.cov @ X.T + variance * shared
    assert_allclose(rich.predict_interval(new)[1], mu * np.exp(Z95 * np.sqrt(cov.diagonal())))
    assert_allclose(rich.predict_total(new)["se"] ** 2, mu @ cov @ mu)
    by_row = rich.predict_total(new, by=[0, 1, 1, 2])["se"] ** 2
    assert_allclose(
        by_row, [mu[0] ** 2 * cov[0, 0], mu[1:3] @ cov[1:3, 1:3] @ mu[1:3], mu[3] ** 2 * cov[3, 3]]
    )
    draws = rich.simulate(new, size=20_000, uncertainty=True, weights=1e6, rng=0)
    assert_allclose(np.cov(np.log(draws)), cov, atol=0.04 * variance)


def test_all_zero_levels_are_shrunk_if_random_and_zero_if_fixed(data):
    d = data.assign(y=data.y.where((data.g != 3) & (data.a != "c"), 0))
    d["x"] = d.x.round(1)  # so that the other rows alone have the same knots
    with pytest.warns(tw.TweedieWarning, match=r"zero for a\[c\], so"):
        fit = F(RICH, d, dispersion="~ z").fit(P)
    assert ((fit.predict(d) > 0) == (d.a != "c")).all()
    assert_allclose(
        fit.predict(d[d.a != "c"]),
        F(RICH, d[d.a != "c"], dispersion="~ z").fit(P).predict(d[d.a != "c"]),
        rtol=1e-5,
    )


def test_a_variance_of_zero_is_an_ordinary_result():
    d = pd.DataFrame({"y": [0, 1.3, 2.9, 0.4] * 30, "g": np.arange(120) // 4})
    fit = F("y ~ re(g)", d).fit(P, resolution=0)
    assert fit.random_sd == {"re(g)": 0}
    assert fit.coef_se[0] == pytest.approx(F("y ~ 1", d).fit(P, resolution=0).coef_se[0], rel=1e-4)


def test_summaries_list_terms_and_not_their_coefficients(rich):
    text = str(rich.summary())
    assert "re(g)[" not in text
    assert "s(x, k=6)[" not in text
    assert "over 60 levels" in text
    assert "log phi: z" in text
    tests = rich.term_tests().to_pandas()
    assert (
        tests.p_value.isna().tolist()
        == tests.note.str.startswith("no test").tolist()
        == [False, True, True]
    )
    beta, cov = rich.coef[1:3], rich.cov[1:3, 1:3]
    assert tests.statistic["a"] == pytest.approx(beta @ linalg.solve(cov, beta))


@pytest.mark.parametrize(
    ("formula", "clusters", "link"),
    [
        ("y ~ x + a + z:a", "g", 0),
        ("y ~ x + a", "h", 0.5),
        ("y ~ x + C(g)", "h", 0),  # clusters that cut across a large category
        ("y ~ x + C(g)", "nested", 0),
    ],
)
@pytest.mark.filterwarnings("ignore:cov_type not fully supported")
def test_cluster_errors_agree_with_statsmodels(data, formula, clusters, link):
    sm = pytest.importorskip("statsmodels.api")
    d = data.assign(nested=data.g * 4 + data.h % 4)
    fit = F(formula, d, weights="w", clusters=d[clusters].astype(str), link=link).fit(P)
    links = sm.families.links
    family = sm.families.Tweedie(
        links.Sqrt() if link else links.Log(), var_power=P, check_link=False
    )
    theirs = sm.GLM(d.y.to_numpy(), fit.design(d), family, var_weights=d.w.to_numpy()).fit(
        fit.coef, cov_type="cluster", cov_kwds={"groups": d[clusters].to_numpy()}, tol=1e-13
    )
    assert fit.cov_type == "cluster"
    assert_same_covariance(fit.cov, theirs.cov_params())


def test_frequencies_are_repeated_rows_of_one_cluster(data):
    counts = data.h % 3
    ours = F("y ~ x", data, frequencies=counts, clusters="g").fit(P, resolution=0)
    repeated = F("y ~ x", data.loc[data.index.repeat(counts)], clusters="g").fit(P, resolution=0)
    assert_same_covariance(ours.cov, repeated.cov)


@pytest.mark.parametrize(
    ("terms", "clusters", "nested"),
    [
        ("re(g)", "town", ("re(g)",)),
        ("re(few)", "town", ()),
        ("re(g)", "h", ()),
        ("re(g) + re(town)", "town", ("re(g)", "re(town)")),
    ],
)
def test_cluster_errors_with_random_terms(data, terms, clusters, nested):
    d = data.assign(y=data.y * np.exp(np.sin(data.town)))
    is_thin = terms == "re(few)"  # whose levels each meet one or two towns
    with pytest.warns(tw.TweedieWarning, match="one or two") if is_thin else nullcontext():
        fit = F(f"y ~ s(x, k=6) + {terms}", d, clusters=clusters).fit(P, adjust=False)
    X, scores, expected, observed, S = dense_parts(fit, d)
    b = np.array([name.startswith(nested) for name in fit.names])
    H, G = gram(X, observed) + S, d[clusters].nunique()
    k = linalg.solve(gram(X, expected) + S, gram(X, expected)).diagonal()[~b].sum()
    sums = pd.DataFrame(X * scores[:, None] * ~b).groupby(d[clusters]).sum().to_numpy()
    meat = sums.T @ sums * G / (G - 1) * (len(d) - 1) / (len(d) - k) + S * ~b
    cov = linalg.solve(H, linalg.solve(H, meat).T)
    cov[np.ix_(b, b)] += np.linalg.inv(H[np.ix_(b, b)])
    known = np.isfinite(fit.coef_se)
    assert known[: 6 if is_thin else None].all()
    assert_same_covariance(*(x[np.ix_(known, known)] for x in (fit.cov, cov)), 1e-4)


@pytest.mark.parametrize("term", ["C(g)", "re(g)"])
def test_clusters_across_very_many_levels(data, term, monkeypatch, tmp_path):
    model = F(f"y ~ x + a + {term}", data, clusters="h")
    whole = model.fit(P)
    monkeypatch.setattr("cytweedie.results.clusters.MOST_LINKED", 10)
    model.fit(P).save(tmp_path / "fit.json")
    fit = tw.load(tmp_path / "fit.json")
    assert_allclose(fit.coef_se, whole.coef_se)
    assert_allclose(fit.predict_interval(data), whole.predict_interval(data))
    assert_allclose(fit.term_tests()["statistic"], whole.term_tests()["statistic"])
    for ask in (
        lambda: fit.cov,
        lambda: fit.predict_total(data),
        lambda: fit.simulate(data, uncertainty=True),
    ):
        with pytest.raises(ValueError, match="cut across"):
            ask()


def test_a_profiles_summary_is_as_brief_as_a_fits(data):
    text = str(F(RICH, data).profile())
    assert "over 60 levels" in text
    assert "re(g)[" not in text


def test_too_few_clusters_give_no_test(data):
    model = F("y ~ x + C(town)", data, clusters="town")
    with pytest.warns(tw.TweedieWarning, match="one or two clusters"):
        fit = model.fit(P)
    for tests in (model.term_tests(P), fit.term_tests()):
        assert np.isnan(tests["statistic"]).tolist() == [False, True]
        assert "too few clusters" in tests["note"][1]
    with pytest.raises(ValueError, match="would ignore the clusters"):
        model.fit(P, cov="ml")


def test_fixed_effects_of_the_clusters_have_no_errors(data, tmp_path):
    sm = pytest.importorskip("statsmodels.api")
    with pytest.warns(tw.TweedieWarning, match=r"errors of Intercept, C\(g\)\[T.1\], .* are NaN"):
        F("y ~ C(g) + z", data, clusters="g").fit(P).save(tmp_path / "fit.json")
    fit = tw.load(tmp_path / "fit.json")
    theirs = sm.GLM(data.y.to_numpy(), fit.design(data), sm.families.Tweedie(var_power=P)).fit(
        fit.coef, cov_type="cluster", cov_kwds={"groups": data.g.to_numpy()}, tol=1e-13
    )
    assert_allclose(fit.coef_se, np.r_[np.full(60, np.nan), theirs.bse[-1]], rtol=1e-5)
    assert np.isfinite(fit.cov).sum() == 1
    with pytest.warns(tw.TweedieWarning, match="one or two clusters"):
        assert np.isnan(fit.predict_interval(data)).all()
    with pytest.warns(tw.TweedieWarning, match="one or two clusters"):
        assert np.isnan(fit.predict_total(data)["se"]).all()
    with pytest.raises(ValueError, match="one or two clusters"):
        fit.simulate(data, uncertainty=True)


@pytest.mark.parametrize("terms", ["z + t", "z + t + re(g)", "z + z:t"])
def test_a_treatment_of_one_cluster_has_no_error_and_no_test(data, terms):
    d = data.assign(t=1.0 * (data.g == 7))
    model = F(f"y ~ {terms}", d, clusters="g", dispersion="~ t")
    with pytest.warns(tw.TweedieWarning, match="errors of (z:)?t.* are NaN"):
        fit = model.fit(P)
    assert np.isnan(fit.coef_se[:3]).tolist() == [False, False, True]
    assert np.isnan(fit.dispersion.coef_se).tolist() == [False, True]
    for tests in (model.term_tests(P), fit.term_tests()):
        assert np.isnan(tests["p_value"][:2]).tolist() == [False, True]
    assert np.isfinite(fit.predict_interval(d[d.t == 0])).all()


def test_a_mean_of_few_clusters_has_students_interval():
    """With like clusters it is the one-sample t test of their means, here from scipy."""
    g = np.arange(400) // 10
    d = pd.DataFrame({"g": g, "t": g < 5, "y": tw.rvs(1.1, 1, P, size=400, rng=0)})
    fit = F("y ~ 0 + C(t)", d, clusters="g", link="identity").fit(P)
    row, theirs = fit.table().to_pandas().iloc[1], stats.ttest_1samp(d.groupby("g").y.mean()[:5], 0)
    # statsmodels' small-sample factor widens ours by 1%.
    half = np.diff(theirs.confidence_interval())[0] / 2
    assert row.high - row.coef == pytest.approx(half, rel=0.02)
    assert row.p_value == pytest.approx(theirs.pvalue, rel=0.1)
    assert fit.predict_interval({"t": [True]})[1] == pytest.approx(row.high)


def test_the_cluster_robust_score_test(data):
    """Boos (1992): the efficient scores of the clusters, against their own sum of squares."""
    null, tested = (
        F("y ~ x", data, dispersion="~ z").fit(P, adjust=False),
        np.c_[data.a == "b", data.a == "c"],
    )
    X, scores, expected, _, _ = dense_parts(null, data)
    efficient = tested - X @ linalg.solve(gram(X, expected), X.T @ (expected[:, None] * tested))
    sums = pd.DataFrame(efficient * scores[:, None]).groupby(data.g).sum().to_numpy()
    statistic = sums.sum(0) @ linalg.solve(sums.T @ sums, sums.sum(0))
    tests = F("y ~ x + a", data, dispersion="~ z", clusters="g").term_tests(P)
    assert tests["statistic"][1] == pytest.approx(statistic, rel=1e-4)


def test_a_score_test_beside_penalised_terms(data):
    null, tested = F("y ~ s(x, k=6) + re(g)", data).fit(P), np.c_[data.a == "b", data.a == "c"]
    X, scores, expected, _, S = dense_parts(null, data)
    slopes = linalg.solve(gram(X, expected) + S, X.T @ (expected[:, None] * tested))
    variance = (
        gram(tested - X @ slopes, expected * null.pearson_phi / null.phi) + slopes.T @ S @ slopes
    )
    tests, score = F(RICH, data).term_tests(P), scores @ tested
    assert tests["statistic"][0] == pytest.approx(score @ linalg.solve(variance, score), rel=1e-4)
    assert np.isnan(tests["p_value"][1:]).all()


def test_everything_together_on_dask_and_saved(data, tmp_path):
    lazy = pytest.importorskip("dask.dataframe").from_pandas(data, 3)
    options = {"dispersion": "~ z", "weights": "w", "counts": "n", "clusters": "town"}
    ours, theirs = (F(RICH, d, **options).fit(P) for d in (lazy, data))
    assert_allclose([ours.coef, ours.coef_se], [theirs.coef, theirs.coef_se], rtol=1e-6, atol=1e-9)
    ours.save(tmp_path / "fit.json")
    loaded = tw.load(tmp_path / "fit.json")
    assert loaded.summary() == ours.summary() == pickle.loads(pickle.dumps(ours)).summary()
    new, lazy = (d.assign(g=d.g * 2) for d in (data, lazy))
    assert_allclose(loaded.predict_zero(lazy).compute(), theirs.predict_zero(new), rtol=1e-6)
    for key in ("se", "prediction_se"):
        assert_allclose(
            loaded.predict_total(lazy, by="a")[key],
            theirs.predict_total(new, by="a")[key],
            rtol=1e-6,
        )
    assert_allclose(F(RICH, data).coefficients(P), F(RICH, data).fit(P).coef)


def test_plain_models_import_none_of_this():
    script = """if True:
        import sys, cytweedie as tw
        data = {"y": [0, 1.2, 3.1, 0.7, 0, 5.3], "x": [1, 2, 3, 4, 5, 6]}
        fit = tw.GLM.from_formula("y ~ x", data).fit(1.5)
        fit.summary(), fit.predict_interval(data), fit.predict_total(data)
        print(*sys.modules)
    """
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    richer = "design.smooths results.richer results.clusters results.dispersion"
    assert not {f"cytweedie.{name}" for name in richer.split()} & set(modules)


def test_a_fit_does_not_grow_with_its_rows(data):
    sizes = [
        len(pickle.dumps(F(RICH, d, dispersion="~ z", clusters=np.arange(len(d))).fit(P)))
        for d in (data.iloc[:700], data)
    ]
    assert sizes[1] < sizes[0] + 100


def test_plots_draw_the_estimates_and_keep_text_as_text(data):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    d = data.rename(columns={"x": "$x^$"}).assign(h=lambda d: "$_" + d.h.astype(str) + "^$")
    fit = F("y ~ s(`$x^$`, k=6) + te(z, w, k=3) + re(h) + re(g)", d).fit(P)
    axes = [fit.plot_term(name) for name in (*fit.edf, "h", "re(g)")]
    for ax in axes:
        ax.figure.canvas.draw()
    x, curve = axes[0].lines[1].get_data()
    X = fit.design(d.iloc[[0] * len(x)].assign(**{"$x^$": x}))[:, 1:6]
    assert_allclose(curve, X @ fit.coef[1:6], atol=1e-12)
    top = curve + Z95 * np.sqrt((X @ fit.cov[1:6, 1:6] @ X.T).diagonal())
    assert axes[0].collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(top.max())
    assert (axes[0].get_xlabel(), axes[1].get_ylabel()) == ("$x^$", "w")
    assert {label.get_text() for label in axes[2].get_yticklabels()} == set(d.h)
    assert_allclose(axes[3].lines[1].get_xdata(), np.sort(fit.coef[-60:]))
    pyplot.close("all")
    with pytest.raises(ValueError, match="not one of the smooths"):
        fit.plot_term("a")
