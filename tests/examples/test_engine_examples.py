import shutil
import sys
from importlib.util import find_spec

import pytest
from project_paths import EXAMPLES_DIRECTORY
from subprocesses import run_command

from fsmcore import Entity, State, World

pytestmark = pytest.mark.slow

ENGINES_DIRECTORY = EXAMPLES_DIRECTORY / "engines"
HEADLESS_ENVIRONMENT = {
    "SDL_VIDEODRIVER": "dummy",
    "SDL_AUDIODRIVER": "dummy",
    "PYGAME_HIDE_SUPPORT_PROMPT": "1",
}

requires_xvfb = pytest.mark.skipif(
    not shutil.which("xvfb-run"), reason="needs xvfb-run for a virtual display"
)


def require_module(module):
    return pytest.mark.skipif(not find_spec(module), reason=f"needs {module}")


def run_under_xvfb(example):
    result = run_command(
        "xvfb-run", "--auto-servernum", sys.executable, ENGINES_DIRECTORY / example, ALSOFT_DRIVERS="null"
    )
    return result.stdout.splitlines()


@require_module("pygame")
def test_pygame_click_hits_only_sprite_under_cursor():
    program = (
        "import pygame, pygame_sprite; pygame.init();"
        "pygame.event.post(pygame.Event(pygame.MOUSEBUTTONDOWN, pos=(10, 30))); pygame_sprite.main()"
    )
    result = run_command(
        sys.executable, "-W", "error", "-c", program, cwd=ENGINES_DIRECTORY, **HEADLESS_ENVIRONMENT
    )
    first, *rest = result.stdout.splitlines()
    assert first == "Ada is squashed"
    assert sorted(rest) == ["Bo got away", "Cy got away"]


@require_module("arcade")
@requires_xvfb
def test_arcade_fixed_update_runs_physics_until_ball_stops():
    assert run_under_xvfb("arcade_fixed_update.py") == ["at rest after 4 bounces"]


@require_module("panda3d")
@requires_xvfb
def test_panda3d_task_rotates_node_path():
    assert run_under_xvfb("panda3d_task.py") == [
        "opening at 0 degrees",
        "open at 80 degrees",
        "shutting at 80 degrees",
        "shut at 0 degrees",
    ]


def test_asyncio_server_applies_each_threads_input_in_order():
    result = run_command(sys.executable, "-W", "error", ENGINES_DIRECTORY / "asyncio_server.py")
    assert sorted(result.stdout.splitlines()) == ["Ada left at 7", "Bo left at -2"]
    assert result.stderr == ""


def test_entity_subclass_can_inherit_from_panda3d_node_path():
    core = pytest.importorskip("panda3d.core")

    class Door(Entity, core.NodePath):
        pass

    class Slide(State):
        def update(self, door, dt):
            door.set_x(door.get_x() + dt)

    world, scene = World(), core.NodePath("scene")
    world.add(Door(Slide, top_node_name="door")).reparent_to(scene)
    world.update(0.5)
    assert scene.find("door").get_x() == 0.5
