"""The receipt: a run's lasting record, built by code from read-backs."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from surestep.core.cursor import Closed
from surestep.core.records import (
    NO_USAGE,
    AttemptRecord,
    PlannedStep,
    Reading,
    RunRecord,
    StepRecord,
    Usage,
)
from surestep.core.verdicts import Found
from surestep.core.words import After, Choice, Next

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
    usage: Usage = NO_USAGE


def receipt_key(run_id: str) -> str:
    return f"receipts/{run_id}.json"


OUTCOMES: dict[Choice, Status] = {
    Choice.COMMIT: "verified",
    Choice.REJECT: "rejected",
    Choice.ROLLBACK: "failed",
}


def build_receipt(
    run: RunRecord,
    readings: Mapping[int, StepRecord],
    attempts: Sequence[AttemptRecord],
    rollback_from: int,
    now: datetime,
) -> Receipt:
    """From the ledger alone, so that a workflow whose code is broken still gets one."""
    if run.decision is None:
        raise RuntimeError("A run has no receipt before it has committed or rolled back.")
    steps, left = [], []
    for number, step in enumerate(run.plan, 1):
        read = readings.get(number) or StepRecord(step=number)
        tried = [_attempt(step, attempt, read) for attempt in attempts if attempt.step == number]
        status: StepStatus
        if step.gathers:
            status = "verified" if read.evidence else "failed" if tried else "not_tried"
        elif run.decision is Choice.COMMIT:
            status = "verified"
        elif number > rollback_from:
            status = "not_tried"
        elif read.rollback and read.rollback.undone:
            status = "failed" if number == run.failed_step else "undone"
        else:
            status = "needs_attention"
            left.append(_left_behind(run, step, read))
        steps.append(
            StepReceipt(
                step=number,
                label=step.label,
                status=status,
                attempts=tried,
                evidence=read.evidence,
                rollback=_undo(read.rollback),
            )
        )
    return Receipt(
        **run.model_dump(
            include={"run_id", "workflow", "reason", "model", "request_digest", "started"}
        ),
        status="needs_attention" if left else OUTCOMES[run.decision],
        finished=now,
        failed_step=run.failed_step or None,
        steps=steps,
        left_behind=left,
        usage=sum((attempt.usage for attempt in attempts), NO_USAGE),
    )


def ending(receipt: Receipt, uri: str, *, already_closed: bool) -> Closed:
    """How the execution ends, which is always as its stored receipt says."""
    run_id = receipt.run_id
    story = {"status": receipt.status, "run_id": run_id, "reason": receipt.reason, "receipt": uri}
    if already_closed:
        return Closed(run_id=run_id, next=Next.CLOSED, cause=json.dumps(story, ensure_ascii=False))
    if receipt.status == "verified":
        steps = [
            step.model_dump(include={"step", "label", "status"})
            | {"attempts": len(step.attempts), "verdicts": [a.verdict for a in step.attempts]}
            for step in receipt.steps
        ]
        return Closed(run_id=run_id, next=Next.VERIFIED, outcome=story | {"steps": steps})
    # A cause is logged and holds 32,768 characters: the evidence and the rest are in the receipt.
    left = [str(left) for left in receipt.left_behind[:20]]
    if more := len(receipt.left_behind) - len(left):
        left.append(f"and {more} more, named in the receipt")
    cause = json.dumps(
        story | {"step": receipt.failed_step, "left_behind": left}, ensure_ascii=False
    )
    return Closed(run_id=run_id, next=Next(receipt.status), cause=cause)


def _attempt(step: PlannedStep, record: AttemptRecord, read: StepRecord) -> Attempt:
    reading = read.reading(After.ATTEMPT, record.attempt)
    seconds = (reading.at - record.started).total_seconds() if reading and record.started else None
    return Attempt(
        **record.report_for(step).model_dump(include={"claimed", "claimed_done", "stop", "error"}),
        attempt=record.attempt,
        verdict=reading.verdict.found if reading else Found.UNKNOWN,
        detail=reading.verdict.detail if reading else "it was not read back",
        reads=reading.tries if reading else 0,
        undo=_undo(read.reading(After.UNDO, record.attempt)),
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


def _left_behind(run: RunRecord, step: PlannedStep, read: StepRecord) -> LeftBehind:
    rollback, why = read.rollback, "the rollback could not be read back"
    if rollback and rollback.left:
        why = rollback.left
    elif rollback and rollback.verdict.found is Found.ABSENT:
        why = "nothing was found, but that does not rule out a write"
    elif rollback and rollback.verdict.is_live:
        why = "it is still there after the rollback"
    return LeftBehind(
        step=read.step, label=step.label, key=run.key(read.step), why=why, evidence=read.last_seen
    )
