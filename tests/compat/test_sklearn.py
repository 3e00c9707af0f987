"""The metrics and the regressor, beside scikit-learn's."""

import inspect
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse
from sklearn import config_context, linear_model, metrics
from sklearn.exceptions import ConvergenceWarning, NotFittedError, UndefinedMetricWarning
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from support import assert_close, run_python
from tweedie import tweedie as peer

import cytweedie as tw
from cytweedie.compat import sklearn as ours
from cytweedie.compat.sklearn import TweedieRegressor, mean_tweedie_loglik, tweedie_loglik_scorer

METRICS = ["mean_tweedie_deviance", "d2_tweedie_score"]


def simulate(p=1.5, rows=400):
    rng = np.random.default_rng(0)
    X, w = rng.uniform(-1, 1, (rows, 3)), rng.uniform(0.5, 2, rows)
    mu = np.exp(1 + X @ [0.4, -0.2, 0])
    return X, tw.rvs(mu, 1 / w, p, rng=rng), w, mu


def converged(**options):
    return linear_model.TweedieRegressor(tol=1e-12, max_iter=2000, **options)


@pytest.mark.parametrize("power", [-1, 0, 1, 1.5, 2, 3])
@pytest.mark.parametrize("name", METRICS)
def test_metrics_agree(name, power):
    _, y, w, mu = simulate(max(power, 1.5))
    y = y - (power <= 0)
    for form in (np.asarray, list, pd.Series, lambda v: v[:, None], lambda v: v.astype(object)):
        for weights in (None, w):
            options = {"sample_weight": weights, "power": power}
            expected = getattr(metrics, name)(y, mu, **options)
            assert_close(getattr(ours, name)(form(y), form(mu), **options), expected, 1e-13)


@pytest.mark.parametrize("name", METRICS)
def test_metrics_have_the_same_signature(name):
    def described(module):
        parameters = inspect.signature(getattr(module, name)).parameters.values()
        return [(x.name, x.kind, x.default) for x in parameters]

    assert described(ours) == described(metrics)


@pytest.mark.parametrize("name", METRICS)
@pytest.mark.parametrize(
    ("y", "mu", "options"),
    [
        ([1, 2], [1, 0], {"power": 1.5}),
        ([-1, 2], [1, 1], {"power": 1}),
        ([0, 2], [1, 1], {"power": 2}),
        ([1, 2], [1, 1], {"power": 0.5}),
        ([1, 2], [1, 1], {"power": [1, 2]}),
        ([1, np.nan], [1, 1], {}),
        ([1, 2], [1, np.inf], {}),
        ([1, 2], [1], {}),
        ([1, 2], 1, {}),
        ([], [], {}),
        ([[1, 2], [3, 4]], [[1, 2], [3, 4]], {}),
        ([1, 2], [1, 1], {"sample_weight": [1]}),
        ([1, 2], [1, 1], {"sample_weight": [0, 0]}),
    ],
)
def test_metrics_raise_the_same_errors(name, y, mu, options):
    with pytest.raises((ValueError, ZeroDivisionError)) as theirs:
        getattr(metrics, name)(y, mu, **options)
    with pytest.raises(theirs.type, match=re.escape(str(theirs.value))):
        getattr(ours, name)(y, mu, **options)


def test_d2_of_one_row_is_undefined():
    with pytest.warns(UndefinedMetricWarning):
        assert np.isnan(ours.d2_tweedie_score([1], [2]))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("options", [{}, {"power": 1.5}, {"power": "ml"}])
def test_check_estimator(options):
    check_estimator(TweedieRegressor(**options))


def test_defaults_are_the_same():
    assert TweedieRegressor().get_params() == linear_model.TweedieRegressor().get_params()


@pytest.mark.parametrize("alpha", [0, 0.1])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"power": 0, "link": "log"},
        {"power": -1, "link": "log"},
        {"power": 0.5},
        {"power": 1},
        {"power": 1.5},
        {"power": 1.5, "fit_intercept": False},
        {"power": 1.5, "link": "identity"},
        {"power": 2},
        {"power": 3},
    ],
)
def test_coefficients_agree(options, alpha):
    X, y, w, _ = simulate(max(options.get("power", 0), 1.5))
    theirs = converged(alpha=alpha, **options).fit(X, y, w)
    for form in (np.asarray, sparse.csr_array):
        model = TweedieRegressor(alpha=alpha, tol=1e-12, **options).fit(form(X), y, w)
        # L-BFGS stops on a relative change in the loss of 1e-14.
        assert_close([model.intercept_, *model.coef_], [theirs.intercept_, *theirs.coef_], 1e-6)
        assert_close(model.predict(form(X)), theirs.predict(X), 1e-6)
        assert_close(model.score(X, y, w), theirs.score(X, y, w), 1e-6)


