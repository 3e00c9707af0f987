"""The package's warning, its exceptions, and the import of optional libraries."""

import importlib
import inspect
import warnings
from collections.abc import Collection, Iterable
from types import ModuleType


class TweedieWarning(UserWarning):
    """A result was returned, but something about it should not be taken on trust."""


class ConvergenceError(RuntimeError):
    """A fit did not converge, so there is no result to return."""


class NotEstimableError(ValueError):
    """The data leave no variation from which to estimate phi and p."""

    def __str__(self) -> str:
        return f"phi and p cannot be estimated: {super().__str__()}"


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}, not {value!r}")


def in_partition(message: str, index: int) -> str:
    return f"{message} (in partition {index})"


def require(module: str, extra: str) -> ModuleType:
    """Import an optional library, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this feature needs {module}, which the extra 'cytweedie[{extra}]' installs"
        ) from error


def warn(messages: Iterable[str]) -> None:
    """Issue warnings that point at the first caller outside this package."""
    for message in messages:
        frame, level = inspect.currentframe(), 1
        while frame is not None and frame.f_globals.get("__name__", "").startswith("cytweedie."):
            frame, level = frame.f_back, level + 1
        warnings.warn(message, TweedieWarning, stacklevel=level)
