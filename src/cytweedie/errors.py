"""The package's warning, its exception, and the import of optional libraries."""

import importlib
from types import ModuleType


class TweedieWarning(UserWarning):
    """A result was returned, but something about it should not be taken on trust."""


class ConvergenceError(RuntimeError):
    """A fit did not converge, so there is no result to return."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional library, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this feature needs {module}, which the extra 'cytweedie[{extra}]' installs"
        ) from error
