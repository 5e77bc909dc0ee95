"""On random graphs, a swarm member behaves like an ordinary entity in every execution mode."""

import pytest
from random_swarm import compare_batched_transitions, compare_modes

pytest.importorskip("numba")


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [range(first, first + 25) for first in range(0, 150, 25)], ids=str)
def test_python_swarm_matches_ordinary_entities(seeds):
    for seed in seeds:
        compare_modes(seed, ["ordinary", "python"])


@pytest.mark.slow
def test_save_and_load_before_each_step_preserves_behaviour():
    for seed in range(20):
        compare_modes(seed, ["python", "reloaded"], step_count=40)


@pytest.mark.parametrize("seed", [198, 350, 426, 767])
def test_python_swarm_matches_entities_on_simultaneous_submillisecond_constraints(seed):
    compare_modes(seed, ["ordinary", "python"])


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_compiled_swarm_matches_ordinary_entities_and_threaded_swarm(seed):
    simulations = compare_modes(
        seed, ["ordinary", "compiled"], entity_count=150, step_count=40, state_count=5
    )
    graph = simulations[0].graph
    single_threaded, multithreaded = compare_modes(
        seed, ["compiled", "threads"], entity_count=9000, step_count=25, graph=graph
    )
    assert single_threaded.swarm.state.tolist() == multithreaded.swarm.state.tolist()
    assert single_threaded.swarm["trace"].tolist() == multithreaded.swarm["trace"].tolist()


@pytest.mark.slow
def test_immediate_messages_match_across_execution_modes():
    graph = compare_modes(
        6, ["python", "compiled"], entity_count=100, step_count=40, immediate_messages=True, state_count=5
    )[0].graph
    single_threaded, multithreaded = compare_modes(
        6, ["compiled", "threads"], entity_count=9000, step_count=25, graph=graph
    )
    assert single_threaded.swarm["trace"].tolist() == multithreaded.swarm["trace"].tolist()


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_batched_transitions_match_individual_transitions(seed, capfd):
    compare_batched_transitions(seed)
    # LLVM prints a warning if it cannot vectorize a loop that is marked for vectorization.
    assert capfd.readouterr() == ("", "")
