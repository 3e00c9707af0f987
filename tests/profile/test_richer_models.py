"""The profile of models with a dispersion model, penalised terms, claim counts or clusters."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse, stats
from support import SHARED, needs_shared

import cytweedie as tw

F = tw.GLM.from_formula
TEXTBOOK = {"adjust": False, "resolution": 0}
REFERENCE = SHARED / "reference" / "models.json"
CASES = json.loads(REFERENCE.read_text()) if REFERENCE.exists() else {}


def simulate(n=900, levels=60, seed=0, scale=1.0, sd=0.5):
    """Compound Poisson draws at p = 1.5, with their counts."""
    rng = np.random.default_rng(seed)
    d = pd.DataFrame({"x": rng.uniform(0, 6, n), "z": rng.normal(size=n)})
    d = d.assign(a=rng.choice(list("abc"), n), g=rng.integers(levels, size=n))
    d = d.assign(h=rng.integers(8, size=n), w=rng.uniform(1, 2, n), f=rng.integers(1, 4, n))
    effects = rng.normal(0, sd, levels)[d.g] + rng.normal(0, 0.3, 8)[d.h]
    mu = scale * np.exp(0.5 * np.sin(d.x.to_numpy()) + effects)
    phi = np.exp(0.5 + 0.3 * d.z.to_numpy()) / d.w.to_numpy()
    d["n"] = rng.poisson(2 * np.sqrt(mu) / phi)
    d["positive"] = tw.rvs(mu, phi / 8, 2.4, rng=rng)
    return d.assign(y=rng.gamma(d.n, phi * np.sqrt(mu) / 2))


DATA = simulate()


@needs_shared
@pytest.mark.parametrize("name", CASES)
def test_reference_models(name):
    """The values are from mgcv, glmmTMB, and R's dpois and dgamma."""
    case, expected = CASES[name], CASES[name]["expected"]
    data = pd.read_csv(SHARED / "data" / case["data"])
    options = {key: case.get(key) for key in ("weights", "dispersion", "counts")}
    profile = F(case["formula"], data, **options).profile(
        **(TEXTBOOK if "loglik" in expected else {})
    )
    fit, rows = profile.fit, data.iloc[expected["rows"]]
    assert profile.p == pytest.approx(expected["p"], abs=1e-5)
    assert_allclose(fit.predict(rows), expected["mean"], rtol=1e-3)
    assert_allclose(fit.distribution(rows, weights=1).phi, expected["phi"], rtol=1e-3)
    assert profile.loglik == pytest.approx(expected.get("loglik", profile.loglik), abs=1e-3)
    assert profile.se == pytest.approx(expected.get("se", profile.se), rel=1e-3)
    assert_allclose(list(fit.edf.values()), expected.get("edf", []), atol=0.01)
    assert_allclose(list(fit.random_sd.values()), expected.get("random_sd", []), rtol=1e-3)


def joint_logpdf(y, n, mu, phi, p):
    """By scipy's Poisson and gamma laws."""
    amounts = stats.gamma.logpdf(
        np.where(n > 0, y, 1),
        np.maximum(n, 1) * (2 - p) / (p - 1),
        scale=phi * (p - 1) * mu ** (p - 1),
    )
    return stats.poisson.logpmf(n, mu ** (2 - p) / (phi * (2 - p))) + np.where(n > 0, amounts, 0)


