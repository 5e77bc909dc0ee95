"""A chained wait starts at the due time of the previous wait, so results do not depend on frame rate."""

import pytest
from hook_log import HookLog
from hypothesis import example, given, settings
from hypothesis import strategies as st
from machine_modes import make_driver_fixture
from message_recorder import MessageRecorder

from fsmcore import Entity, Graph, State, StateMachine, World, next_frame, receive, sleep, until

driver = make_driver_fixture()


@pytest.mark.parametrize("frames", [1, 7, 1800, 3600, 8640])
def test_attack_loop_repeats_200_times_per_minute_at_any_frame_rate(frames):
    strike_times, graph = [], Graph("attack", ["raise", "swing", "rest"])
    graph.after("raise", 0.13, "swing", action=lambda fsm, msg: strike_times.append(world.time))
    graph.after("swing", 0.04, "rest")
    graph.after("rest", 0.13, "raise")
    world = World()
    world.add(StateMachine(graph=graph))
    for _ in range(frames):
        world.update(60 / frames)
    assert strike_times == pytest.approx([0.13 + 0.3 * n for n in range(200)], abs=1e-6)


def test_timers_and_sleeps_chain_within_frame_and_update_gets_full_dt(driver):
    log, observations = HookLog(), []

    async def run(self, fsm):
        await sleep(0.25)
        observations.append(fsm.time_in())
        await receive("never", timeout=0.125)
        observations.append(fsm.time_in())

    last = log.make_state("B", run=run, update=lambda fsm, dt: observations.append((fsm.time_in(), dt)))
    first = log.make_state(
        "A", enter=lambda fsm: fsm.set_timer("go", 0.25), on_message=lambda fsm, msg: fsm.change_state(last)
    )
    driver.create_machine(first, last)
    driver.update(1.0)
    assert log == ["A.enter", "A.on_message", "A.exit", "B.enter", "B.update"]
    assert observations == [0.25, 0.375, (0.75, 1.0)]


def test_message_sent_by_due_message_is_delivered_in_time_order():
    def send_follow_ups(msg):
        observations.append((msg.kind, world.time))
        if msg.kind == "first":
            world.send(recorder, "second", delay=0.25)
            world.send(recorder, "next frame", delay=1)

    world, observations = World(), []
    recorder = world.add(MessageRecorder(send_follow_ups))
    world.send(recorder, "third", delay=0.75)
    world.send(recorder, "first", delay=0.25)
    world.update(1)
    assert (observations, world.time, world.next_due) == (
        [("first", 0.25), ("second", 0.5), ("third", 0.75)],
        1,
        1.25,
    )


@pytest.mark.parametrize("seconds", [0, 1e-9, 0.00099])
def test_submillisecond_sleep_ends_in_later_frame(seconds):
    async def sleep_repeatedly():
        while True:
            await sleep(seconds)
            wake_frames.append(world.frame)

    world, wake_frames = World(), []
    world.start(sleep_repeatedly())
    for _ in range(3):
        world.update(1)
    assert wake_frames == [1, 2, 3]


def test_long_message_chain_continues_next_frame_with_original_due_times():
    def resend_tick(msg):
        observations.append((msg.time, world.time))
        if len(observations) < 1500:
            world.send(recorder, "tick", delay=0.002)

    world, observations = World(), []
    recorder = world.add(MessageRecorder(resend_tick))
    world.send(recorder, "tick", delay=0.002)
    world.update(5)
    assert (len(observations), world.next_due) == (1000, 5)
    world.update(1)
    assert [due for due, _ in observations] == pytest.approx([0.002 * n for n in range(1, 1501)])
    assert {now for _, now in observations[1000:]} == {5}


def test_world_time_never_exceeds_frame_end():
    world, observations = World(), []
    world.send(
        world.add(MessageRecorder(lambda msg: observations.append(world.time))), "early", delay=1 + 5e-7
    )
    world.update(1)
    assert observations == [1]


def test_polling_awaitables_resume_at_frame_end_after_timers():
    async def record_wake_time(name, wait):
        await wait
        observations.append((name, world.time))

    world, observations = World(), []
    for name, wait in [("frame", next_frame()), ("until", until(lambda: True)), ("sleep", sleep(0.5))]:
        world.start(record_wake_time(name, wait))
    world.update(1)
    assert observations == [("sleep", 0.5), ("frame", 1), ("until", 1)]


async def sleep_seconds(seconds):
    await sleep(seconds)


@pytest.mark.parametrize("advance", ["update", "run_until"])
@pytest.mark.parametrize(
    ("interruption", "expected_time"), [(None, 1), ("cancel", 0), ("freeze", 2), ("push", 3)]
)
def test_awaiting_task_resumes_at_earliest_possible_time(advance, interruption, expected_time):
    class Waiting(State):
        async def run(self, fsm):
            try:
                await task
            finally:
                observations.append(world.time)

    class Menu(State):
        async def run(self, fsm):
            await sleep(3)
            fsm.pop_state()

    world, observations = World(on_error=lambda fsm, error: None), []
    task = world.start(sleep_seconds(1))
    fsm = world.add(StateMachine(None, Waiting))
    if interruption == "cancel":
        task.cancel()
    elif interruption == "freeze":
        fsm.freeze(2)
    elif interruption == "push":
        fsm.push_state(Menu)
    getattr(world, advance)(10)
    assert (observations, world.pending) == ([expected_time], 0)


