"""Builds the compiled core. The project's metadata is in pyproject.toml."""

import os
import sys
from pathlib import Path

from Cython.Build import cythonize
from Cython.Compiler.Options import parse_directive_list
from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import PlatformError

DIRECTIVES = {
    "language_level": 3,
    "auto_pickle": False,
    "autotestdict": False,
    # The interpreter specialises calls to method descriptors. The "clinic" format keeps their signatures.
    "binding": False,
    "embedsignature": True,
    "embedsignature.format": "clinic",
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "freethreading_compatible": True,
    # For checked builds, such as FSMCORE_DIRECTIVES="boundscheck=True".
    **parse_directive_list(os.environ.get("FSMCORE_DIRECTIVES", "")),
}
# Modules that are rarely executed are optimised for size, and the others for speed.
SIZE_OPTIMISED_MODULES = {"names", "native"}
# Fused multiply-add would make clock arithmetic round differently on different processors.
NO_FMA_FLAG = "-ffp-contract=off"
# FSMCORE_QUICK disables optimisation, which shortens development builds.
IS_QUICK_BUILD = bool(os.environ.get("FSMCORE_QUICK"))
# Uncompressed strings give a smaller wheel, and need no decompression at import.
MACROS = [("CYTHON_COMPRESS_STRINGS", "0")]


def get_compiler_flags(module: str) -> list[str]:
    """Return the gcc or clang flags for the extension `module`."""
    if IS_QUICK_BUILD:
        return ["-O0", "-Wno-unused-function", *([] if "CFLAGS" in os.environ else ["-g0"])]
    # Cython's generated error paths make small functions exceed the compiler's inlining threshold.
    inline_flag = "-DCYTHON_INLINE=inline __attribute__((always_inline))"
    if "CFLAGS" in os.environ:  # The user's flags replace the defaults below.
        return [inline_flag]
    # Debug information doubles the build time and the size. Cython generates unused helper functions.
    common_flags = ["-g0", "-Wno-unused-function", "-fno-math-errno", "-fno-plt", "-fvisibility=hidden"]
    common_flags.append(
        "-fno-builtin-memset"
    )  # gcc's builtin is slower than libc's at clearing a new message.
    if module.removeprefix("_fsmcore.") in SIZE_OPTIMISED_MODULES:
        return [*common_flags, "-Os"]
    return [*common_flags, "-O2"] if module.endswith(".saving") else [*common_flags, "-O3", inline_flag]


class BuildCore(build_ext):
    """A `build_ext` that runs Cython itself, so that building metadata or an sdist does not."""

    def run(self):
        if sys.platform == "win32" and sys.maxsize < 2**32:
            raise PlatformError("On Windows, fsmcore needs a 64-bit Python, and this one is 32-bit.")
        # Cython's dependency check ignores the directives in this file, so delete older C files.
        for c_file in Path("build").rglob("*.c"):
            if c_file.stat().st_mtime < Path(__file__).stat().st_mtime:
                c_file.unlink()
        # Workers beyond the module count would be idle, and Windows limits a process pool to 61.
        self.parallel = min(self.parallel or os.cpu_count() or 1, len(self.extensions))
        translated = cythonize(
            self.extensions,
            build_dir="build",
            include_path=["src"],
            compiler_directives=DIRECTIVES,
            nthreads=self.parallel,
        )
        for extension, c_extension in zip(self.extensions, translated, strict=True):
            extension.sources = c_extension.sources
        super().run()

    def build_extension(self, extension):
        # MSVC's defaults are sufficient, given the pragma in platform/capi.pxd.
        if self.compiler.compiler_type != "msvc":
            extension.extra_compile_args = [*get_compiler_flags(extension.name), NO_FMA_FLAG]
        super().build_extension(extension)


# Cython's worker processes may import this file again.
if __name__ == "__main__":
    sources = {f"_fsmcore.{pyx.stem}": [pyx.as_posix()] for pyx in sorted(Path("src/_fsmcore").glob("*.pyx"))}
    setup(
        packages=[
            *find_packages(include=["fsmcore*"]),
            "_fsmcore",
            "_fsmcore.instrumentation",
            "_fsmcore.serialization",
        ],
        package_dir={"_fsmcore": "src/_fsmcore"},
        package_data={
            "fsmcore": ["py.typed", "*.pxd", "profiler/page.html", "inspector/page/*"],
            "_fsmcore": ["py.typed", "*.pyi", "native.pxd"],
        },
        include_package_data=False,
        ext_modules=[Extension(name, files, define_macros=MACROS) for name, files in sources.items()],
        cmdclass={"build_ext": BuildCore},
    )
