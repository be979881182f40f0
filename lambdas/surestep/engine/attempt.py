"""One invocation's share of an attempt, and what it keeps while the run waits."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from pydantic import BaseModel

from surestep.core.cursor import Cursor
from surestep.core.records import NO_USAGE, PlannedStep, Report, Send, Usage
from surestep.core.words import WaitFor
from surestep.engine.context import Context
from surestep.engine.contract import Step
from surestep.engine.run import Run
from surestep.engine.sender import Sender
from surestep.payloads import PAYLOADS


class Suspend(Exception):
    """The attempt can go on from its progress, after a wait with no function running."""

    def __init__(self, waits_for: WaitFor, why: str = "") -> None:
        super().__init__(why)
        self.waits_for = waits_for


class OutOfTokens(Exception):
    """The whole run's budget is spent."""


class Progress(BaseModel, extra="forbid"):
    """How far an attempt has got. A new one has not begun."""

    agent: dict[str, Any] | None = None
    """A snapshot, and with it the interrupts that are waiting for an answer."""

    interrupts: list[str] = []
    sends: list[Send] = []
    resends: bool = False
    turns: int = 0
    job_waits: int = 0
    pauses_in_a_row: int = 0
    acted: Report | None = None
    """Set once the work is over, and only its review is left."""


@dataclass
class Attempt:
    run: Run
    cursor: Cursor
    step: Step
    ctx: Context
    deadline: float
    """On the monotonic clock, early enough to leave time for the report."""

    earlier: Usage
    """What this attempt used before it was suspended."""

    progress: Progress = field(default_factory=Progress)
    usage: Usage = NO_USAGE
    tools: list[str] = field(default_factory=list)

    @property
    def planned(self) -> PlannedStep:
        return self.run.record.plan[self.cursor.step - 1]

    @property
    def seconds_left(self) -> float:
        return self.deadline - self.run.world.clock.monotonic()

    @property
    def agents(self) -> "Agents":
        loaded: Agents = self.run.world.agents()
        return loaded

    @property
    def sender(self) -> Sender:
        which = (self.run.id, self.cursor.step, self.cursor.attempt)
        return Sender(self.run.ledger, which, self.planned, self.cursor.key, self.progress.sends)

    def resume(self) -> None:
        body = self.ctx.s3().get_object(**self._place(self.cursor.polls))["Body"]
        self.progress = Progress.model_validate_json(body.read())

    def suspend(self) -> None:
        body = self.progress.model_dump_json().encode()
        self.ctx.s3().put_object(**self._place(self.cursor.polls + 1), Body=body)

    def _place(self, poll: int) -> dict[str, str]:
        name = f"{self.cursor.step}-{self.cursor.attempt}-{poll}.json"
        return {"Bucket": self.ctx.bucket, "Key": f"{PAYLOADS}{self.run.id}/suspended/{name}"}


class Agents(Protocol):
    """Runs the agent of a step. Each may raise `Suspend`."""

    def act(self, attempt: Attempt) -> Report: ...

    def resend(self, attempt: Attempt, calls: list[Send]) -> Report:
        """Make these calls with the agent's tools, and no model."""

    def review(self, attempt: Attempt, report: Report) -> Report:
        """The report, with the reviewer's answer in it."""
