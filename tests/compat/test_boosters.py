"""LightGBM and XGBoost, each through its native interface and its scikit-learn wrapper."""

import pickle
from types import SimpleNamespace

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from scipy import optimize, stats
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit
from support import assert_close
from tweedie import tweedie as peer

import cytweedie as tw
from cytweedie.compat import lightgbm, xgboost
from cytweedie.compat.sklearn import tweedie_loglik_scorer

ROUNDS = 25
LGB = {"num_leaves": 8, "learning_rate": 0.25, "n_jobs": 1, "verbose": -1}
XGB = {"max_depth": 3, "learning_rate": 0.3, "n_jobs": 1}
LIBRARIES = {
    "lightgbm": SimpleNamespace(
        adapter=lightgbm, params=LGB, data=lgb.Dataset, wrap=lgb.LGBMRegressor, offset="init_score"
    ),
    "xgboost": SimpleNamespace(
        adapter=xgboost, params=XGB, data=xgb.DMatrix, wrap=xgb.XGBRegressor, offset="base_margin"
    ),
}
NATIVE = {"num_boost_round": ROUNDS, "folds": 3}


@pytest.fixture(params=LIBRARIES)
def library(request):
    return LIBRARIES[request.param]


def simulate(p, rows=6000):
    rng = np.random.default_rng(0)
    X, w = rng.uniform(0, 1, (rows, 2)), rng.uniform(0.3, 3, rows)
    mu = np.exp(1 + np.sin(6 * X[:, 0]) + 0.5 * (X[:, 1] > 0.5))
    return X, tw.rvs(mu, 2 / w, p, rng=rng), w, mu


def lightgbm_native(X, y, w, metric):
    data, history = lgb.Dataset(X, y, weight=w), {}
    options = {"feval": metric, "callbacks": [lgb.record_evaluation(history)]}
    model = lgb.train(LGB | {"objective": "tweedie"}, data, 5, [data], ["rows"], **options)
    return model.predict(X), history["rows"]


def lightgbm_wrapper(X, y, w, metric):
    model = lgb.LGBMRegressor(objective="tweedie", n_estimators=5, **LGB)
    model.fit(X, y, sample_weight=w, eval_set=[(X, y)], eval_metric=metric)
    return model.predict(X), *model.evals_result_.values()


def xgboost_native(X, y, w, metric):
    data, history = xgb.DMatrix(X, y, weight=w), {}
    options = {"evals": [(data, "rows")], "custom_metric": metric, "evals_result": history}
    model = xgb.train(XGB | {"objective": "reg:tweedie"}, data, 5, verbose_eval=False, **options)
    return model.predict(data), history["rows"]


def xgboost_wrapper(X, y, w, metric):
    model = xgb.XGBRegressor(objective="reg:tweedie", n_estimators=5, eval_metric=metric, **XGB)
    weights = None if w is None else [w]
    model.fit(X, y, sample_weight=w, eval_set=[(X, y)], sample_weight_eval_set=weights, verbose=0)
    return pickle.loads(pickle.dumps(model)).predict(X), model.evals_result()["validation_0"]


@pytest.mark.filterwarnings("ignore:.*(eval_set|valid feature names)")
@pytest.mark.parametrize("phi", [None, 2.0])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("adapter", "train"),
    [
        (lightgbm, lightgbm_native),
        (lightgbm, lightgbm_wrapper),
        (xgboost, xgboost_native),
        (xgboost, xgboost_wrapper),
    ],
)
def test_the_metric_agrees_with_pypi_tweedie(adapter, train, weighted, phi):
    X, y, w, _ = simulate(1.5, 300)
    metric = pickle.loads(pickle.dumps(adapter.metric(1.5, phi)))
    mu, history = train(X, y, w if weighted else None, metric)

    def loss(phi):
        return -peer.logpdf(y, 1.5, mu.astype(float), phi / (w if weighted else 1)).mean()

    expected = loss(phi) if phi else optimize.minimize_scalar(loss, bounds=(0.1, 10)).fun
    # Labels are held in single precision, and XGBoost records six decimals.
    assert_close(history["tweedie_nll"][-1], expected, 1e-6)


@pytest.mark.filterwarnings("ignore:.*valid feature names")
@pytest.mark.parametrize(("p", "form"), [(1.25, "arrays"), (1.5, "data"), (1.75, "wrapper")])
def test_recovers_the_power(library, p, form):
    X, y, w, _ = simulate(p)
    profile_power = library.adapter.profile_power
    if form == "arrays":
        profile = profile_power(library.params, X, y, weights=w, **NATIVE)
    elif form == "data":
        profile = profile_power(library.params, library.data(X, y, weight=w), **NATIVE)
    else:
        model = library.wrap(n_estimators=ROUNDS, **library.params)
        index = np.arange(len(y))[::-1]
        X, y = pd.DataFrame(X, index, ["a", "b"]), pd.Series(y, index)
        profile = profile_power(model, X, y, weights=w, folds=3)
        assert "tweedie_variance_power" not in model.get_params()
    # The standard error of p is about 0.006 with the true means.
    assert abs(profile.p - p) < 0.03
    assert abs(profile.phi - 2) < 0.2
    assert np.isnan(profile.se)
    with pytest.raises(ValueError, match="no likelihood-ratio interval"):
        profile.interval()


