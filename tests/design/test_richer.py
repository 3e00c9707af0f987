"""Smooths, random intercepts, dispersion covariates, counts and clusters, as they are read."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import simpson
from scipy.interpolate import CubicSpline

from cytweedie.data.chunk import Chunk
from cytweedie.design import design_from_json, design_to_json, read_arrays, read_formula


def chunk_of(rows):
    return Chunk.stack(rows.reduce(lambda chunk: [chunk]))


def columns(design, data, term):
    dense = design.encode(data)[0].dense
    return np.column_stack([dense[design.raw_index[k] - 1] for k in design.terms[term]])


def natural(x, k):
    """scipy's cardinal natural splines, on mgcv's knots."""
    knots = np.quantile(np.unique(x), np.linspace(0, 1, k))
    return knots, CubicSpline(knots, np.eye(k), bc_type="natural")


def roughness(knots, spline):
    """Simpson's rule is exact for the square of a second derivative that is piecewise linear."""
    grid = np.sort(np.r_[knots, (knots[1:] + knots[:-1]) / 2])
    second = spline(grid, 2)
    return simpson(second[:, :, None] * second[:, None, :], x=grid, axis=0)


def assert_proportional(matrix, diagonal):
    scale = matrix.trace() / diagonal.sum()
    np.testing.assert_allclose(matrix / scale, np.diag(diagonal), atol=1e-9 * diagonal.max())


def test_a_smooth_is_a_centred_natural_spline_penalised_by_its_curvature(frame):
    design, _ = read_formula("y ~ s(x, k=7)", frame)
    ours, (knots, spline) = columns(design, frame, "s(x, k=7)"), natural(frame.x, 7)
    assert ours.shape[1] == np.linalg.matrix_rank(ours) == 6
    np.testing.assert_allclose(ours.sum(axis=0), 0, atol=1e-11)
    at_knots = columns(design, {"x": knots}, "s(x, k=7)")
    np.testing.assert_allclose(ours, spline(frame.x) @ at_knots, atol=1e-12)
    [(_, positions, [diagonal])] = design.penalties
    assert positions.tolist() == [1, 2, 3, 4, 5, 6]
    assert (diagonal == 0).tolist() == [True] + [False] * 5
    assert_proportional(at_knots.T @ roughness(knots, spline) @ at_knots, diagonal)

    ends, steps = knots[[0, -1]], np.array([[-3.0], [5.0]])
    straight = (spline(ends) + steps * spline(ends, 1)) @ at_knots
    beyond = columns(design, {"x": ends + steps[:, 0]}, "s(x, k=7)")
    np.testing.assert_allclose(beyond, straight, atol=1e-11)


def test_a_tensor_has_a_penalty_for_each_direction(frame):
    term = "te(x, z, k=[4, 5])"
    design, _ = read_formula(f"y ~ {term}", frame)
    (xs, by_x), (zs, by_z) = natural(frame.x, 4), natural(frame.z, 5)
    at_knots = columns(design, {"x": np.repeat(xs, 5), "z": np.tile(zs, 4)}, term)
    products = (by_x(frame.x)[:, :, None] * by_z(frame.z)[:, None, :]).reshape(len(frame), -1)
    ours = columns(design, frame, term)
    assert np.linalg.matrix_rank(ours) == 19
    np.testing.assert_allclose(ours, products @ at_knots, atol=1e-11)
    np.testing.assert_allclose(ours.sum(axis=0), 0, atol=1e-10)
    [(_, _, diagonals)] = design.penalties
    assert (diagonals.sum(axis=0) == 0).sum() == 3
    along = np.kron(roughness(xs, by_x), np.eye(5)), np.kron(np.eye(4), roughness(zs, by_z))
    for penalty, diagonal in zip(along, diagonals, strict=True):
        assert_proportional(at_knots.T @ penalty @ at_knots, diagonal)


