"""Questions to a person: how one is made, and the tasks that ask it and hear the answer."""

from collections.abc import Mapping
from typing import Any

from surestep.core.asking import dated
from surestep.core.cursor import Cursor
from surestep.core.decide import decide
from surestep.core.events import Heard
from surestep.core.questions import Asked, Question
from surestep.core.words import Next
from surestep.engine.context import Context
from surestep.engine.fingerprint import fingerprint
from surestep.engine.images import in_full, shown
from surestep.engine.run import Run

Fields = Mapping[str, Any] | None


class NotWaiting(Exception):
    """There is nothing left to wait for, so whoever runs the task must end its wait."""


def question_of(
    ctx: Context,
    label: str,
    arguments: Mapping[str, Any],
    before: Fields = None,
    expected: Fields = None,
    record: Fields = None,
    occasion: object = None,
) -> Question:
    """Raises NotComparable if a person could not be shown all that they would be agreeing to.

    `occasion` tells apart the questions that an agent raises itself.
    """
    seen: dict[str, Any] = {
        "arguments": in_full(arguments),
        "before": None if before is None else shown(before),
        "expected": None if expected is None else in_full(expected),
        "record": None if record is None else shown(record),
    }
    digest = fingerprint([ctx.key, label, arguments, expected, record, occasion])
    return Question(
        id=digest[:16],
        run_id=ctx.run_id,
        step=ctx.step,
        label=label,
        by_agent=occasion is not None,
        **seen,
    )


def ask(run: Run, cursor: Cursor) -> Cursor:
    """It runs before each wait and after it. Only the ledger says what the answer was."""
    if run.overrules(cursor) or not cursor.question:
        return cursor.go(Next.ROLL_BACK)
    questions, state = run.world.questions, run.state(cursor)
    questions.add(dated(state, cursor.question, run.world.clock.now()))
    while True:
        asked = questions.of(run.id)
        own = _among(asked, cursor.question)
        heard = Heard(own, asked, questions.answer_to(own.question), run.world.clock.now())
        if not (decision := decide(state, heard)).ruling:
            return decision.cursor
        questions.rule(own.question, decision.ruling)


def wait_for_answer(run: Run, cursor: Cursor, token: str) -> Cursor:
    if run.overrules(cursor) or not cursor.question:
        raise NotWaiting("The run has moved on.")
    questions = run.world.questions
    own = _among(questions.of(run.id), cursor.question)
    # An answer that came before this token was stored could not have woken the run.
    if own.ruling or questions.answer_to(own.question):
        raise NotWaiting("The question has been answered.")
    questions.announce(own.question, token)
    return cursor


def _among(asked: list[Asked], question: Question) -> Asked:
    return next(one for one in asked if one.question.id == question.id)
