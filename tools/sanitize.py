"""Run the tests under `python -X dev`, on a build with AddressSanitizer, UBSan and Cython's bounds checks.

It requires Linux and gcc, and builds in a temporary directory. Arguments are passed to pytest.
"""

import subprocess
import sys

from scratch import copy_checkout, create_scratch_directory, make_venv, pip_install, run_command

SANITIZERS = "-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
BUILD_ENVIRONMENT = {
    "CC": "gcc",
    # An object on a freelist is never freed, so freelists would hide use-after-free errors.
    "CFLAGS": f"{SANITIZERS} -g1 -fno-omit-frame-pointer -fno-wrapv -UNDEBUG -DCYTHON_USE_FREELISTS=0",
    "LDFLAGS": SANITIZERS,
    "FSMCORE_QUICK": "1",  # An optimized build with the sanitizers takes about ten minutes of CPU time.
    "FSMCORE_DIRECTIVES": "boundscheck=True",
}
TEST_ENVIRONMENT = {
    "PYTHONDEVMODE": "1",  # Unlike -X dev, this also applies to the tests' subprocesses.
    "PYTHONMALLOC": "malloc",  # pymalloc's pools would hide allocations from the sanitizer.
    # CPython does not free everything at exit, and a failed allocation must raise MemoryError, not abort.
    "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1:abort_on_error=1",
    "UBSAN_OPTIONS": "print_stacktrace=1:abort_on_error=1",
}


def find_gcc_library(name: str) -> str:
    return subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()


def main() -> None:
    with create_scratch_directory() as directory:
        checkout_copy, python = copy_checkout(directory), make_venv(directory)
        pip_install(python, "--editable", f"{checkout_copy}[test]", **BUILD_ENVIRONMENT)
        # ASan must load first. It resolves the C++ runtime, which NumPy uses, at load time, so preload both.
        preload = f"{find_gcc_library('libasan.so')} {find_gcc_library('libstdc++.so')}"
        # pytest's default file descriptor capture would discard the report of a process that aborts.
        run_command(
            python,
            "-m",
            "pytest",
            "--capture=sys",
            *sys.argv[1:],
            cwd=checkout_copy,
            LD_PRELOAD=preload,
            **TEST_ENVIRONMENT,
        )


if __name__ == "__main__":
    main()
