"""`push_state` and `pop_state`."""

import pytest
from hook_log import HookLog
from machine_modes import get_state_names, make_driver_fixture

from fsmcore import ANY, Graph, History, StateMachine, TransitionError, UnknownStateError, World, sleep

driver = make_driver_fixture()
LIFECYCLE_HOOKS = "enter exit pause resume"


@pytest.fixture
def log():
    return HookLog()


@pytest.fixture
def states(log):
    return [log.make_state(name, LIFECYCLE_HOOKS) for name in "ABC"]


def make_receiver_state(log, name, **overrides):
    """Return a state class that handles every message and logs its kind."""
    state = log.make_state(name, "", **overrides)
    state.on_message = lambda self, fsm, msg: log.append(f"{name} got {msg.kind}") or True
    return state


def test_push_pauses_and_pop_resumes(driver, log, states):
    fsm = driver.create_machine(*states)
    fsm.push_state("B")
    fsm.push_state("C")
    assert (get_state_names(fsm.stack), fsm.current.name) == (["A", "B"], "C")
    assert not fsm.is_in("A")
    assert log.drain() == ["A.enter", "A.pause", "B.enter", "B.pause", "C.enter"]
    assert [fsm.pop_state() for _ in range(3)] == [True, True, False]
    assert log == ["C.exit", "B.resume", "B.exit", "A.resume"]
    assert (fsm.stack, fsm.current.name, fsm.previous) == ([], "A", None)


def test_change_state_replaces_only_top_level(driver, log, states):
    fsm = driver.create_machine(*states)
    fsm.push_state("B")
    log.clear()
    fsm.change_state("C")
    assert get_state_names(fsm.stack) == ["A"]
    fsm.pop_state()
    assert log == ["B.exit", "C.enter", "C.exit", "A.resume"]


def test_clear_stack_exits_top_down_without_resuming(driver, log, states):
    fsm = driver.create_machine(*states)
    fsm.push_state("B")
    fsm.push_state("C")
    log.clear()
    fsm.change_state("B", clear_stack=True)
    assert log == ["C.exit", "B.exit", "A.exit", "B.enter"]
    assert (fsm.stack, fsm.pop_state()) == ([], False)


def test_stop_exits_every_level_before_global_state(driver, log, states):
    fsm = driver.create_machine(*states, global_state=log.make_state("G", LIFECYCLE_HOOKS))
    fsm.push_state("B")
    fsm.stop()
    fsm.push_state("C")
    assert log == ["G.enter", "A.enter", "A.pause", "B.enter", "B.exit", "A.exit", "G.exit"]
    assert (fsm.stack, fsm.pop_state(), fsm.running) == ([], False, False)


def test_push_suspends_updates_and_messages_except_for_global_state(driver, log):
    hooks = "update fixed_update on_message"
    fsm = driver.create_machine(
        log.make_state("A", hooks), log.make_state("B", ""), global_state=log.make_state("G", hooks)
    )
    fsm.push_state("B")

    def trigger_all_hooks():
        driver.update()
        driver.fixed_update()
        fsm.send("hello")
        return log.drain()

    assert trigger_all_hooks() == ["G.update", "G.fixed_update", "G.on_message"]
    fsm.pop_state()
    assert trigger_all_hooks() == [f"{name}.{hook}" for hook in hooks.split() for name in "AG"]


def test_resumed_state_receives_updates_again(driver, log):
    fsm = driver.create_machine(log.make_state("A", "update fixed_update"), log.make_state("B", ""))
    fsm.push_state("B")
    driver.update(frames=3)
    driver.fixed_update()
    fsm.pop_state()
    driver.update()
    driver.fixed_update()
    assert log == ["A.update", "A.fixed_update"]


@pytest.mark.parametrize("repeat", [False, True])
def test_paused_timer_resumes_with_remaining_time(driver, log, repeat):
    fsm = driver.create_machine(make_receiver_state(log, "A"), make_receiver_state(log, "B"))
    timer = fsm.set_timer("bell", 3, repeat=repeat)
    driver.update()
    fsm.push_state("B")
    driver.update(frames=10)
    assert timer.pending
    fsm.pop_state()
    driver.update()
    assert log == []
    driver.update()
    assert log.drain() == ["A got bell"]
    driver.update(frames=6)
    assert log == ["A got bell"] * 2 * repeat


def test_repeating_timer_is_paused_when_its_handler_pushes(driver, log):
    fsm = driver.create_machine(
        log.make_state("A", "", on_message=lambda fsm, msg: fsm.push_state("B")),
        make_receiver_state(log, "B"),
    )
    fsm.set_timer("bell", 2, repeat=True)
    driver.update(frames=12)
    assert log.drain() == ["A.on_message"]
    fsm.pop_state()
    driver.update()
    assert log == []
    driver.update()
    assert log == ["A.on_message"]


