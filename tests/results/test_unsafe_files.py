"""A saved fit runs no code of its own choosing, and a damaged one is refused, never obeyed."""

import copy
import json
import re
import sys
import warnings
from pathlib import Path

import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from results.saved_fits import other_fits
from scipy import special, stats

import cytweedie as tw

FOLDER = Path(__file__).with_name("saved_fits")
ROWS = pd.read_csv(FOLDER / "version_1/rows.csv").assign(t=lambda d: pd.to_datetime(d.day), y=1.0)
DATA = other_fits.data()
CASES = other_fits.cases()


@pytest.fixture(scope="module")
def rates(tmp_path_factory):
    """The text of a fit with the term np.log(z), in each version."""
    path = tmp_path_factory.mktemp("rates") / "fit.json"
    tw.load(FOLDER / "version_1/rates.json").save(path)
    return {1: (FOLDER / "version_1/rates.json").read_text(), 2: path.read_text()}


def edited(text, expression, tmp_path, **options):
    path = tmp_path / "edited.json"
    path.write_text(text.replace("np.log(z)", json.dumps(expression)[1:-1]))
    return tw.load(path, **options)


@pytest.mark.parametrize(
    "term",
    [
        "I(-x * 2 + z / 3 - w % 1 + k // 2 + z**-0.5)",
        "I((x > 0) & ~(a == 'west') | (k != 2))",
        "I(abs(x) + round(z, 1) + np.log(2) * np.sqrt(w) + np.arctan2(x, z) + x * np.pi)",
        "I(np.minimum(x, 1) + np.clip(z, None, 2) + np.where(a == 'west', x, 0))",
        "np.select([x < 0, x < 1], [z, 2], 3)",
        "I(np.digitize(x, [0, 1]) + np.interp(z, [1, 3], [0, 9]) + np.isin(k, [1, 2]))",
        "pd.cut(x, [-np.inf, 0, np.inf], labels=['low', 'high'], right=False)",
        "pd.cut(z, np.arange(1, 3.5, 0.5))",
        "pd.cut(z, np.linspace(1, 3, 4), include_lowest=True)",
        "pd.cut(k, [0] + list(range(2, 5)))",
        "I(pd.cut(z, np.exp([0, 0.5, 2])).cat.codes)",
        "I(x.clip(lower=0).fillna(0).where(z.between(1, 2), w).abs().pow(2).astype('float64'))",
        "I(a.isin(['west', 'east']).astype(int) + x.isna() + k.gt(2))",
        "C(a.replace({'west': 'east'}))",
        "C(a.replace('west', 'east'))",
        "I(a.map({'west': 1, 'east': 2, 'north': 4}) * x)",
        "C(a.str.upper().str.strip().str[:1] + b)",
        "I(a.str.contains('es|or') & a.str.startswith('w'))",
        "C(day.str.split('-').str[1].str.replace('0', ''))",
        "I(t.dt.hour + t.dt.day_of_week + t.dt.isocalendar().week)",
        "C(t.dt.tz_localize('UTC').dt.tz_convert('America/New_York').dt.strftime('%a'))",
        "C(t.dt.day_name())",
        "I(pd.DatetimeIndex(t).day + (t - pd.Timestamp(2020, 1, 1)).dt.days + pow(z, 2))",
        "I(x.apply(np.exp) + np.asarray(z) + t.values.astype('datetime64[D]').astype(int) % 7)",
        "I((t - pd.Timestamp('2021-01-01')).dt.total_seconds() / 86400)",
        "I((pd.to_datetime(day, format='%Y-%m-%d') - pd.to_datetime('2020')) / pd.Timedelta('1D'))",
        "C(a, contr.diff(backward=False))",
        "C(k, contr.poly(scores=[1, 2, 4, 8]))",
        "bs(np.log(z), df=5, degree=2, extrapolation='clip'):center(x):Q('w')",
    ],
)
def test_ordinary_expressions_need_no_trust(term, tmp_path):
    fit = tw.GLM.from_formula(f"y ~ {term}", DATA).fit(1.5)
    fit.save(tmp_path / "fit.json")
    expected = formulaic.model_matrix(term, DATA, context={"pd": pd}).to_numpy(float)
    assert_allclose(tw.load(tmp_path / "fit.json").design(DATA[:3]), expected[:3], atol=1e-13)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    "expression",
    [
        "open(MARK, 'w')",
        "I(z + open(MARK, 'w').write('x'))",
        "I(z.to_csv(MARK))",
        "I(z.values.tofile(MARK))",
        "np.save(MARK, z)",
        "np.lib.format.open_memmap(MARK, 'w+', shape=(1,))",
        "I(z + __import__('pathlib').Path(MARK).touch())",
        "I(z.__class__.__init__.__globals__)",
        "I(z.apply('to_csv', path_or_buf=MARK))",
        "I(z.map(print))",
        "I(z.pipe(print))",
        "I(z.where(print))",
        "I(pd.eval('z'))",
        "I(pd.read_pickle(MARK) + z)",
        "I('{0.__class__}'.format(z))",
        "I(f'{z:1000000}')",
        "I('%1000000d' % z)",
        "I([v for v in z])",
        "I((lambda: z)())",
        "I((q := z))",
        "I(z if z else z)",
        "Q(z)",
        "scale(z, _state={})",
        "scale(z, _context=z)",
        "np.log(z, z)",
        "np.log(z, out=z)",
        "np.log(z, **dict(out=z))",
        "np.log(*[z, z])",
        "np.add.outer(z, z)",
        "np.add(z, [[1], [2]])",
        "np.matmul(z, z)",
        "np.where(z)",
        "I(z.astype('U1000000'))",
        "I(z.astype('(1000000,)f8'))",
        "I(z.astype(object))",
        "I(z + 9**9**9)",
        "I(z + (1 << 10**7))",
        "I(z + pow(9, 10**7))",
        "I(z + len('x' * 10**7))",
        "I(z.isin([0] * 10**7))",
        "I(z.isin(list(range(10**7))))",
        "I(z.isin(np.arange(1e7)))",
        "I(z.isin(np.linspace(0, 1, 10**7)))",
        "I(z + np.ones(10**7)[0])",
        "poly(z, 10**5)",
        "bs(z, degree=10**5)",
        "pd.cut(z, 10**7)",
        "I(a.str.repeat(10**5))",
        "I(a.str.zfill(10**5))",
        "I(a.str.replace('', 'xxxxxxxxxx'))",
        "I(a.str.contains('(w*)*x'))",
        "I(t.dt.strftime('%99999Y'))",
        "I(t.dt.tz_localize('dateutil/' + MARK))",
        "I(t - pd.Timestamp('now'))",
        "I(bs(z, df=4) + z)",
        "C(z, print)",
    ],
)
def test_anything_else_opens_but_does_not_run(expression, version, rates, tmp_path):
    mark = tmp_path / "mark"
    fit = edited(rates[version], expression.replace("MARK", repr(str(mark))), tmp_path)
    assert len(fit.table()["name"]) > 5
    assert expression[:4] in str(fit.summary())
    for ask in (fit.predict, fit.design, fit.residuals):
        with pytest.raises(ValueError, match="trusted=True"):
            ask(ROWS)
    assert not mark.exists()


