"""Batched swarm execution gives the same results as processing each row separately."""

import signal

import pytest
from swarm_helpers import (
    Ant,
    Dead,
    Rest,
    create_ant_swarm,
    get_column,
    make_update_state,
    parametrize_compiled,
    spawn_ant_swarm,
)

from fsmcore import Graph, State, World

np = pytest.importorskip("numpy")


def test_hook_that_can_raise_or_transition_twice_skips_other_states_rows(capfd):
    def update(self, ant, dt):
        ant.x += dt
        if dt > 0.1 and ant.hp < 0:
            raise ValueError("hp is never negative for members in this state")
        if self.panic:
            ant.change_state(Rest)
        if ant.hp == 0:
            ant.change_state(Dead)

    ants, world = spawn_ant_swarm(make_update_state(update, panic=True), Rest, Dead, count=0, capacity=2048)
    ants.spawn(10, Dead, hp=-1)
    ants.spawn(1000, hp=0)
    world.update(0.2)
    assert (world.count(Dead), get_column(ants, "hook_trace")) == (1010, [0] * 10 + [3] * 1000)
    assert capfd.readouterr() == ("", "")


def test_hook_with_loop_skips_other_states_rows():
    def halve_hp(self, ant, dt):
        while ant.hp > 1:
            ant.hp /= 2

    ants, world = spawn_ant_swarm(make_update_state(halve_hp), Dead, count=1000, capacity=2048)
    ants.spawn(1, Dead, hp=np.inf)
    world.update(1)
    assert get_column(ants, "hp") == [100 / 128] * 1000 + [np.inf]


def test_self_message_precedes_later_timer_in_every_execution_mode():
    class Outer(State):
        def update(self, ant, dt):
            if ant.brave and ant.world.time < 0.15:
                ant.tell(ant.id, "ping", delay=1.0)

    class First(State):
        def update(self, ant, dt):
            if ant.brave:
                ant.change_state("Second")

    class Second(State):
        def enter(self, ant):
            ant.change_state("Third")

    class Third(State):
        def enter(self, ant):
            if ant.hp < 0:
                ant.change_state(Dead)

        def on_message(self, ant, msg):
            ant.record(1)

    graph = Graph("g", [Outer], strict=False)
    graph.nest(Outer, [First, Second, Third, Dead])
    graph.after(Third, 1.0, Dead)

    def run_simulation(threads, observed):
        ants, world = create_ant_swarm(graph=graph, capacity=9000, threads=threads)
        ants.spawn(9000, brave=np.arange(9000) % 100 == 0)
        if observed:
            world.observe(lambda *_: None)
        world.update(0.1)
        checksum = world.checksum()
        world.update(2)
        return ants["hook_trace"].sum(), checksum

    baseline = run_simulation(1, False)
    assert baseline[0] == 90 and baseline == run_simulation(2, False) == run_simulation(1, True)


@parametrize_compiled
@pytest.mark.parametrize("observed", [False, True])
def test_errors_are_reported_in_row_order(compiled, observed):
    class Early(State):
        def update(self, ant, dt):
            raise ValueError

    class Late(State):
        def update(self, ant, dt):
            raise KeyError

    errors = []
    world = World(on_error=lambda fsm, error: errors.append((fsm.id, type(error))))
    ants, _ = create_ant_swarm(world, graph=Graph("g", [Early, Late]), compiled=compiled)
    ants.spawn(1, Late)
    ants.spawn(1)
    if observed:
        world.observe(lambda *_: None)
    world.update(1)
    assert errors == [(0, KeyError), (1, ValueError)]


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
@pytest.mark.parametrize("sends_replies", [False, True])
def test_signal_interrupts_run_until_without_losing_timers(sends_replies):
    class Tick(State):
        def enter(self, ant):
            ant.x += 1

    class Replying(Tick):  # Sending messages forces the swarm to dispatch its timers in time order.
        def on_message(self, ant, msg):
            ant.tell(msg.sender, "pong")

    def raise_interrupt(*_):
        raise KeyboardInterrupt

    state = Replying if sends_replies else Tick
    graph = Graph[Ant]("g", [state])
    graph.after(state, 1 / 64, state, reenter=True)
    ants, world = create_ant_swarm(graph=graph)
    ants.spawn(100)
    previous_handler = signal.signal(signal.SIGVTALRM, raise_interrupt)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
        with pytest.raises(KeyboardInterrupt):
            world.run_until(10**8)
    finally:
        signal.signal(signal.SIGVTALRM, previous_handler)
    assert world.pending == 100 and 1 < ants["x"].max() < 10**8


def test_observer_does_not_change_shared_array_reads():
    class Dig(State):
        def __init__(self):
            self.dug = np.zeros(1)

        def update(self, ant, dt):
            self.dug[0] += 1

        def is_enough(self, ant):
            return self.dug[0] > 1000

    def run_and_get_mask(observed):
        dig = Dig()
        graph = Graph("dig", [dig, Dead])
        graph.when(dig, dig.is_enough, Dead)
        ants, world = create_ant_swarm(graph=graph, capacity=7000)
        ants.spawn(7000)
        if observed:
            world.observe(lambda *_: None)
        world.update(1)
        return ants.mask(Dead).tolist()

    assert 0 < sum(run_and_get_mask(False)) < 7000
    assert run_and_get_mask(False) == run_and_get_mask(True)


@pytest.mark.parametrize("seed", range(3))
def test_id_lookup_finds_long_lived_members_after_many_spawns_and_removals(seed):
    rng, rows = np.random.default_rng(seed), {}
    ants, world = spawn_ant_swarm(Dead, count=0, capacity=400)
    for _ in range(200):
        spawned_ids = ants.spawn(rng.integers(min(400 - len(ants), 60) + 1))
        rows |= zip(spawned_ids.tolist(), ants.rows(spawned_ids).tolist(), strict=True)
        removed_ids = [id for id in rows if rng.random() < (0.01 if id % 16 == 0 else 0.3)]
        assert world.remove_many(removed_ids) == len(removed_ids)
        rows = {id: row for id, row in rows.items() if id not in removed_ids}
        all_ids = range(max(rows, default=0) + 100)
        assert ants.rows(all_ids, missing=-1).tolist() == [rows.get(id, -1) for id in all_ids]
        assert ants.ids[list(rows.values())].tolist() == list(rows)