@pytest.mark.parametrize(("scale", "expected_step_count"), [(0.5, 16), (1, 16), (1.5, 32), (10, 160)])
def test_fixed_step_limit_grows_with_time_scale(scale, expected_step_count):
    log, world = HookLog(), World()
    world.add(Entity(log.make_state("Fall", "fixed_update")))
    world.time_scale = scale
    world.update(100)
    assert len(log) == expected_step_count


class Player(Entity):
    """An entity that runs a random action, drawn from its own random stream, whenever a wait ends."""

    def __init__(self, log, graph):
        super().__init__(graph=graph)
        self.log = log

    def choose_random(self, *choices):
        return choices[int(self.fsm.random() * len(choices))]

    def choose_delay(self):
        return self.choose_random(0.001, 0.05, 0.1, 0.1, 1 / 3, 0.7)

    def run_random_action(self, event):
        self.log.append(((self.id, event, self.fsm.path), (self.world.time, self.fsm.time_in())))
        other = self.world.get(self.choose_random(0, 1, 2)) or self
        self.choose_random(
            lambda: self.fsm.set_timer(self.choose_random("go", "tock"), self.choose_delay()),
            lambda: self.fsm.set_timer("repeat", 0.45, repeat=True),
            lambda: self.tell(other, self.choose_random("go", "message"), delay=self.choose_delay()),
            lambda: self.world.publish("news", delay=1.5),
            lambda: other.fsm.freeze(self.choose_delay()),
            lambda: setattr(other.fsm, "time_scale", self.choose_random(0, 0.3, 1, 1, 2)),
            lambda: self.fsm.pop_state() or self.fsm.push_state(Dazed),
            lambda: self.world.start(self.await_sleep_task()),
            *[lambda: None] * 4,
        )()

    async def await_sleep_task(self):
        await self.world.start(sleep_seconds(self.choose_delay()))
        self.log.append(((self.id, "task done"), (self.world.time,)))


class Acting(State):
    def on_message(self, player, msg):
        player.run_random_action(msg.kind)


class Dazed(Acting):
    async def run(self, player):
        await sleep(player.choose_delay())
        player.fsm.pop_state()


class Dreaming(Acting):
    async def run(self, player):
        while True:
            delay = player.choose_delay() + 0.1
            await (sleep(delay) if player.choose_random(True, False) else receive("message", timeout=0.2))
            player.run_random_action("woke")


def build_timed_graph(nested):
    states = [Acting, Dreaming, "rest"]
    graph = Graph("timed", ["alive"] if nested else states, strict=False)
    if nested:
        graph.nest("alive", states)
        graph.after("alive", 1.1, "alive", action=lambda player, msg: player.run_random_action("reborn"))
    graph.after(Acting, 0.21, Dreaming, action=lambda player, msg: player.run_random_action("after"))
    graph.after(Dreaming, Player.choose_delay, "rest", cooldown=0.6)
    graph.after("rest", 0.07, Acting)
    graph.on(Acting, "go", "rest", not_before=0.1)
    graph.hold("rest", until=0.15)
    graph.buffer("go", 0.2)
    return graph


GRAPHS = [build_timed_graph(False), build_timed_graph(True), build_timed_graph(True)]


def run_simulation(seed, advance):
    world, log = World(seed=seed), []
    for graph in GRAPHS:
        world.subscribe(world.add(Player(log, graph)), "news")
    advance(world)
    return [event for event, _ in log], [time for _, times in log for time in times], world.next_due


@pytest.mark.slow
@settings(max_examples=150)
@given(
    seed=st.integers(0, 10**6),
    split_points=st.lists(st.tuples(st.integers(0, 6000), st.booleans()), max_size=60),
)
@example(seed=47094, split_points=[])  # A timed hold opens at the instant of a publication.
@example(seed=192, split_points=[])  # An event is due 1 ns after the end of the simulation.
def test_simulation_is_independent_of_time_step_partition(seed, split_points):
    def advance_in_segments(world):
        for milliseconds, use_update in [*sorted(split_points), (6000, True)]:
            if use_update:
                world.update(max(milliseconds / 1000 - world.time, 0))
            else:
                world.run_until(milliseconds / 1000)

    def advance_at_144_fps(world):
        for _ in range(6 * 144):
            world.update(1 / 144)

    def advance_by_event(world):
        while world.next_due is not None and world.next_due <= 6:
            world.run_until(world.next_due)
        world.run_until(6)

    events, times, next_due = run_simulation(seed, lambda world: world.run_until(6))
    assert events
    for advance in (advance_in_segments, advance_at_144_fps, advance_by_event):
        assert run_simulation(seed, advance) == (
            events,
            pytest.approx(times, abs=2e-6),
            pytest.approx(next_due),
        )