@pytest.mark.parametrize("expression", ["I(a * 10**5)", "np.multiply(a, 10**5)", "I(a.mul(10**5))"])
def test_text_is_never_multiplied(expression, rates, tmp_path):
    with pytest.raises(ValueError, match="needs numbers, and was given text"):
        edited(rates[2], expression, tmp_path).predict(ROWS)


@pytest.mark.parametrize("response", ["open(MARK, 'w').write('x')", "scale(open(MARK, 'w'))"])
def test_parsing_the_response_runs_nothing(response, rates, tmp_path):
    """formulaic's own parser evaluates parts of a response, to find its variables."""
    mark = tmp_path / "mark"
    saved = json.loads(rates[2])
    source = saved["design"]["source"]
    response = response.replace("MARK", repr(str(mark)))
    source["formula"] = f"I({response}) ~{source['formula'].partition('~')[2]}"
    fit = edited(json.dumps(saved), "np.log(z)", tmp_path)
    with pytest.raises(ValueError, match="trusted=True"):
        fit.residuals(ROWS)
    assert not mark.exists()


def test_what_the_summary_shows_is_what_runs(rates, tmp_path):
    assert rates[2].count("np.log(z)") == 1
    fit = edited(rates[2], "np.sqrt(z)", tmp_path)
    assert "np.sqrt(z)" in fit.names
    assert "log(z)" not in str(fit.summary())
    assert_allclose(fit.design(ROWS)[:, 1], np.sqrt(ROWS.z))

    saved = json.loads(rates[1])
    saved["design"]["source"]["fields"]["codes"]["arguments"][1][1] = "np.sqrt(z)"
    with pytest.raises(ValueError, match=r"damaged.*not those of its formula"):
        edited(json.dumps(saved), "np.log(z)", tmp_path)