class Dense:
    """The criterion in (gamma, log lambda, p) from its definition, by dense algebra."""

    def __init__(self, fit, y, Z, link, counts, restricted):
        self.X, self.y, self.Z, self.link = fit.design(DATA), y, Z, link
        self.beta, self.counts, self.restricted = fit.coef, counts, restricted
        self.penalties = np.zeros((0, len(fit.coef)))
        for _, positions, diagonals in fit._coefficients.design.penalties:
            rows = np.zeros((len(diagonals), len(fit.coef)))
            rows[:, positions] = diagonals
            self.penalties = np.vstack([self.penalties, rows])

    def __call__(self, omega):
        X, y, k, q, p = self.X, self.y, self.link, self.Z.shape[1], omega[-1]
        phi, S = (
            np.exp(self.Z @ omega[:q]) / DATA.w.to_numpy(),
            np.exp(omega[q:-1]) @ self.penalties,
        )
        beta = self.beta
        for _ in range(4):
            mu = (X @ beta) ** (1 / k) if k else np.exp(X @ beta)
            slope = mu ** (1 - k) / (k or 1)  # of mu in eta
            scores = (y - mu) * slope / (phi * mu**p)
            weights = slope**2 / (phi * mu**p) + scores * slope * (p - 1 + k) / mu
            H = X.T @ (weights[:, None] * X) + np.diag(S)
            last, beta = beta, beta + np.linalg.solve(H, X.T @ scores - S * beta)
        terms = joint_logpdf(y, DATA.n, mu, phi, p) if self.counts else tw.logpdf(y, mu, phi, p)
        self.loglik = terms.sum()
        determinants = np.log(S[S > 0]).sum() - np.linalg.slogdet(H)[1]
        return self.loglik + self.restricted * (determinants - S @ last**2) / 2


def derivatives(function, at, h=2e-3):
    """By central differences."""
    steps = h * np.eye(len(at))
    steps[-1] /= 4
    sizes, middle = steps.diagonal(), function(at)
    up, down = (np.array([function(at + side * step) for step in steps]) for side in (1, -1))
    own = up + down - 2 * middle
    hessian = np.diag(own)
    for j, k in zip(*np.triu_indices(len(at), 1), strict=True):
        both = function(at + steps[j] + steps[k]) + function(at - steps[j] - steps[k])
        hessian[j, k] = hessian[k, j] = (both - 2 * middle - own[j] - own[k]) / 2
    return (up - down) / (2 * sizes), hessian / np.outer(sizes, sizes)


@pytest.mark.parametrize(
    ("formula", "options", "adjust"),
    [
        ("y ~ a + x", {"dispersion": "~ z + a"}, False),
        ("y ~ C(g) + x", {"dispersion": "~ z + a"}, True),
        ("y ~ a + x", {"counts": "n"}, False),
        ("y ~ C(g) + x", {"counts": "n"}, True),
        ("y ~ a + s(x) + re(g) + re(h)", {}, "auto"),
        ("y ~ 0 + a + s(x) + re(g)", {"dispersion": "~ z + a", "counts": "n"}, "auto"),
        ("y ~ C(g) + re(h)", {}, "auto"),
        ("y ~ s(x, k=6) + re(h)", {"dispersion": "~ z + a", "link": 0.5}, "auto"),
        ("positive ~ s(x, k=6) + re(g)", {"dispersion": "~ z + a"}, "auto"),
    ],
)
def test_the_estimate_maximises_the_criterion_as_defined(formula, options, adjust):
    profile = F(formula, DATA, weights="w", **options).profile(adjust=adjust, resolution=0)
    fit, point = profile.fit, profile._search.maximum()
    Z, gamma = np.ones((len(DATA), 1)), [np.log(profile.phi)]
    if fit.dispersion:
        Z = np.column_stack([Z, DATA.z, DATA.a == "b", DATA.a == "c"])
        gamma = fit.dispersion.coef
    rho = point.components.theta[len(gamma) :] if point.components else []
    y, link = DATA[formula.split()[0]].to_numpy(), options.get("link", 0)
    criterion = Dense(fit, y, Z, link, "counts" in options, bool(adjust))
    at = np.concatenate([gamma, rho, [profile.p]])
    gradient, hessian = derivatives(criterion, at)
    covariance = np.linalg.inv(-hessian)
    errors = np.sqrt(covariance.diagonal())
    assert_allclose(covariance @ gradient / errors, 0, atol=2e-3)
    assert profile.se == pytest.approx(errors[-1], rel=1e-3)
    criterion(at)
    if not adjust or len(rho):
        assert profile.loglik == pytest.approx(criterion.loglik, abs=1e-3)


