"""Arrowhead matrices, against numpy on their dense form."""

import numpy as np
import pytest
from support import assert_close

from cytweedie.solver.arrowhead import ArrowheadMatrix


@pytest.mark.parametrize(("r", "m"), [(3, 0), (3, 5), (0, 4)])
def test_a_factor_solves_and_gives_the_determinant(r, m):
    rng = np.random.default_rng(0)
    x = np.hstack([rng.normal(size=(40, r)), np.arange(40)[:, None] % 5 == np.arange(m)])
    dense, right = x.T @ x, rng.normal(size=(r + m, 2))
    factor = ArrowheadMatrix(dense[:r, :r], dense[r:, :r], dense.diagonal()[r:]).factor()
    assert_close(factor.solve(right), np.linalg.solve(dense, right), 1e-12)
    assert_close(factor.log_determinant(), np.linalg.slogdet(dense)[1], 1e-12)


@pytest.mark.parametrize(("corner", "tail"), [(1, 1), (9, 0)])
def test_an_indefinite_matrix_has_no_factor(corner, tail):
    matrix = ArrowheadMatrix(np.full((1, 1), corner), np.full((1, 1), 2.0), np.full(1, tail))
    assert matrix.factor() is None


@pytest.mark.parametrize("share", [0.01, 0.5])
def test_a_large_cross_block_gives_the_dense_solution(share):
    rng = np.random.default_rng(0)
    cross = rng.normal(size=(600, 100)) * (rng.random((600, 100)) < share)
    matrix = ArrowheadMatrix(1000 * np.eye(100), cross, rng.uniform(2, 3, 600))
    right = rng.normal(size=(700, 1))
    np.testing.assert_allclose(matrix.solve(right), np.linalg.solve(matrix.dense(), right))