@pytest.mark.parametrize("name", ["np", "other"])
def test_a_file_imports_nothing(name, rates, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("from numpy import sqrt as log")
    monkeypatch.syspath_prepend(tmp_path)
    saved = json.loads(rates[2])
    constants = {name: {"type": "import", "arguments": ["planted"]}}
    saved["design"]["source"]["expressions"][1] |= {"variables": [name], "constants": constants}
    fit = edited(json.dumps(saved), f"{name}.log(z)", tmp_path)
    if name == "np":
        assert_allclose(fit.design(ROWS)[:, 1], np.log(ROWS.z))
    else:
        with pytest.raises(ValueError, match="trusted=True"):
            fit.predict(ROWS)
    assert "planted" not in sys.modules


@pytest.mark.parametrize("term", ["I(x.map(lambda v: max(v, 0)))", "i0(x)", "stats.norm.cdf(x)"])
def test_a_trusted_file_may_go_beyond_the_list(term, tmp_path):
    fit = tw.GLM.from_formula(f"y ~ {term}", DATA, context={"i0": special.i0, "stats": stats}).fit(
        1.5
    )
    with pytest.warns(tw.TweedieWarning, match="trusted=True"):
        fit.save(tmp_path / "fit.json")
    assert tw.load(tmp_path / "fit.json").summary() == fit.summary()
    with pytest.raises(ValueError, match="trusted=True"):
        tw.load(tmp_path / "fit.json").predict(DATA)
    assert_allclose(tw.load(tmp_path / "fit.json", trusted=True).predict(DATA), fit.predict(DATA))


def test_an_old_file_whose_term_needs_other_rows_is_refused(rates, tmp_path):
    with pytest.raises(ValueError, match="depends on other rows"):
        edited(rates[1], "I(z - z.mean())", tmp_path, trusted=True).predict(ROWS)


@pytest.mark.parametrize(
    "expression",
    [
        "I(" + "(" * 4000 + "z" + ")" * 4001,
        "I(" + "-" * 9000 + "z)",
        "I(" + "z + " * 9000 + "z)",
        "(z + x + w + k)**40",
        "z**1000000000",
        " * ".join(f"v{k}" for k in range(60)),
    ],
    ids=range(6),
)
def test_a_huge_formula_is_refused(expression, rates, tmp_path):
    with pytest.raises(ValueError, match="damaged"):
        edited(rates[2], expression, tmp_path)


@pytest.mark.parametrize("text", ["", "{", "[" * 10**5, '{"format": "cytweedie.fit"}'], ids=len)
def test_what_is_hardly_a_file(text, tmp_path):
    with pytest.raises(ValueError, match="damaged"):
        edited(text, "", tmp_path)


def test_a_contrast_out_of_bounds(tmp_path):
    old = (FOLDER / "version_1/contrasts.json").read_text()
    tw.load(FOLDER / "version_1/contrasts.json").save(tmp_path / "new.json")
    for text in (old, (tmp_path / "new.json").read_text()):
        assert "[0, 1, 2, 0, 1, 2]" in text
        with pytest.raises(ValueError, match="damaged"):
            edited(text.replace("[0, 1, 2, 0, 1, 2]", "[0, 1, 2, 0, 1, 100000000]"), "", tmp_path)


def places(node, path=()):
    """The path to every value, but only to the ends of a long list."""
    yield path
    if isinstance(node, dict | list):
        keys = list(node) if isinstance(node, dict) else list(range(len(node)))
        for key in keys if isinstance(node, dict) or len(keys) < 5 else keys[:2] + keys[-1:]:
            yield from places(node[key], (*path, key))


def damage(saved, rng):
    *path, last = (paths := list(places(saved))[1:])[rng.integers(len(paths))]
    parent = saved = copy.deepcopy(saved)
    for key in path:
        parent = parent[key]
    old = parent[last]
    choices = [None, True, -1, 0, 1, 2, 7, 10**8, 10**30, 0.5, -1e300, np.nan, "", "x", [], {}]
    choices += [[old], [old, old], json.loads("[" * 50 + "]" * 50)]
    choices += [old[1:], old * 2, old[::-1]] * 3 if isinstance(old, list | str) else []
    if rng.random() < 0.1:
        del parent[last]
    else:
        parent[last] = choices[rng.integers(len(choices))]
    return saved, (*path, last)


# What valid rows may be told by a file that is consistent, but no longer of their model.
OF_THE_ROWS = (
    "unseen level|no column|trusted=True|need offset=|need weights=|columns, but the model|"
    "does not determine|not seen in fitting|no valid mean|cannot evaluate|missing|must hold|"
    "mu is inf|is negative|phi is beyond|type that it had"
)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    "name",
    [
        "custom_contrasts",
        "states",
        "context",
        "dates",
        "zero_cell",
        "many_levels",
        "sparse",
        "normal",
    ],
)
def test_damage_is_never_a_crash(name, version, tmp_path):
    make, X = CASES[name]
    path = FOLDER / f"version_1_other/{name}.json"
    with warnings.catch_warnings(action="ignore"):
        if version == 2:
            make().save(path := tmp_path / "whole.json")
    rng = np.random.default_rng([version, len(name)])
    survives_damage(json.loads(path.read_text()), rng, 60, X[:20], tmp_path)


