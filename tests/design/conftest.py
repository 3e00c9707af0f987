import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    n = 240
    return pd.DataFrame(
        {
            "y": rng.gamma(1.0, size=n) * (rng.random(n) < 0.7),
            "x": rng.normal(size=n),
            "z": rng.uniform(1, 3, size=n),
            "k": rng.integers(1, 5, size=n),
            "flag": rng.random(n) < 0.5,
            "a": rng.choice(["west", "east", "north"], size=n),
            "b": rng.choice(["u", "v"], size=n),
            "size": pd.Categorical(rng.choice(["S", "M", "L"], size=n), ["S", "M", "L", "XL"]),
            "w": rng.uniform(0.5, 2, size=n),
        }
    )


@pytest.fixture
def expand():
    """The model matrix that some encoded columns stand for, after checking their contract."""

    def expanded(design, columns):
        assert len(columns.dense) == design.n_dense == len(design.centres)
        assert columns.cells == tuple(len(category.labels) for category in design.categories)
        assert all(column.dtype in (np.float32, np.float64) for column in columns.dense)
        raw = [np.ones(columns.n_rows), *columns.dense]
        if columns.sparse is not None:
            assert columns.sparse.has_canonical_format
            assert columns.sparse.dtype == np.float64
            assert columns.sparse.shape == (columns.n_rows, design.n_sparse)
            raw.append(columns.sparse.toarray())
        for codes, cells in zip(columns.codes, columns.cells, strict=True):
            assert codes.flags.c_contiguous
            assert codes.dtype == (np.int8 if cells <= 128 else np.int16)
            assert ((codes >= 0) & (codes < cells)).all()
            raw.append(codes[:, None] == np.arange(cells))
        return np.column_stack(raw)[:, design.raw_index]

    return expanded
