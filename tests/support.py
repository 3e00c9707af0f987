"""What tests in several folders need: where the data is, and how errors are measured."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

TESTS = Path(__file__).resolve().parent
SHARED = TESTS.parents[1] / "shared"

needs_shared = pytest.mark.skipif(
    not SHARED.is_dir(), reason="there is no folder ../shared beside the checkout"
)


def error(actual, expected, *, floor=1.0):
    """|actual - expected| / max(floor, |expected|) by element; `floor=0` makes it relative.

    Equal values, infinities among them, have no error. NaN on either side is an infinite one.
    """
    actual, expected = np.asarray(actual, dtype=float), np.asarray(expected, dtype=float)
    with np.errstate(all="ignore"):
        ratio = np.abs(actual - expected) / np.maximum(floor, np.abs(expected))
    return np.where(actual == expected, 0.0, np.where(np.isnan(ratio), np.inf, ratio))


def assert_close(actual, expected, tolerance, *, floor=1.0, **inputs):
    """Require `error` within `tolerance`, which may vary by element.

    A failure shows the worst element, and with it the `inputs` that broadcast against it.
    """
    __tracebackhide__ = True
    errors = error(actual, expected, floor=floor)
    assert errors.size > 0, "nothing was compared"
    assert errors.shape == np.shape(actual), f"shape {np.shape(actual)}, not {errors.shape}"
    failed = ~(errors <= tolerance)
    if failed.any():
        with np.errstate(all="ignore"):
            excess = np.where(failed, errors / tolerance, -1.0)
        worst = np.unravel_index(np.argmax(excess), errors.shape)
        shown = dict(inputs, actual=actual, expected=expected, error=errors, tolerance=tolerance)
        details = ", ".join(
            f"{name}={np.broadcast_to(values, errors.shape)[worst].item()!r}"
            for name, values in shown.items()
        )
        raise AssertionError(f"{failed.sum()} of {errors.size} values are off; worst: {details}")


def run_python(code, *, timeout=60, **environment):
    """Run `code` in a new interpreter and return what it printed. None unsets a variable."""
    __tracebackhide__ = True
    variables = {k: v for k, v in {**os.environ, **environment}.items() if v is not None}
    done = subprocess.run(
        [sys.executable, "-c", code], env=variables, capture_output=True, text=True, timeout=timeout
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
