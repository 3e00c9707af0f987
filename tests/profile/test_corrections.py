"""Many coefficients and misfit; and all three corrections through each interface."""

import pickle
import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from brute_force import DROP_95, BruteForce
from scipy import optimize, stats
from support import assert_close

import cytweedie as tw

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 40))
Y = tw.rvs(np.exp(X @ RNG.normal(0, 0.1, 40)), 1, 1.5, rng=RNG)
CROWDED = tw.GLM(X, Y)
ADJUSTED = CROWDED.profile()

Z = RNG.normal(size=5000)
Y_OF_Z = tw.rvs(np.exp(1 + 0.4 * Z), 2, 1.5, rng=1)
OWNERS = np.arange(5000).repeat(RNG.poisson(0.5 * np.exp(0.4 * Z)))
CLAIMS = np.bincount(OWNERS, RNG.lognormal(0, 1.8, len(OWNERS)), 5000)
MISFIT = tw.GLM(Z, CLAIMS).profile()


def cox_and_reid(p):
    """The adjusted profile and its phi, from the definition, on a dense design."""
    design = np.column_stack([np.ones(200), X])
    mu = BruteForce(design, Y).means(p)
    observed = mu ** (1 - p) * ((2 - p) * mu + (p - 1) * Y)
    determinant = np.linalg.slogdet(design.T * observed @ design)[1]
    best = optimize.minimize_scalar(
        lambda s: (determinant - 41 * s) / 2 - tw.loglik(Y, mu, np.exp(s), p), (-1, 1)
    )
    return -best.fun, np.exp(best.x)


def test_the_adjusted_profile_against_its_definition():
    before, at, after = (cox_and_reid(ADJUSTED.p + step)[0] for step in (-1e-3, 0, 1e-3))
    assert ADJUSTED.corrections == ADJUSTED.fit.corrections == ("adjustment",)
    assert abs(after - before) / (2 * at - before - after) * 1e-3 < 1e-5
    assert ADJUSTED.se == pytest.approx(1e-3 / np.sqrt(2 * at - before - after), rel=2e-3)
    assert_close([cox_and_reid(end)[0] for end in ADJUSTED.interval()], at - DROP_95, 1e-7)
    assert_close(ADJUSTED.phi, cox_and_reid(ADJUSTED.p)[1], 1e-6)


def test_the_likelihood_and_aic_stay_the_plain_ones():
    plain, adjusted = (CROWDED.fit(ADJUSTED.p, adjust=adjust) for adjust in (False, "auto"))
    assert_close([ADJUSTED.loglik, ADJUSTED.fit.loglik, adjusted.loglik], plain.loglik, 1e-10)
    assert_close([ADJUSTED.fit.aic - 2, adjusted.aic], plain.aic, 1e-10)
    assert_close(adjusted.phi, ADJUSTED.phi, 1e-7)
    assert adjusted.phi > 1.1 * plain.phi


def test_the_summary_gives_the_textbook_figure():
    textbook = CROWDED.profile(resolution=0, adjust=False)
    assert (textbook.corrections, textbook.uncorrected_p) == ((), ADJUSTED.uncorrected_p)
    assert f"many coefficients (uncorrected p = {textbook.p:.6f})" in ADJUSTED.summary()


def test_few_coefficients_are_adjusted_for_only_on_request():
    model = tw.GLM(X[:, 0], Y)
    assert model.profile().corrections == model.fit(1.5).corrections == ()
    assert model.profile(adjust=True).corrections == ("adjustment",)
    for call in (
        lambda: model.fit(1, adjust=True),
        lambda: model.fit(1.5, ridge=1, adjust=True),
        lambda: model.fit(1, resolution=1),
        lambda: model.profile(adjust="yes"),
        lambda: tw.profile_power(Y, 1, adjust=True),
    ):
        with pytest.raises(ValueError, match=r"adjust|p above 1"):
            call()


def groups(n_groups, size, phi, seed=0):
    rng = np.random.default_rng(seed)
    group = np.arange(n_groups).repeat(size)
    y = tw.rvs(3 * rng.lognormal(0, 0.5, n_groups)[group], phi, 1.5, rng=rng)
    return pd.DataFrame({"group": pd.Categorical(group), "y": y})


