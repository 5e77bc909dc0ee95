"""Random scenarios, each an XState config and a list of steps to run on it. Every action logs its name."""

import json
from random import Random

from fsmcore import Graph, StateMachine

GUARD_NAMES = ["g0", "g1", "g2", "g3"]
EVENT_NAMES = ["x", "y", "z"]


class ConfigGenerator:
    def __init__(self, seed):
        self.rng, self.actions, self.states = Random(seed), [], {}
        self.config = {"id": "m"} | self.make_state(())
        for path, state in self.states.items():
            if state.get("type") not in ("final", "history"):
                self.add_transitions(path, state)

    def sample_bool(self, probability):
        return self.rng.random() < probability

    def make_action(self, name):
        self.actions.append(name)
        return {"type": name} if self.sample_bool(0.2) else name

    def make_state(self, path, may_be_final=False):
        state = self.states[path] = {}
        if path or self.sample_bool(0.15):
            state |= {key: self.make_action(f"{key} {'/'.join(path)}") for key in ("entry", "exit")}
        if path and self.sample_bool(0.2):
            state["id"] = "_".join(path)
        if may_be_final and self.sample_bool(0.3 if len(path) > 1 else 0.1):
            state["type"] = "final"
        elif not path or self.sample_bool([0.6, 0.5, 0.25, 0][len(path) - 1]):
            self.add_children(path, state)
        return state

    def add_children(self, path, state):
        # The alphabet is small so that states in different parents share names.
        keys = self.rng.sample("abcd", self.rng.randint(1 if path else 2, 3))
        parallel = self.sample_bool(0.35 if path else 0.1)
        state |= {"type": "parallel"} if parallel else {"initial": self.rng.choice(keys)}
        state["states"] = {
            key: self.make_state((*path, key), key != state.get("initial", key)) for key in keys
        }
        if self.sample_bool(0.4 if path else 0.05):
            history = {"type": "history", "history": self.rng.choice(["shallow", "deep"])}
            self.states[*path, "h"] = state["states"]["h"] = history
            if self.sample_bool(0.3):
                history["target"] = self.rng.choice(keys)
                if not parallel and self.sample_bool(0.3):
                    state["initial"] = "h"

    def add_transitions(self, path, state):
        state["on"] = {event: self.make_transitions(path) for event in EVENT_NAMES if self.sample_bool(0.4)}
        if self.sample_bool(0.3 if path else 0.05):
            state["after"] = {
                str(delay_ms): self.make_transitions(path) for delay_ms in self.rng.sample([7, 11, 20], 2)
            }
        if self.sample_bool(0.15 if path else 0.05):
            state["always"] = self.make_transitions(path, guard_probability=0.9)
        if path and "states" in state and self.sample_bool(0.6):
            state["onDone"] = self.make_transitions(path)

    def make_transitions(self, path, guard_probability=0.4):
        candidates = [
            self.make_transition(path, guard_probability) for _ in range(self.rng.choice([1, 1, 2, 3]))
        ]
        return candidates[0] if len(candidates) == 1 else candidates

    def make_transition(self, path, guard_probability):
        transition = {
            "actions": [self.make_action(f"do {len(self.actions)}") for _ in range(self.rng.randint(1, 2))]
        }
        if self.sample_bool(0.9):
            transition["target"] = self.pick_target(path)
        if self.sample_bool(guard_probability):
            guard = self.rng.choice(GUARD_NAMES)
            transition["guard"] = {"type": guard} if self.sample_bool(0.3) else guard
        if self.sample_bool(0.25):
            transition["reenter"] = self.sample_bool(0.8)
        return transition

    def pick_target(self, source):
        nearby_paths = [path for path in self.states if path[:-1] in (source, source[:-1]) and path]
        path = self.rng.choice(
            nearby_paths if self.sample_bool(0.6) else [*self.states][not self.sample_bool(0.05) :]
        )
        if path[: len(source)] == source != path and self.sample_bool(0.8):
            return "." + ".".join(path[len(source) :])
        if source and path[: len(source) - 1] == source[:-1] != path and self.sample_bool(0.8):
            return ".".join(path[len(source) - 1 :])
        return "#" + self.states[path].get("id", ".".join(["m", *path]))

    def make_step(self):
        step = (
            {"send": self.rng.choice(EVENT_NAMES)}
            if self.sample_bool(0.7)
            else {"wait": self.rng.randint(1, 25)}
        )
        return step | {"true_guards": [guard for guard in GUARD_NAMES if self.sample_bool(0.35)]}


def generate_scenario(seed):
    """Return a random scenario. Its first step starts the machine instead of sending or waiting."""
    generator = ConfigGenerator(seed)
    steps = [generator.make_step() for _ in range(16)]
    return {"config": generator.config, "steps": steps, "actions": generator.actions, "guards": GUARD_NAMES}


def generate_terminating_scenario(seed):
    """Return a scenario without `always` and `onDone` transitions, which can loop forever."""
    text = (
        json.dumps(generate_scenario(seed)).replace('"always"', '"tags"').replace('"onDone"', '"description"')
    )
    return json.loads(text)


class ScenarioRunner:
    """Runs a scenario's steps on an fsmcore machine, of which it is the owner."""

    def __init__(self, scenario):
        self.log, self.true_guards, self.scenario = [], [], scenario
        self.bindings = {
            name: lambda owner, msg, name=name: owner.log.append(name) for name in scenario["actions"]
        }
        self.bindings |= {
            name: lambda owner, msg, name=name: name in owner.true_guards for name in GUARD_NAMES
        }
        self.set_graph(Graph.from_dict(scenario["config"], self.bindings))

    def export_config(self):
        """Return the config that `to_dict` rebuilds after an edit invalidates the loaded one."""
        graph = Graph.from_dict(self.scenario["config"], self.bindings)
        graph.buffer("unused", 1)
        return json.loads(json.dumps(graph.to_dict()))

    def set_graph(self, graph):
        self.graph, self.fsm = graph, StateMachine(self, graph=graph)

    def run_step(self, step):
        self.log, self.true_guards = [], step["true_guards"]
        if not self.fsm.running:
            self.fsm.start()
        elif "send" in step:
            self.fsm.send(step["send"])
        else:
            self.fsm.update(step["wait"] / 1000)
        return self.log, self.get_active_leaves()

    def get_active_leaves(self):
        active = [state for state in self.graph.states if self.fsm.is_in("/" + state.path)]
        return sorted(state.path.removeprefix("m/") for state in active if not state.children)
