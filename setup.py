"""The compiled modules, and the flags that each compiler needs for each instruction set."""

import os
import sysconfig
from pathlib import Path

import Cython
import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

KERNELS = Path("src/cytweedie/_kernels")

# The kernels need IEEE arithmetic, but not errno or floating-point traps, which stop vectorising.
GNU_FLAGS = ["-O3", "-fno-math-errno", "-fno-trapping-math", "-fno-wrapv", "-g0"]
# A loop vectorises only if everything that it calls is inlined.
GNU_INLINE = "-DCYTHON_INLINE=inline __attribute__((always_inline))"
GNU_LEVELS = {
    "baseline": [],
    "avx2": ["-mavx2", "-mfma"],
    "avx512": [
        *("-mavx512f", "-mavx512dq", "-mavx512vl", "-mavx512bw", "-mfma"),
        "-mprefer-vector-width=512",
    ],
}
MSVC_LEVELS = {"baseline": [], "avx2": ["/arch:AVX2"], "avx512": ["/arch:AVX512"]}


def targets_x86_64() -> bool:
    target = os.environ.get("ARCHFLAGS") or sysconfig.get_platform()
    if "universal2" in target or "arm64" in target:
        return False
    return any(name in target for name in ("x86_64", "amd64"))


class BuildKernels(build_ext):
    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or os.cpu_count()

    def build_extension(self, extension: Extension) -> None:
        level = extension.name.rpartition(".")[2]
        if self.compiler.compiler_type == "msvc":
            extension.extra_compile_args = MSVC_LEVELS.get(level, [])
        elif level in GNU_LEVELS:
            extension.extra_compile_args = [*GNU_FLAGS, GNU_INLINE, *GNU_LEVELS[level]]
        else:
            extension.extra_compile_args = GNU_FLAGS
        super().build_extension(extension)


def extensions() -> list[Extension]:
    left_out = () if targets_x86_64() else ("avx2", "avx512")
    return [
        Extension(
            ".".join(source.with_suffix("").parts[1:]),
            [source.as_posix()],
            include_dirs=[numpy.get_include()],
            define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")],
        )
        for source in sorted(KERNELS.parent.rglob("*.pyx"))
        if source.stem not in left_out
    ]


setup(
    cmdclass={"build_ext": BuildKernels},
    ext_modules=cythonize(
        extensions(),
        # The C depends on these versions, which Cython does not notice.
        build_dir=f"build/cython-{Cython.__version__}-numpy-{numpy.__version__}",
        include_path=["src"],
        compiler_directives={"language_level": 3, "cdivision": True, "auto_pickle": False},
    ),
)
