"""Differential tests against XState. They require node, and the `xstate` package on NODE_PATH."""

import json
import os
import shutil
import subprocess
from collections import Counter

import pytest
from project_paths import SUPPORT_DIRECTORY
from random_configs import ScenarioRunner, generate_scenario

from fsmcore import Graph

SCENARIOS = [generate_scenario(seed) for seed in range(int(os.environ.get("FSMCORE_CONFIGS", 300)))]


def run_in_xstate(scenarios):
    node = shutil.which("node")
    if not node or subprocess.run([node, "-e", "require('xstate')"], capture_output=True).returncode:
        pytest.skip("needs node and XState")
    script = SUPPORT_DIRECTORY / "xstate_runner.cjs"
    process = subprocess.run(
        [node, script], input=json.dumps(scenarios), capture_output=True, text=True, check=True
    )
    return json.loads(process.stdout)


def is_log_consistent(log, active):
    """Apply `log` to the set `active`, and return whether every entry and exit in it is valid.

    If the target is a history or the root, XState can enter a state twice, or without its parent.
    """
    for event_type, _, path in (entry.partition(" ") for entry in log):
        parent = path.rpartition("/")[0]
        if event_type == "entry" and (path in active or (parent and parent not in active)):
            return False
        if event_type == "exit" and path not in active:
            return False
        if event_type != "do":
            active ^= {path}
    return True


def is_valid_configuration(config, active, path=""):
    children = {
        path + key: child for key, child in config.get("states", {}).items() if "history" not in child
    }
    active_children = children.keys() & active
    expected_count = len(children) if config.get("type") == "parallel" else min(len(children), 1)
    return len(active_children) == expected_count and all(
        is_valid_configuration(children[child], active, f"{child}/") for child in active_children
    )


def compare_with_xstate(scenarios, results):
    """Compare each scenario with XState's `results`, up to its first skipped or inconsistent step.

    Return the number of steps with each outcome.
    """
    outcome_counts = Counter()
    for index, (scenario, steps) in enumerate(zip(scenarios, results, strict=True)):
        runner, active = ScenarioRunner(scenario), set()
        for step, expected in zip(scenario["steps"], steps, strict=False):
            is_consistent = is_log_consistent(expected["log"], active) and (
                expected["done"] or is_valid_configuration(scenario["config"], active)
            )
            outcome = expected["skip_reason"] or ("same" if is_consistent else "unsound")
            outcome_counts[outcome] += 1
            if outcome != "same":
                break
            assert runner.run_step(step) == (expected["log"], expected["paths"]), (index, step)
    return outcome_counts


@pytest.mark.slow
def test_random_configs_match_xstate_states_and_action_order():
    outcome_counts = compare_with_xstate(SCENARIOS, run_in_xstate(SCENARIOS))
    assert outcome_counts.keys() <= {"same", "loop", "order", "unsound"}
    assert outcome_counts["same"] > 12 * len(SCENARIOS)  # Each scenario has 16 steps.


@pytest.mark.slow
def test_exported_config_matches_original_in_xstate():
    scenarios = [
        scenario for scenario in SCENARIOS[:80] if ScenarioRunner(scenario).graph.states[0].name != "m"
    ]

    def get_comparable_logs(results):
        return [[step["log"] for step in steps if not step["skip_reason"]] for steps in results]

    assert get_comparable_logs(
        run_in_xstate(
            [scenario | {"config": ScenarioRunner(scenario).export_config()} for scenario in scenarios]
        )
    ) == get_comparable_logs(run_in_xstate(scenarios))


def test_graph_built_in_python_runs_in_xstate():
    def log_action(owner, msg):
        owner.log.append("log_action")

    graph = Graph("m", ["Idle", "Fight"])
    graph.nest("Fight", ["Chase", "Strike"])
    graph.on("Idle", "x", "Strike", action=log_action)
    graph.after("Strike", 0.01, "Chase")
    graph.on("Fight", "y", "Fight")
    graph.on("Chase", "z", "Idle")
    steps = [{}, {"send": "x"}, {"wait": 10}, {"send": "z"}, {"send": "x"}, {"send": "y"}]
    steps = [step | {"true_guards": []} for step in steps]
    (results,) = run_in_xstate(
        [{"config": graph.to_dict(), "steps": steps, "actions": ["log_action"], "guards": []}]
    )
    assert [(*step["paths"], *step["log"]) for step in results] == [
        ("Idle",),
        ("Fight/Strike", "log_action"),
        ("Fight/Chase",),
        ("Idle",),
        ("Fight/Strike", "log_action"),
        ("Fight/Chase",),
    ]
