"""What a process keeps of a run that `run_here` has ended: its leftovers and its conversation."""

import io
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
        return self._stores.get(str(after)) or (MemoryLedger(), _ChatObjects())

    def keep(self, run: Run, ledger: MemoryLedger, objects: MemoryObjects) -> None:
        objects.delete_under(f"{PAYLOADS}{run.id}/", keep=[s.progress for s in run.stretches[-1:]])
        if run.stretches and isinstance(objects, _ChatObjects):
            objects.share(run.world.bucket, run.stretches[-1].progress)
        with self._lock:
            self._stores[run.id] = ledger, objects
            if len(self._stores) > REMEMBERED_RUNS:
                del self._stores[next(iter(self._stores))]


class _ChatObjects(MemoryObjects):
    """Holds each message once, though every turn saves the conversation that led up to it."""

    _MESSAGE = b'{"role":'

    def __init__(self) -> None:
        super().__init__()
        self._pieces: dict[bytes, bytes] = {}
        self._shared: dict[str, list[bytes]] = {}

    def share(self, bucket: str, key: str) -> None:
        pieces = self.get_object(Bucket=bucket, Key=key)["Body"].read().split(self._MESSAGE)
        self._shared[key] = [self._pieces.setdefault(piece, piece) for piece in pieces]
        self.delete_under(key, keep=())

    def get_object(self, *, Bucket: str, Key: str) -> dict[str, Any]:
        if Key not in self._shared:
            return super().get_object(Bucket=Bucket, Key=Key)
        return {"Body": io.BytesIO(self._MESSAGE.join(self._shared[Key]))}