def test_the_intervals_ends_are_where_exact_fits_put_them():
    profile = F("y ~ s(x) + re(g)", DATA, dispersion="~ z").profile()
    for end in profile.interval(0.95, robust=False):
        assert profile.test(end, robust=False).pvalue == pytest.approx(0.05, rel=1e-3)


def assert_same(first, second, tolerance=2e-5):
    assert first.p == pytest.approx(second.p, abs=tolerance)
    assert tuple(first.interval()) == pytest.approx(tuple(second.interval()), abs=10 * tolerance)
    assert first.phi == pytest.approx(second.phi, rel=100 * tolerance)


def test_sparse_columns_in_either_design():
    X = pd.get_dummies(DATA[["x", "z", "a"]], drop_first=True).to_numpy(float)
    Z = X[:, 1:]
    dense = tw.GLM(X, DATA.y, dispersion=Z).profile(adjust=True)
    for forms in (
        (sparse.csr_array(X), Z),
        (X, sparse.csr_array(Z)),
        map(sparse.csr_array, (X, Z)),
    ):
        mean, dispersion = forms
        assert_same(tw.GLM(mean, DATA.y, dispersion=dispersion).profile(adjust=True), dense)
    assert_same(F("y ~ x + z + a", DATA, dispersion="~ z + a").profile(adjust=True), dense)


def test_frequencies_are_repeated_rows():
    options = {"dispersion": "~ z + a", "counts": "n", "clusters": "g", "weights": "w"}
    repeated = F("y ~ x + re(g)", DATA.loc[DATA.index.repeat(DATA.f)], **options).profile()
    assert_same(F("y ~ x + re(g)", DATA, frequencies="f", **options).profile(), repeated)


def test_on_dask():
    options = {"dispersion": "~ z", "counts": "n", "clusters": "h", "weights": "w"}
    lazy = F("y ~ s(x) + re(g)", dd.from_pandas(DATA, npartitions=3), **options).profile()
    assert_same(lazy, F("y ~ s(x) + re(g)", DATA, **options).profile())


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_do_not_matter(unit):
    model = F("y ~ s(x) + re(g)", DATA.assign(y=unit * DATA.y), dispersion="~ z")
    usual, scaled = F("y ~ s(x) + re(g)", DATA, dispersion="~ z").profile(), model.profile()
    assert scaled.p == pytest.approx(usual.p, abs=1e-5)
    assert scaled.fit.random_sd == pytest.approx(usual.fit.random_sd, rel=1e-3)
    assert scaled.fit.edf == pytest.approx(usual.fit.edf, abs=1e-2)


def test_reml_with_an_infinite_penalty_is_the_adjusted_profile():
    """Each level has the same rows, so the levels do not vary at all."""
    data = pd.concat([DATA[:150].assign(g=g) for g in range(4)])
    random = F("y ~ x + a + re(g)", data).profile(resolution=0)
    assert random.fit.random_sd == {"re(g)": 0}
    assert_same(random, F("y ~ x + a", data).profile(adjust=True, resolution=0))


def test_only_unpenalised_directions_are_aliased():
    with pytest.warns(tw.TweedieWarning, match="aliased"):
        twice = F("y ~ x + s(x) + re(g)", DATA).profile()
    assert np.isnan(twice.fit.coef).sum() == 1
    assert_same(twice, F("y ~ s(x) + re(g)", DATA).profile())


def test_all_zero_levels_are_shrunk_if_random_and_zero_if_fixed():
    data = DATA.assign(y=DATA.y.where((DATA.g != 3) & (DATA.a != "c"), 0))
    with pytest.warns(tw.TweedieWarning, match=r"zero for a\[c\], so"):
        whole = F("y ~ a + s(x) + re(g)", data).profile()
    assert ((whole.fit.predict(data) > 0) == (data.a != "c")).all()


def test_a_random_intercept_with_more_levels_than_positive_rows():
    data = simulate(30_000, 20_000, scale=0.1)
    profile = F("y ~ x + re(g)", data, weights="w", dispersion="~ z").profile()
    assert (data.y > 0).sum() < data.g.nunique()
    assert profile.fit.predict(data).min() > 0.01
    assert profile.p == pytest.approx(1.5, abs=0.03)


