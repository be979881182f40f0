"""What `run_here` and plain agents add to the ledger, since they have no operator and no waiting
state machine: runs queue for a record, and a later read frees what an earlier run has left."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from surestep.core.cursor import FENCE_FOR_GOOD
from surestep.core.effect_rules import has_nothing_to_undo, settled_by
from surestep.core.intents import Intent
from surestep.core.terms import Hold
from surestep.core.verdicts import Found
from surestep.engine.context import Context
from surestep.engine.effect_step import EffectStep
from surestep.engine.reads import read
from surestep.engine.run import Run
from surestep.engine.world import Clock, World, Wrapper
from surestep.ledger import holds

# A run in another process cannot wake the line, so the first in it also asks this often.
ASKS_A_SECOND = 20

_lock = threading.Lock()
_lines: dict[str, list[threading.Event]] = defaultdict(list)


@dataclass(frozen=True, eq=False)
class Reader:
    """The code that reads a step which its run has left behind."""

    step: EffectStep | None
    """None if the workflow could not give it again. Only `resolve_here` then frees the record."""

    ctx: Context
    intent: Intent
    call: str
    """Of a plain agent's call: what a retry of it would be known by."""

    def settle(self) -> bool:
        """Whether a read shows that nothing of the step is on its way any more."""
        ledger, run_id, number = self.ctx.ledger, self.ctx.run_id, self.ctx.step
        run = ledger.find_run(run_id)
        assert run
        planned = [
            call for stretch in ledger.stretches(run_id) for call in stretch.calls
        ] or run.plan
        history = ledger.history(run_id, number, ledger.undos((run_id, number, FENCE_FOR_GOOD)))
        if settled := self._look(self.step) in settled_by(planned[number - 1], history):
            _forget([self])
        return settled

    def is_elsewhere(self, later: EffectStep) -> bool:
        """Whether reads show that a later step's `on` has the same name, and another record.

        Where tools are built for each request, `on` may close over the customer.
        """
        if not self.step or later.declaration.kind != self.step.declaration.kind:
            return False
        if later.declaration.on == self.step.declaration.on:
            return False
        # The write's own record is as it was, both before and after the other shows another value.
        own, other, own_again = map(self._look, (self.step, self.step.as_read_by(later), self.step))
        return own is own_again is Found.ABSENT and other is Found.MISMATCH

    def _look(self, step: EffectStep | None) -> Found:
        return read(step, self.ctx).found if step else Found.UNKNOWN


READERS: list[Reader] = []
"""For the runs in memory that have named a record. Each keeps its run's store from being freed."""


def may_pass(later: EffectStep, record: str, run: str) -> bool:
    """Whether a step may write to a record that this run, in memory, has named."""
    its = [one for one in list(READERS) if f"{one.ctx.ledger.scope}{one.ctx.run_id}" == run]
    on_it = [one for one in its if record in one.intent.records]
    # There are none just after the run has closed.
    return bool(on_it) and all(one.settle() or one.is_elsewhere(later) for one in on_it)


def resolve(run_id: str | None) -> None:
    _forget([one for one in READERS if run_id in (None, one.ctx.run_id)])


def _records_of(readers: Iterable[Reader]) -> list[str]:
    return sorted({record for reader in readers for record in reader.intent.records})


def _forget(readers: list[Reader]) -> None:
    with _lock:
        rest = [one for one in READERS if one not in readers]
        for ledger, run_id in {(one.ctx.ledger, one.ctx.run_id) for one in readers}:
            its = (one for one in rest if (one.ctx.ledger, one.ctx.run_id) == (ledger, run_id))
            if run := ledger.find_run(run_id):
                ledger.resolve(run, still_named=_records_of(its))
        READERS[:] = rest


def after_run_in_memory(world: World, run_id: str, call: str = "") -> None:
    """Nothing can come back to such a run. So close it if it is open, and keep its readers."""
    if not (record := world.ledger.find_run(run_id)) or not (record.named or record.open_workflow):
        return
    run, readers = Run.load(replace(world, wrapper=Wrapper()), run_id), []
    request = run.request
    for number in sorted({attempt.step for attempt in run.ledger.attempts(run_id)}):
        intent, reader = (known := run.ledger.step(run_id, number)).intent, None
        is_named = (
            intent and intent.record and (record.open_workflow or intent.record in record.named)
        )
        if intent and is_named and not has_nothing_to_undo(known):
            with suppress(Exception):
                step = run.step(number)
                reader = step.as_read_by(step) if isinstance(step, EffectStep) else None
            # It may last as long as the process, so it keeps neither the run nor its agent.
            ctx = replace(run.context(number, 1), load_request=lambda: request)
            readers.append(Reader(reader, ctx, intent, call))
    with _lock:
        READERS.extend(readers)
    run.ledger.close(record, "needs_attention", _records_of(readers))


def queue_for_record(world: World, cursor: Mapping[str, Any]) -> None:
    """Wait in line for as long as the cursor says, or until the record is this run's."""
    record, nudge = cursor["queues_for"], threading.Event()
    with _lock:
        (line := _lines[record]).append(nudge)
    try:
        for _ in range(cursor["wait"] * ASKS_A_SECOND):
            nudge.clear()
            asker = (world.ledger, cursor["run_id"], cursor["step"], record)
            if line[0] is nudge and holds.take(*asker, lambda run: False) is not Hold.BUSY:
                return
            Clock(alarm=nudge).sleep(1 / ASKS_A_SECOND)
    finally:
        with _lock:
            line.remove(nudge)
            if not line:
                del _lines[record]


def wake_the_lines() -> None:
    """A run has ended, so the first in each line asks again."""
    with _lock:
        for line in _lines.values():
            line[0].set()