def test_overdispersed_unit_sales_give_an_interior_power(library):
    X, _, _, mu = simulate(1.5, 3000)
    sales = np.random.default_rng(1).negative_binomial(2, 2 / (2 + mu))
    profile = library.adapter.profile_power(library.params, X, sales, **NATIVE)
    assert profile.resolution == 1
    assert 1.2 < profile.p < 1.8


def test_offsets_and_folds_that_hold_out_only_some_rows(library):
    X, y, w, mu = simulate(1.4)
    data = library.data(0 * X + np.arange(len(y))[:, None] % 2, y, weight=w)
    getattr(data, f"set_{library.offset}")(np.log(mu))
    options = {"num_boost_round": 2, "folds": TimeSeriesSplit(2)}
    profile = library.adapter.profile_power(library.params, data, **options)
    assert profile.n_rows == 4000
    assert abs(profile.p - 1.4) < 0.03
    assert abs(profile.phi - 2) < 0.2


def test_the_power_stays_below_two_without_zeros(library):
    X, y = np.arange(1000.0)[:, None] % 2, tw.rvs(1, 1, 3, size=1000, rng=0)
    with pytest.warns(tw.TweedieWarning, match="bound"):
        profile = library.adapter.profile_power(library.params, X, y, **NATIVE)
    assert profile.p == 1.99


@pytest.mark.filterwarnings("ignore:.*valid feature names")
def test_the_scorer_reads_a_boosters_power(library):
    X, y, _, _ = simulate(1.3, 300)
    options = {"objective": library.adapter.OBJECTIVE, "tweedie_variance_power": 1.3}
    model = library.wrap(n_estimators=3, **options, **library.params).fit(X, y)
    expected = library.adapter.metric(1.3).value(y, model.predict(X), None)
    assert_close(tweedie_loglik_scorer(model, X, y), -expected, 1e-12)


def test_bad_input(library):
    X, y, _, _ = simulate(1.5, 100)
    params, data, model = library.params, library.data(X, y), library.wrap()
    for error, message, arguments, options in [
        (TypeError, "dict of parameters", (X, y), {}),
        (TypeError, "y is needed", (params, X), {}),
        (TypeError, "already holds", (params, data, y), {}),
        (TypeError, "takes X and y", (model, data), {}),
        (TypeError, "n_estimators", (model, X, y), {"num_boost_round": 5}),
        (ValueError, "no labels", (params, library.data(X)), {}),
        (ValueError, "y is -", (params, X, y - 1), {}),
        (ValueError, "folds is 1", (params, X, y), {"folds": 1}),
        (ValueError, "no row in both", (params, X, y), {"folds": [([0, 1], [1, 2])]}),
        (ValueError, "between 1 and 2", (params, X, y), {"bounds": (1.1, 3)}),
        (TypeError, "already holds", (params, data), {"offset": y}),
        (TypeError, "repeat the rows", (params, X, y), {"frequencies": 1 + y}),
        (ValueError, "each of 100 rows", (params, X, X), {}),
        (ValueError, "not masked", (params, X, np.ma.masked_equal(y, 0)), {}),
        (ValueError, "offset must be finite", (params, X, y), {"offset": y - np.inf}),
        (ValueError, "random_state", (params, X, y), {"folds": KFold(), "seed": 3}),
        (ValueError, "the 2 groups", (params, X, y), {"groups": y > 1}),
        (ValueError, "no group in both", (params, X, y), {"groups": y > 1, "folds": [([0], [0])]}),
    ]:
        with pytest.raises(error, match=message):
            library.adapter.profile_power(*arguments, **options)
    for arguments in [(0.9,), (np.nan,), (1.5, 0)]:
        with pytest.raises(ValueError, match="must be finite"):
            library.adapter.metric(*arguments)


def test_categorical_columns(library):
    X, y, w, _ = simulate(1.4, 3000)
    table = pd.DataFrame({"x": X[:, 0], "group": pd.Categorical(np.where(X[:, 1] > 0.5, "a", "b"))})
    profile = library.adapter.profile_power(library.params, table, y, weights=w, **NATIVE)
    assert abs(profile.p - 1.4) < 0.03


