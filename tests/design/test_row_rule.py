"""A term's value for a row depends only on that row and on remembered state."""

import datetime
import math
import pickle
import types

import dask.dataframe as dd
import formulaic
import numpy as np
import pandas as pd
import patsy
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import special
from sklearn import preprocessing

import cytweedie as tw
from cytweedie.design import read_formula

F = tw.GLM.from_formula
OWN_FUNCTIONS = {
    "demean": lambda x: x - x.mean(),
    "ranked": lambda x: x.rank(),
    "previous": lambda x: x.shift().fillna(0),
    "above": lambda x: x > x.median(),
    "capped": lambda x: x.clip(upper=x.quantile(0.999)),
    "no_outliers": lambda x: x.clip(upper=x.mean() + 10 * x.std()),
    "by_group": lambda x, a: x.groupby(a).transform("mean"),
    "common": lambda a: a.where(a.map(a.value_counts()) > 5, "other"),
    "frequent": lambda a: a.where(a.map(a.value_counts(normalize=True)) > 0.01, "other"),
    "noisy": lambda x: x + np.random.default_rng().normal(size=len(x)),
    "repeated": lambda x: x.duplicated() + x,
    "relative": lambda x: x / x.iloc[0],
}
DEPENDENT = [
    "I(x - x.mean())",
    "I(x / np.std(x))",
    "C(pd.qcut(x, 4, labels=False))",
    "C(pd.cut(x, 3))",
    "I(x.rank())",
    "I(x.shift().fillna(0))",
    "I(lag(x).fillna(0))",
    "I(x > x.median())",
    "I(x.clip(upper=x.quantile(0.99)))",
    "I(x.fillna(x.mean()))",
    "I(x.ffill())",
    "I(x.groupby(a).transform('mean'))",
    "I(x * len(x))",
    "I(x - min(x))",
    "I(np.arange(240))",
    "I(x[::-1].values)",
    "I(a.astype('category').cat.codes)",
    "I(pd.factorize(a)[0])",
    "center(x - x.min())",
    "preprocessing.scale(x)",
    "patsy.bs(x, df=4)",
    *(f"{name}(x)" for name in list(OWN_FUNCTIONS)[:6]),
    *["by_group(x, a)", "common(rare)", "frequent(rare)", "noisy(x)", "repeated(x)", "relative(z)"],
    *["I(d.x)", "I(d['x'] * z)", "log(d.z)", "M", "I(M)", "I(M[:, 0])", "bs(d.x, df=4)", "C(d.a)"],
    *["I(holder.d.x)", "I(x * listed)", "I(lists['x'])", "I(x * M[:, 1])", "I(d[['x', 'z']])"],
]


@pytest.fixture
def context(frame):
    frame["rare"] = frame.a.where(frame.index != 100, "south")
    frame.loc[100, "y"] = 1
    names = {"d": frame, "M": frame[["x", "z"]].to_numpy(), "listed": frame.z.tolist()}
    names |= {"holder": types.SimpleNamespace(d=frame), "lists": frame.to_dict("list")}
    return names | OWN_FUNCTIONS | {"pd": pd, "preprocessing": preprocessing, "patsy": patsy}


@pytest.mark.parametrize("term", DEPENDENT)
def test_a_term_that_needs_other_rows_fits_and_no_more(term, frame, context, tmp_path):
    fit = F(f"y ~ {term}", frame, context=context).fit(1.5)
    for refused in (lambda: fit.predict(frame), lambda: fit.save(tmp_path / "fit.json")):
        with pytest.raises(ValueError, match="depends on other rows"):
            refused()
    assert not list(tmp_path.iterdir())
    pickled = pickle.dumps(fit)
    assert frame.x[7].tobytes() not in pickled
    assert len(pickled) < 4000
    with pytest.raises(ValueError, match=r"depends on other rows|no column 'M'|cannot evaluate"):
        F(f"y ~ {term}", dd.from_pandas(frame, 3), context=context)


