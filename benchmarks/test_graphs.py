"""Benchmarks of graph edges, against the baseline and other libraries."""

from typing import Any

import pytest

from benchmarks.support import peers
from benchmarks.support.game import DT, Agent, Game, Hooked, create_game_pair
from benchmarks.support.harness import Bench
from benchmarks.support.timing import Variant
from benchmarks.support.variants import BASELINE_LABEL, EQUAL_COST_TARGET, make_go_variant
from fsmcore import Choice, Graph

pytestmark = pytest.mark.benchmark(group="Graphs")
EDGE_LABEL = "`edge`: an `on` edge with an exit and an enter hook"
CONSTRAINT_DURATION = 8 * DT


def make_edge_variant(game: Game, count: int) -> Variant:
    game.populate_ring(1, [game.create_state(Hooked), game.create_state(Hooked)])
    return make_go_variant(game, count)


def make_nested_edge_variant(game: Game, count: int) -> Variant:
    left, right = ([game.create_state(Hooked) for _ in range(3)] for _ in range(2))
    graph = Graph("nested", [left[0], right[0]])
    for outer, middle, inner in (left, right):
        graph.nest(outer, [middle])
        graph.nest(middle, [inner])
    graph.on(left[2], "go", right[2])
    graph.on(right[2], "go", left[2])
    game.populate([None], graph=graph)
    return make_go_variant(game, count)


def test_edge(bench: Bench) -> None:
    subject, baseline_variant = (
        make_edge_variant(game, bench.scale_size(20_000)) for game in create_game_pair()
    )
    bench.compare(EDGE_LABEL, subject, {BASELINE_LABEL: baseline_variant}, {BASELINE_LABEL: 2.3})


FLAT_PEERS = {
    "automat": peers.make_automat_flat,
    "Panda3D": peers.make_panda3d_flat,
    "transitions": peers.make_transitions_flat,
}
NESTED_PEERS = {
    "transitions": peers.make_transitions_nested,
    "sismic": peers.make_sismic_nested,
    "python-statemachine": peers.make_statemachine_nested,
}


@pytest.mark.parametrize("peer", FLAT_PEERS)
def test_edge_against_peer(bench: Bench, peer: str) -> None:
    bench.compare(
        "`edge`",
        make_edge_variant(Game(), bench.scale_size(20_000)),
        {peer: FLAT_PEERS[peer](bench.scale_size(2_000))},
        {peer: 5},
    )


@pytest.mark.parametrize("peer", NESTED_PEERS)
def test_nested_edge_against_peer(bench: Bench, peer: str) -> None:
    subject, reference = (
        make_nested_edge_variant(Game(), bench.scale_size(10_000)),
        NESTED_PEERS[peer](bench.scale_size(200)),
    )
    bench.compare("an edge across three levels, with six hooks", subject, {peer: reference}, {peer: 30})


def test_edge_among_many_states(bench: Bench) -> None:
    def make_ring_variant(state_count: int) -> Variant:
        game = Game()
        state_class = game.create_state(Hooked)
        ring = [state_class() for _ in range(state_count)]
        for index, state in enumerate(ring):
            state.name = f"state {index}"
        game.populate_ring(1, ring)
        return make_go_variant(game, bench.scale_size(20_000))

    subject, reference = make_ring_variant(1_000), make_ring_variant(2)
    bench.compare(
        "an edge among 1,000 states", subject, {"among 2": reference}, {"among 2": EQUAL_COST_TARGET}
    )


class NotBefore(Hooked):
    """A hand-written equivalent of an edge with `not_before`."""

    def enter(self, agent: Agent) -> None:
        agent.work += 1.0
        agent.countdown = self.world.time + CONSTRAINT_DURATION

    def on_message(self, agent: Agent, msg: Any) -> bool:
        if self.world.time < agent.countdown:
            return False
        agent.fsm.change_state(self.edges[msg.kind])
        return True


class Cooldown(Hooked):
    """A hand-written equivalent of an edge with `cooldown`."""

    def on_message(self, agent: Agent, msg: Any) -> bool:
        now = self.world.time
        if now < agent.countdown:
            return False
        agent.countdown = now + CONSTRAINT_DURATION
        agent.fsm.change_state(self.edges[msg.kind])
        return True


class Buffering(NotBefore):
    """A hand-written equivalent of an edge with `not_before` and an input buffer."""

    def on_message(self, agent: Agent, msg: Any) -> bool:
        if self.world.time < agent.countdown:
            agent.buffered_message, agent.buffer_expiry = msg, self.world.time + 2 * CONSTRAINT_DURATION
            return False
        agent.fsm.change_state(self.edges[msg.kind])
        return True

    def update(self, agent: Agent, dt: float) -> None:
        if (msg := agent.buffered_message) is not None and (now := self.world.time) >= agent.countdown:
            agent.buffered_message = None
            if now < agent.buffer_expiry:
                agent.fsm.change_state(self.edges[msg.kind])


