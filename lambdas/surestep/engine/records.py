"""What the ledger stores about a run, its steps and their attempts."""

from datetime import datetime
from functools import reduce
from itertools import groupby
from typing import Any, Literal

from pydantic import BaseModel, Json

from surestep.engine.verdicts import Found, Verdict


class Usage(BaseModel):
    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    tool_calls: int = 0
    blocked_calls: int = 0
    offloaded_bytes: int = 0
    largest_request_bytes: int = 0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        total = {name: value + getattr(other, name) for name, value in self}
        largest = max(self.largest_request_bytes, other.largest_request_bytes)
        return Usage(**total | {"largest_request_bytes": largest})


class RunRecord(BaseModel):
    """Written by validation, then decided once and closed once."""

    format: Literal[1] = 1
    run_id: str
    workflow: str
    model: str
    execution: str
    started: datetime
    request_digest: str
    request: str = ""
    faults: str = "[]"
    labels: list[str] = []
    gathers: int = 0
    min_gathered: int = 0
    decision: Literal["commit", "rollback", "reject"] | None = None
    reason: str = ""
    failed_step: int = 0
    open_workflow: str | None = None
    """Set until the receipt is stored; it keys the index that the reconciler sweeps."""


class Report(BaseModel):
    """How one invocation of the executor ended. None of it is evidence."""

    stop: str
    claimed: str = ""
    claimed_done: bool = False
    error: str = ""
    """Why the agent did not end normally or, if it is waiting but not for a job, why it paused."""

    fatal: bool = False
    """Another attempt would end the same way."""

    veto: str = ""
    passed_review: dict[str, Any] | None = None
    """The evidence that the reviewer saw and did not veto."""

    tools: list[str] = []
    usage: Usage = Usage()


class AttemptRecord(BaseModel):
    """Written by the executor, but for the seal."""

    step: int
    attempt: int
    started: datetime | None = None
    reports: list[Json[Report]] = []
    sent: int = 0
    acknowledged: int = 0
    refused: int = 0
    sealed: bool = False
    task_error: str = ""
    """How Step Functions saw the executor fail, if it did."""

    @property
    def writes(self) -> int:
        """Unfenced writes that may have landed. A fenced step claims none."""
        return self.sent - self.refused

    @property
    def in_doubt(self) -> bool:
        return self.writes > self.acknowledged

    @property
    def report(self) -> Report | None:
        """The first report that ended the attempt: a repeated invocation adds others."""
        return next((report for report in self.reports if report.stop != "waiting"), None)

    @property
    def claimed(self) -> str:
        return self.report.claimed if self.report else ""

    @property
    def tools(self) -> list[str]:
        return [name for report in self.reports for name in report.tools]

    @property
    def pauses(self) -> list[str]:
        return [r.error for r in self.reports if r.stop == "waiting" and r.error]

    @property
    def usage(self) -> Usage:
        return sum((report.usage for report in self.reports), Usage())


class Reading(BaseModel):
    """The verdict that ended an attempt, an undo or the last read."""

    after: Literal["attempt", "undo", "last_read"]
    attempt: int
    verdict: Verdict
    tries: int
    at: datetime
    undone: bool = False


class StepRecord(BaseModel):
    """Written by the verifier alone."""

    step: int
    readings: list[Json[Reading]] = []

    @property
    def evidence(self) -> dict[str, Any]:
        matched = [r.verdict for r in self.readings if r.verdict.found is Found.MATCHES]
        return matched[-1].evidence if matched else {}

    @property
    def last_seen(self) -> dict[str, Any]:
        return next((r.verdict.evidence for r in self.readings[::-1] if r.verdict.evidence), {})

    @property
    def last_attempt(self) -> int:
        return max(reading.attempt for reading in self.readings if reading.after == "attempt")

    @property
    def problem(self) -> str:
        return self.readings[-1].verdict.detail if self.readings else "it could not be read back"

    def reading(self, after: str, attempt: int) -> Reading | None:
        """A task that is retried at once replaces its reading. A late duplicate does not."""
        for key, group in groupby(self.readings, lambda r: (r.after, r.attempt)):
            if key == (after, attempt):
                return reduce(_later, group)
        return None


def _later(first: Reading, second: Reading) -> Reading:
    """Only the sight of a live record takes back an undo that was shown."""
    live = second.verdict.found in (Found.MATCHES, Found.MISMATCH)
    return first if first.undone and not live else second
