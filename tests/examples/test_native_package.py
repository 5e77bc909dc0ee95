"""An application's Cython package builds against the installed fsmcore, and its states act as usual."""

import copy
import importlib
import json
import pickle
import shutil
import subprocess
import sys
from unittest import mock

import pytest
from hook_log import HookLog
from project_paths import EXAMPLES_DIRECTORY

from fsmcore import Entity, Graph, NativeState, State, World, services

pytestmark = pytest.mark.slow

EXAMPLE_DIRECTORY = EXAMPLES_DIRECTORY / "native"
DT = 1 / 64


@pytest.fixture(scope="module")
def project_directory(tmp_path_factory):
    pytest.importorskip("Cython")
    directory = shutil.copytree(EXAMPLE_DIRECTORY, tmp_path_factory.mktemp("native") / "game")
    command = [sys.executable, "setup.py", "build_ext", "--inplace", "--force"]
    build = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    assert build.returncode == 0, build.stdout + build.stderr
    return directory


@pytest.fixture(scope="module")
def farm(project_directory):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(project_directory)
        return importlib.import_module("farm")


@pytest.fixture
def world():
    return World(fixed_dt=DT)


def run_frames(world, frame_count, dt=DT):
    for _ in range(frame_count):
        world.update(dt)


def test_native_example_runs(project_directory):
    result = subprocess.run(
        [sys.executable, "-m", "farm"], cwd=project_directory, capture_output=True, text=True
    )
    # The crops spend part of the first second falling, which leaves 9 full seconds of growth.
    harvests = 3334 * (9 // 2) + 3333 * (9 // 3) + 3333 * (9 // 4)
    assert result.stdout == f"{harvests:,} harvests from 10,000 crops in 10 s\n", result.stderr


def test_c_update_runs_each_frame_and_can_change_state(farm, world):
    crop, log = world.add(farm.Crop(farm.Growing, season=0.5)), []
    world.observe(lambda fsm, source, target: log.append((world.frame, source.name, target.name)))
    run_frames(world, 40)
    assert (crop.harvests, crop.age) == (1, 8 * DT)
    assert log == [(32, "Growing", "Ripe"), (32, "Ripe", "Growing")]
    assert crop.fsm.current is services.get(farm.Growing)
    assert isinstance(crop.fsm.current, State)
    assert world.count(NativeState) == 1


def test_c_fixed_update_runs_each_physics_step(farm, world):
    crop = world.add(farm.Crop(farm.Falling, season=1, height=1))
    world.update(DT / 2)
    assert crop.speed == 0
    world.update(DT * 2.5)
    assert crop.speed == pytest.approx(9.8 * 3 * DT)
    run_frames(world, 30)
    assert (crop.height, crop.fsm.current.name) == (0, "Growing")


def test_standalone_machine_calls_c_update_and_fixed_update(farm):
    crop = farm.Crop(farm.Falling, season=1, height=1)
    crop.fsm.start()
    crop.fsm.fixed_update(1)
    crop.fsm.update(0.25)
    assert crop.age == 0.25


def test_native_state_runs_in_graph_and_pauses_under_pushed_state(farm, world):
    log = HookLog()
    field = log.make_state("Field", "", update=lambda crop, dt: log.append(crop.age))
    graph = Graph("crop", [field, "winter"])
    graph.nest(field, [farm.Growing, farm.Ripe])
    graph.allow(farm.Growing, farm.Ripe, "winter")
    graph.allow("Ripe", "Growing")
    crop = world.add(farm.Crop(season=3 * DT, graph=graph))
    run_frames(world, 2)
    crop.fsm.push_state("winter")
    run_frames(world, 10)
    crop.fsm.pop_state()
    run_frames(world, 2)
    assert log[1::2] == [0, DT, 2 * DT, 0]
    assert crop.harvests == 1


def test_native_state_runs_as_global_state(farm, world):
    crop = world.add(farm.Crop(season=10))
    crop.fsm.global_state = farm.Growing
    run_frames(world, 3)
    assert crop.age == 3 * DT


@pytest.mark.parametrize(("state", "hook"), [("Growing", "update"), ("Falling", "fixed_update")])
def test_c_exception_names_hook_and_other_entities_still_update(farm, world, state, hook):
    class Careless(getattr(farm, state)):
        def enter(self, owner):
            pass

    world.add(Entity(Careless))
    crop = world.add(farm.Crop(farm.Growing, season=1))
    with pytest.raises(TypeError, match="Crop") as caught:
        world.update(DT)
    assert f"Careless.{hook}" in caught.value.__notes__[0]
    assert crop.age == DT


def test_entity_can_be_removed_during_its_c_update(farm, world):
    for _ in range(3):
        world.add(farm.Crop(farm.Growing(), season=DT))
    world.observe(lambda fsm, source, target: world.remove(fsm))
    world.update(DT)
    assert len(world) == 0


def test_python_subclass_adds_hooks_and_interval(farm, world):
    class Watered(farm.Growing):
        interval = 0.25

        def on_message(self, crop, msg):
            crop.age += msg.data

    crop = world.add(farm.Crop(Watered, season=10))
    run_frames(world, 20)
    world.send(crop, "rain", 2)
    assert (crop.age, crop.fsm.current.name) == (2.25, "Watered")


def test_python_subclass_overrides_update_and_calls_c_through_super(farm, world):
    class Forced(farm.Growing):
        def update(self, crop, dt):
            super().update(crop, 2 * dt)

    crop = world.add(farm.Crop(Forced, season=10))
    run_frames(world, 3)
    assert crop.age == 6 * DT


def test_python_subclass_is_validated_and_patchable(farm, world):
    with pytest.raises(TypeError, match="on_exit"):
        type("Typo", (farm.Growing,), {"on_exit": lambda self, crop: None})
    state_class = type("Plain", (farm.Growing,), {})
    crop = world.add(farm.Crop(state_class, season=10))
    with mock.patch.object(state_class, "update") as update:
        world.update(DT)
    update.assert_called_once_with(crop, DT)
    world.update(DT)
    assert crop.age == DT


def test_native_state_is_subscriptable_at_run_time(farm, world):
    class Fallow(NativeState[farm.Crop]):
        pass

    assert world.add(farm.Crop(Fallow, season=1)).fsm.current.name == "Fallow"


def round_trip_json(world, farm):
    crops = {crop.fsm.id: farm.Crop(season=crop.season, height=crop.height) for crop in world}
    for id, crop in crops.items():
        crop.age, crop.speed, crop.harvests = world[id].age, world[id].speed, world[id].harvests
    loaded = World(fixed_dt=DT)
    loaded.restore(json.loads(json.dumps(world.snapshot())), crops)
    return loaded


@pytest.mark.parametrize(
    "round_trip",
    [
        round_trip_json,
        lambda world, _: pickle.loads(pickle.dumps(world)),
        lambda world, _: copy.deepcopy(world),
    ],
    ids=["json", "pickle", "deepcopy"],
)
def test_restored_world_with_native_states_resumes_exactly(farm, world, round_trip):
    def run_and_capture(world):
        run_frames(world, 100)
        return [(crop.fsm.current, crop.age, crop.height, crop.harvests) for crop in world]

    for height in (0, 1, 5, 100):
        world.add(farm.Crop(farm.Falling, season=0.3, height=height))
    run_frames(world, 40)
    loaded = round_trip(world, farm)
    assert run_and_capture(loaded) == run_and_capture(world)
    assert all(loaded[id] is not world[id] for id in range(4))
