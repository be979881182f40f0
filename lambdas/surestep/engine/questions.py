"""Where a run's questions and their answers are kept: the port, and a version in memory."""

from collections.abc import Callable
from typing import Protocol

from surestep.core.questions import Asked, Question, Ruling


class Questions(Protocol):
    def of(self, run_id: str) -> list[Asked]:
        """In the order in which they were asked."""

    def add(self, question: Question) -> None:
        """Unless the run has one with its id."""

    def announce(self, question: Question, token: str) -> None:
        """Tell the approvers. The token lets them wake the run, and nothing more."""

    def answer_to(self, question: Question) -> Ruling | None:
        """From where only approvers can write."""

    def rule(self, question: Question, ruling: Ruling) -> None:
        """Note what the run acts on, unless that has been noted."""


class MemoryQuestions:
    """Args:
    approver: Answers a question at once, or gives None if nobody does.
    asked: Where to keep the questions, by their ids.
    """

    def __init__(
        self,
        approver: Callable[[Question], Ruling | None] = lambda _: None,
        asked: dict[str, Asked] | None = None,
    ) -> None:
        self._approver = approver
        self._asked = {} if asked is None else asked
        self._answers: dict[str, Ruling] = {}

    def of(self, run_id: str) -> list[Asked]:
        return [asked for asked in list(self._asked.values()) if asked.question.run_id == run_id]

    def add(self, question: Question) -> None:
        self._asked.setdefault(question.id, Asked(question=question))

    def announce(self, question: Question, token: str) -> None:
        if answer := self._approver(question.model_copy(deep=True)):
            self._answers.setdefault(question.id, answer)

    def answer_to(self, question: Question) -> Ruling | None:
        return self._answers.get(question.id)

    def rule(self, question: Question, ruling: Ruling) -> None:
        if not self._asked[question.id].ruling:
            self._asked[question.id] = Asked(question=question, ruling=ruling)