def test_a_smooth_does_not_depend_on_the_origin_or_unit(frame):
    moved = frame.assign(k=1.7e9 + 3600 * frame.k)
    ours, theirs = (
        columns(read_formula("y ~ s(k, k=4)", d)[0], d, "s(k, k=4)") for d in (frame, moved)
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-9)


def test_many_rows_of_few_values_get_the_same_columns(frame):
    design, _ = read_formula("y ~ te(x, z)", frame)
    many = columns(design, pd.concat([frame] * 100), "te(x, z)")
    np.testing.assert_allclose(
        many, np.tile(columns(design, frame, "te(x, z)"), (100, 1)), atol=1e-12
    )


@pytest.mark.parametrize("on_dask", [False, True])
def test_frequencies_give_the_smooth_of_repeated_rows(frame, on_dask):
    frame = frame.assign(k=frame.k - 1)
    data = pytest.importorskip("dask.dataframe").from_pandas(frame, 3) if on_dask else frame
    counted, _ = read_formula("y ~ s(x)", data, frequencies="k")
    repeated, _ = read_formula("y ~ s(x)", frame.loc[frame.index.repeat(frame.k)])
    np.testing.assert_allclose(
        *(columns(d, frame, "s(x)") for d in (counted, repeated)), atol=1e-12
    )
    assert "frequencies" not in counted.source.smooth_state("s(x)")


def test_the_names_stay_free_for_columns_and_variables(frame):
    import re

    data = frame.assign(s=frame.x, te=frame.z)
    formula = "y ~ s(s) + te(s, te) + I(a.map(lambda v: bool(re.match('w', v)))) + s(z, k=k0)"
    design, _ = read_formula(formula, data, context={"re": re, "k0": 4})
    assert [len(term.positions) for term in design.penalties] == [9, 24, 3]


def test_random_levels_are_those_with_rows_and_new_ones_have_a_cell(frame):
    design, _ = read_formula("y ~ a + re(size)", frame)
    assert design.names[3:] == ("re(size)[L]", "re(size)[M]", "re(size)[S]")
    assert design.penalties[0].is_random
    np.testing.assert_array_equal(design.penalties[0].diagonals, [[1, 1, 1]])
    codes = design.encode({"a": ["west"] * 3, "size": ["S", "XL", "L"]})[0].codes[1]
    assert codes.tolist() == [2, 3, 0]
    with pytest.raises(ValueError, match="the type that it had then"):
        read_formula("y ~ re(k)", frame)[0].encode({"k": ["1"]})


@pytest.mark.parametrize("n_levels", [127, 128, 100_000])
def test_a_random_intercept_may_pass_the_limit_on_coefficients(n_levels):
    design, _ = read_formula("y ~ re(g)", {"y": np.ones(n_levels), "g": np.arange(n_levels)})
    assert design.encode({"g": [n_levels - 1, -5]})[0].codes[0].tolist() == [n_levels - 1, n_levels]


