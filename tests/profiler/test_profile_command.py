"""`fsmcore profile` runs a program as Python would, and prints a report however the program exits."""

import json
import os
import subprocess
import sys

import pytest

GAME_PROGRAM = """
import os, sys, time
from fsmcore import Entity, State, StateMachine, World

class Walk(State):
    def update(self, owner, dt):
        pass

def play(frames=3):
    world = World()
    world.add(Entity(Walk))
    for _ in range(frames):
        world.update(0.1)
"""


@pytest.fixture
def run_python(tmp_path):
    def run_subprocess(*arguments, **environment):
        return subprocess.run(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=120,
        )

    return run_subprocess


@pytest.fixture
def run_profile(run_python, tmp_path):
    """A function that profiles `GAME_PROGRAM` with the source `epilogue` appended."""

    def profile_program(*arguments, epilogue="play()", **environment):
        (tmp_path / "game.py").write_text(GAME_PROGRAM + epilogue, encoding="utf-8")
        return run_python("-m", "fsmcore", "profile", *arguments, **environment)

    return profile_program


def test_profile_covers_all_machines_and_resolves_output_paths_at_start(run_profile, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    epilogue = (
        "os.chdir('elsewhere'); play(); play(); fsm = StateMachine(initial=Walk); fsm.start(); fsm.update(1)"
    )
    result = run_profile(
        "--json", "p.json", "--trace", "t.json", "--budget", "8", "game.py", epilogue=epilogue
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert "6 frames, 7 hook calls" in result.stdout
    assert "game.py:6" in result.stdout
    assert json.loads((tmp_path / "p.json").read_bytes())["frames"]["budget"] == 0.008
    events = json.loads((tmp_path / "t.json").read_bytes())["traceEvents"]
    assert [event["name"] for event in events].count("Walk.update") == 7


@pytest.mark.parametrize("program", [["package/game.py"], ["-m", "package.game"], ["package"]])
def test_program_environment_matches_plain_python(run_python, tmp_path, program):
    source = (
        "import pickle, sys\n"
        "class Save: pass\n"
        "print(sys.argv[1:], __name__, __file__, sys.path[0], pickle.dumps(Save()))\n"
        "print(type(__builtins__), __spec__ and __spec__.name, None if __spec__ else sys.argv[0])\n"
    )
    (tmp_path / "package").mkdir()
    for name in ("game.py", "__main__.py"):
        (tmp_path / "package" / name).write_text(source)
    arguments = [*program, "--json", "x", "-m", "--h", "--", "-h"]
    plain, profiled = run_python(*arguments), run_python("-m", "fsmcore", "profile", *arguments)
    assert (plain.returncode, profiled.returncode) == (0, 0), profiled.stderr
    assert profiled.stdout.splitlines()[:2] == plain.stdout.splitlines()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("epilogue", "status", "expected_error"),
    [
        ("sys.exit()", 0, ""),
        ("sys.exit(3)", 3, ""),
        ("sys.exit('out of lives')", 1, "out of lives"),
        ("1 / 0", 1, "ZeroDivisionError"),
        ("import signal; signal.raise_signal(signal.SIGINT); time.sleep(60)", 130, "KeyboardInterrupt"),
        ("sys.stdout = sys.stderr = None", 0, ""),
    ],
)
def test_exit_status_is_preserved_and_report_is_written(
    run_profile, tmp_path, epilogue, status, expected_error
):
    prologue = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); play(); "
    result = run_profile("--json", "p.json", "game.py", epilogue=prologue + epilogue)
    assert result.returncode == status
    assert expected_error in result.stderr
    assert "launch.py" not in result.stderr
    assert "3 frames, 3 hook calls" in result.stdout
    assert json.loads((tmp_path / "p.json").read_bytes())["hooks"][0]["calls"] == 3


def test_profile_waits_for_program_threads_but_not_idle_pool(run_profile):
    epilogue = (
        "import concurrent.futures, threading\n"
        "pool = concurrent.futures.ThreadPoolExecutor(); pool.submit(play).result()\n"
        "threading.Timer(0.2, play).start()"
    )
    assert "6 frames" in run_profile("game.py", epilogue=epilogue).stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("budget", "epilogue", "status", "expected_error"),
    [
        ("100000", "play()", 0, ""),
        ("1", "Walk.update = lambda *_: time.sleep(0.002); play()", 1, "over the budget of 1.00 ms"),
        ("1", "Walk.update = lambda *_: time.sleep(0.002); play(); sys.exit(4)", 4, "over the budget"),
        ("1", "", 1, "No frame ran"),
    ],
)
def test_fail_over_budget_sets_exit_status(run_profile, budget, epilogue, status, expected_error):
    result = run_profile("--budget", budget, "--fail-over-budget", "game.py", epilogue=epilogue)
    assert result.returncode == status
    assert expected_error in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        ([], "Name the script"),
        (["lost.py"], "Cannot run 'lost.py'"),
        (["--budget", "nan", "game.py"], "--budget must be a positive"),
        (["--json", "p.json", "--trace", "lost/t.json", "game.py"], "Cannot write 'lost/t.json'"),
        (["--json", ".", "game.py"], "Cannot write '.'"),
        (["--json", "game.py", "game.py"], "also the program"),
        (["--json", "p.json", "--trace", "p.json", "game.py"], "also --json"),
    ],
)
def test_invalid_arguments_are_reported_before_program_starts(
    run_profile, tmp_path, arguments, expected_error
):
    result = run_profile(*arguments, epilogue="print('started')")
    assert (result.returncode, result.stdout) == (2, "")
    assert expected_error in result.stderr
    assert os.listdir(tmp_path) == ["game.py"]


def test_html_without_report_extra_fails_before_program_starts(run_python, tmp_path):
    (tmp_path / "game.py").write_text("print('started')")
    launcher = "import sys; sys.modules['plotly'] = None; from fsmcore.cli.main import main; sys.exit(main())"
    result = run_python("-c", launcher, "profile", "--html", "p.html", "game.py")
    assert (result.returncode, result.stdout) == (2, "")
    assert "fsmcore[report]" in result.stderr


def test_html_title_is_program_command_line(run_profile, tmp_path):
    pytest.importorskip("jinja2")
    pytest.importorskip("plotly")
    assert run_profile("--html", "p.html", "game.py", "easy").returncode == 0
    assert "<h1>game.py easy</h1>" in (tmp_path / "p.html").read_text(encoding="utf-8")


def test_unencodable_state_name_is_escaped(run_profile):
    result = run_profile("game.py", epilogue="Walk.name = '巡'; play()", PYTHONIOENCODING="ascii")
    assert "\\u5de1" in result.stdout


def test_importing_fsmcore_does_not_load_recorder(run_python):
    result = run_python("-c", "import sys, fsmcore; print(*sys.modules)")
    assert not {"_fsmcore.recorder", "fsmcore.profiler.records", "plotly", "jinja2"} & {
        *result.stdout.split()
    }


@pytest.mark.parametrize("command", [["profile", "--json=p.json", "--html=p.html"], ["inspect"]], ids=repr)
def test_program_modules_can_shadow_modules_used_by_command(run_python, tmp_path, command):
    pytest.importorskip("plotly" if "profile" in command else "pygraphviz")
    names = ["decimal", "json", "numbers", "platform", "queue", "secrets"]
    for name in names:
        (tmp_path / f"{name}.py").write_text("OURS = 1")
    (tmp_path / "game.py").write_text("".join(f"import {name}; {name}.OURS\n" for name in names))
    result = run_python("-m", "fsmcore", *command, "game.py")
    assert result.returncode == 0, result.stderr