def test_clusters_add_the_scores_up_first():
    """The rows' scores are differences of the density between fits on either side of p."""
    model = F("y ~ x + a", DATA, clusters="g")
    profile = model.profile(**TEXTBOOK)
    fits = [model.fit(profile.p + side, **TEXTBOOK) for side in (-1e-4, 1e-4)]
    before, after = (tw.logpdf(DATA.y.to_numpy(), x.predict(DATA), x.phi, x.p) for x in fits)
    scores = np.bincount(DATA.g, (after - before) / 2e-4)
    factor = 60 / 59 * (len(DATA) - 1) / (len(DATA) - 4)
    assert profile.robust_se == pytest.approx(
        np.sqrt(factor * scores @ scores) * profile.se**2, 1e-4
    )
    assert profile.interval() == profile.interval(robust=True) != profile.interval(robust=False)
    assert "60 clusters" in str(profile)


def test_copies_of_a_row_in_one_cluster_add_no_information():
    copies = DATA.loc[DATA.index.repeat(5)].reset_index()
    profile = F("y ~ x", copies, clusters="index").profile(**TEXTBOOK)
    once = F("y ~ x", DATA).profile(**TEXTBOOK)
    assert tuple(profile.interval()) == pytest.approx(tuple(once.interval(robust=True)), abs=2e-4)


def test_counts_keep_p_below_2_without_zeros():
    data = DATA[DATA.n > 0]
    profile = F("y ~ 1", data, counts="n").profile(**TEXTBOOK)
    found = optimize.minimize(
        lambda x: -joint_logpdf(data.y, data.n, data.y.mean(), np.exp(x[0]), x[1]).sum(),
        [0, 1.5],
        method="Nelder-Mead",
        options={"xatol": 1e-7},
    )
    assert (profile.p, profile.loglik) == pytest.approx((found.x[1], -found.fun), abs=1e-5)
    assert profile.bounds[1] < 2


@pytest.mark.parametrize(
    ("formula", "options", "arguments", "message"),
    [
        ("y ~ s(x)", {}, {"ridge": 0.1}, r"ridge cannot be combined with s\(\)"),
        ("y ~ x", {"dispersion": "~ z"}, {"ridge": 0.1}, "ridge cannot be combined with a disp"),
        ("y ~ re(g)", {}, {"p": 1}, r"above 1 with s\(\), te\(\) or re\(\)"),
        ("y ~ x", {"counts": "n"}, {"p": 1}, "between 1 and 2 with counts"),
        ("y ~ x", {"counts": "n"}, {"method": "saddlepoint"}, "counts and amounts has no saddle"),
        ("y ~ x", {"counts": "n"}, {"resolution": 1e-9}, "cannot be combined with counts"),
        ("y ~ x", {"dispersion": "~ 0 + z"}, {}, "needs an intercept"),
        ("y ~ x", {"dispersion": "~ C(n > 0)"}, {}, r"never positive for C\(n > 0\)\[False\]"),
    ],
)
def test_refusals(formula, options, arguments, message):
    with pytest.raises((ValueError, tw.NotEstimableError), match=message):
        F(formula, DATA, **options).fit(**{"p": 1.5} | arguments)


def test_a_level_that_its_mean_fits_exactly_has_no_dispersion():
    data = DATA.assign(alone=DATA.index == DATA.y.idxmax())
    with pytest.raises(tw.ConvergenceError, match="phi runs to 0"):
        F("y ~ alone", data, dispersion="~ alone").fit(1.5, adjust=False)


def test_a_random_intercept_alone():
    data = DATA.assign(y=DATA.y / DATA.y.mean())
    alone, beside = (F(formula, data).fit(1.5) for formula in ("y ~ 0 + re(g)", "y ~ re(g)"))
    assert alone.random_sd == pytest.approx(beside.random_sd, rel=0.2)