def test_two_very_large_random_terms_are_refused():
    data = {"y": np.ones(30_000), "g": np.arange(30_000), "h": np.arange(30_000) // 2}
    with pytest.raises(ValueError, match=r"beside the 30,000 levels of re\(g\).*re\(h\) needs"):
        read_formula("y ~ re(g) + re(h)", data)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ s(x):a", {}, "must be a term by itself"),
        ("y ~ x * re(a)", {}, "no random slopes"),
        ("y ~ 2:s(x)", {}, "must be a term by itself"),
        ("s(y) ~ x", {}, "is in the response"),
        ("y ~ I(2 * s(x))", {}, "must be a term by itself"),
        ("y ~ offset(s(x))", {}, "must be a term by itself"),
        ("y ~ s(x, z)", {}, r"te\(x, z\) for a surface"),
        ("y ~ s(x, by=a)", {}, "is not supported"),
        ("y ~ re(a, x)", {}, "no random slopes"),
        ("y ~ (1 | a)", {}, r"write re\(group\)"),
        ("y ~ s(k)", {}, "not 4; use k=4 or fewer"),
        ("y ~ s(flag)", {}, "use an ordinary term"),
        ("y ~ s(x, k=2)", {}, "from 3 up"),
        ("y ~ s(x, k=4.5)", {}, "from 3 up"),
        ("y ~ te(x, z, k=40)", {}, "too large"),
        ("y ~ s(np.exp(9 * x))", {}, "take their logarithm"),
        ("y ~ s(a)", {}, "needs numbers"),
        ("y ~ te(z, np.log(x))", {}, r"missing or infinite in \d+ rows, first at row"),
        ("y ~ s(1 / (k - 1), k=3)", {}, r"missing or infinite in \d+ rows, first at row"),
        ("y ~ x", {"dispersion": "~ s(x)"}, "dispersion formula cannot have"),
        ("y ~ x", {"dispersion": "~ re(a)"}, "dispersion formula cannot have"),
        ("y ~ x", {"dispersion": "~ offset(z)"}, "dispersion formula cannot have"),
        ("y ~ x", {"dispersion": "a"}, "starts with ~"),
        ("y ~ x", {"dispersion": "y ~ a"}, "starts with ~"),
        ("y ~ x", {"dispersion": "~ 0"}, "has no terms"),
        ("y ~ x", {"dispersion": 2.0}, "covariates of log phi"),
        ("y ~ x", {"dispersion": np.ones(5)}, "dispersion has 5 rows"),
        ("y ~ x", {"counts": "z"}, "'z' is not a whole number"),
        ("y ~ x", {"counts": -1}, "negative"),
        ("y ~ x", {"counts": "k"}, "'k' is positive, although 'y' is 0, in .* first at row"),
        ("y ~ x", {"counts": 0}, "0, although 'y' is positive"),
        ("y ~ x", {"clusters": 1}, "same cluster"),
        ("y ~ x", {"clusters": [None] + ["a", "b"] * 119 + ["c"]}, "missing in 1 row"),
    ],
)
def test_refusals(frame, formula, options, message):
    with pytest.raises(ValueError, match=message):
        read_formula(formula, frame, **options)


def test_the_new_arguments_follow_the_rule_for_pairing(frame):
    shuffled = frame.sample(frac=1, random_state=0)
    for options in ({"dispersion": shuffled[["z"]]}, {"clusters": shuffled.a}):
        with pytest.raises(ValueError, match="same labels in different orders"):
            read_arrays(frame[["x"]], frame.y, **options)


FORMULA = "y ~ b + s(x, k=5) + te(x, np.log(z), k=3) + re(size)"
OPTIONS = {"dispersion": "~ a + center(z)", "counts": "n", "clusters": "a", "weights": "w"}


def with_junk(frame):
    """With rows of zero weight, which hold what would be refused or would be a level."""
    frame = frame.assign(n=np.ceil(frame.y))
    junk = frame.iloc[:3].assign(w=0.0, x=np.nan, z=-1.0, n=-0.5, a=["south", None, "up"])
    junk["size"] = pd.Categorical(["XL"] * 3, frame["size"].cat.categories)
    return frame, pd.concat([junk, frame], ignore_index=True)


@pytest.mark.parametrize("library", ["pandas", "polars", "arrow", "dask"])
def test_any_library_gives_the_rows_that_have_weight(frame, expand, library):
    frame, data = with_junk(frame)
    if library == "dask":
        data = (
            pytest.importorskip("dask.dataframe")
            .from_pandas(data, chunksize=3)
            .repartition(divisions=[0, 3, 6, 100, len(data) - 1])
        )
    elif library != "pandas":
        table = pytest.importorskip("pyarrow").Table.from_pandas(data)
        data = table if library == "arrow" else pytest.importorskip("polars").from_arrow(table)
    (expected, rows), (design, ours) = (read_formula(FORMULA, d, **OPTIONS) for d in (frame, data))
    theirs, ours = chunk_of(rows), chunk_of(ours)
    assert (design.names, design.n_clusters, design.has_counts) == (expected.names, 3, True)
    np.testing.assert_allclose(
        expand(design, ours.columns), expand(expected, theirs.columns), atol=1e-12
    )
    dummies = frame.a.to_numpy()[:, None] == ["north", "west"]
    Z = np.column_stack([np.ones(len(frame)), dummies, frame.z - frame.z.mean()])
    np.testing.assert_allclose(expand(design.dispersion, ours.dispersion), Z, atol=1e-12)
    np.testing.assert_array_equal(ours.extra["counts"], frame.n)
    pairs = set(zip(ours.extra["clusters"], frame.a, strict=True))
    assert sorted(code for code, _ in pairs) == [0, 1, 2]