@pytest.mark.parametrize("columns", [50, 1001])
def test_more_columns_than_rows(columns):
    X = np.random.default_rng(1).normal(size=(20, columns))
    y = simulate(rows=20)[1]
    model = TweedieRegressor(power=1.5, tol=1e-12).fit(X, y)
    assert_close(model.coef_, converged(power=1.5).fit(X, y).coef_, 1e-6)


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("empty_level", [None, 0, 2])
def test_a_full_one_hot_coding_predicts_each_levels_mean(is_sparse, empty_level):
    level, y = np.arange(400) % 3, simulate()[1]
    y[level == empty_level] = 0
    model = make_pipeline(
        OneHotEncoder(sparse_output=is_sparse), TweedieRegressor(power=1.5, alpha=0)
    )
    if empty_level is None:
        model.fit(level[:, None], y)
    else:
        with pytest.warns(tw.TweedieWarning, match="no finite optimum"):
            model.fit(level[:, None], y)
    assert np.isfinite(model[-1].coef_).all()
    assert_close(model.predict([[0], [1], [2]]), [y[level == k].mean() for k in range(3)], 1e-7)


def test_the_estimated_power_maximises_the_unpenalised_likelihood():
    X, y, w, _ = simulate()
    model = TweedieRegressor(power="ml", alpha=0.5).fit(X, y, w)

    def loss(theta):  # scikit-learn's means under PyPI tweedie's density
        mu = converged(power=theta[0], alpha=0, solver="newton-cholesky").fit(X, y, w).predict(X)
        return -peer.logpdf(y, theta[0], mu, theta[1] / w).sum()

    best = optimize.minimize(loss, [1.5, 1], method="Nelder-Mead", options={"xatol": 1e-5}).x
    assert_close([model.power_, model.dispersion_], best, 1e-4)
    assert_close(model.coef_, converged(power=model.power_, alpha=0.5).fit(X, y, w).coef_, 1e-6)
    copy = pickle.loads(pickle.dumps(model))
    assert tuple(copy.profile_.interval(0.9)) == tuple(model.profile_.interval(0.9))
    assert not hasattr(model.set_params(power=1.2).fit(X, y), "profile_")


def test_a_perfect_fit_has_no_estimate_of_the_power():
    X, _, _, mu = simulate()
    with pytest.warns(tw.TweedieWarning, match="not an estimate"):
        model = TweedieRegressor(power="ml").fit(X, mu)
    assert model.profile_ is None
    assert np.isnan(model.dispersion_)
    assert_close(model.coef_, converged(power=1.5).fit(X, mu).coef_, 1e-6)


def test_regressor_refuses():
    X, y, _, _ = simulate()
    with pytest.raises(ValueError, match="'power' parameter"):
        TweedieRegressor(power="best").fit(X, y)
    for power, response in [(1.5, y - 1), (2, y)]:
        with pytest.raises(ValueError, match="out of the valid range"):
            TweedieRegressor(power=power).fit(X, response)
    with pytest.raises(ValueError, match="negative"):
        TweedieRegressor(power="ml").fit(X, y - 1)
    with pytest.raises(NotFittedError):
        TweedieRegressor().score(X, y)


def test_mean_loglik_agrees_with_pypi_tweedie():
    _, y, w, mu = simulate()
    best = optimize.minimize_scalar(
        lambda phi: -peer.logpdf(y, 1.4, mu, phi / w).mean(), bounds=(0.1, 5)
    )
    y, mu, w = np.r_[y, 5], np.r_[mu, 1], np.r_[w, 0]
    for phi in (None, best.x):
        value = mean_tweedie_loglik(y, mu, sample_weight=w, power=1.4, dispersion=phi)
        assert_close(value, -best.fun, 1e-9)