@pytest.mark.filterwarnings("ignore:Every response is zero")
def test_too_few_positive_rows_for_the_adjustment():
    with pytest.warns(tw.TweedieWarning, match="too few positive rows"):
        tw.GLM(groups(500, 3, 12), "y").profile()


@pytest.mark.filterwarnings("ignore:Every response is zero")
def test_many_levels_alone_get_the_likelihood_conditional_on_their_means():
    data = groups(300, 5, 3).assign(w=np.random.default_rng(1).uniform(0.5, 2, 1500))
    y, w = (data[name].to_numpy().reshape(300, 5) for name in "yw")
    means = (w * y).sum(axis=1) / w.sum(axis=1)
    y, w, means = (x[means > 0] for x in (y, w, means))

    def conditional(p):
        """Any mean will do, since it cancels."""

        def loss(phi):
            return tw.loglik(means, 3, phi, p, weights=w.sum(axis=1)) - tw.loglik(
                y, 3, phi, p, weights=w
            )

        return -optimize.minimize_scalar(loss, bounds=(1, 9), options={"xatol": 1e-7}).fun

    profile = tw.GLM(data, "y", weights="w").profile()
    assert profile.robust_se == pytest.approx(profile.se, rel=0.15)
    before, at, after = (conditional(profile.p + step) for step in (-1e-3, 0, 1e-3))
    assert abs(after - before) / (2 * at - before - after) * 1e-3 < 1e-5
    assert_close([conditional(end) for end in profile.interval(robust=False)], at - DROP_95, 1e-7)


@pytest.mark.filterwarnings("ignore::cytweedie.TweedieWarning")
def test_steps_of_ten_times_the_mean_with_numeric_covariates():
    X = np.random.default_rng(0).normal(size=(60_000, 2))
    y = 10 * np.rint(tw.rvs(np.exp(X @ [0.42, -0.42] - 0.18), 6, 1.9, rng=0) / 10)
    model = tw.GLM(X, y)
    profile = model.profile(bounds=(1.3, 1.999))
    low, high = profile.interval(0.99)
    assert 1.6 < low < 1.9 < high
    assert_close(profile.fit.coef, model.coefficients(profile.p), 1e-7)


@pytest.mark.filterwarnings("ignore:Every response is zero")
def test_counts_in_many_groups():
    data = groups(1500, 5, 1.5)
    profile = tw.GLM(data.assign(y=data["y"].round()), "y").profile()
    assert profile.corrections == ("rounding", "adjustment")
    assert abs(profile.p - 1.5) < 3 * profile.se < abs(profile.uncorrected_p - 1.5)
    assert profile.phi == pytest.approx(1.5, rel=0.05)


def test_misfit_widens_the_interval_the_test_and_the_plot():
    inflation = (MISFIT.robust_se / MISFIT.se) ** 2
    slow = BruteForce(np.column_stack([np.ones(5000), Z]), CLAIMS)
    assert (MISFIT.corrections, MISFIT.uncorrected_p) == (("misfit",), MISFIT.p)
    # Student's t has from ten degrees of freedom up.
    widest = inflation * stats.t.isf(0.025, 10) ** 2 / 2
    for robust, least, most in (("auto", inflation * DROP_95, widest), (False, DROP_95, DROP_95)):
        for end in MISFIT.interval(robust=robust):
            assert least - 1e-5 < MISFIT.loglik - slow.loglik(end) < most + 1e-5
            assert MISFIT.test(end, robust=robust).pvalue == pytest.approx(0.05, rel=1e-4)
    assert "{:.6f} to {:.6f}".format(*MISFIT.interval()) in MISFIT.summary()
    assert "unsafe" in MISFIT.summary()
    assert "unsafe" in MISFIT.fit.summary()
    labels = [text.get_text() for text in MISFIT.plot().get_legend().get_texts()]
    assert "95% robust interval: {:.4f} to {:.4f}".format(*MISFIT.interval()) in labels


def test_the_robust_interval_on_request():
    assert ADJUSTED.interval(robust=True).high != ADJUSTED.interval().high
    with pytest.raises(ValueError, match="robust must be"):
        ADJUSTED.interval(robust="no")


