"""The verifier's tasks. Each seals first, so all that the ledger holds came before the read."""

import logging

from surestep.core.cursor import Cursor
from surestep.core.events import AttemptRead, LastRead, Read, StepLost, UndoRead
from surestep.core.records import History
from surestep.core.undoing import must_announce_undo
from surestep.core.verdicts import Verdict
from surestep.core.words import Next
from surestep.engine.context import Context
from surestep.engine.contract import Step
from surestep.engine.run import Run
from surestep.observability import named

logger = logging.getLogger(__name__)


def read(step: Step, ctx: Context) -> Verdict:
    """A read-back that raises, or answers with anything but a verdict, is unknown."""
    try:
        verdict: object = step.read_back(ctx)
    except Exception as error:
        logger.exception("The read-back raised", extra={"step": ctx.step})
        return Verdict.unknown(f"the read-back raised {named(error)}")
    if not isinstance(verdict, Verdict):
        return Verdict.unknown(f"the read-back returned {type(verdict).__name__}, not a Verdict")
    return verdict


def read_back(run: Run, cursor: Cursor) -> Cursor:
    if run.overrules(cursor):
        return cursor.go(Next.ROLL_BACK)
    run.ledger.seal((run.id, cursor.step, cursor.attempt), cursor.error_name)
    return _read(run, cursor, run.history(cursor.step), AttemptRead)


def read_undo_back(run: Run, cursor: Cursor) -> Cursor:
    if run.overrules(cursor):
        return cursor.go(Next.ROLL_BACK)
    for attempt in run.ledger.attempts(run.id, cursor.step):
        # Not the attempt after this undo, which a late copy of this task would cut short.
        if not attempt.sealed and attempt.attempt <= cursor.fence:
            run.ledger.seal((run.id, cursor.step, attempt.attempt))
    undos = []
    if must_announce_undo(run.state(cursor)):
        undos = run.ledger.seal_undo((run.id, cursor.step, cursor.attempt), cursor.tries + 1)
    return _read(run, cursor, run.history(cursor.step, tuple(undos)), UndoRead)


def read_all(run: Run, cursor: Cursor, deadline: float) -> Cursor:
    """Read every step once more. With half its time gone, it hands over to another invocation."""
    if run.overrules(cursor):
        return cursor.go(Next.ROLL_BACK)
    clock, earlier = run.world.clock, run.ledger.steps(run.id)
    half_time = (clock.monotonic() + deadline) / 2
    while True:
        record = earlier[cursor.step]
        at_its_attempt = cursor.model_copy(update={"attempt": record.last_attempt})
        cursor = _read(run, at_its_attempt, History(record), LastRead)
        if cursor.next is not Next.READ_ALL or clock.monotonic() > half_time:
            return cursor


def _read(run: Run, cursor: Cursor, history: History, event: type[Read]) -> Cursor:
    clock = run.world.clock
    if not (step := run.step(cursor.step)):
        return run.advance(run.state(cursor, history), StepLost(clock.now()))
    verdict = read(step, run.context(cursor.step, cursor.fence, cursor.key))
    after = run.advance(run.state(cursor, history), event(verdict, clock.now()))
    logger.info("Read back", extra={"verdict": verdict.found, "next": after.next})
    return after