@pytest.mark.parametrize("term", ["I(x - x.mean())", "I(d.x * z)", "M", "bs(d.x, df=4)", "C(d.a)"])
def test_such_a_term_has_its_training_value(term, frame, context):
    """With an index out of order, and some rows of zero weight."""
    context["d"] = frame = frame.set_axis(frame.index[::-1]).assign(w=frame.index >= 9)
    kept = frame[9:]
    X = formulaic.model_matrix(term, kept, context={"d": kept, "M": context["M"][9:]})
    fit = F(f"y ~ {term}", frame, weights="w", context=context).fit(1.5)
    assert fit.names == list(X.columns)
    assert_allclose(fit.coef, tw.GLM(X, kept.y, intercept=False).fit(1.5).coef, rtol=1e-6)


def test_the_callers_rows_must_be_in_the_datas_order(frame):
    with pytest.raises(ValueError, match="different orders"):
        F("y ~ I(d.x)", frame, context={"d": frame[::-1]})


@pytest.mark.parametrize(
    ("formula", "ask"),
    [("y ~ x + offset(log(w / w.mean()))", "predict"), ("I(y / y.mean()) ~ x", "residuals")],
)
def test_the_offset_and_the_response_follow_the_rule(formula, ask, frame, tmp_path):
    fit = F(formula, frame).fit(1.5)
    for refused in (
        lambda: getattr(fit, ask)(frame),
        lambda: fit.save(tmp_path / "fit.json"),
        lambda: F(formula, dd.from_pandas(frame, 2)),
    ):
        with pytest.raises(ValueError, match="depends on other rows"):
            refused()
    assert_allclose(fit.predict(frame, offset=0), np.exp(fit.coef[0] + fit.coef[1] * frame.x))


@pytest.mark.parametrize(
    "term",
    [
        "double(x)",
        "I(x.map(lambda v: max(v, 0)))",
        "I(np.max([x, z], axis=0))",
        "I(np.column_stack([x, z]).sum(1))",
        "I([v * 2 for v in x])",
        "I(x * np.ones(len(x)))",
        "bs(x, knots=np.quantile(x, [0.3, 0.6]))",
        "scale(x, center=x.median())",
        "center(bs(z, df=4))",
        "C(a, levels=sorted(a.unique()))",
        "I(a.str.count('e'))",
        "coded(size)",
        "remembering(x)",
    ],
)
def test_other_row_wise_terms_predict(term, frame):
    @formulaic.transforms.stateful_transform
    def remembering(x, _state=None):
        return x - _state.setdefault("median", x.median())

    context = {
        "double": lambda x: 2 * x,
        "coded": lambda c: c.cat.codes,
        "remembering": remembering,
    }
    fit = F(f"y ~ {term}", frame, context=context).fit(1.5)
    expected = fit.predict(frame)
    assert_allclose(fit.predict(frame[5:7].to_dict("list")), expected[5:7])
    if "levels" not in term:
        lazy = F(f"y ~ {term}", dd.from_pandas(frame, 3), context=context).fit(1.5)
        assert_allclose(lazy.predict(frame), expected)


@pytest.mark.parametrize("term", ["scale(x)", "bs(x, df=4)", "center(x)", "C(a, Sum)", "log(z)"])
def test_the_formulas_own_names_win(term, frame):
    theirs = {"scale": preprocessing.scale, "bs": patsy.bs, "center": patsy.center}
    theirs |= {"Sum": patsy.Sum, "C": patsy.builtins.C, "log": math.log}
    fit, expected = (F(f"y ~ {term}", frame, context=c).fit(1.5) for c in (theirs, {}))
    assert_allclose(fit.predict(frame[:1]), expected.predict(frame)[:1])


def test_a_variable_may_share_a_transforms_name(frame):
    fit = F("y ~ I(scale(x) / scale)", frame, context={"scale": 4}).fit(1.5)
    assert_allclose(fit.design(frame)[:, 1], (frame.x - frame.x.mean()) / frame.x.std() / 4)


