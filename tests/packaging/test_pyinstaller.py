import os
import re
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from subprocesses import requires_libpython, run_command

import fsmcore

pytestmark = pytest.mark.slow

PACKAGE_DIRECTORY = Path(fsmcore.__file__).parent
CORE_DIRECTORY = Path(find_spec("_fsmcore").origin).parent

GAME_PROGRAM = """
import pickle, sys
from fsmcore import Entity, Graph, State, World, sleep

class Fuse(State):
    async def run(self, bomb):
        await sleep(1)

graph = Graph("bomb", ["idle", Fuse, "gone"])
graph.on("idle", "light", Fuse)
graph.done(Fuse, "gone")

world = World()
bomb = world.add(Entity(graph=graph))
world.send(bomb, "light", delay=0.5)
world = pickle.loads(pickle.dumps(world))
world.observe(lambda fsm, source, target: print(f"{world.time:g}s {target.name}"))
for _ in range(4):
    world.update(0.5)
print("frozen:", sys.frozen)
"""


SWARM_PROGRAM = """
import fsmcore

class Ant(fsmcore.Entity):
    x: float = 0.0

class Walk(fsmcore.State):
    def update(self, ant, dt):
        ant.x += dt

def main():
    world = fsmcore.World()
    ants = fsmcore.Swarm(world, Ant, fsmcore.Graph("ant", [Walk]), capacity=2, threads=2)
    ants.spawn(2, x=[1, 2])
    world.update(0.5)
    print(ants["x"])

main()
"""

requires_pyinstaller = pytest.mark.skipif(not find_spec("PyInstaller"), reason="needs PyInstaller")


def freeze_and_run(source, directory):
    (directory / "game.py").write_text(source)
    # PyInstaller cannot follow an editable install. Other installs have these directories on the path.
    path = os.pathsep.join([str(PACKAGE_DIRECTORY.parent), str(CORE_DIRECTORY.parent)])
    run_command(sys.executable, "-m", "PyInstaller", "game.py", cwd=directory, PYTHONPATH=path)
    return run_command(directory / "dist" / "game" / "game", cwd=directory).stdout.splitlines()


@requires_libpython
@requires_pyinstaller
def test_pyinstaller_freezes_game_without_flags(tmp_path):
    assert freeze_and_run(GAME_PROGRAM, tmp_path) == ["0.5s Fuse", "1.5s gone", "frozen: True"]
    assert [path for name in ("numpy", "numba", "llvmlite") for path in (tmp_path / "dist").rglob(name)] == []


@requires_libpython
@requires_pyinstaller
@pytest.mark.skipif(not find_spec("numba"), reason="needs Numba")
def test_pyinstaller_freezes_swarm_without_hook_source(tmp_path):
    assert freeze_and_run(SWARM_PROGRAM, tmp_path) == ["[1.5 2.5]"]


@pytest.mark.skipif(not any(CORE_DIRECTORY.glob("*.pyx")), reason="needs the source of the core")
def test_pyinstaller_hook_lists_every_module_imported_by_extensions():
    source = "\n".join(path.read_text(encoding="utf-8") for path in CORE_DIRECTORY.glob("*.pyx"))
    imports = re.findall(r"^ *(?:from ([\w.]+) import |import ([\w.]+)(?: as \w+)?$)", source, re.MULTILINE)
    # NumPy has its own PyInstaller hook.
    imported = {"".join(groups) for groups in imports} - {"_fsmcore", "numpy"}
    hidden_imports = runpy.run_path(PACKAGE_DIRECTORY / "_pyinstaller" / "hook-_fsmcore.py")["hiddenimports"]
    assert "_fsmcore.errors" in imported
    assert imported - set(hidden_imports) == set(), "add these to fsmcore/_pyinstaller/hook-_fsmcore.py"
