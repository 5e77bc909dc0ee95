"""The behaviour of setup.py on simulated platforms."""

import sys

import pytest
from project_paths import PROJECT_ROOT
from subprocesses import run_command

pytest.importorskip("Cython")

pytestmark = pytest.mark.skipif(not (PROJECT_ROOT / "src").exists(), reason="needs the source of the core")

# This program runs setup.py in a directory without build output, and exits when it calls `cythonize`.
SETUP_PROGRAM = """
import os, runpy, sys, Cython.Build, setuptools.command.build_ext as command
Cython.Build.cythonize = lambda *modules, nthreads, **options: sys.exit(f"{{nthreads}} workers")
finalize = command.build_ext.finalize_options
def finalize_and_patch_platform(self):
    finalize(self)
    os.chdir({directory!r})
    {platform_patch}
command.build_ext.finalize_options = finalize_and_patch_platform
sys.argv = ["setup.py", "--quiet", "build_ext"]
runpy.run_path("setup.py", run_name="__main__")
"""


def run_setup(platform_patch, directory):
    """Run setup.py with the statement `platform_patch` applied, and return the last line of its stderr."""
    program = SETUP_PROGRAM.format(platform_patch=platform_patch, directory=str(directory))
    return run_command(
        sys.executable, "-c", program, cwd=PROJECT_ROOT, expected_status=1
    ).stderr.splitlines()[-1]


def test_worker_count_is_capped_at_windows_limit(tmp_path):
    assert 1 < int(run_setup("os.cpu_count = lambda: 128", tmp_path).removesuffix(" workers")) <= 61


def test_32_bit_windows_is_rejected_before_compiling(tmp_path):
    error_message = run_setup("sys.platform, sys.maxsize = 'win32', 2**31 - 1", tmp_path)
    assert error_message == "error: On Windows, fsmcore needs a 64-bit Python, and this one is 32-bit."
