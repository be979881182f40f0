"""What the core is given, and what it gives back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from surestep.core.cursor import Cursor
from surestep.core.limits import Limits
from surestep.core.questions import Asked, Question, Ruling
from surestep.core.records import (
    NO_HISTORY,
    History,
    Intent,
    PlannedStep,
    Reading,
    Report,
    RunRecord,
    StepRecord,
    Stretch,
)
from surestep.core.terms import Choice, Hold, StepOutcome, WaitFor
from surestep.core.verdicts import Found, Verdict


@dataclass(frozen=True)
class State:
    cursor: Cursor
    run: RunRecord
    limits: Limits
    history: History = NO_HISTORY
    """Of the cursor's step."""

    records: Mapping[int, StepRecord] = field(default_factory=dict)
    """Of all the steps. They are loaded only if some step is prepared."""

    agent_ended: bool = False

    @property
    def step(self) -> PlannedStep:
        return self.run.plan[self.cursor.step - 1]

    @property
    def attempts_left(self) -> bool:
        most = min(self.limits.attempts, self.step.max_attempts or self.limits.attempts)
        return self.cursor.attempt < most

    @property
    def settle_seconds(self) -> int:
        return max(self.limits.settle_seconds, self.step.visible_within or 0)


@dataclass(frozen=True)
class Opened:
    """The run is in the ledger."""


@dataclass(frozen=True)
class Gathered:
    sources: tuple[StepRecord, ...]


@dataclass(frozen=True)
class AgentPaused:
    """The agent has called an effect, has to wait, or has ended."""

    stretch: Stretch


@dataclass(frozen=True)
class Looked:
    """What was learnt about an effect's call before sending it. Learning stops at an obstacle."""

    draft: Intent
    hold: Hold = Hold.TAKEN
    unread: str = ""
    """Why a read failed."""

    twin: Found | None = None
    """What a read shows of the work of an equal call that matched."""

    objection: str = ""
    """Why the effect's own functions did not let the call through."""

    broken: bool = False
    """The objection or the failed read comes from a mistake in those functions."""

    question: Question | None = None
    """If the call needs approval."""

    asked: Sequence[Asked] = ()
    """The step's earlier questions."""

    digest: str = ""
    """Of the draft's images."""


@dataclass(frozen=True)
class Heard:
    """What the ledger holds about the cursor's question, and about all the run's."""

    asked: Asked
    all: Sequence[Asked]
    answer: Ruling | None
    at: datetime


@dataclass(frozen=True)
class Prepared:
    intent: Intent
    """The one that the ledger holds."""


@dataclass(frozen=True)
class Attempted:
    report: Report


@dataclass(frozen=True)
class Suspended:
    """An attempt cannot go on just now."""

    waits_for: WaitFor
    why: str
    job_waits: int
    """Taken by this attempt so far."""

    pauses_in_a_row: int
    pauses_in_run: int
    luck: float
    """From 0 to 1. It spreads out runs that were throttled together."""

    question: Question | None = None


@dataclass(frozen=True)
class Read:
    verdict: Verdict
    at: datetime


class AttemptRead(Read):
    pass


@dataclass(frozen=True)
class CheckedAgain(AttemptRead):
    """An effect's `check` and approval were looked at afresh, on the record that this read saw."""

    objection: str = ""


class UndoRead(Read):
    pass


class LastRead(Read):
    pass


@dataclass(frozen=True)
class PassedOver:
    """The last read has nothing to look for at this step."""


@dataclass(frozen=True)
class AllRead:
    """Every step still holds."""

    goal: Read | None


@dataclass(frozen=True)
class StepLost:
    """The deployed code has no step with the identity that the ledger holds."""

    at: datetime


@dataclass(frozen=True)
class ChoiceMade:
    """Rollback was asked for. `State.run` has the choice that came first."""

    newest: int
    """The newest step with an attempt."""


Event = (
    Opened
    | Gathered
    | AgentPaused
    | Looked
    | Heard
    | Prepared
    | Attempted
    | Suspended
    | Read
    | PassedOver
    | AllRead
    | StepLost
    | ChoiceMade
)


@dataclass(frozen=True)
class Decision:
    """Where to go, and what to store first."""

    cursor: Cursor
    reading: Reading | None = None
    report: Report | None = None
    choice: Choice | None = None
    intent: Intent | None = None
    """Another invocation's may be stored first, so the core is then asked again with that."""

    ruling: Ruling | None = None
    """Likewise."""

    ended: StepOutcome | None = None
    needs_check: bool = False
    """The effect would be sent again, so the core must first be given `CheckedAgain`."""
