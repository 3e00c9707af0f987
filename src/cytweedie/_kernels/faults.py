"""The words for an argument that a kernel refused."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cytweedie._kernels.interface import MAX_POWER, Operation


def _power_rule(operation: int, p: float) -> str:
    if 0 < p < 1:
        return "no Tweedie distribution exists for 0 < p < 1"
    if operation == Operation.DEVIANCE:
        return "it must be finite"
    if p < 0:
        return "for p < 0 only the deviance is offered"
    if p <= 1:
        return "derivatives need p > 1"
    return f"the distribution is offered up to p = {MAX_POWER}"


def _rule(name: str, operation: int, value: float, p: float) -> str:
    if np.isnan(value):
        return "a sum cannot have missing values"
    if name == "p":
        return _power_rule(operation, p)
    if name == "q":
        return "a probability must be from 0 to 1"
    if np.isinf(value):
        return "it must be finite"
    if name in ("y", "mu"):
        need = "not be negative" if 1 <= p < 2 else "be positive"
        return f"at p = {p!r} it must {need}" + (" to have a deviance" if name == "y" else "")
    return "it must be positive" if name in ("phi", "resolution") else "it must not be negative"


def refusal(
    operation: int, name: str, values: NDArray[Any], shape: tuple[int, ...], row: int, p: float
) -> ValueError:
    """`row` is a flat index into `shape`, to which `values` were broadcast."""
    position = np.unravel_index(row, shape)[len(shape) - values.ndim :]
    index = tuple(int(i) if size > 1 else 0 for i, size in zip(position, values.shape, strict=True))
    value = float(values[index])
    return bad_value(name, value, index, _rule(name, operation, value, p))


def bad_value(name: str, value: float, index: tuple[int, ...], rule: str) -> ValueError:
    where = f" at index {index[0] if len(index) == 1 else index}" if index else ""
    return ValueError(f"{name} is {value!r}{where}: {rule}")
