"""`cytweedie.scalar` from a Cython module that is built here, and from numba."""

import ctypes
import json
import subprocess
import sys

import numba
import numpy as np
from numba.extending import get_cython_function_address
from sklearn.metrics import mean_tweedie_deviance
from support import assert_close, run_python
from tweedie import tweedie as peer

# PyPI tweedie's log-density and scikit-learn's deviance at y = 2, mu = 3, phi = 0.5, p = 1.4.
EXPECTED = [peer.logpdf(2.0, 1.4, 3.0, 0.5), mean_tweedie_deviance([2.0], [3.0], power=1.4)]

CALLER = """
from cytweedie.scalar cimport logpdf, unit_deviance

def both(double y, double mu, double phi, double p):
    cdef double density, deviance
    with nogil:
        density = logpdf(y, mu, phi, p)
        deviance = unit_deviance(y, mu, p)
    return density, deviance
"""


def test_cimport(tmp_path):
    (tmp_path / "caller.pyx").write_text(CALLER)
    command = [sys.executable, "-m", "Cython.Build.Cythonize", "-i", "caller.pyx"]
    built = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert built.returncode == 0, built.stdout + built.stderr
    printed = run_python(
        f"import json, sys; sys.path.insert(0, {str(tmp_path)!r}); from caller import both; "
        "print(json.dumps([both(2, 3, 0.5, 1.4), both(2, -3, 0.5, 1.4)]))"
    )
    possible, impossible = json.loads(printed)
    assert_close(possible, EXPECTED, 1e-12)
    assert np.isnan(impossible).all()


def function(name, n_arguments):
    signature = ctypes.CFUNCTYPE(*[ctypes.c_double] * (1 + n_arguments))
    return signature(get_cython_function_address("cytweedie.scalar", name))


def test_numba():
    logpdf, unit_deviance = function("logpdf", 4), function("unit_deviance", 3)

    @numba.njit(nogil=True)
    def both(y, mu, phi, p):
        return logpdf(y, mu, phi, p), unit_deviance(y, mu, p)

    assert_close(both(2.0, 3.0, 0.5, 1.4), EXPECTED, 1e-12)
    assert np.isnan(both(2.0, 3.0, 0.5, 0.5)).all()
