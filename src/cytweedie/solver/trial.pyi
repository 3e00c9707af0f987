from collections.abc import Callable
from typing import Any

from cytweedie._kernels.messages import DesignSums, Request
from cytweedie._kernels.requests import Sum
from cytweedie.data.chunk import Floats
from cytweedie.solver.arrowhead import ArrowheadFactor
from cytweedie.solver.penalty import Penalty
from cytweedie.solver.problem import Problem

EXACT_FIT: str
LARGEST_LOG_PHI: int
MAX_PASSES: int
MAX_STEPS: int
NORMALISERS: dict[str, Sum]
UNIMODAL_POWER: float

class Means:
    problem: Problem
    p: float
    beta: Floats
    slope: Floats
    factor: ArrowheadFactor | None
    failure: str | None
    done: bool
    is_exact_fit: bool
    decrement: float
    def request(self) -> Request: ...
    def update(self, sums: DesignSums) -> None: ...

class HeldMeans(Means):
    def __init__(self, problem: Problem, p: float, source: Any, raw: Floats) -> None: ...

class MeanSearch(Means):
    is_newton: bool
    def __init__(
        self,
        problem: Problem,
        p: float,
        start: Floats | None,
        tolerance: float,
        penalty: Penalty | None = None,
    ) -> None: ...

class BracketedNewton:
    at: float
    reach: float
    low: float
    high: float
    def __init__(self, start: float, reach: float) -> None: ...
    def move(self, gradient: float, newton: float, is_final: bool = True) -> None: ...

class Trial:
    done: bool
    def __init__(
        self,
        mean: Means,
        log_phi: float | None,
        method: str | None,
        tolerance: float,
        adjustment: tuple[int, Any],
    ) -> None: ...
    def requests(self) -> list[Request]: ...
    def update(self, answers: list[Any]) -> None: ...
    def figures(self) -> tuple[Any, ...]: ...

def run_trials(
    trials: list[Any], add_up: Callable[[list[Request]], list[Any]], together: int
) -> None: ...