def test_a_zero_under_a_zero_mean_is_certain():
    _, y, _, mu = simulate()
    longer = mean_tweedie_loglik(np.r_[y, 0], np.r_[mu, 0], power=1.5)
    assert_close(401 * longer, 400 * mean_tweedie_loglik(y, mu, power=1.5), 1e-12)


@pytest.mark.parametrize("regressor", [TweedieRegressor, linear_model.TweedieRegressor])
def test_the_scorer_finds_the_power_in_a_pipeline(regressor):
    X, y, _, _ = simulate(1.3, 2000)
    search = GridSearchCV(
        make_pipeline(StandardScaler(), regressor(alpha=0)),
        {"tweedieregressor__power": [1.1, 1.3, 1.5, 1.7]},
        scoring=tweedie_loglik_scorer,
        cv=3,
    ).fit(X, y)
    assert search.best_estimator_[-1].power == 1.3
    assert pickle.loads(pickle.dumps(search)).score(X, y) == tweedie_loglik_scorer(search, X, y)


def test_the_likelihood_refuses():
    X, y, _, mu = simulate()
    with pytest.raises(TypeError, match="no Tweedie power"):
        tweedie_loglik_scorer(linear_model.Ridge().fit(X, y), X, y)
    with pytest.raises(ValueError, match="above 1"):
        mean_tweedie_loglik(y, mu, power=1)
    with pytest.raises(ValueError, match="inconsistent"):
        mean_tweedie_loglik(y, mu[:1], power=1.5)
    with pytest.raises(ValueError, match="mu is negative"):
        mean_tweedie_loglik(y, -mu, power=1.5)
    with pytest.raises(ValueError, match="zero under a positive"):
        mean_tweedie_loglik(y, 0 * mu, power=1.5)


LATER_RELEASE = """
import inspect, numpy as np
from sklearn import linear_model

class Later(linear_model.TweedieRegressor):
    def __init__(self, *, shift=0.0, **known):
        super().__init__(**known)
        self.shift = shift

    def fit(self, X, y, sample_weight=None):
        super().fit(X, y, sample_weight).intercept_ += self.shift
        self.shifted_ = True
        return self

old, new = inspect.signature(linear_model.TweedieRegressor.__init__), inspect.signature(Later)
Later.__init__.__signature__ = old.replace(
    parameters=[*old.parameters.values(), new.parameters["shift"]]
)
linear_model.TweedieRegressor = Later
from cytweedie.compat.sklearn import TweedieRegressor

model = TweedieRegressor()
for shift in (0.0, 5.0, 0.0):
    model.set_params(shift=shift).fit(np.zeros((2, 1)), [1, 3])
    print(round(model.intercept_), hasattr(model, "shifted_"), end=" ")
"""


def test_a_parameter_of_a_later_release_goes_to_scikit_learn():
    assert run_python(LATER_RELEASE) == "2 False 7 True 2 False"


# The last three are there from scikit-learn 1.10.
SETTINGS = [{"max_iter": 1}, {"l1_ratio": 1}, {"l1_ratio": 0.5}, {"l1_ratio": 0, "solver": "lbfgs"}]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("power", [1.5, "ml"])
@pytest.mark.parametrize(
    "options", [x for x in SETTINGS if x.keys() <= TweedieRegressor().get_params().keys()]
)
def test_settings_that_newtons_method_cannot_meet_give_scikit_learns_fit(options, power):
    X, y, w, _ = simulate()
    model = TweedieRegressor(power=power, alpha=0.05, **options).fit(X, y, w)
    theirs = linear_model.TweedieRegressor(power=model.power_, alpha=0.05, **options).fit(X, y, w)
    assert (model.coef_ == theirs.coef_).all()
    assert (model.n_iter_, model.solver_) == (theirs.n_iter_, getattr(theirs, "solver_", "lbfgs"))


def test_warm_starts_and_verbosity(capsys):
    X, y, _, _ = simulate()
    options = {"power": 1.5, "max_iter": 1, "warm_start": True}
    model, theirs = TweedieRegressor(**options), linear_model.TweedieRegressor(**options)
    with pytest.warns(ConvergenceWarning):
        steps = [(model.fit(X, y).coef_, theirs.fit(X, y).coef_) for _ in range(2)]
    assert (steps[1][0] == steps[1][1]).all()
    assert (steps[1][0] != steps[0][0]).all()
    assert TweedieRegressor(verbose=1).fit(X, y).solver_ == "newton-cholesky"
    assert "converged" in capsys.readouterr().out


