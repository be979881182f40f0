"""The receipt: a run's lasting record, built by code from read-backs."""

from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from surestep.engine.protocol import ROLLBACK_ATTEMPT
from surestep.engine.records import AttemptRecord, Reading, Report, StepRecord, Usage
from surestep.engine.run import Run
from surestep.engine.verdicts import Found
from surestep.faults.plan import FAULT_LIST

Status = Literal["verified", "failed", "rejected", "needs_attention"]
StepStatus = Literal["verified", "failed", "undone", "needs_attention", "not_tried"]


class Undo(BaseModel):
    undone: bool
    tries: int
    read: str


class Attempt(BaseModel):
    attempt: int
    claimed: str
    claimed_done: bool
    stop: str
    error: str
    verdict: Found
    detail: str
    reads: int
    undo: Undo | None
    tools: list[str]
    usage: Usage
    started: datetime | None
    seconds: float | None
    pauses: list[str] = Field(default=[], exclude_if=lambda pauses: not pauses)


class StepReceipt(BaseModel):
    step: int
    label: str
    status: StepStatus
    attempts: list[Attempt]
    evidence: dict[str, Any]
    rollback: Undo | None


class FaultCount(BaseModel):
    kind: str
    step: int
    fired: int


class LeftBehind(BaseModel):
    step: int
    label: str
    key: str
    why: str
    evidence: dict[str, Any]

    def __str__(self) -> str:
        return f"step {self.step} ({self.label}), key {self.key}: {self.why}"


class Receipt(BaseModel):
    schema_version: int = 1
    run_id: str
    workflow: str
    status: Status
    reason: str
    model: str = ""
    request_digest: str = ""
    started: datetime | None = None
    finished: datetime | None = None
    failed_step: int | None = None
    steps: list[StepReceipt] = []
    left_behind: list[LeftBehind] = []
    faults: list[FaultCount] = []
    usage: Usage = Usage()


def receipt_key(run_id: str) -> str:
    return f"receipts/{run_id}.json"


def build_receipt(run: Run, rollback_from: int) -> Receipt:
    """From the ledger alone, so that a workflow whose code is broken still gets one."""
    record = run.record
    if record.decision is None:
        raise RuntimeError("A run has no receipt before it has committed or rolled back.")
    readings, attempts = run.ledger.steps(run.id), run.ledger.attempts(run.id)
    steps, left = [], []
    for number, label in enumerate(record.labels, 1):
        read = readings.get(number, StepRecord(step=number))
        rollback = read.reading("undo", ROLLBACK_ATTEMPT)
        tried = [_attempt(attempt, read) for attempt in attempts if attempt.step == number]
        status: StepStatus
        if number < run.first_step:
            status = "verified" if read.evidence else "failed" if tried else "not_tried"
        elif record.decision == "commit":
            status = "verified"
        elif number > rollback_from:
            status = "not_tried"
        elif rollback and rollback.undone:
            status = "failed" if number == record.failed_step else "undone"
        else:
            status = "needs_attention"
            left.append(_left_behind(run, label, read, rollback))
        steps.append(
            StepReceipt(
                step=number,
                label=label,
                status=status,
                attempts=tried,
                evidence=read.evidence,
                rollback=_undo(rollback),
            )
        )

    outcomes: dict[str, Status] = {"commit": "verified", "reject": "rejected", "rollback": "failed"}
    named = FAULT_LIST.validate_json(record.faults)
    fired = run.ledger.faults_fired(run.id) if named else {}
    return Receipt(
        **record.model_dump(
            include={"run_id", "workflow", "reason", "model", "request_digest", "started"}
        ),
        status="needs_attention" if left else outcomes[record.decision],
        finished=datetime.now(UTC),
        failed_step=record.failed_step or None,
        steps=steps,
        left_behind=left,
        faults=[
            FaultCount(kind=fault.kind, step=fault.step, fired=fired.get(index, 0))
            for index, fault in enumerate(named)
        ],
        usage=sum((attempt.usage for attempt in attempts), Usage()),
    )


def _attempt(record: AttemptRecord, step: StepRecord) -> Attempt:
    error = f"the executor ended without a report ({record.task_error or 'cause unknown'})"
    report = record.report or Report(stop="crashed", error=error)
    reading = step.reading("attempt", record.attempt)
    seconds = (reading.at - record.started).total_seconds() if reading and record.started else None
    return Attempt(
        **report.model_dump(include={"claimed", "claimed_done", "stop", "error"}),
        attempt=record.attempt,
        verdict=reading.verdict.found if reading else Found.UNKNOWN,
        detail=reading.verdict.detail if reading else "it was not read back",
        reads=reading.tries if reading else 0,
        undo=_undo(step.reading("undo", record.attempt)),
        tools=record.tools,
        pauses=record.pauses,
        usage=record.usage,
        started=record.started,
        seconds=seconds,
    )


def _undo(reading: Reading | None) -> Undo | None:
    if reading is None:
        return None
    return Undo(undone=reading.undone, tries=reading.tries, read=str(reading.verdict))


def _left_behind(run: Run, label: str, step: StepRecord, rollback: Reading | None) -> LeftBehind:
    why = "the rollback could not be read back"
    if rollback and rollback.verdict.found is Found.ABSENT:
        why = "nothing was found, but that does not rule out a write"
    elif rollback and rollback.verdict.found is not Found.UNKNOWN:
        why = "it is still there after the rollback"
    key = run.context(step.step, 0).key
    return LeftBehind(step=step.step, label=label, key=key, why=why, evidence=step.last_seen)