def test_timer_due_in_frame_of_push_fires_after_pop(driver, log):
    def on_message(fsm, msg):
        log.append(msg.kind)
        if msg.kind == "first":
            fsm.push_state("B")

    fsm = driver.create_machine(log.make_state("A", "", on_message=on_message), make_receiver_state(log, "B"))
    fsm.set_timer("first", 1)
    fsm.set_timer("second", 1)
    driver.update(frames=3)
    assert log.drain() == ["A.on_message", "first"]
    fsm.pop_state()
    driver.update(0)
    assert log == ["A.on_message", "second"]


def test_simultaneous_paused_timers_keep_creation_order(driver, log):
    fsm = driver.create_machine(make_receiver_state(log, "A"), make_receiver_state(log, "B"))
    fsm.set_timer("first", 2)
    driver.update()
    fsm.set_timer("second", 1)
    fsm.set_timer("third", 1)
    fsm.push_state("B")
    driver.update(frames=3)
    fsm.pop_state()
    driver.update()
    assert log == ["A got first", "A got second", "A got third"]


def test_paused_timer_can_be_cancelled(driver, log):
    fsm = driver.create_machine(make_receiver_state(log, "A"), make_receiver_state(log, "B"))
    timer = fsm.set_timer("bell", 1)
    fsm.push_state("B")
    assert timer.cancel()
    fsm.pop_state()
    driver.update(frames=3)
    assert log == []


def test_exiting_stack_level_cancels_its_timers(driver, log):
    fsm = driver.create_machine(make_receiver_state(log, "A"), make_receiver_state(log, "B"))
    lower_timer = fsm.set_timer("under", 1)
    fsm.push_state("B")
    upper_timer = fsm.set_timer("over", 1)
    fsm.pop_state()
    assert (lower_timer.pending, upper_timer.pending) == (True, False)
    fsm.push_state("B")
    fsm.change_state("A", clear_stack=True)
    driver.update(frames=3)
    assert (lower_timer.pending, log) == (False, [])


def test_timer_set_after_push_is_owned_by_pushed_state(driver, log):
    def update(fsm, dt):
        fsm.push_state("B")
        fsm.set_timer("bell", 1)

    driver.create_machine(make_receiver_state(log, "A", update=update), make_receiver_state(log, "B"))
    driver.update(frames=5)
    assert log == ["A.update", "B got bell"]


def test_timer_set_in_pause_hook_is_paused(driver, log):
    fsm = driver.create_machine(
        make_receiver_state(log, "A", pause=lambda fsm: fsm.set_timer("bell", 1)),
        make_receiver_state(log, "B"),
    )
    fsm.push_state("B")
    driver.update(frames=5)
    assert log.drain() == ["A.pause"]
    fsm.pop_state()
    driver.update()
    assert log[0] == "A got bell"


def test_timer_can_be_assigned_to_paused_state(driver, log):
    fsm = driver.create_machine(make_receiver_state(log, "A"), make_receiver_state(log, "B"))
    fsm.push_state("B")
    driver.update(frames=5)
    fsm.set_timer("bell", 2, state="A")
    driver.update(frames=5)
    fsm.pop_state()
    driver.update()
    assert log == []
    driver.update()
    assert log == ["A got bell"]


def test_global_state_timers_continue_after_push(driver, log):
    global_state = make_receiver_state(log, "G", enter=lambda fsm: fsm.set_timer("bell", 2))
    fsm = driver.create_machine(log.make_state("A", ""), log.make_state("B", ""), global_state=global_state)
    fsm.push_state("B")
    driver.update(frames=2)
    assert log == ["G.enter", "G got bell"]


def test_interval_excludes_paused_time(driver, log):
    dts = []
    interval_state = log.make_state("A", "", interval=4.0, update=lambda fsm, dt: dts.append(dt))
    fsm = driver.create_machine(interval_state, log.make_state("B", ""))
    driver.update(frames=5)
    fsm.push_state("B")
    driver.update(frames=50)
    fsm.pop_state()
    driver.update(frames=7)
    assert dts == [4.0, 4.0, 4.0]


def test_state_can_be_pushed_over_itself(driver, log):
    fsm = driver.create_machine(
        make_receiver_state(log, "A", enter=lambda fsm: fsm.set_timer(len(get_state_names(fsm.stack)), 2))
    )
    driver.update()
    fsm.push_state("A")
    driver.update(frames=2)
    fsm.pop_state()
    driver.update()
    assert log == ["A.enter", "A.enter", "A got 1", "A got 0"]