@pytest.mark.parametrize(
    "term",
    [
        "exp(x)",
        "sin(x)",
        "ln(z)",
        "numpy.tanh(x)",
        "expit(x)",
        "special.ndtr(x)",
        "I(x * math.pi / math.log(2))",
        "bs(z, knots=knots)",
        "bs(x, knots=d.x.quantile([0.3, 0.6]))",
        "bs(x, knots=np.quantile(v, [0.5]))",
        "C(a, levels=d.a.unique())",
        "C(a, levels=sorted(set(d.a)))",
        "C(size, levels=d['size'].cat.categories[:3])",
        "C(a, levels=polars.unique(maintain_order=True))",
        "C(a, Treatment(d.a.mode()[0]))",
        "I(x - d.x.mean())",
        "I(x / settings.scale)",
        "I(a.map(d.groupby('a').z.mean()))",
        "I(a.isin(chosen))",
        "pd.cut(z, intervals)",
        "I((t - start).dt.days)",
        "I(t > datetime.datetime(2021, 1, 3))",
        "I(t > d.t.median())",
        "I((t - np.datetime64('2021')) / step)",
    ],
)
def test_the_callers_constants_are_remembered_and_saved(term, frame, tmp_path):
    frame["t"] = pd.Timestamp("2021") + pd.to_timedelta(frame.k, "D")
    context = {"exp": np.exp, "sin": np.sin, "ln": np.log, "numpy": np, "math": math, "d": frame}
    context |= {"expit": special.expit, "special": special, "knots": pd.Series([1.5, 2.0])}
    context |= {"settings": types.SimpleNamespace(scale=3), "chosen": {"west"}, "v": frame.x}
    context |= {"intervals": pd.interval_range(1, 3), "start": pd.Timestamp("2020"), "pd": pd}
    context |= {"datetime": datetime, "polars": pl.Series(frame.a), "step": pd.Timedelta("7D")}
    fit = F(f"y ~ {term}", frame, context=context).fit(1.5)
    fit.save(tmp_path / "fit.json")
    assert len(pickle.dumps(fit)) < 5000
    assert_allclose(tw.load(tmp_path / "fit.json").predict(frame[:2]), fit.predict(frame)[:2])
    X = formulaic.model_matrix(term, frame, context=context)
    assert_allclose(fit.design(frame), X.to_numpy(float), atol=1e-13)


def test_the_order_of_levels_is_remembered(frame):
    fit = F("y ~ I(size > 'S') + I(size.cat.codes)", frame).fit(1.5)
    expected = fit.predict(frame)
    for size in (frame["size"].astype(str), frame["size"].astype(str).astype("category")):
        assert_allclose(fit.predict({"size": size}), expected)
    with pytest.raises(ValueError, match="unseen level, such as 'XXL'"):
        fit.predict({"size": ["XXL"]})


@pytest.mark.filterwarnings("ignore:Parsing dates")
def test_a_date_is_never_read_by_its_neighbours_format():
    data = {"day": ["13/01/2021", "01/02/2021", "14/03/2021"], "y": [1, 2, 4]}
    with pytest.raises(ValueError, match="give format="):
        F("y ~ I(pd.to_datetime(day).dt.month)", data)
    design, _ = read_formula("y ~ I(pd.to_datetime(day, dayfirst=True).dt.month)", data)
    assert design.encode({"day": ["01/02/2021"]})[0].dense[0] == 2


NUMERIC = [
    "{v}",
    "log({v} + 9)",
    "I({v} ** 2)",
    "center({v})",
    "scale(np.abs({v}))",
    "poly({v}, 2)",
    "bs({v}, df=4)",
    "cr({v}, df=3, constraints='center')",
    "I({v}.clip(-0.5, 2.5))",
    "np.where({v} > 1.5, {v}, w)",
    "I(({v} - limit) * (a == 'west'))",
    "I(t.dt.hour / 24 + {v})",
]
CATEGORICAL = [
    "a",
    "size",
    "C(k)",
    "C(a, Sum)",
    "C(k, Treatment(2))",
    "pd.cut(z, [0, 1.5, 2.5, 9])",
    "I(a.str[0].str.upper())",
    "C(a.isin(['west']))",
    "C(t.dt.hour >= 12)",
    "C(size >= 'M')",
    "C(a.map(dict_))",
    "C(pd.to_datetime(day).dt.quarter)",
]
LIBRARIES = [
    lambda f: f.astype({"a": "category", "size": object, "k": float}),
    lambda f: f.convert_dtypes(dtype_backend="pyarrow"),
    pl.from_pandas,
    lambda f: pl.from_pandas(f).cast({"a": pl.Categorical, "k": pl.Int8}),
    pa.table,
    lambda f: f.to_dict("records"),
]


