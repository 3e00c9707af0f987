"""Names for what the distribution's functions take and return."""

from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Method: TypeAlias = Literal["exact", "series", "saddlepoint"]
Floats: TypeAlias = NDArray[np.float64]
Out: TypeAlias = NDArray[np.floating[Any]] | None
Seed: TypeAlias = "np.random.Generator | np.random.SeedSequence | int | None"
# A scalar for scalar arguments, a lazy array for Dask ones, and otherwise a numpy array.
Result: TypeAlias = Any
