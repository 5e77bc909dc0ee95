"""Run the tests, and report which lines of the Cython and the Python never ran.

It builds in a temporary directory, and writes annotated source to htmlcov/. Arguments are passed to pytest.
"""

import shutil
import subprocess
import sys
from pathlib import Path

from scratch import CHECKOUT, copy_checkout, create_scratch_directory, make_venv, pip_install, run_command

BUILD_ENVIRONMENT = {
    # Coverage's Cython plugin uses the trace function, and does not support sys.monitoring.
    "CFLAGS": "-O0 -DCYTHON_TRACE=1 -DCYTHON_USE_SYS_MONITORING=0",
    "FSMCORE_DIRECTIVES": "linetrace=True",
}
# These tests exhaust the stack or memory, which also makes the tracer fail in functions that cannot raise.
DESELECT_UNTRACEABLE_TESTS = [
    "--deselect=tests/runtime/test_infinite_loops.py",
    "--deselect=tests/runtime/test_limits.py",
    "--deselect=tests/runtime/test_reentrancy.py::test_unbounded_start_recursion_raises_recursion_error",
    # The tracer runs Python code between lines, which allows thread switches that are otherwise impossible.
    "--deselect=tests/runtime/test_threads.py",
    "--deselect=tests/profiler/test_profiler_scope.py::test_counts_are_exact_with_concurrent_worlds",
]


def link_generated_c(checkout_copy: Path) -> None:
    """Put the generated C beside each source file, where coverage's plugin reads the executable lines."""
    core = checkout_copy / "src" / "_fsmcore"
    c_sources = {
        path: path.read_text(encoding="utf-8") for path in checkout_copy.glob("build/src/_fsmcore/*.c")
    }
    for path in c_sources:
        shutil.copy(path, core)
    # A .pxi, or a .pxd of inline functions, has no C file. Link it to that of any module that includes it.
    for source in [*core.glob("*/*.pxi"), *core.glob("c/*.pxd")]:
        path_marker = f'/{source.parent.name}/{source.name}":'
        if including_modules := [path for path, text in c_sources.items() if path_marker in text]:
            source.with_suffix(".c").symlink_to(including_modules[0])
    # The plugin confuses .pxd files unless it can resolve them by their package paths.
    (checkout_copy / "_fsmcore").symlink_to(core)


def add_checkout_to_sys_path(checkout_copy: Path, python: Path) -> None:
    """Add `checkout_copy` to `sys.path`, so subprocesses in any directory resolve the C's relative paths."""
    query_script = "import sysconfig; print(sysconfig.get_path('purelib'))"
    site_packages = Path(subprocess.check_output([python, "-c", query_script], text=True).strip())
    (site_packages / "checkout.pth").write_text(f"{checkout_copy}\n", encoding="utf-8")


def main() -> None:
    with create_scratch_directory() as directory:
        checkout_copy, python = copy_checkout(directory), make_venv(directory)
        pip_install(python, "--editable", f"{checkout_copy}[test]", "coverage>=7.10", **BUILD_ENVIRONMENT)
        link_generated_c(checkout_copy)
        add_checkout_to_sys_path(checkout_copy, python)
        coverage = python.with_name("coverage")
        try:
            run_command(
                coverage,
                "run",
                "-m",
                "pytest",
                "-n",
                "0",
                *DESELECT_UNTRACEABLE_TESTS,
                *sys.argv[1:],
                cwd=checkout_copy,
            )
        finally:
            run_command(coverage, "combine", "--quiet", cwd=checkout_copy)
            run_command(coverage, "report", cwd=checkout_copy)
            run_command(coverage, "html", "--directory", CHECKOUT / "htmlcov", cwd=checkout_copy)


if __name__ == "__main__":
    main()
