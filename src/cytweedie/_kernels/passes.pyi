from typing import Any

import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float64]

def add_sums(
    chunk: Any,
    layout: Any,
    centres: _Floats,
    link: float,
    requests: list[Any],
    dispersion: Any = None,
) -> _Floats: ...
def linear_predictor(
    columns: Any, offset: _Floats | None, layout: Any, centres: _Floats, coefficients: _Floats
) -> _Floats: ...
def named_answers(requests: list[Any], total: _Floats) -> list[Any]: ...
def scan(p: float, first: int, step: float, histogram: _Floats, n_shifts: int) -> _Floats: ...