def populate_constrained_pair(
    game: Game, count: int, baseline_mixin: type, buffered: bool = False, **constraints: float
) -> None:
    """Add `count` agents that toggle between two states on "go", along edges with `constraints`."""
    pair = [game.create_state(Hooked if game.uses_fsmcore else baseline_mixin) for _ in range(2)]
    if game.uses_fsmcore:
        graph = Graph("constrained", pair)
        for source, target in (pair, pair[::-1]):
            graph.on(source, "go", target, **constraints)
        if buffered:
            graph.buffer("go", 2 * CONSTRAINT_DURATION)
        game.populate([None] * count, graph=graph)
        return
    for source, target in (pair, pair[::-1]):
        source.edges, source.world = {"go": target}, game.world
    for agent in game.populate(pair[:1] * count):
        if buffered:
            agent.buffered_message = None


def send_go_to_all(game: Game) -> None:
    world = game.world
    for id in range(len(game.agents)):
        world.send(id, "go")


@pytest.mark.parametrize(
    ("constraint", "baseline_mixin"), [("not_before", NotBefore), ("cooldown", Cooldown)]
)
def test_constrained_edge(bench: Bench, constraint: str, baseline_mixin: type) -> None:
    def make_variant(game: Game) -> Variant:
        populate_constrained_pair(
            game, bench.scale_size(2_000), baseline_mixin, **{constraint: CONSTRAINT_DURATION}
        )
        return Variant(
            lambda: send_go_to_all(game),
            len(game.agents),
            game.get_work,
            lambda: game.run_frames(1, CONSTRAINT_DURATION),
        )

    subject, baseline_variant = map(make_variant, create_game_pair())
    bench.compare(
        f"an open edge with `{constraint}`",
        subject,
        {BASELINE_LABEL: baseline_variant},
        {BASELINE_LABEL: 1.5},
    )


def test_buffered_input(bench: Bench) -> None:
    def make_variant(game: Game) -> Variant:
        def send_and_wait() -> None:
            send_go_to_all(game)
            game.run_frames(round(CONSTRAINT_DURATION / DT))

        populate_constrained_pair(
            game, bench.scale_size(2_000), Buffering, buffered=True, not_before=CONSTRAINT_DURATION
        )
        return Variant(send_and_wait, len(game.agents), game.get_work)

    subject, baseline_variant = map(make_variant, create_game_pair())
    bench.compare(
        "an early input, buffered for 8 frames and then handled", subject, {BASELINE_LABEL: baseline_variant}
    )


@pytest.mark.parametrize("constraint", ["hold", "cooldown", "not_before"])
def test_frame_with_blocked_conditions(bench: Bench, constraint: str) -> None:
    def make_waiting_variant(count: int) -> Variant:
        game, graph = Game(), Graph("waiting", ["Wait"])
        graph.when("Wait", bool, "Wait", **({} if constraint == "hold" else {constraint: 1e8}))
        if constraint == "hold":
            graph.hold("Wait", until=1e8)
        game.populate([None] * count, graph=graph)
        game.run_frames(2)
        return Variant(lambda: game.run_frames(1_000), 1_000)

    case = f"a frame of 100,000 whose condition waits for `{constraint}`"
    bench.compare(
        case,
        make_waiting_variant(bench.scale_size(100_000)),
        {"one such": make_waiting_variant(1)},
        {"one such": EQUAL_COST_TARGET},
    )


@pytest.mark.parametrize("weighted", [False, True], ids=["always", "Choice"])
def test_decision_state(bench: Bench, weighted: bool) -> None:
    def make_variant(game: Game) -> Variant:
        random = game.random.random

        class Acting(Hooked):
            def on_message(self, agent: Agent, msg: Any) -> bool:
                agent.fsm.change_state(decide)
                return True

        class Branching:
            def enter(self, agent: Agent) -> None:
                agent.fsm.change_state(slam if is_fit(agent, None) else beam)

        class WeightedBranching:
            def enter(self, agent: Agent) -> None:
                agent.fsm.change_state(slam if random() * (3 + get_rage(agent)) < 3 else beam)

        slam, beam = (game.create_state(Hooked if game.uses_fsmcore else Acting) for _ in range(2))
        if game.uses_fsmcore:
            graph = Graph("deciding", [slam, beam, "Decide"])
            graph.on([slam, beam], "go", "Decide")
            if weighted:
                graph.always("Decide", Choice({slam: 3, beam: get_rage}))
            else:
                graph.always("Decide", slam, guard=is_fit)
                graph.always("Decide", beam)
            game.populate([None], graph=graph)
        else:
            decide = game.create_state(WeightedBranching if weighted else Branching)
            game.populate([slam])
        return make_go_variant(game, bench.scale_size(20_000))

    subject, baseline_variant = map(make_variant, create_game_pair())
    case = f"an edge to a state that decides by {'a `Choice`' if weighted else 'a guarded `always`'}"
    bench.compare(case, subject, {BASELINE_LABEL: baseline_variant})


def is_fit(agent: Agent, msg: object) -> bool:
    return agent.work > 0


def get_rage(agent: Agent) -> float:
    return agent.countdown + 1.0