@pytest.mark.parametrize("formula", ["y ~ a + s(x, k=4) + re(k)", "y ~ te(x, np.log(z), k=3)"])
def test_damage_to_a_richer_fit_is_never_a_crash(formula, tmp_path):
    model = tw.GLM.from_formula(formula, DATA, dispersion="~ b + center(z)", clusters="a")
    with warnings.catch_warnings(action="ignore"):  # a's levels are the clusters
        model.fit(1.5).save(path := tmp_path / "whole.json")
    X, rng = DATA[:20].assign(k=np.arange(20)), np.random.default_rng(0)
    survives_damage(json.loads(path.read_text()), rng, 150, X, tmp_path)


def survives_damage(whole, rng, n_trials, X, tmp_path):
    for _ in range(n_trials):
        saved, place = damage(whole, rng)
        (tmp_path / "fit.json").write_text(json.dumps(saved))
        expected = "damaged"
        try:
            with warnings.catch_warnings(action="ignore"):
                fit = tw.load(tmp_path / "fit.json")
                str(fit.summary()), fit.term_tests(), fit.edf, fit.random_sd
                expected += "|cut across"
                assert len(fit.cov) == len(fit.names)
                expected += f"|{OF_THE_ROWS}"
                fit.predict_interval(X), fit.predict_zero(X)
        except ValueError as error:
            if not re.search(expected, str(error)):
                pytest.fail(f"at {place}: {error}")


def test_a_transform_that_lost_its_state_does_not_learn_again(tmp_path):
    tw.load(FOLDER / "version_1/contrasts.json").save(tmp_path / "fit.json")
    saved = json.loads((tmp_path / "fit.json").read_text())
    saved["design"]["source"]["expressions"][-1]["states"][0]["arguments"] = []
    with pytest.raises(ValueError, match="damaged"):
        edited(json.dumps(saved), "np.log(z)", tmp_path).predict(ROWS)
