import os
import shlex
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest
from project_paths import EXAMPLES_DIRECTORY
from subprocesses import requires_libpython, run_command

SOURCE_DIRECTORY = EXAMPLES_DIRECTORY / "c_host"
CONFIG_VARS = sysconfig.get_config_vars()
PYTHON_CONFIG = Path(CONFIG_VARS["BINDIR"], f"python{CONFIG_VARS.get('LDVERSION')}-config")

pytestmark = [
    pytest.mark.slow,
    requires_libpython,
    pytest.mark.skipif(
        not (shutil.which("cc") and PYTHON_CONFIG.exists()), reason="needs cc and python-config"
    ),
]


@pytest.fixture(scope="module")
def run_host(tmp_path_factory):
    """A function that runs the compiled C host on `module` in `directory`, with the installed packages."""
    program = tmp_path_factory.mktemp("c_host") / "host"
    flags = shlex.split(run_command(PYTHON_CONFIG, "--includes", "--ldflags", "--embed").stdout)
    rpath_flag = f"-Wl,-rpath,{CONFIG_VARS['LIBDIR']}"
    run_command("cc", "-Wall", "-Werror", SOURCE_DIRECTORY / "host.c", "-o", program, *flags, rpath_flag)
    executable_directory = os.path.dirname(sys.executable)
    return lambda directory, module, status: run_command(
        program,
        module,
        expected_status=status,
        PATH=executable_directory,
        PYTHONPATH=str(directory),
        PYTHONDEVMODE="1",
    )


def test_c_loop_updates_world_and_exits_with_pending_message_and_coroutine(run_host):
    result = run_host(SOURCE_DIRECTORY, "sentry", status=0)
    assert result.stdout.splitlines() == [
        "0.0s sentry: watching",
        "1.0s sentry: searching the gate",
        "2.0s sentry: watching",
        "host: stopping with <World at 3s, frame 180: 1 entity, 2 pending>",  # One message and one sleep.
    ]
    assert result.stderr == ""


def test_hook_exception_propagates_to_c_host(run_host, tmp_path):
    (tmp_path / "broken.py").write_text(
        "from fsmcore import Entity, State, World\n"
        "class Divide(State):\n"
        "    def update(self, owner, dt): 1 / 0\n"
        "world = World()\n"
        "world.add(Entity(Divide))\n"
    )
    errors = run_host(tmp_path, "broken", status=1).stderr
    assert "ZeroDivisionError" in errors
    assert "Divide" in errors
