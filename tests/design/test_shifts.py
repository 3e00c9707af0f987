"""A covariate far from zero gives the fit of the centred one, in the user's coefficients."""

import dask.dataframe as dd
import formulaic
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import cytweedie as tw
from cytweedie.design import read_formula

ORIGIN = 1.7e9
TERMS = [
    "t * a",
    "a / t",
    "0 + a + a:t",
    "0 + b + a + t:a",
    "t * x",
    "t * u",
    "t * u * b",
    "b * a + t:a:b",
    "t * C(a, Sum) + t * C(k, contr.poly)",
    "a + 2:t:a",
    "t * bs(z, df=4)",
    "poly(t, 1, raw=True) * a",
]


@pytest.fixture
def near(frame):
    rng = np.random.default_rng(1)
    return frame.assign(t=rng.integers(0, 3600, len(frame)), u=rng.integers(0, 9, len(frame)))


@pytest.fixture
def far(near):
    return near.assign(t=near.t + ORIGIN, u=near.u + 1e7)


@pytest.mark.parametrize("terms", TERMS)
def test_the_fit_is_that_of_the_centred_covariate(terms, near, far, tmp_path):
    expected, fit = (tw.GLM.from_formula(f"y ~ {terms}", d).fit(1.5) for d in (near, far))
    fit.save(tmp_path / "fit.json")
    for found in (fit, tw.load(tmp_path / "fit.json")):
        assert found.aliased == ()
        assert_allclose(found.predict_interval(far), expected.predict_interval(near), rtol=1e-7)
        assert_allclose(
            [found.coef[-1], found.coef_se[-1]],
            [expected.coef[-1], expected.coef_se[-1]],
            rtol=1e-6,
        )
    assert_allclose(fit.design(far), formulaic.model_matrix(terms, far).to_numpy(float), rtol=1e-13)


@pytest.mark.parametrize("terms", TERMS)
def test_encoded_columns_are_the_users_times_the_map(terms, near, expand):
    data = near.assign(t=near.t / 3600 + 1000, u=near.u + 5000)
    design, rows = read_formula(f"y ~ {terms}", data)
    own = formulaic.model_matrix(terms, data).to_numpy(float)
    assert_allclose(expand(design, rows.chunks[0].columns), own @ design.to_user, atol=1e-7)


def test_coefficients_are_of_the_users_columns(near, far):
    centred, fit = (tw.GLM.from_formula("y ~ b * t", d).fit(1.5) for d in (near, far))
    assert_allclose(fit.coef[:2], centred.coef[:2] - ORIGIN * centred.coef[2:], rtol=1e-7)


def test_on_dask(near, far):
    fit = tw.GLM.from_formula(
        "y ~ t * a", dd.from_pandas(far.sort_values("t", ignore_index=True), 3)
    ).fit(1.5)
    expected = tw.GLM.from_formula("y ~ t * a", near).fit(1.5).predict(near)
    assert_allclose(fit.predict(far), expected, rtol=1e-7)


@pytest.mark.parametrize("terms", ["t:x", "t + t:a", "0 + t:a", "x * a"])
def test_a_model_that_a_shift_would_change_is_left_alone(terms, far):
    assert read_formula(f"y ~ {terms}", far)[0].to_user is None


def test_a_product_that_no_shift_can_save_is_refused(far):
    with pytest.raises(ValueError, match=r"'t' is too far from zero.*center\(t\)"):
        tw.GLM.from_formula("y ~ t:a", far)


@pytest.mark.parametrize("intercept", [True, False])
def test_a_far_column_of_a_sparse_matrix(intercept, near, far, tmp_path):
    def matrix(d):
        return np.column_stack([d.b == "u", d.t, d.x * (d.x > 0), d.u, d.b == "v"][: 5 - intercept])

    expected = tw.GLM(matrix(near), near.y, intercept=intercept).fit(1.5)
    X = sparse.csr_array(matrix(far))
    tw.GLM(X, far.y, intercept=intercept).fit(1.5).save(tmp_path / "fit.json")
    fit = tw.load(tmp_path / "fit.json")
    assert fit.names == expected.names
    assert_array_equal(fit.design(X)[:, intercept:], X.toarray())
    for new in (X, X.toarray()):
        assert_allclose(fit.predict(new), expected.predict(matrix(near)), rtol=1e-7)


def test_a_stray_zero_does_not_hide_that_a_covariate_is_far(far):
    far.loc[0, ["t", "y"]] = [0, 1]
    fit = tw.GLM.from_formula("y ~ t * a", far).fit(1.5)
    expected = tw.GLM.from_formula("y ~ t * a", far.assign(t=far.t - ORIGIN)).fit(1.5)
    assert fit.aliased == ()
    assert_allclose(fit.coef[-2:], expected.coef[-2:], rtol=1e-6)
