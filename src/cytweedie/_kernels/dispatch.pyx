"""Choose, at import, the build of the kernels that suits this processor."""

import importlib
import importlib.util
import os

from cpython.pycapsule cimport PyCapsule_GetPointer


cdef extern from *:
    """
    #if defined(__x86_64__) && defined(__GNUC__)
    #define HAS(name) __builtin_cpu_supports(name)
    #define HAS_AVX2 (HAS("avx2") && HAS("fma"))
    #define HAS_AVX512 (HAS("avx512f") && HAS("avx512dq") && HAS("avx512vl") && HAS("avx512bw"))
    #elif defined(_M_X64)
    #include <windows.h>
    #define HAS_AVX2 IsProcessorFeaturePresent(PF_AVX2_INSTRUCTIONS_AVAILABLE)
    #define HAS_AVX512 IsProcessorFeaturePresent(PF_AVX512F_INSTRUCTIONS_AVAILABLE)
    #else
    #define HAS_AVX2 0
    #define HAS_AVX512 0
    #endif
    """
    bint HAS_AVX2
    bint HAS_AVX512


cdef const Kernels* kernels = NULL
cdef str selected = ""


cdef const Kernels* active() noexcept nogil:
    return kernels


def available():
    """The instruction sets that were built and that this processor runs, slowest first."""
    runs = {"baseline": True, "avx2": HAS_AVX2, "avx512": HAS_AVX512}
    return [
        name for name in runs
        if runs[name] and importlib.util.find_spec(f"cytweedie._kernels.{name}")
    ]


def select(str name):
    global kernels, selected
    if name not in available():
        raise ValueError(
            f"CYTWEEDIE_INSTRUCTION_SET must be one of {available()} on this machine, not {name!r}"
        )
    capsule = importlib.import_module(f"cytweedie._kernels.{name}").capsule
    kernels = <const Kernels*>PyCapsule_GetPointer(capsule, "cytweedie.Kernels")
    selected = name


def instruction_set():
    """The build of the kernels in use: "baseline", "avx2" or "avx512".

    The environment variable ``CYTWEEDIE_INSTRUCTION_SET`` forces one at import.
    """
    return selected


select(os.environ.get("CYTWEEDIE_INSTRUCTION_SET") or available().pop())
