"""A reference implementation of the SCXML algorithm on plain sets, extended with fsmcore's own rules."""

from collections import deque

from random_statecharts import ROOT, EdgeSpec, HistorySpec


class ScxmlModel:
    def __init__(self, spec, log, guard, action):
        self.spec, self.log, self.guard, self.action = spec, log, guard, action
        self.active = {}  # Maps each active state to a token that identifies its activation.
        self.history = {}  # Maps a state to the descendants that were active when it last exited.
        self.done_events = deque()
        self.needs_always_check = False  # Set by each message or transition, until `always` edges are tried.

    def start(self):
        self.run_microstep([(None, self.spec.initial.get(ROOT, self.spec.get_children(ROOT)[0]))])
        self.run_to_completion()

    def change_state(self, target):
        self.run_microstep([(None, target)])
        self.run_to_completion()

    def send(self, kind):
        selected = self.select_edges("on", kind)
        self.needs_always_check = True
        self.take_edges(selected)
        self.run_to_completion()
        return bool(selected)

    def select_edges(self, edge_type, kind=None):
        edge_by_state, selected = {}, []
        for leaf in self.spec.sort_in_document_order(self.active):
            if self.spec.get_children(leaf):
                continue
            for state in [leaf, *self.spec.get_ancestors(leaf)]:
                if state not in edge_by_state:
                    edge_by_state[state] = self.find_enabled_edge(state, edge_type, kind)
                if edge_by_state[state]:
                    selected.append(edge_by_state[state])
                    break
        return list(dict.fromkeys(selected))

    def update(self):
        activations = dict(self.active)
        for state in [ROOT, *self.spec.sort_in_document_order(activations)]:
            if self.active.get(state) is activations.get(state) and (
                edge := self.find_enabled_edge(state, "when")
            ):
                self.take_edges([edge])
                self.run_to_completion()

    def run_to_completion(self):
        while self.needs_always_check or self.done_events:
            if self.needs_always_check:
                self.needs_always_check = False
                self.take_edges(self.select_edges("always"))
                continue
            state, activation = self.done_events.popleft()
            if self.active.get(state) is activation and (edge := self.find_enabled_edge(state, "done")):
                self.take_edges([edge])

    def find_enabled_edge(self, state, edge_type, kind=None):
        if self.spec.final & self.active.keys() & set(self.spec.get_children(ROOT)):
            return None
        edges = (edge for edge in self.spec.edges if (edge.source, edge.edge_type) == (state, edge_type))
        return next((edge for edge in edges if kind in (None, edge.kind) and self.guard(edge)), None)

    def is_redundant(self, edge):
        """Return whether `edge` only ensures that its target is active, and the target already is."""
        state = edge.target.state if isinstance(edge.target, HistorySpec) else edge.target
        if edge.reenter or state not in self.active:
            return False
        ancestors = [state] * isinstance(edge.target, HistorySpec) + self.spec.get_ancestors(state)
        return edge.source == ROOT or (edge.edge_type == "when" and edge.source in ancestors)

    def remove_conflicts(self, transitions):
        accepted = []
        for transition in transitions:
            conflicts = [
                other for other in accepted if self.get_exit_set(*other) & self.get_exit_set(*transition)
            ]
            if all(
                conflict.source in self.spec.get_ancestors(transition[0].source) for conflict, _ in conflicts
            ):
                accepted = [other for other in accepted if other not in conflicts] + [transition]
        return accepted

    def take_edges(self, edges):
        edges = [edge for edge in edges if edge.edge_type == "on" or not self.is_redundant(edge)]
        transitions = [(edge, None if self.is_redundant(edge) else edge.target) for edge in edges]
        self.run_microstep(self.remove_conflicts(transitions))

    def run_microstep(self, transitions):
        spec = self.spec
        self.needs_always_check |= bool(transitions)
        domains = [(self.get_domain(edge, target), target) for edge, target in transitions if target]
        exit_set = spec.sort_in_document_order(
            {state for transition in transitions for state in self.get_exit_set(*transition)}
        )
        for state in exit_set:
            self.history[state] = set(spec.get_descendants(state)) & self.active.keys()
        for state in reversed(exit_set):
            self.log.append(f"{state}.exit")
            del self.active[state]
        for edge, _ in transitions:
            if isinstance(edge, EdgeSpec):
                self.action(edge)
        entry_set = set()
        for domain, target in domains:
            self.add_to_entry_set(target, domain, entry_set)
        for state in spec.sort_in_document_order(entry_set):
            self.active[state] = object()
            self.log.append(f"{state}.enter")
            if state in spec.final:
                self.queue_done_events(spec.parent[state])

    def queue_done_events(self, state):
        if state != ROOT and self.is_finished(state):
            self.done_events.append((state, self.active[state]))
            if self.spec.parent[state] in self.spec.parallel:
                self.queue_done_events(self.spec.parent[state])

    def is_finished(self, state):
        children = self.spec.get_children(state)
        if state in self.spec.parallel:
            return all(map(self.is_finished, children))
        return any(child in self.spec.final and child in self.active for child in children)

    def get_effective_targets(self, target):
        if not isinstance(target, HistorySpec):
            return [target]
        spec, state = self.spec, target.state
        if state in self.history and target.deep:
            return [node for node in self.history[state] if not spec.get_children(node)]
        if state in self.history:
            return [node for node in self.history[state] if spec.parent[node] == state]
        if target.default:
            return [target.default]
        if state in spec.parallel:
            return spec.get_children(state)
        initial = spec.initial.get(state, spec.get_children(state)[0])
        if isinstance(initial, HistorySpec) and initial.state == state:
            return [initial.default or spec.get_children(state)[0]]
        return self.get_effective_targets(initial)

    def get_domain(self, edge, target):
        spec, targets = self.spec, self.get_effective_targets(target)
        ancestors = [
            state
            for state in spec.get_ancestors(targets[0])
            if state not in spec.parallel and all(state in spec.get_ancestors(node) for node in targets)
        ]
        if edge is None or (
            not edge.reenter and all(edge.source in spec.get_ancestors(node) for node in targets)
        ):
            return next(state for state in ancestors if state == ROOT or state in self.active)
        return next(state for state in ancestors if state == ROOT or state in spec.get_ancestors(edge.source))

    def get_exit_set(self, edge, target):
        return (
            set(self.spec.get_descendants(self.get_domain(edge, target))) & self.active.keys()
            if target
            else set()
        )

    def add_to_entry_set(self, target, domain, entry_set):
        spec, targets = self.spec, self.get_effective_targets(target)
        path_states = {node for state in targets for node in [state, *spec.get_ancestors(state)]}
        path_states &= set(spec.get_descendants(domain))
        entry_set |= path_states
        for state in path_states:
            if state in spec.parallel:
                for region in set(spec.get_children(state)) - path_states:
                    self.add_to_entry_set(region, state, entry_set)
            elif state in targets and spec.get_children(state):
                self.add_to_entry_set(spec.initial.get(state, spec.get_children(state)[0]), state, entry_set)
