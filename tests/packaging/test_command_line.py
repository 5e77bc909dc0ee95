"""The `fsmcore` command and the output of its demos."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import fsmcore
from fsmcore.cli.main import main
from fsmcore.demos import patcher

STEW_OUTPUT = """\
[ 0.00s] Bob:  Digging for gold.
[ 0.00s] Elsa: Getting on with the housework.
[ 1.20s] Elsa: The floor is mopped.
[ 2.00s] Bob:  That's the shift over. Heading home.
[ 2.00s] Bob:  I'm off to bed, Elsa. Wake me for stew.
[ 2.00s] Elsa: Putting the stew in the oven.
[ 3.50s] Elsa: Stew's ready, Bob!
[ 3.50s] Bob:  I'm up, I'm up!
[ 3.50s] Bob:  Eating bowl number 1.
[ 3.50s] Elsa: Getting on with the housework.
[ 3.90s] Elsa: The dishes are washed.
[ 5.00s] Bob:  I'm off to bed, Elsa. Wake me for stew.
[ 5.00s] Elsa: Putting the stew in the oven.
[ 6.50s] Elsa: Stew's ready, Bob!
[ 6.50s] Bob:  I'm up, I'm up!
[ 6.50s] Bob:  Eating bowl number 2.
[ 6.50s] Elsa: Getting on with the housework.
[ 6.60s] Elsa: The shirts are mended.
[ 7.80s] Elsa: The floor is mopped.
[ 8.00s] Bob:  I'm off to bed, Elsa. Wake me for stew.
[ 8.00s] Elsa: Putting the stew in the oven.
"""

FLOW_OUTPUT = """\
[ patch] Version 1.0 is installed, and the latest is 1.1.
[ patch] To download: hero.png, quests.txt, town.map.
[ patch] [####........]  33% hero.png
[ patch] [####........]  33% quests.txt failed: the connection dropped
[ patch] [########....]  67% town.map
[ patch] 1 of 3 files did not arrive. Trying again.
[ patch] [############] 100% quests.txt
[ patch] Starting version 1.1.
[ 0.03s] Init: Loaded the fonts.
[ 0.07s] Init: Loaded the sounds.
[ 0.10s] Init: Loaded the maps.
[ 0.10s] Login: Who goes there?
[ 1.00s] Town: Welcome, ada. The bell rings after every 2 s of play.
[ 2.50s] Town: Paused at frame 45.
[ 2.50s] PauseMenu: [R]esume or [Q]uit?
[ 5.50s] Town: Resumed at frame 45.
[ 6.00s] Town: Dong!
[ 6.50s] Town: Paused at frame 75.
[ 6.50s] PauseMenu: [R]esume or [Q]uit?
[ 7.50s] Town: Logged out after 75 frames and 125 physics steps.
[ 7.50s] Login: Who goes there?
"""


@pytest.mark.parametrize(
    ("name", "expected_output"),
    [([], STEW_OUTPUT), (["stew"], STEW_OUTPUT), (["flow"], FLOW_OUTPUT)],
    ids=["default", "stew", "flow"],
)
def test_demo_prints_expected_output(capsys, name, expected_output):
    assert main(["demo", *name]) == 0
    assert capsys.readouterr() == (expected_output, "")


def test_package_runs_as_module(tmp_path):
    command = [sys.executable, "-W", "error", "-m", "fsmcore", "demo"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, STEW_OUTPUT, "")


@pytest.mark.parametrize(
    ("argv", "status", "text"),
    [
        (["--version"], 0, f"fsmcore {fsmcore.__version__}"),
        (["--help"], 0, "play a demo"),
        (["demo", "--help"], 0, "flow"),
        (["demo", "chess"], 2, "invalid choice"),
    ],
)
def test_help_version_and_invalid_arguments(capsys, argv, status, text):
    with pytest.raises(SystemExit) as raised:
        main(argv)
    assert raised.value.code == status
    assert text in "".join(capsys.readouterr())


def test_missing_command_prints_help(capsys):
    assert main([]) == 0
    assert capsys.readouterr().out.startswith("usage: fsmcore")


def test_profile_forwards_program_arguments_and_exit_status(tmp_path):
    (tmp_path / "game.py").write_text("import sys\nprint(sys.argv[1:])\nsys.exit(3)")
    arguments = ["--version", "-h", "--json", "x", "--", "--ver", "demo"]
    command = [sys.executable, "-m", "fsmcore", "profile", "game.py", *arguments]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stdout.splitlines()[0]) == (3, str(arguments))


def run_patcher(tmp_path, installed, server_class=patcher.Server):
    """Run the demo's patcher on the `installed` files, and return the resulting contents by file name."""
    server = server_class(patcher.write_files(tmp_path / "server", patcher.RELEASED), failing_file="hero.png")
    with ThreadPoolExecutor() as pool:
        fsm = patcher.Patcher(server, patcher.write_files(tmp_path / "game", installed), pool).fsm
        fsm.start()
        while not fsm.finished:
            fsm.update(1)
    return {path.name: path.read_text() for path in (tmp_path / "game").iterdir()}


def test_patcher_copies_released_files(tmp_path):
    assert run_patcher(tmp_path, patcher.INSTALLED) == patcher.RELEASED


def test_patcher_skips_download_when_up_to_date(tmp_path, capsys):
    run_patcher(tmp_path, patcher.RELEASED)
    assert capsys.readouterr().out.splitlines()[1:] == ["[ patch] Starting version 1.1."]


def test_patcher_raises_and_keeps_old_version_when_server_is_unreachable(tmp_path):
    class UnreachableServer(patcher.Server):
        def download(self, name, destination):
            raise ConnectionError

    with pytest.raises(ConnectionError, match="3 of 3 files"):
        run_patcher(tmp_path, patcher.INSTALLED, UnreachableServer)
    assert patcher.read_version(tmp_path / "game") == "1.0"


@pytest.mark.parametrize("command_line", ["demo", "draw game.py:GRAPH", "profile game.py"])
def test_closed_stdout_pipe_is_not_an_error(command_line, tmp_path):
    (tmp_path / "game.py").write_text("import fsmcore; GRAPH = fsmcore.Graph('g', ['a'])")
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    with open(write_fd, "wb") as pipe:
        command = [sys.executable, "-m", "fsmcore", *command_line.split()]
        result = subprocess.run(command, cwd=tmp_path, stdout=pipe, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr) == (0, "")
