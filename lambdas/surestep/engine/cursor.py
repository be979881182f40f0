"""The small state that passes between tasks: where the run is and what comes next."""

from enum import StrEnum, auto
from typing import Any, Self

from pydantic import BaseModel, Field, field_validator

from surestep.engine.verdicts import shorten


class Next(StrEnum):
    """The values that the state machine's Choice states route on."""

    GATHER = auto()
    GATHERED = auto()
    EXECUTE = auto()
    WAIT_FOR_JOB = auto()
    PAUSE = auto()
    READ_BACK = auto()
    READ_AGAIN = auto()
    UNDO = auto()
    UNDO_AGAIN = auto()
    READ_ALL = auto()
    READ_ALL_AGAIN = auto()
    ROLL_BACK = auto()
    RECEIPT = auto()
    VERIFIED = auto()
    FAILED = auto()
    REJECTED = auto()
    NEEDS_ATTENTION = auto()
    CLOSED = auto()


class Cursor(BaseModel):
    run_id: str
    next: Next
    step: int = 0
    attempt: int = 0
    tries: int = 0
    """Reads or undos used so far in the present loop."""

    polls: int = 0
    """Times that this attempt has been suspended."""

    wait: int = 0
    settled: bool = False
    """A settle period has passed since a read at which every write was accounted for."""

    rollback_from: int = 0
    """The newest attempted step, once the run is rolling back."""

    reason: str = ""
    note: str = ""
    """What the task just did, for the console and for live progress."""

    error: dict[str, Any] | None = Field(default=None, exclude=True)
    """Put here by a Catch, and never passed on."""

    @field_validator("reason", "note")
    @classmethod
    def _bound(cls, text: str) -> str:
        return shorten(text, 1_000)

    @property
    def error_name(self) -> str:
        return shorten(str((self.error or {}).get("Error", "")), 100)

    def go(self, next: Next, **changes: Any) -> Self:
        """Move on. Only the position carries over; the loop's counters start afresh."""
        position = self.model_dump(include={"run_id", "step", "attempt", "rollback_from"})
        return type(self)(next=next, **position | changes)
