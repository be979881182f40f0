"""What the tasks need of the run ledger. Every read is consistent, and every write atomic."""

from collections.abc import Collection
from datetime import datetime
from typing import Protocol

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
from surestep.core.terms import Answer, Choice, StepOutcome

AttemptId = tuple[str, int, int]
"""A run's id, a step and an attempt."""


class Ledger(Protocol):
    def open_run(self, run: RunRecord) -> RunRecord:
        """Take the run's id for good, and return the record of whoever holds it."""

    def find_run(self, run_id: str) -> RunRecord | None: ...

    def choose(self, run_id: str, choice: Choice, reason: str, step: int = 0) -> None:
        """Make the run's one choice, unless it has been made."""

    def close(self, run_id: str, status: str, named: Collection[str] = ()) -> None:
        """`named` are the records that it has left behind."""

    def resolve(self, run_id: str) -> None:
        """Note that an operator has settled it, which frees those records."""

    def stretches(self, run_id: str) -> list[Stretch]: ...

    def add_stretch(self, run_id: str, stretch: Stretch) -> None:
        """Unless the run has one of this number."""

    def fix_intent(self, run_id: str, step: int, intent: Intent) -> Intent:
        """Store it unless the step has one, and return the one that it has then."""

    def fix_end(self, run_id: str, step: int, ended: StepOutcome) -> None:
        """Unless the step has ended before."""

    def step(self, run_id: str, step: int) -> StepRecord: ...

    def steps(self, run_id: str) -> dict[int, StepRecord]: ...

    def add_reading(self, run_id: str, step: int, reading: Reading) -> None: ...

    def begin(self, which: AttemptId, now: datetime) -> AttemptRecord:
        """Note that the attempt has started, if that is not known yet."""

    def seal(self, which: AttemptId, task_error: str = "") -> AttemptRecord:
        """Let the attempt announce nothing more, and return what it has announced."""

    def attempts(self, run_id: str, step: int | None = None) -> list[AttemptRecord]: ...

    def add_report(self, which: AttemptId, report: Report) -> None: ...

    def tokens(self, run_id: str) -> int: ...

    def announce(self, which: AttemptId, number: int, send: Send) -> bool:
        """False if the attempt is sealed, or another invocation has announced this number."""

    def answer(self, which: AttemptId, number: int, answer: Answer) -> None:
        """A refusal that comes after the seal is not stored. The send stays in doubt, so one
        verifier cannot end the step as refused while another has it sent again."""

    def announce_undo(self, which: AttemptId, number: int) -> bool:
        """False if this try at undoing the attempt was announced or sealed before."""

    def answer_undo(self, which: AttemptId, number: int, answer: Answer) -> None: ...

    def undos(self, which: AttemptId) -> list[Answer]:
        """The answers of all the tries at undoing the attempt, sealed ones too."""

    def seal_undo(self, which: AttemptId, number: int) -> list[Answer]:
        """Let this try not begin any more, and return `undos`."""