def test_push_and_pop_during_transition_are_deferred(driver, log):
    def enter(fsm):
        fsm.push_state("B")
        log.append(fsm.pop_state())

    driver.create_machine(
        log.make_state("A", LIFECYCLE_HOOKS, enter=enter), log.make_state("B", LIFECYCLE_HOOKS)
    )
    assert log == ["A.enter", True, "A.pause", "B.enter", "B.exit", "A.resume"]


def test_deferred_pop_returns_false_if_stack_will_be_empty(log):
    fsm = StateMachine(None, log.make_state("A", ""))
    fsm.start()
    fsm.push_state(log.make_state("B", "", enter=lambda fsm: log.extend(fsm.pop_state() for _ in range(2))))
    assert log == ["B.enter", True, False]


@pytest.mark.parametrize("hook", ["A.pause", "B.enter", "B.exit", "A.resume"])
def test_hook_exception_does_not_abort_push_or_pop(driver, log, hook):
    def make_state(name):
        failing = {hook[2:]: lambda fsm: 1 / 0} if hook[0] == name else {}
        return log.make_state(name, LIFECYCLE_HOOKS, **failing)

    fsm = driver.create_machine(make_state("A"), make_state("B"))
    error_notes = []
    for call in (lambda: fsm.push_state("B"), fsm.pop_state):
        try:
            call()
        except ZeroDivisionError as error:
            error_notes += error.__notes__
    assert len(error_notes) == 1
    assert hook in error_notes[0]
    assert log == ["A.enter", "A.pause", "B.enter", "B.exit", "A.resume"]


def test_push_of_unknown_state_pauses_nothing(driver, log, states):
    fsm = driver.create_machine(*states)
    with pytest.raises(UnknownStateError):
        fsm.push_state("Nowhere")
    assert (log, fsm.stack) == (["A.enter"], [])


def test_stack_depth_is_limited_to_1024(driver, log, states):
    fsm = driver.create_machine(*states)
    for _ in range(1024):
        fsm.push_state("B")
    log.clear()
    with pytest.raises(TransitionError, match="1,024"):
        fsm.push_state("C")
    assert log == []
    fsm.stop()
    assert log == ["B.exit"] * 1024 + ["A.exit"]


def test_observers_are_notified_of_push_and_pop(driver, states):
    transitions = []
    fsm = driver.create_machine(*states)
    fsm.observe(lambda fsm, source, target: transitions.append((source.name, target.name)))
    fsm.push_state("B")
    fsm.pop_state()
    assert transitions == [("A", "B"), ("B", "A")]


def test_push_starts_unstarted_machine(log, states):
    fsm = StateMachine()
    fsm.push_state(states[0])
    assert (log, fsm.stack, fsm.running) == (["A.enter"], [], True)


# Tests of the state stack in machines that have a graph.


def start_machine(graph):
    fsm = StateMachine(graph=graph)
    fsm.start()
    return fsm


def test_strict_graph_requires_edge_for_push_but_not_pop(log, states):
    a, b, c = states
    graph = Graph("strict", states)
    graph.allow(a, b)
    fsm = start_machine(graph)
    fsm.push_state(b)
    with pytest.raises(TransitionError):
        fsm.push_state(c)
    assert not fsm.can_change(b)  # The edges of paused states are ignored.
    assert fsm.pop_state()
    assert log == ["A.enter", "A.pause", "B.enter", "B.exit", "A.resume"]


@pytest.mark.parametrize("nested", [False, True])
def test_edges_of_paused_state_are_suspended(log, states, nested):
    a, b, c = states
    condition_flag = []
    graph = Graph("edges", states, strict=False)
    if nested:
        graph.nest(a, ["child"])
    graph.on(a, "go", c)
    graph.when(a, lambda fsm: condition_flag, c)
    graph.after(a, 2, c)
    fsm = start_machine(graph)
    fsm.update(1)
    fsm.push_state(b)
    condition_flag.append(True)
    assert not fsm.send("go").handled
    fsm.update(10)
    condition_flag.clear()
    fsm.pop_state()
    fsm.update(0.5)
    assert fsm.is_in(a)
    fsm.update(0.5)
    assert fsm.is_in(c)


@pytest.mark.parametrize("nested", [False, True])
def test_any_edge_exits_every_level(log, states, nested):
    a, b, c = states
    graph = Graph("any", states, strict=False)
    if nested:
        graph.nest(a, ["child"])
    graph.on(ANY, "die", c)
    fsm = start_machine(graph)
    fsm.push_state(b)
    log.clear()
    fsm.send("die")
    assert (log, fsm.stack) == (["B.exit", "A.exit", "C.enter"], [])


