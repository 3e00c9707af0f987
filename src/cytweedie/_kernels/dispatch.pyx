"""Choose, at import, the build of the kernels that suits this processor."""

import importlib
import importlib.util
import os

from cpython.pycapsule cimport PyCapsule_GetPointer


cdef extern from *:
    r"""
    #if defined(__x86_64__) && defined(__GNUC__)
    #define HAS(name) __builtin_cpu_supports(name)
    #define HAS_AVX2 (HAS("avx2") && HAS("fma"))
    #define HAS_AVX512 \
        (HAS_AVX2 && HAS("avx512f") && HAS("avx512dq") && HAS("avx512vl") && HAS("avx512bw"))
    #elif defined(_M_X64)
    /* MSVC's /arch flags enable all of x86-64-v3 and x86-64-v4. Windows says whether it saves
       the wide registers, and CPUID has the rest: the bits are from Intel's manual, volume 2A. */
    #include <intrin.h>
    #include <windows.h>
    static int has_bits(unsigned leaf, int position, unsigned bits) {
        int registers[4];
        __cpuidex(registers, (int)leaf, 0);
        return ((unsigned)registers[position] & bits) == bits;
    }
    #define HAS_AVX2 (IsProcessorFeaturePresent(PF_AVX2_INSTRUCTIONS_AVAILABLE) \
        && has_bits(1, 2, 1u << 12 | 1u << 22 | 1u << 23 | 1u << 29) /* FMA MOVBE POPCNT F16C */ \
        && has_bits(7, 1, 1u << 3 | 1u << 8) /* BMI1 BMI2 */ \
        && has_bits(0x80000001, 2, 1u << 5)) /* LZCNT */
    #define HAS_AVX512 (HAS_AVX2 && IsProcessorFeaturePresent(PF_AVX512F_INSTRUCTIONS_AVAILABLE) \
        && has_bits(7, 1, 1u << 17 | 1u << 28 | 1u << 30 | 1u << 31)) /* DQ CD BW VL */
    #else
    #define HAS_AVX2 0
    #define HAS_AVX512 0
    #endif
    """
    bint HAS_AVX2
    bint HAS_AVX512


cdef extern from *:
    """
    /* threadpoolctl knows a library by a symbol that it exports: see threads.py. */
    Py_EXPORTED_SYMBOL int cytweedie_threads = 1;
    """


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
