"""The undo task. Whatever it says, the verifier reads the result back."""

import logging

from surestep.core.cursor import Cursor
from surestep.core.undoing import must_announce_undo, should_undo
from surestep.core.words import Answer
from surestep.engine.run import Run
from surestep.engine.sender import answer_to
from surestep.observability import named

logger = logging.getLogger(__name__)


def undo(run: Run, cursor: Cursor) -> Cursor:
    if run.overrules(cursor):
        return cursor.noting("skipped: the run has moved on")
    if not (step := run.step(cursor.step)):
        return cursor.noting("skipped: this code does not have the step")
    state = run.state(cursor, run.history(cursor.step))
    if not should_undo(state):
        return cursor.noting("cannot be undone" if step.irreversible else "it wrote nothing")
    which, number = (run.id, cursor.step, cursor.attempt), cursor.tries + 1
    announced = must_announce_undo(state)
    if announced and not run.ledger.announce_undo(which, number):
        return cursor.noting("skipped: this undo is over, or is being made elsewhere")

    answer, note = Answer.SUCCESS, "says cancelled"
    try:
        step.undo(run.context(cursor.step, cursor.fence, cursor.key))
    except Exception as error:
        logger.exception("The undo raised")
        answer, note = answer_to(error), f"raised {named(error)}"
    if announced:
        run.ledger.answer_undo(which, number, answer)
    return cursor.noting(note)
