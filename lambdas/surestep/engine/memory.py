"""A ledger and an object store that last as long as their process."""

import io
import threading
from collections import defaultdict
from collections.abc import Collection
from datetime import datetime
from typing import Any

from botocore.exceptions import ClientError
from botocore.response import StreamingBody

from surestep.core.questions import Asked
from surestep.core.records import (
    AttemptRecord,
    Intent,
    Reading,
    Report,
    RunRecord,
    Send,
    StepRecord,
    Stretch,
)
from surestep.core.rules import REFUSALS
from surestep.core.terms import Answer, Choice, StepOutcome
from surestep.engine.ledger import AttemptId


class MemoryLedger:
    def __init__(self) -> None:
        # An agent's tools run on other threads, and one may outlive its attempt.
        self._lock = threading.RLock()
        self._runs: dict[str, RunRecord] = {}
        self._steps: dict[str, dict[int, StepRecord]] = defaultdict(dict)
        self._attempts: dict[str, dict[int, dict[int, AttemptRecord]]] = defaultdict(dict)
        self._undos: dict[AttemptId, dict[int, Answer]] = defaultdict(dict)
        self._stretches: dict[str, dict[int, Stretch]] = defaultdict(dict)
        self._tokens: dict[str, int] = defaultdict(int)
        self.questions: dict[str, Asked] = {}

    def open_run(self, run: RunRecord) -> RunRecord:
        return self._runs.setdefault(run.run_id, run)

    def find_run(self, run_id: str) -> RunRecord | None:
        return self._runs.get(run_id)

    def choose(self, run_id: str, choice: Choice, reason: str, step: int = 0) -> None:
        with self._lock:
            if self._runs[run_id].decision is None:
                chosen = {"decision": choice, "reason": reason, "failed_step": step}
                self._runs[run_id] = self._runs[run_id].model_copy(update=chosen)

    def close(self, run_id: str, status: str, named: Collection[str] = ()) -> None:
        with self._lock:
            if self._runs[run_id].open_workflow:
                closed = {"open_workflow": None, "status": status, "named": tuple(named)}
                self._runs[run_id] = self._runs[run_id].model_copy(update=closed)

    def resolve(self, run_id: str) -> None:
        self._runs[run_id] = self._runs[run_id].model_copy(update={"resolved": True, "named": ()})

    def stretches(self, run_id: str) -> list[Stretch]:
        return list(self._stretches[run_id].values())

    def add_stretch(self, run_id: str, stretch: Stretch) -> None:
        self._stretches[run_id].setdefault(stretch.number, stretch)

    def fix_intent(self, run_id: str, step: int, intent: Intent) -> Intent:
        with self._lock:
            intent = self.step(run_id, step).intent or intent
            self._change_step(run_id, step, intent=intent)
            return intent

    def fix_end(self, run_id: str, step: int, ended: StepOutcome) -> None:
        with self._lock:
            self._change_step(run_id, step, ended=self.step(run_id, step).ended or ended)

    def step(self, run_id: str, step: int) -> StepRecord:
        return self._steps[run_id].get(step) or StepRecord(step=step)

    def steps(self, run_id: str) -> dict[int, StepRecord]:
        return dict(self._steps[run_id])

    def add_reading(self, run_id: str, step: int, reading: Reading) -> None:
        with self._lock:
            self._change_step(run_id, step, readings=(*self.step(run_id, step).readings, reading))

    def begin(self, which: AttemptId, now: datetime) -> AttemptRecord:
        with self._lock:
            return self._change(which, started=self._attempt(which).started or now)

    def seal(self, which: AttemptId, task_error: str = "") -> AttemptRecord:
        with self._lock:
            record = self._attempt(which)
            return (
                record if record.sealed else self._change(which, sealed=True, task_error=task_error)
            )

    def attempts(self, run_id: str, step: int | None = None) -> list[AttemptRecord]:
        with self._lock:
            by_step = self._attempts[run_id]
            steps = sorted(by_step) if step is None else [step]
            return [one for n in steps for _, one in sorted(by_step.get(n, {}).items())]

    def add_report(self, which: AttemptId, report: Report) -> None:
        with self._lock:
            self._change(which, reports=(*self._attempt(which).reports, report))
            self._tokens[which[0]] += report.usage.tokens

    def tokens(self, run_id: str) -> int:
        return self._tokens[run_id]

    def announce(self, which: AttemptId, number: int, send: Send) -> bool:
        with self._lock:
            record = self._attempt(which)
            if free := not record.sealed and len(record.sends) < number:
                self._change(which, sends=(*record.sends, send))
            return free

    def answer(self, which: AttemptId, number: int, answer: Answer) -> None:
        with self._lock:
            if answer in REFUSALS and self._attempt(which).sealed:
                return
            sends = list(self._attempt(which).sends)
            sends[number - 1] = sends[number - 1].model_copy(update={"answer": answer})
            self._change(which, sends=tuple(sends))

    def announce_undo(self, which: AttemptId, number: int) -> bool:
        with self._lock:
            if free := number not in self._undos[which]:
                self._undos[which][number] = Answer.NONE
            return free

    def answer_undo(self, which: AttemptId, number: int, answer: Answer) -> None:
        self._undos[which][number] = answer

    def undos(self, which: AttemptId) -> list[Answer]:
        with self._lock:
            return [answer for _, answer in sorted(self._undos[which].items())]

    def seal_undo(self, which: AttemptId, number: int) -> list[Answer]:
        with self._lock:
            self._undos[which].setdefault(number, Answer.NOT_RUN)
            return self.undos(which)

    def _change_step(self, run_id: str, step: int, **fields: Any) -> None:
        self._steps[run_id][step] = self.step(run_id, step).model_copy(update=fields)

    def _attempt(self, which: AttemptId) -> AttemptRecord:
        run_id, step, attempt = which
        known = self._attempts[run_id].get(step, {}).get(attempt)
        return known or AttemptRecord(step=step, attempt=attempt)

    def _change(self, which: AttemptId, **fields: Any) -> AttemptRecord:
        run_id, step, attempt = which
        changed = self._attempt(which).model_copy(update=fields)
        self._attempts[run_id].setdefault(step, {})[attempt] = changed
        return changed


class MemoryObjects:
    """The three calls of boto3's S3 client that payloads and receipts need."""

    def __init__(self) -> None:
        self._objects: dict[tuple[str, str], bytes] = {}

    def put_object(self, *, Bucket: str, Key: str, Body: Any, **options: Any) -> None:
        if options.get("IfNoneMatch") and (Bucket, Key) in self._objects:
            raise ClientError({"Error": {"Code": "PreconditionFailed"}}, "PutObject")
        self._objects[Bucket, Key] = Body if isinstance(Body, bytes) else Body.read()

    def get_object(self, *, Bucket: str, Key: str) -> dict[str, Any]:
        if (body := self._objects.get((Bucket, Key))) is None:
            raise ClientError({"Error": {"Code": "NoSuchKey"}}, "GetObject")
        return {"Body": StreamingBody(io.BytesIO(body), len(body)), "ContentLength": len(body)}

    def delete_under(self, prefix: str, keep: Collection[str]) -> None:
        for place in list(self._objects):
            if place[1].startswith(prefix) and place[1] not in keep:
                del self._objects[place]

    def list_objects_v2(self, *, Bucket: str, Prefix: str) -> dict[str, Any]:
        keys = sorted(key for bucket, key in list(self._objects) if bucket == Bucket)
        listed = [{"Key": key} for key in keys if key.startswith(Prefix)]
        return {"Contents": listed, "IsTruncated": False}