def test_children_pause_before_parents_and_resume_after_them(log):
    body, legs, arms, menu, page = [
        log.make_state(name, LIFECYCLE_HOOKS) for name in ("Body", "Legs", "Arms", "Menu", "Page")
    ]
    graph = Graph("hero", [body, menu], strict=False)
    graph.nest(body, [legs, arms], parallel=True)
    graph.nest(menu, [page])
    fsm = start_machine(graph)
    log.clear()
    fsm.push_state(menu)
    assert log.drain() == ["Arms.pause", "Legs.pause", "Body.pause", "Menu.enter", "Page.enter"]
    assert (get_state_names(fsm.stack), get_state_names(fsm.active)) == (
        ["Body", "Legs", "Arms"],
        ["Menu", "Page"],
    )
    fsm.pop_state()
    assert log == ["Page.exit", "Menu.exit", "Body.resume", "Legs.resume", "Arms.resume"]


def test_push_to_history_restores_last_active_child():
    graph = Graph("menus", ["play", "menu"], strict=False)
    graph.nest("menu", ["video", "audio"])
    graph.allow("play", History("menu"))
    fsm = start_machine(graph)
    fsm.push_state("menu")
    fsm.change_state("audio")
    fsm.pop_state()
    fsm.push_state(History("menu"))
    assert get_state_names(fsm.active) == ["menu", "audio"]


def test_done_edge_fires_on_resume_if_run_pushed_and_returned(log):
    async def run(self, fsm):
        fsm.push_state("menu")

    a = log.make_state("A", LIFECYCLE_HOOKS, run=run)
    graph = Graph("done", [a, "menu", "end"], strict=False)
    graph.done(a, "end")
    fsm = start_machine(graph)
    assert fsm.is_in("menu")
    fsm.pop_state()
    assert (log, fsm.current.name) == (["A.enter", "A.pause", "A.resume", "A.exit"], "end")


# Tests of the state stack in machines that belong to a world.


def test_delayed_message_is_not_paused_and_goes_to_top_state(log):
    world = World()
    fsm = world.add(StateMachine(None, make_receiver_state(log, "A")))
    world.send(fsm, "delayed", delay=1)
    fsm.push_state(make_receiver_state(log, "B"))
    world.update(1)
    assert log == ["B got delayed"]


def test_removal_exits_every_level_and_cancels_paused_timers(log, states):
    world = World()
    fsm = world.add(StateMachine(None, states[0]))
    fsm.set_timer("bell", 1)
    fsm.push_state(states[1])
    assert (world.pending, world.count(states[0]), world.count(states[1])) == (1, 0, 1)
    log.clear()
    world.remove(fsm)
    assert (log, world.pending) == (["B.exit", "A.exit"], 0)


def test_world_add_preserves_stack_timers_and_coroutines(log):
    async def run(self, fsm):
        await sleep(4)
        log.append("A woke")

    fsm = StateMachine(None, make_receiver_state(log, "A", run=run))
    fsm.start()
    fsm.set_timer("under", 3)
    fsm.update(1)
    fsm.push_state(make_receiver_state(log, "B"))
    fsm.set_timer("over", 3)
    fsm.update(1)
    world = World()
    world.update(500)
    world.add(fsm)
    frames = []
    for frame in range(6):
        if frame == 3:
            fsm.pop_state()
        world.update(1)
        frames.append(log.drain())
    assert frames == [[], ["B got over"], [], [], ["A got under"], ["A woke"]]


def test_pop_restores_previous_from_before_push(driver, states):
    fsm = driver.create_machine(*states)
    fsm.change_state("B")
    fsm.push_state("C")
    fsm.change_state("B")
    fsm.push_state("A")
    fsm.change_state("B")
    fsm.pop_state()
    assert fsm.previous.name == "C"
    fsm.pop_state()
    assert fsm.revert() and fsm.current.name == "A"


def test_timer_set_by_on_message_after_push_goes_to_pushed_state(driver, log):
    def on_parried(fsm, msg):
        fsm.push_state("Dazed")
        fsm.set_timer("over", 0.5)

    fsm = driver.create_machine(
        log.make_state("Swing", "", on_message=on_parried), make_receiver_state(log, "Dazed")
    )
    fsm.send("parried")
    driver.update()
    assert log == ["Swing.on_message", "Dazed got over"]


@pytest.mark.parametrize("pause_duration", [0, 0.25])
def test_pause_does_not_reset_batch_interval(log, pause_duration):
    world, calls = World(), []
    slow = log.make_state("Slow", interval=1, update_batch=lambda batch, dt: calls.append(dt))
    fsm = world.add(StateMachine(None, slow))
    for _ in range(8):
        world.update(0.5)
        fsm.push_state(log.make_state("Flinch"))
        world.update(pause_duration)
        fsm.pop_state()
    assert calls == [1] * 4