@pytest.mark.parametrize("seed", range(4))
def test_sparse_responses_near_p_2_converge_everywhere(seed):
    """Most levels are all zero, where the Hessian of REML's terms is at its roughest."""
    rng = np.random.default_rng(seed)
    g, x, z = rng.integers(20, size=200), *rng.random((2, 200))
    y = tw.rvs(np.exp(rng.normal(size=20)[g] + np.sin(5 * x)), 50, 1.9, rng=rng)
    for formula in ("y ~ z + re(g)", "y ~ te(x, z)"):
        profile = F(formula, {"y": y, "g": g, "x": x, "z": z}).profile()
        assert profile.curve.converged.all()
        assert profile.p == pytest.approx(1.9, abs=3 * profile.se)


def test_every_instruction_set(instruction_set):
    """The score of a random level equals the pull of its penalty."""
    fit = F("y ~ a + s(x) + re(g)", DATA, dispersion="~ z + a", counts="n").fit(1.5)
    mu, X = fit.predict(DATA), fit.design(DATA)
    scores = X.T @ ((DATA.y.to_numpy() - mu) / (fit.distribution(DATA).phi * np.sqrt(mu)))
    assert_allclose(scores[-60:], fit.coef[-60:] / fit.random_sd["re(g)"] ** 2, atol=1e-4)
    Z = np.column_stack([np.ones(len(DATA)), DATA.z, DATA.a == "b", DATA.a == "c"])
    assert fit.loglik == pytest.approx(
        joint_logpdf(DATA.y, DATA.n, mu, np.exp(Z @ fit.dispersion.coef), 1.5).sum(), abs=1e-4
    )


def test_a_small_smooth_above_p_3_has_a_bounded_criterion():
    """With the observed information, the determinant of these 60 rows is 0 near p = 4.2."""
    rng = np.random.default_rng(7)
    x = rng.uniform(0, 6, 60)
    model = F("y ~ s(x)", {"x": x, "y": tw.rvs(np.exp(1 + np.sin(x)), 0.2, 3, rng=rng)})
    with pytest.warns(tw.TweedieWarning, match="several peaks"):  # of the coefficients
        profile = model.profile()
    assert profile.passes < 10_000
    likelihood = profile._search.likelihood
    for p in (3.2, 3.7):  # the slope, against differences of the values
        before, at, after = likelihood.maximise([p - 1e-3, p, p + 1e-3], [], 1e-8)
        assert at.slope == pytest.approx((after.loglik - before.loglik) / 2e-3, abs=5e-3)


@pytest.mark.parametrize("options", [{}, {"dispersion": "~ z", "clusters": "g"}, {"counts": "n"}])
def test_heavy_tails_are_not_credited_to_random_levels(options):
    """The levels do not differ, so the truth is the model without them."""
    rng = np.random.default_rng(0)
    n = rng.poisson(0.3, 10_000)
    y = np.bincount(np.arange(len(n)).repeat(n), rng.lognormal(0, 1.8, n.sum()), len(n))
    data = {"y": y, "n": n, "g": np.arange(len(n)) // 50, "z": np.arange(len(n)) % 2}
    model, truth = F("y ~ re(g)", data, **options), F("y ~ 1", data, **options).profile()
    with pytest.warns(tw.TweedieWarning, match="few positive rows each"):
        profile = model.profile()
    plain = model.profile(adjust=False)
    assert abs(profile.p - truth.p) < truth.robust_se / 2
    assert profile.fit.random_sd["re(g)"] < 0.6 * plain.fit.random_sd["re(g)"]
    assert model.fit(profile.p).random_sd == pytest.approx(profile.fit.random_sd, abs=0.02)
    assert "misfit" in profile.corrections


def test_thin_levels_at_a_high_power_are_no_misfit():
    rng = np.random.default_rng(0)
    g = np.arange(6000) // 3
    y = tw.rvs(rng.lognormal(0, 0.5, 2000)[g], 1, 2.5, rng=rng)
    fit = F("y ~ re(g)", {"y": y, "g": g}).fit(2.5)
    assert fit.random_sd["re(g)"] == pytest.approx(0.5, abs=0.06)