@pytest.mark.parametrize("form", ["table", "dict", "matrix", "dask table", "dask matrix"])
def test_the_dispersion_of_an_array_model(frame, expand, form):
    X, Z = frame[["x", "y"]], frame[["z", "w"]]
    if form.startswith("dask"):
        dd = pytest.importorskip("dask.dataframe")
        X, Z = dd.from_pandas(X, 3), dd.from_pandas(Z, 4)
    Z = Z.values if form.endswith("matrix") else dict(Z) if form == "dict" else Z
    labels = [(a, k) for a, k in zip(frame.a, frame.k, strict=True)]
    design, rows = read_arrays(X, "y", dispersion=Z, clusters=pd.Series(labels))
    expected = np.column_stack([np.ones(len(frame)), frame.z, frame.w])
    np.testing.assert_array_equal(expand(design.dispersion, chunk_of(rows).dispersion), expected)
    assert design.n_clusters == 12
    new = design.encode_dispersion(frame, frame[["z", "w"]])
    np.testing.assert_array_equal(expand(design.dispersion, new), expected)
    with pytest.raises(ValueError, match="new rows need it too"):
        design.encode_dispersion(frame)


def test_a_dot_in_the_dispersion_leaves_out_the_response_and_vectors(frame):
    data = frame[["y", "x", "w", "k"]]
    design, _ = read_formula("y ~ .", data, dispersion="~ .", weights="w", clusters="k")
    assert design.names == design.dispersion.names == ("Intercept", "x")


def test_a_design_keeps_no_cluster_labels_and_survives_json(frame, expand):
    labels = [f"patient {k}" for k in range(len(frame))]
    design, _ = read_formula(FORMULA, frame, dispersion="~ a + center(z)", clusters=labels)
    assert b"patient" not in pickle.dumps(design)
    loaded = design_from_json(json.loads(json.dumps(design_to_json(design))))
    assert (loaded.names, loaded.n_clusters) == (design.names, len(frame))
    for ours, theirs in zip(loaded.penalties, design.penalties, strict=True):
        np.testing.assert_array_equal(ours.diagonals, theirs.diagonals)
    new = frame.iloc[:5].assign(size="new", x=lambda d: 3 * d.x)
    ours, theirs = (expand(d, d.encode(new)[0]) for d in (loaded, design))
    np.testing.assert_array_equal(ours, theirs)
    ours, theirs = (expand(d.dispersion, d.encode_dispersion(new)) for d in (loaded, design))
    np.testing.assert_array_equal(ours, theirs)


def test_a_smooth_of_a_summary_fits_but_has_no_value_for_new_rows(frame):
    design, _ = read_formula("y ~ te(z, x - x.mean())", frame)
    assert design.penalties[0].diagonals.shape == (2, 24)
    with pytest.raises(ValueError, match="depends on other rows"):
        design.encode(frame)


def test_random_levels_of_another_kind_are_not_taken_for_new_ones(frame):
    frame["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(frame.k, unit="D")
    design = read_formula("y ~ re(day)", frame)[0]
    days = frame.day.dt
    for other in (days.tz_localize("UTC"), days.to_period("D"), frame.day.astype("int64")):
        with pytest.raises(ValueError, match="give it the type that it had then"):
            design.encode({"day": other})
    # The days are numbered by k from 1 to 4, and a fifth code stands for any new day.
    [codes] = design.encode({"day": (frame.day + pd.Timedelta(days=1)).dt.date})[0].codes
    assert codes.tolist() == frame.k.tolist()
