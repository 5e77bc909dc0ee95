"""A hook patched on a class takes effect by the next frame, or by the next call outside a frame."""

from unittest import mock

import pytest
from hook_log import HookLog

from fsmcore import State, StateMachine, World


def start_in_world(state, **options):
    world = World(fixed_dt=1)
    return world.add(StateMachine(None, state, **options)), lambda: world.update(1)


def start_standalone(state, **options):
    fsm = StateMachine(None, state, **options)
    fsm.start()
    return fsm, lambda: (fsm.fixed_update(1), fsm.update(1))


for_each_mode = pytest.mark.parametrize("start_machine", [start_in_world, start_standalone])
for_each_update_hook = pytest.mark.parametrize("hook", ["update", "fixed_update"])


@for_each_mode
@for_each_update_hook
def test_patched_hook_runs_until_restored(start_machine, hook):
    log = HookLog()
    A = log.make_state("A", hook)
    fsm, run_frame = start_machine(A)
    run_frame()
    with mock.patch.object(A, hook) as patched:
        run_frame()
    run_frame()
    patched.assert_called_once_with(fsm, 1.0)
    assert log == [f"A.{hook}"] * 2


@for_each_mode
@for_each_update_hook
@pytest.mark.parametrize("patched_class", ["own", "base", "mixin"])
def test_idle_machine_is_scheduled_when_state_gains_hook(start_machine, hook, patched_class):
    classes = {"mixin": type("Mixin", (), {}), "base": type("Base", (State,), {})}
    classes["own"] = type("Own", (classes["mixin"], classes["base"]), {})
    fsm, run_frame = start_machine(classes["own"])
    run_frame()
    run_frame()
    with mock.patch.object(classes[patched_class], hook, create=True) as patched:
        run_frame()
        run_frame()
    run_frame()
    assert patched.call_args_list == [mock.call(fsm, 1.0)] * 2


@for_each_mode
def test_idle_machine_is_scheduled_when_global_state_gains_hook(start_machine):
    log = HookLog()
    G = log.make_state("G", "")
    _, run_frame = start_machine(log.make_state("A", ""), global_state=G)
    run_frame()
    G.update = lambda self, owner, dt: log.append("patched")
    run_frame()
    assert log == ["patched"]


@for_each_mode
def test_deleted_hook_runs_after_redefinition(start_machine):
    log = HookLog()
    A = log.make_state("A", "update")
    update = A.update
    _, run_frame = start_machine(A)
    del A.update
    run_frame()
    assert log == []
    A.update = update
    run_frame()
    assert log == ["A.update"]


@for_each_mode
def test_patched_enter_exit_and_on_message_apply_at_next_call(start_machine):
    log = HookLog()
    A = log.make_state("A", "enter exit on_message")
    fsm, _ = start_machine(A)
    A.on_message = lambda self, owner, msg: log.append("new on_message")
    fsm.send("x")
    A.exit = lambda self, owner: log.append("new exit")
    A.enter = lambda self, owner: log.append("new enter")
    fsm.change_state(A)
    assert log == ["A.enter", "new on_message", "new exit", "new enter"]


def test_autospec_mock_receives_state_instance():
    A = HookLog().make_state("A")
    with mock.patch.object(A, "enter", autospec=True) as enter:
        fsm, _ = start_standalone(A)
    enter.assert_called_once_with(fsm.current, fsm)


def test_function_set_on_instance_is_not_called_as_hook():
    log = HookLog()
    state = log.make_state("A")()
    state.enter = lambda owner: log.append("instance")
    start_standalone(state)
    assert log == ["A.enter"]


def test_patch_applies_in_every_world():
    log = HookLog()
    A = log.make_state("A", "")
    frame_runners = [start_in_world(A)[1] for _ in range(2)]
    for run_frame in frame_runners:
        run_frame()
    A.update = lambda self, owner, dt: log.append("patched")
    for run_frame in frame_runners:
        run_frame()
    assert log == ["patched"] * 2


def test_hook_can_replace_itself_while_running():
    log = HookLog()

    def replace_hook(owner, dt):
        A.update = lambda self, owner, dt: log.append("second")
        owner.send("refresh")

    A = log.make_state("A", "", update=replace_hook)
    _, run_frame = start_in_world(A)
    run_frame()
    run_frame()
    assert log == ["A.update", "second"]


def test_machine_is_rescheduled_after_hook_is_temporarily_removed():
    log = HookLog()
    A = log.make_state("A", "update")
    world = World()
    first = world.add(StateMachine(None, A))
    with mock.patch.object(A, "update", None):
        first.send("refresh")
        world.add(StateMachine(None, A))
    world.update(0.1)
    assert log == ["A.update"] * 2


@for_each_mode
def test_patches_apply_after_thousands_of_class_modifications(start_machine):
    called_versions = []
    A = HookLog().make_state("A", "")
    _, run_frame = start_machine(A)
    for number in range(3000):
        A.update = lambda self, owner, dt, number=number: called_versions.append(number)
        run_frame()
    assert called_versions == list(range(3000))
