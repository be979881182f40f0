"""What a process keeps of a run that `run_here` has ended: its leftovers and its conversation."""

import threading
from typing import Any

from surestep.core.cursor import FENCE_FOR_GOOD
from surestep.core.effects import has_nothing_to_undo, settled_by
from surestep.engine.holds import OF_THIS_PROCESS, Leftover
from surestep.engine.memory import MemoryLedger, MemoryObjects
from surestep.engine.run import Run
from surestep.engine.validate import AFTER_KEY
from surestep.payloads import PAYLOADS

REMEMBERED_RUNS = 1_000


def leftovers_of(run: Run) -> list[Leftover]:
    """In the records that the run names or, if it could not be closed, in any that it changed."""
    leftovers, named, is_open = [], run.record.named, run.record.open_workflow
    for number, step in OF_THIS_PROCESS.steps_of(run.record).items() if named or is_open else ():
        record = run.records.get(number)
        if record and record.intent and (is_open or record.intent.record in named):
            undos = run.ledger.undos((run.id, number, FENCE_FOR_GOOD))
            history = run.history(number, tuple(undos))
            if history.attempts and not has_nothing_to_undo(record):
                ctx, frees = (
                    run.context(number, 1),
                    settled_by(run.record.plan[number - 1], history),
                )
                leftovers.append(Leftover.of(step, ctx, record.intent.record, frees))
    return leftovers


class Conversations:
    """The runs of one conversation share a ledger and a bucket, and no other run does."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._stores: dict[str, tuple[MemoryLedger, MemoryObjects]] = {}

    def stores_for(self, request: Any) -> tuple[MemoryLedger, MemoryObjects]:
        after = request.get(AFTER_KEY) if isinstance(request, dict) else None
        return self._stores.get(str(after)) or (MemoryLedger(), MemoryObjects())

    def keep(self, run: Run, ledger: MemoryLedger, objects: MemoryObjects) -> None:
        objects.delete_under(f"{PAYLOADS}{run.id}/", keep=[s.progress for s in run.stretches[-1:]])
        with self._lock:
            self._stores[run.id] = ledger, objects
            if len(self._stores) > REMEMBERED_RUNS:
                del self._stores[next(iter(self._stores))]
