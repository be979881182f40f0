"""The executor's task: make an attempt, or go on with one. It reports, and decides nothing."""

import random

from strands.models import Model

from surestep.engine import protocol
from surestep.engine.attempt import Attempt, JobRunning, ModelThrottled, OutOfTokens
from surestep.engine.contract import ContractError
from surestep.engine.cursor import Cursor, Next
from surestep.engine.records import Report
from surestep.engine.run import Run
from surestep.engine.suspended import JobServerThrottled, Progress
from surestep.engine.verdicts import shorten
from surestep.observability import logger, named
from surestep.replies import Refused

NO_JOB_SERVER = "Lambda throttled the job server (HTTP 429)."


def execute(run: Run, cursor: Cursor, model: Model, deadline: float) -> Cursor:
    """`deadline` is on the monotonic clock, early enough to leave time for the report."""
    if run.overrules(cursor):
        return cursor.go(Next.READ_BACK, note="skipped: the run has moved on")
    record = run.ledger.begin(run.id, cursor.step, cursor.attempt)
    # Looked at again after `begin`: either a rollback sees this attempt, or it sees the rollback.
    run.record = run.ledger.run(run.id)
    if run.overrules(cursor) or record.sealed or record.report:
        return cursor.go(Next.READ_BACK, note="skipped: the attempt is already over")

    step, ctx = run.step(cursor.step), run.context(cursor.step, cursor.attempt)
    attempt = Attempt(run, step, ctx, model, deadline, Progress(), earlier=record.usage)
    try:
        if cursor.polls:
            attempt.progress = Progress.load(ctx, cursor.polls)
        report, wait = _advance(attempt)
        if report.stop == "waiting":
            attempt.progress.save(ctx, cursor.polls + 1)
    except Refused as refusal:
        report = Report(stop="refused", error=str(refusal))
    except OutOfTokens as error:
        report = Report(stop="run_tokens", error=str(error), fatal=True)
    except ContractError as error:
        report = Report(stop="contract", error=str(error), fatal=True)
    except Exception as error:
        logger.exception("The attempt raised")
        report = Report(stop="error", error=f"the step raised {named(error)}")
    report.usage, report.tools = attempt.usage, attempt.tools
    report.claimed, report.error = shorten(report.claimed, 4_000), shorten(report.error, 600)
    run.ledger.add_report(run.id, cursor.step, cursor.attempt, report)
    logger.info("Attempt ended", stop=report.stop, **report.usage.model_dump())

    if report.stop == "waiting":
        then = Next.PAUSE if report.error else Next.WAIT_FOR_JOB
        note = f"waiting {wait} s" + (f". {report.error}" if report.error else " for a job")
        return cursor.go(then, polls=cursor.polls + 1, wait=wait, note=note)
    said = f"stopped: {report.error}" if report.error else f"claims: {report.claimed}"
    return cursor.go(Next.READ_BACK, note=f"{run.record.labels[cursor.step - 1]} {said}")


def _advance(attempt: Attempt) -> tuple[Report, int]:
    """The report and, if that says that the attempt is waiting, for how many seconds."""
    progress, env = attempt.progress, attempt.run.env
    try:
        just_acted = not progress.acted
        report = progress.acted = progress.acted or attempt.act()
        if attempt.step.reviewed:
            hurried = just_acted and attempt.seconds_left < env.attempt_seconds / 2
            if hurried and _may_pause(attempt.run):
                return Report(stop="waiting", error="The reviewer gets its own time."), 0
            attempt.review(report)
        return report, 0
    except JobRunning:
        if not (waits := protocol.job_waits(env.job_seconds)[progress.job_waits :]):
            error = f"a job was still running after {env.job_seconds} s"
            return Report(stop="job_deadline", error=error), 0
        progress.job_waits += 1
        return Report(stop="waiting"), waits[0]
    except ModelThrottled as throttle:
        wait = protocol.model_pause(progress.pauses_in_a_row, env.throttle_seconds, random.random())
        return _pause(attempt, wait, str(throttle), "Raise the quota, or start fewer runs at once.")
    except JobServerThrottled:
        wait = protocol.job_server_pause(progress.pauses_in_a_row, random.random())
        return _pause(attempt, wait, NO_JOB_SERVER, "Raise the account's Lambda concurrency.")


def _pause(attempt: Attempt, wait: int | None, why: str, remedy: str) -> tuple[Report, int]:
    if wait is None or not _may_pause(attempt.run):
        # Another attempt would only meet the same throttle.
        return Report(
            stop="throttled", error=f"{why} Waiting did not help. {remedy}", fatal=True
        ), 0
    attempt.progress.pauses_in_a_row += 1
    return Report(stop="waiting", error=why), wait


def _may_pause(run: Run) -> bool:
    taken = sum(len(attempt.pauses) for attempt in run.ledger.attempts(run.id))
    return taken < protocol.MAX_PAUSES
