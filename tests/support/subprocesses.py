"""Helpers for tests that run a complete program in a subprocess."""

import os
import subprocess
import sysconfig
from pathlib import Path

import pytest

# Debian and conda-forge ship the shared libpython in a separate package, which may not be installed.
requires_libpython = pytest.mark.skipif(
    os.name != "nt"
    and not any(
        Path(sysconfig.get_config_var("LIBDIR") or "").glob(f"libpython{sysconfig.get_python_version()}*.so*")
    ),
    reason="needs Windows, or Linux and a shared libpython",
)


def run_command(*command, cwd=None, expected_status=0, **environment):
    """Run `command`, assert its exit status, and return the `CompletedProcess`.

    The variables in `environment` are added to those of this process.
    """
    process = subprocess.run(
        command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True, timeout=300
    )
    assert process.returncode == expected_status, process.stdout + process.stderr
    return process