@pytest.mark.filterwarnings("ignore::cytweedie.TweedieWarning")
@pytest.mark.parametrize("seed", range(40))
def test_a_prediction_is_the_same_however_it_is_asked_for(seed, tmp_path):
    rng = np.random.default_rng(seed)
    n = int(rng.integers(150, 400))
    data = pd.DataFrame({"x": rng.normal(size=n), "z": rng.uniform(1, 3, n), "w": rng.random(n)})
    data["a"], data["k"] = rng.choice(["west", "east", "north"], n), rng.integers(1, 4, n)
    data["size"] = pd.Categorical(rng.choice(list("SML"), n), list("SML"))
    hours = pd.to_timedelta(rng.integers(0, 999, n), "h")
    data["t"] = pd.Timestamp("2021-03-01", tz=rng.choice(["UTC", "Asia/Tokyo"]).item()) + hours
    data["day"] = rng.choice(["2021-01-15", "2021-05-01", "2021-12-09"], n)
    data["y"] = rng.gamma(2, size=n) * (rng.random(n) < 0.9)

    def factor():
        return rng.choice(NUMERIC + CATEGORICAL).format(v=rng.choice(["x", "z"]))

    terms = [rng.choice([":", " * "]).join(factor() for _ in range(k)) for k in (1, 1, 2)]
    formula = f"y ~ {rng.choice(['0', '1'])} + {' + '.join(terms)} + offset(log(w + 1))"
    context = {"limit": 0.3, "dict_": {"west": "w", "east": "e", "north": "e"}}
    fit = F(formula, data, context=context).fit(1.5)
    fit.save(tmp_path / "fit.json")
    expected = fit.predict(data)
    for copy in (fit, tw.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        for k, size in zip(rng.permutation(len(LIBRARIES)), [1, 1, 2, 7, 50], strict=False):
            rows = rng.integers(0, n, size)
            found = copy.predict(LIBRARIES[k](data.iloc[rows]))
            assert_allclose(found, expected[rows], rtol=1e-9, err_msg=formula)
    assert_allclose(fit.predict(dd.from_pandas(data, 3)).compute(), expected, rtol=1e-9)


def test_an_unseen_level_is_no_matter_where_its_order_is_not(frame):
    fit = F("y ~ I((size == 'S') & (x > 0))", frame).fit(1.5)
    assert_allclose(fit.predict({"size": ["XXL"], "x": 1}), np.exp(fit.coef[0]))


@pytest.mark.parametrize("lookup", ["d.x.loc[k].values", "d.loc[k, 'x'].values", "v[k].values"])
def test_a_lookup_in_the_callers_rows_keeps_their_labels_and_is_not_kept(lookup, frame):
    d = frame[::-1]
    fit = F(f"y ~ I({lookup})", frame, weights=frame.index > 0, context={"d": d, "v": d.x}).fit(1.5)
    assert_allclose(fit.coef, tw.GLM(frame.x[frame.k].values[1:], frame.y[1:]).fit(1.5).coef)
    assert frame.x[7].tobytes() not in pickle.dumps(fit)


def test_a_lazy_constant_is_computed_once(frame):
    lazy = dd.from_pandas(frame, 3)
    fit = F("y ~ I(x - lazy.x.mean())", lazy, context={"lazy": lazy}).fit(1.5)
    assert_allclose(fit.design(frame[:1])[0, 1], frame.x[0] - frame.x.mean())
    with pytest.raises(ValueError, match="rows outside the data"):
        F("y ~ I(lazy.x)", frame, context={"lazy": lazy})


@pytest.mark.parametrize(
    "text", ["np.log(z) * k", "k / (k - 9)", "k**-1", "k**40", "-np.square(k) + 2**x", "np.abs(x)"]
)
def test_arithmetic_is_the_same_on_arrays_as_on_series(text, frame):
    design, rows = read_formula(f"y ~ I({text})", frame)
    narrow = frame.astype({"k": np.int8, "x": object})  # which go through pandas
    assert_allclose(design.encode(narrow)[0].dense, rows.chunks[0].columns.dense, rtol=1e-15)


@pytest.mark.parametrize("term", ["x", "I(x)", "np.positive(x)"])
def test_a_terms_column_is_not_the_callers_memory(term, frame):
    data = {"y": frame.y.to_numpy(), "x": frame.x.to_numpy()}
    [chunk] = read_formula(f"y ~ {term} + offset(x)", data)[1].chunks
    assert not any(np.shares_memory(v, data["x"]) for v in (*chunk.columns.dense, chunk.offset))