def test_lightgbm_is_scored_at_its_best_round_after_early_stopping():
    X, y, w, _ = simulate(1.4, 1000)
    params = LGB | {"early_stopping_round": 60, "num_leaves": 31, "min_data_in_leaf": 2}
    profile = lightgbm.profile_power(params, X, y, weights=w, folds=2)
    assert profile.phi < 2.6  # the true phi is 2; sixty rounds later it is far higher


QUICK = {"num_boost_round": 5, "folds": 2, "grid": [1.2, 1.3, 1.4]}


@pytest.mark.parametrize("form", ["binary", "subset", "set_field"])
def test_lightgbm_uses_the_weights_that_a_dataset_holds(form, tmp_path):
    X, y, w, _ = simulate(1.3, 1000)
    y, w = y.astype(np.float32), w.astype(np.float32)
    data = lgb.Dataset(X, y, weight=w, params=LGB)
    if form == "binary":
        data.save_binary(tmp_path / "rows.bin")
        data = lgb.Dataset(tmp_path / "rows.bin")
    elif form == "subset":
        data = data.subset(list(range(1000)))
    else:
        data = lgb.Dataset(X, y + 1, weight=1 / w, params=LGB).construct()
        data.set_field("label", y).set_field("weight", w)
        expected = -peer.logpdf(y.astype(float), 1.5, 2, 1 / w.astype(float)).mean()
        assert_close(lightgbm.metric(1.5, 1)(np.full(1000, 2.0), data)[1], expected, 1e-10)
    profile = lightgbm.profile_power(LGB, data, **QUICK)
    expected = lightgbm.profile_power(LGB, X, y, weights=w, **QUICK)
    assert_close([profile.p, profile.phi], [expected.p, expected.phi], 1e-9)


def test_lightgbm_bins_by_the_parameters_and_refuses_what_it_would_drop():
    X, y, _, _ = simulate(1.3, 500)
    params = LGB | {"max_bin": 4}
    expected = lightgbm.profile_power(params, X, y, **QUICK)
    assert lightgbm.profile_power(params, lgb.Dataset(X, y), **QUICK).phi == expected.phi
    with pytest.raises(ValueError, match="nan"):
        lightgbm.profile_power(LGB, lgb.Dataset(X, np.r_[np.nan, y[1:]]), **QUICK)
    with pytest.raises(ValueError, match="ask for 7"):
        lightgbm.profile_power(LGB | {"n_iter": 7}, X, y, **QUICK)


@pytest.mark.filterwarnings("ignore:.*(valid feature names|Will use it instead)")
def test_lightgbm_trains_tweedie_under_any_alias_of_the_objective(monkeypatch):
    X, y, _, _ = simulate(1.3, 500)

    def phi(**alias):
        model = lgb.LGBMRegressor(n_estimators=5, **LGB, **alias)
        wrapped = lightgbm.profile_power(model, X, y, folds=2, grid=QUICK["grid"])
        return wrapped.phi, lightgbm.profile_power(LGB | alias, X, y, **QUICK).phi

    expected = phi()
    for alias in ("objective_type", "app", "application", "loss"):  # from LightGBM's manual
        assert phi(**{alias: "poisson"}) == expected
    monkeypatch.setattr(lightgbm, "OBJECTIVE_ALIASES", set())  # as if a release added one
    with pytest.raises(ValueError, match="sets the objective to 'poisson'"):
        phi(app="poisson")


def train_with_a_custom_objective(adapter, wrapped, X, y, metric):
    """Every raw score is positive, so that it could pass for a mean."""

    def poisson(y, raw):
        return np.exp(raw) - y, np.exp(raw) + y

    def native(raw, data):
        return poisson(data.get_label(), raw)

    if adapter is lightgbm and wrapped:
        model = lgb.LGBMRegressor(objective=poisson, n_estimators=2, **LGB)
        model.fit(X, y, eval_set=[(X, y)], eval_metric=metric)
        return model.predict(X), *model.evals_result_.values()
    if wrapped:
        model = xgb.XGBRegressor(objective=poisson, n_estimators=2, eval_metric=metric, **XGB)
        model.fit(X, y, eval_set=[(X, y)], verbose=0)
        return model.predict(X), model.evals_result()["validation_0"]
    history = {}
    if adapter is lightgbm:
        data, options = lgb.Dataset(X, y), {"callbacks": [lgb.record_evaluation(history)]}
        model = lgb.train(LGB | {"loss": native}, data, 2, [data], ["rows"], metric, **options)
        return model.predict(X), history["rows"]
    data = xgb.DMatrix(X, y)
    options = {"evals": [(data, "rows")], "custom_metric": metric, "evals_result": history}
    model = xgb.train(XGB, data, 2, obj=native, verbose_eval=False, **options)
    return model.predict(data), history["rows"]