@pytest.mark.filterwarnings("ignore:Every response is zero", "ignore:The 95% interval is cut")
def test_every_correction_on_dask():
    data = groups(60, 30, 1.5)
    data["y"] = (10 * data["y"] * np.where(data.index % 97, 1, 12)).round()
    lazy = tw.GLM(dd.from_pandas(data, npartitions=3), "y").profile()
    held = tw.GLM(data, "y").profile()
    assert lazy.corrections == held.corrections == ("rounding", "adjustment", "misfit")
    figures = [[x.p, *x.interval(), x.phi, x.uncorrected_p] for x in (lazy, held)]
    assert_close(*figures, 1e-5)


@pytest.mark.parametrize("y", [Y_OF_Z, Y_OF_Z.round(), CLAIMS], ids=["exact", "counts", "misfit"])
def test_a_profile_without_its_rows(y):
    profile = tw.GLM(Z, y).profile()
    blob = pickle.dumps(profile.without_rows())
    copy = pickle.loads(blob)
    assert len(blob) < Z.nbytes
    assert copy.summary() == profile.summary()
    for level in (0.5, 0.999):
        assert_close(list(copy.interval(level)), list(profile.interval(level)), 1e-6)
    for p in (profile.p + 0.01, 1.3, 1.8):
        assert_close(copy.test(p).statistic, profile.test(p).statistic, 1e-2)
    assert copy.test(1.005).pvalue < 1e-10


def test_a_chance_peak_among_the_spikes_is_set_aside_but_a_real_one_is_kept():
    origin, end = np.triu_indices(10)
    data = {"origin": origin, "delay": end - origin}
    mu = 1000 * (1 + data["delay"]) * np.exp(-0.55 * data["delay"])

    def profiles(phi, p, **options):
        draws = (data | {"y": tw.rvs(mu, phi, p, rng=seed)} for seed in range(12))
        models = (tw.GLM.from_formula("y ~ C(origin) + C(delay)", rows) for rows in draws)
        with warnings.catch_warnings(action="ignore", category=tw.TweedieWarning):
            return [model.profile(**options) for model in models]

    assert sum(x.p < 1.05 for x in profiles(1.3, 1.5, bounds=(1.01, 3))) >= 4
    smooth = profiles(1.3, 1.5)
    assert min(x.p for x in smooth) >= 1.1
    assert any("set aside" in x.summary() for x in smooth)
    assert np.median([x.p for x in profiles(250, 1.02)]) == pytest.approx(1.02, abs=0.01)


def test_fit_corrects_for_rounding_as_the_profile_does():
    mu = np.geomspace(0.06, 1, 20_000)
    y = tw.rvs(mu, 1.5, 1.5, rng=0).round()
    model = tw.GLM(np.log(mu), y)
    profile = model.profile()
    fit = model.fit(profile.p)
    assert fit.corrections == ("rounding",)
    assert_close([fit.phi, fit.loglik], [profile.phi, profile.loglik], 1e-6)
    assert_close(fit.coef, model.fit(profile.p, resolution=0).coef, 1e-8)
    many = np.tile(np.log(mu), 20)
    draws = fit.simulate(many, rng=1)
    assert draws.mean() == pytest.approx(fit.predict(many).mean(), rel=0.01)
    assert (draws == 0).mean() == pytest.approx(fit.predict_zero(many).mean(), abs=0.003)
    assert stats.kstest(fit.residuals(np.log(mu), y, kind="quantile", rng=0), "norm").pvalue > 0.01
    held = tw.fit_dispersion(y, fit.predict(np.log(mu)), profile.p)
    assert_close(list(held), [fit.phi, fit.loglik, 20_000, 1], 1e-6)


@pytest.mark.parametrize(
    ("x", "y"),
    [(None, np.arange(300) < 3), (np.arange(45), np.isin(np.arange(45), [9, 22, 31, 38, 40, 44]))],
)
def test_a_few_ones_among_zeros_give_a_flat_profile(x, y):
    with pytest.warns(tw.TweedieWarning) as caught:
        profile = tw.GLM(x, y).profile()
    assert any("flat" in str(warning.message) for warning in caught)
    assert tuple(profile.interval()) == (1.01, 1.99)
    assert x is not None or profile.p == 1.01
    # With the mean of the record held, the best that any power can do is Bernoulli's law.
    mu = profile.fit.predict(np.empty((300, 0)) if x is None else x)
    assert profile.loglik == pytest.approx(stats.bernoulli.logpmf(y, mu).sum(), abs=1e-5)
