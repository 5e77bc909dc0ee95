"""The API fuzzer's operations that save and restore the world or replace a graph, and update the model."""

import json
from typing import NamedTuple

from fsmcore import Checkpoint, SnapshotError


class SavedWorld(NamedTuple):
    contents: object
    units: dict  # Keyed by entity id.
    entry_counts: dict  # Keyed by unit.
    pending: dict  # Keyed by message serial number.
    outcomes: dict
    checksum: int
    graph_edit_count: int


class SerializationMixin:
    pending_restore = None  # During a restore: (save, operation budget for its hooks, previous units).
    saved_at = -1
    graph_edit_count = 0  # After a graph edit, a restored world may differ from the saved one.

    def do_save(self, _):
        world, method = self.world, self.random.choice(["checkpoint", "checkpoint", "snapshot", "json"])
        operation_budget, self.operation_budget, self.saved_at = (
            self.operation_budget,
            0,
            self.operation_count,
        )
        try:
            contents = world.checkpoint() if method == "checkpoint" else world.snapshot(skip_tasks=True)
            checksum = world.checksum(skip_tasks=True)
        finally:
            self.operation_budget = operation_budget
        contents = json.loads(json.dumps(contents)) if method == "json" else contents
        units, entry_counts = {unit.id: unit for unit in world}, {unit: +unit.entry_counts for unit in world}
        pending = {serial: msg for serial, msg in self.sent_messages.items() if msg.pending}
        save = SavedWorld(
            contents, units, entry_counts, pending, self.outcomes.copy(), checksum, self.graph_edit_count
        )
        self.saves = [*self.saves[-2:], save]
        self.log.append((method, checksum))

    def do_load(self, _):
        if not self.saves or self.pending_restore or self.removal_depth:
            return
        save, operation_budget = (
            self.random.choice(self.saves),
            self.random.choice([0, self.operation_budget]),
        )
        is_checkpoint = isinstance(save.contents, Checkpoint)
        self.pending_restore, self.operation_budget = (save, operation_budget, list(self.world)), 0
        try:
            if is_checkpoint:
                self.world.rollback(save.contents)
            else:
                self.world.restore(save.contents, save.units, types=[self.payload_class])
            self.restore_model()
        except SnapshotError as error:
            is_expected = (
                "inside a frame" in str(error) or "in use elsewhere" in str(error) or not self.pending_restore
            )
            self.expect(
                is_expected or (save.graph_edit_count < self.graph_edit_count and not is_checkpoint),
                str(error),
            )
            raise
        finally:
            self.pending_restore = None
        self.log.append("rolled back" if is_checkpoint else "restored")
        if not operation_budget and not self.patches_hooks and save.graph_edit_count == self.graph_edit_count:
            self.expect(
                self.world.checksum(skip_tasks=True) == save.checksum, "a restore changed the checksum"
            )

    def restore_model(self):
        """Reset the model to the pending save, from the first `restored` hook or else after the restore."""
        if self.pending_restore is None:
            return
        (save, operation_budget, previous_units), self.pending_restore = self.pending_restore, None
        self.expect(
            {unit.id: unit for unit in self.world} == save.units, "restored entities differ from the save"
        )
        for unit in {*previous_units, *save.entry_counts}:
            unit.entry_counts = unit.count_entered_states()
            if save.graph_edit_count == self.graph_edit_count or isinstance(save.contents, Checkpoint):
                self.expect(
                    unit.entry_counts == save.entry_counts.get(unit, {}),
                    "restored states differ from the save",
                )
        self.units += [unit for unit in save.entry_counts if unit not in self.units]
        self.outcomes = save.outcomes.copy()
        self.sent_messages = {
            serial: msg for serial, msg in (self.sent_messages | save.pending).items() if msg.pending
        }
        self.last_due, self.latest_time, self.operation_budget = None, 0, operation_budget

    def do_replace(self, _):
        if self.random.randrange(3) == 0:
            self.graph_edit_count += 1
            self.random.choice(self.graphs[2:]).replace(self.build_random_graph())
