"""A run of an experiment, with the backend as it was before and after, and what that shows."""

import json
from dataclasses import dataclass

from surestep.core.receipt import SUCCESSES, LeftBehind, Receipt
from surestep.core.records import Intent, PlannedStep
from surestep.core.terms import Delivery
from surestep.core.verdicts import Found
from surestep.engine.run import Run
from surestep_cli.deployment import Outcome
from surestep_cli.lab import snapshots
from surestep_cli.lab.snapshots import State, Values

NOT_SENT = ("skipped", "unchanged", "repeat", "refused", "not_tried")
# After one of these, a step may be left behind although its undo is sound.
SPOIL_AN_UNDO = ("read_error", "silent_cancel_drop", "wrong_value")


@dataclass
class Tried:
    outcome: Outcome
    run: Run
    before: State
    after: State

    @property
    def receipt(self) -> Receipt:
        return self.outcome.receipt

    @property
    def succeeded(self) -> bool:
        return self.receipt.status in SUCCESSES

    @property
    def written(self) -> Values:
        return self.after.values - self.before.values

    @property
    def sent(self) -> list[int]:
        """The steps that tried to write."""
        steps = self.receipt.steps[self.run.record.gathers :]
        return [step.step for step in steps if step.attempts and step.status not in NOT_SENT]

    @property
    def undoable(self) -> list[int]:
        return [step for step in self.sent if not self.planned(step).irreversible]

    def planned(self, step: int) -> PlannedStep:
        return self.run.record.plan[step - 1]

    def name(self, step: int) -> str:
        return f"step {step} ({self.planned(step).label})"

    def fired(self, *kinds: str) -> set[int]:
        """The steps at which a fault of one of these kinds fired."""
        return {fault.step for fault in self.receipt.faults if fault.kind in kinds and fault.fired}

    def matched(self, step: int) -> bool:
        return any(a.verdict is Found.MATCHES for a in self.receipt.steps[step - 1].attempts)

    def overtaken(self, step: int) -> list[int]:
        """Later changes to an effect's record that stay, after which its undo may be refused."""
        own, left = self.intent(step), {one.step for one in self.receipt.left_behind}
        later = [n for n in self.sent if n > step and self.matched(n)]
        staying = [n for n in later if n in left or self.planned(n).irreversible]
        return [n for n in staying if own.record and self.intent(n).record == own.record]

    def intent(self, step: int) -> Intent:
        record = self.run.records.get(step)
        return (record and record.intent) or Intent()

    def failed_undos(self) -> list[str]:
        """Of steps that are left behind although nothing stood in the way of their undo."""
        failed = []
        for left in self.receipt.left_behind:
            step, spoiled = self.receipt.steps[left.step - 1], self.fired(*SPOIL_AN_UNDO)
            in_doubt = not (self.matched(left.step) and step.attempts[-1].claimed_done)
            excused = in_doubt or left.step in spoiled or self.overtaken(left.step)
            if left.step in self.undoable and not excused:
                failed.append(f"the undo of {self.name(left.step)} {_what_it_left(left)}")
        return failed

    def lost_in(self, undone: State) -> list[str]:
        """What the undos of all the steps did not bring back, by the backend itself.

        A Step's read-back cannot tell: to it, a value that was wiped is as absent as the old one.
        """
        all_undone, states = self.undoable == self.sent, (self.before, self.after, undone)
        if self.before.snapshot is None:
            lost = snapshots.wiped(*states, self.asked, some_stay=not all_undone)
        elif all_undone:
            differs = snapshots.difference(self.before.snapshot, undone.snapshot)
            lost = [f"the snapshot has {differs}"] if differs else []
        else:
            lost = snapshots.lost_by_undos(*states)
        return [f"the undos did not restore what was there: {what}" for what in lost]

    def is_in_view(self, step: int) -> bool:
        """Whether the snapshot or the tables hold the step's record, as its evidence shows."""
        # A FencedTable's `attempt` is in its evidence, and is left out of the tables.
        shown = self.receipt.steps[step - 1].evidence | {"attempt": None}
        evidence = snapshots.texts_in(shown) - {"True", "False"}
        # The evidence of a FencedItems or a FencedDatabase names the tables too.
        stored = snapshots.texts_in(self.after.tables) | self.after.tables.keys()
        return self.after.snapshot is not None or bool(evidence and evidence <= stored)

    def is_keyed_by_run(self) -> bool:
        """Every step is fenced, and the run changed only rows with its id in their keys."""
        was, now = self.before.tables, self.after.tables
        changed = [
            key
            for table in was.keys() & now.keys()
            for key in was[table].keys() | now[table].keys()
            if was[table].get(key) != now[table].get(key)
        ]
        plan = [self.planned(step) for step in self.sent]
        fenced = all(step.delivery is Delivery.FENCED and not step.effect for step in plan)
        return fenced and bool(changed) and all(self.run.id in key for key in changed)

    @property
    def asked(self) -> set[str]:
        """The values in the request, and in the agent's calls."""
        calls = [step.change.arguments for step in self.receipt.steps if step.change]
        return snapshots.texts_in([json.loads(self.run.record.request or "null"), *calls])


def _what_it_left(left: LeftBehind) -> str:
    change = left.change
    if change and change.read and change.found not in (change.before, change.expected):
        return f"did not restore what was there: it was {change.before}, and is now {change.found}"
    return f"did not work: {left.why}"


def overlap(one: Intent, other: Intent) -> bool:
    """Whether two effects write to the same field of the same record."""
    if not one.record or one.record != other.record:
        return False
    if not (one.before and one.expected and other.before and other.expected):
        return True
    return not one.expected.digests.keys().isdisjoint(other.expected.digests)
