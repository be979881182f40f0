"""The agent's task: let an AgentWorkflow's agent go on until it calls an effect, waits or ends."""

import logging
from uuid import uuid4

from surestep.core.cursor import Cursor
from surestep.core.events import AgentPaused
from surestep.core.records import NO_USAGE, Stretch
from surestep.core.terms import Next, StepOutcome, StopReason
from surestep.core.waits import wait_for
from surestep.engine import nested_calls
from surestep.engine.attempt import Conversing, Progress, Suspend, bounded, report_of
from surestep.engine.run import Run
from surestep.payloads import PAYLOADS

logger = logging.getLogger(__name__)


def converse(run: Run, cursor: Cursor, deadline: float) -> Cursor:
    """A repeated invocation may hear something else from the model, so only the first counts."""
    if run.overrules(cursor):
        return cursor.go(Next.ROLL_BACK)
    if not (stretch := next((one for one in run.stretches if one.number == cursor.stretch), None)):
        stretch = run.ledger.add_stretch(run.id, _next_stretch(run, cursor, deadline))
        run.including(stretch)
    return run.advance(run.state(cursor), AgentPaused(stretch))


def _next_stretch(run: Run, cursor: Cursor, deadline: float) -> Stretch:
    ctx = run.context(len(run.record.plan) + 1, 1)
    work, wait = Conversing(run, cursor, ctx, deadline, earlier=NO_USAGE), None
    question = None
    if run.stretches:
        _resume(work, run.stretches[-1])
    with nested_calls.watching(lambda: work.seconds_left <= 0) as reached:
        try:
            report = work.agents.converse(work)
        except Suspend as suspend:
            question = suspend.question
            wait, report = wait_for(work.note_wait(suspend, run.so_far.pauses), run.world.limits)
        except Exception as error:
            report = report_of(error, private=True)
    report = bounded(nested_calls.report_of(reached) if reached else report, work)
    logger.info("The agent paused", extra={"stop": report.stop, **vars(work.usage)})

    work.progress.used = work.earlier + work.usage
    key = f"{PAYLOADS}{run.id}/stretches/{cursor.stretch}-{uuid4().hex}.json"
    ctx.s3().put_object(Bucket=ctx.bucket, Key=key, Body=work.progress.model_dump_json().encode())
    calls = tuple(work.calls)
    return Stretch(
        number=cursor.stretch,
        report=report,
        calls=calls,
        progress=key,
        wait=wait or 0,
        question=question,
        earlier=run.so_far,
    )


def _resume(work: Conversing, last: Stretch) -> None:
    """The budget of an attempt starts afresh with each change that matches."""
    run = work.run
    work.progress = progress = Progress.load(work.ctx, last.progress)
    if last.report.stop == StopReason.CALLED:
        progress.job_waits = 0
        if run.ledger.step(run.id, len(run.record.plan)).outcome is StepOutcome.MATCHED:
            progress.turns, progress.used = 0, NO_USAGE
    work.earlier = progress.used