@pytest.mark.filterwarnings("ignore:.*(eval_set|valid feature names)")
@pytest.mark.parametrize("wrapped", [False, True])
def test_the_raw_scores_of_a_custom_objective_need_a_link(library, wrapped):
    X, y, _, _ = simulate(1.5, 300)
    adapter, y = library.adapter, y + 2
    with pytest.raises(ValueError, match="raw scores"):
        train_with_a_custom_objective(adapter, wrapped, X, y, adapter.metric(1.5))
    for link, inverse in [("log", np.exp), ("identity", np.asarray)]:
        metric = adapter.metric(1.5, 2, link=link)
        raw, history = train_with_a_custom_objective(adapter, wrapped, X, y, metric)
        expected = -peer.logpdf(y, 1.5, inverse(raw.astype(float)), 2).mean()
        assert_close(history["tweedie_nll"][-1], expected, 1e-6)


def test_a_link_leaves_the_means_of_a_built_in_objective_alone():
    X, y, w, _ = simulate(1.5, 300)
    for adapter, train in [(lightgbm, lightgbm_native), (xgboost, xgboost_native)]:
        plain, linked = (train(X, y, w, adapter.metric(1.5, 2, link=k))[1] for k in (None, "log"))
        assert plain == linked


def test_the_scorer_refuses_raw_scores(library):
    model = library.wrap(objective=lambda y, raw: (raw - y, 1 + 0 * y), tweedie_variance_power=1.5)
    with pytest.raises(ValueError, match="raw scores"):
        tweedie_loglik_scorer(model, [[0]], [1])


def test_the_metric_at_one_is_poisson(library):
    counts, mu = np.array([0, 4, 1, 2]), np.array([0.5, 3, 1.5, 2])
    metric = library.adapter.metric(1.0)
    assert_close(metric.value(counts, mu, None), -stats.poisson.logpmf(counts, mu).mean(), 1e-14)
    exposure = np.array([0.3, 0.7, 0.9, 1.1], np.float32)
    rates = (counts / np.array([0.3, 0.7, 0.9, 1.1])).astype(np.float32)
    expected = -stats.poisson.logpmf(counts, mu * exposure).mean()
    assert_close(metric.value(np.r_[rates, 0.5], np.r_[mu, 1], np.r_[exposure, 0]), expected, 1e-14)
    with pytest.raises(ValueError, match="whole number"):
        metric.value(rates, mu, None)


@pytest.mark.filterwarnings("ignore:.*valid feature names")
@pytest.mark.parametrize("wrapped", [False, True])
def test_an_offset(library, wrapped):
    X, y, w, mu = simulate(1.4)
    model = library.wrap(n_estimators=2, **library.params) if wrapped else library.params
    options = {"weights": w, "offset": np.log(mu), "num_boost_round": None if wrapped else 2}
    profile = library.adapter.profile_power(model, X[:, 1:] > 0.9, y, folds=2, **options)
    assert abs(profile.p - 1.4) < 0.03
    assert abs(profile.phi - 2) < 0.1


@pytest.mark.parametrize("folds", [2, GroupKFold(2)])
def test_groups_stay_in_one_fold(library, folds):
    """A feature that names the customer predicts well only if the folds share customers."""
    rng = np.random.default_rng(0)
    customer = np.arange(2000) % 8
    y = tw.rvs(np.exp(2 * (customer % 2)), 1, 1.4, rng=rng)
    arguments, options = (library.params, customer[:, None], y), {"num_boost_round": 15}
    shared = library.adapter.profile_power(*arguments, folds=2, **options)
    groups = pd.Series(customer).astype(str)
    apart = library.adapter.profile_power(*arguments, folds=folds, groups=groups, **options)
    assert abs(shared.phi - 1) < 0.1
    assert apart.phi > 1.5


@pytest.mark.parametrize("step", [1, 0.1])
def test_the_metric_recognises_rounded_labels_in_single_precision(library, step):
    _, y, _, mu = simulate(1.5, 300)
    y = (y / step).round() * step

    def value(labels, **options):
        return library.adapter.metric(1.5, 2, **options).value(labels, mu, None)

    assert_close(value(y.astype(np.float32)), value(y, resolution=step), 1e-6)
    assert_close(value(y, resolution=0), -peer.logpdf(y, 1.5, mu, 2).mean(), 1e-10)


@pytest.mark.parametrize("adapter", [lightgbm, xgboost])
@pytest.mark.parametrize("role", ["y", "weights", "offset", "groups"])
def test_the_same_labels_in_another_order_are_refused(adapter, role):
    data = pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (20, 2)), columns=["x", "y"])
    vectors = {"y": data.y} | {role: data.y[::-1]}
    with pytest.raises(ValueError, match=f"indexes of X and {role} hold the same labels"):
        adapter.profile_power({}, data[["x"]], **vectors)