@pytest.mark.parametrize(("columns", "density"), [(4000, 0.001), (900, 0.005), (400, 1)])
def test_wide_data_go_to_lbfgs(columns, density):
    X = sparse.random(2000, columns, density, "csr", random_state=np.random.default_rng(0))
    X, y = X.toarray() if density == 1 else X, simulate(rows=2000)[1]
    model = TweedieRegressor(power=1.5).fit(X, y)
    assert model.solver_ == "lbfgs"
    assert (model.coef_ == linear_model.TweedieRegressor(power=1.5).fit(X, y).coef_).all()


def test_the_private_names_of_scikit_learn_are_where_they_were():
    assert "power" in linear_model.TweedieRegressor._parameter_constraints
    assert hasattr(linear_model.TweedieRegressor, "_validate_params")
    assert metrics.get_scorer("r2")._accept_sample_weight()


def test_a_pickle_holds_no_rows():
    X, y, w, _ = simulate(rows=20_000)
    saved = pickle.dumps(TweedieRegressor(power="ml").fit(X, y, w))
    assert len(saved) < y.nbytes / 4
    assert not any(value.tobytes() in saved for value in y[y > 0][:50])
    profile, whole = pickle.loads(saved).profile_, tw.GLM(X, y, weights=w).profile()
    assert_close(tuple(profile.interval(0.99)), tuple(whole.interval(0.99)), 1e-5)
    assert_close(profile.test(1.51).statistic, whole.test(1.51).statistic, 1e-3)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("power", [0, 0.5, 1, 1.5])
def test_score_has_scikit_learns_special_cases(power):
    X, y, w, _ = simulate()
    X = pd.DataFrame(X, columns=list("abc"))
    model, theirs = TweedieRegressor(power=power).fit(X, y, 2), converged(power=power).fit(X, y)
    theirs.coef_, theirs.intercept_ = model.coef_, model.intercept_
    for arguments in [(X, y, 2), (X, 0 * y + 2), (X, 0 * y + 0.7, w), (X, 0 * y), (X[:1], [3])]:
        np.testing.assert_allclose(model.score(*arguments), theirs.score(*arguments), 1e-12)


@pytest.mark.parametrize("in_dict", [False, True])
@pytest.mark.parametrize("routing", [False, True])
def test_the_scorer_gets_the_weights(routing, in_dict):
    X, y, w, _ = simulate()
    train, test = next(KFold(2).split(X))
    mu = converged(power=1.5).fit(X[train], y[train], w[train]).predict(X[test])
    best = optimize.minimize_scalar(
        lambda phi: -peer.logpdf(y[test], 1.5, mu, phi / w[test]).mean(), bounds=(0.1, 5)
    )
    with config_context(enable_metadata_routing=routing):
        model = TweedieRegressor()
        if routing:
            model.set_fit_request(sample_weight=True)
        scoring = {"score": tweedie_loglik_scorer} if in_dict else tweedie_loglik_scorer
        search = GridSearchCV(model, {"power": [1.5]}, scoring=scoring, cv=2, refit=False)
        search.fit(X, y, sample_weight=w)
    assert_close(search.cv_results_["split0_test_score"], -best.fun, 1e-6)


def test_the_scorers_request_can_be_changed():
    with config_context(enable_metadata_routing=True):
        scorer = ours.TweedieLoglikScorer().set_score_request(sample_weight="exposure")
    assert scorer.get_metadata_routing().score.requests == {"sample_weight": "exposure"}
    with pytest.raises(RuntimeError, match="enable_metadata_routing"):
        scorer.set_score_request(sample_weight=True)


def test_the_scorer_takes_a_resolution():
    X, y, _, _ = simulate()
    y = y.round()
    model = TweedieRegressor(power=1.5).fit(X, y)
    mu = model.predict(X)
    density = ours.TweedieLoglikScorer(resolution=0)(model, X, y, dispersion=1)
    assert_close(density, peer.logpdf(y, 1.5, mu, 1).mean(), 1e-10)
    rounded = tw.fit_dispersion(y, mu, 1.5, resolution=1).loglik / len(y)
    assert_close(tweedie_loglik_scorer(model, X, y, resolution=1), rounded, 1e-12)
