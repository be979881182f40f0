"""The verifier's tasks: read the backend, record the verdict, and ask the protocol what is next."""

from datetime import UTC, datetime
from typing import Literal

from surestep.engine import protocol
from surestep.engine.context import Context
from surestep.engine.contract import Gather, Step
from surestep.engine.cursor import Cursor, Next
from surestep.engine.records import Reading, Report
from surestep.engine.run import Run
from surestep.engine.verdicts import Found, Verdict, shorten
from surestep.observability import logger, named


def read(step: Step, ctx: Context) -> Verdict:
    """A read-back that raises, or answers with anything but a verdict, is unknown."""
    try:
        if ctx.faults.fire("read_error"):
            raise ConnectionError("injected read_error")
        verdict: object = step.read_back(ctx)
    except Exception as error:
        logger.exception("The read-back raised", step=ctx.step)
        return Verdict.unknown(f"the read-back raised {named(error)}")
    if not isinstance(verdict, Verdict):
        return Verdict.unknown(f"the read-back returned {type(verdict).__name__}, not a Verdict")
    return verdict


def read_back(run: Run, cursor: Cursor) -> Cursor:
    if run.overrules(cursor):
        return cursor.go(Next.ROLL_BACK)
    step, rules = run.step(cursor.step), run.rules(cursor.step)
    # Sealed before the read, so no write of this attempt can start after it.
    attempt = run.ledger.seal(run.id, cursor.step, cursor.attempt, cursor.error_name)
    report = attempt.report or Report(stop="crashed", error="the executor did not report")
    verdict = read(step, run.context(cursor.step, cursor.attempt))

    if isinstance(step, Gather):
        retry = bool(report.error) and not report.fatal
        after = protocol.after_gather(cursor, verdict, rules, agent_failed=retry)
        if verdict.found is Found.MATCHES and report.error:
            verdict = Verdict.absent(f"its agent did not finish: {report.error}")
    else:
        if step.reviewed:
            verdict = _vetoed(verdict, report)
        fatal = report.error if report.fatal else ""
        after = protocol.after_read(cursor, verdict, rules, attempt, fatal)
        if after.reason and not fatal:
            if report.error:
                after.reason += f"; the last attempt ended with: {report.error}"
            elif report.tools and not report.claimed_done:
                after.reason += f"; its last tool call, {shorten(report.tools[-1], 64)}, failed"
            elif step.writes and not set(step.writes) & set(attempt.tools):
                after.reason += f"; its agent never called {' or '.join(step.writes)}"

    if after.next is not Next.READ_AGAIN:
        _record(run, cursor, cursor.step, "attempt", verdict)
    return _noted(after, verdict)


def read_undo_back(run: Run, cursor: Cursor) -> Cursor:
    if run.overrules(cursor):
        return cursor.go(Next.ROLL_BACK)
    step, rules = run.step(cursor.step), run.rules(cursor.step)
    accounted = step.fenced or _accounted(run, cursor.step, rules)
    verdict = read(step, run.context(cursor.step, cursor.attempt))
    undone = protocol.is_undone(cursor, verdict, rules, accounted=accounted)
    after = protocol.after_undo(cursor, rules, undone=undone, accounted=accounted)
    if after.next is not Next.UNDO_AGAIN:
        _record(run, cursor, cursor.step, "undo", verdict, undone=undone)
    if undone:
        return _noted(after, verdict, "undone")
    if verdict.found is Found.ABSENT:
        return _noted(after, verdict, "nothing is there, but a write could still show")
    return _noted(after, verdict, f"not undone ({verdict})")


def read_all(run: Run, cursor: Cursor) -> Cursor:
    """Read every step once more, and commit only if all still match."""
    if run.overrules(cursor):
        return cursor.go(Next.ROLL_BACK)
    earlier = run.ledger.steps(run.id)
    steps = range(run.first_step, len(run.steps) + 1)
    verdicts = {n: read(run.step(n), run.context(n, earlier[n].last_attempt)) for n in steps}
    for n, verdict in verdicts.items():
        if (
            verdict.found is Found.MATCHES
            and verdict.evidence != earlier[n].evidence
            and run.step(n).reviewed
        ):
            verdicts[n] = Verdict.mismatch("it changed after its review", verdict.evidence)

    rules = max(map(run.rules, steps), key=lambda rules: rules.wait)
    after = protocol.after_last_read(cursor, verdicts, rules)
    if after.next is not Next.READ_ALL_AGAIN:
        for n, verdict in verdicts.items():
            if verdict.found is not Found.MATCHES or verdict.evidence != earlier[n].evidence:
                _record(run, cursor, n, "last_read", verdict)
    if after.next is Next.RECEIPT:
        reason = f"all {len(steps)} steps were read back and matched"
        if run.ledger.decide(run.id, "commit", reason).decision != "commit":
            return cursor.go(Next.ROLL_BACK)
    matched = sum(verdict.found is Found.MATCHES for verdict in verdicts.values())
    after.note = f"{matched} of {len(steps)} match"
    return after


def _vetoed(verdict: Verdict, report: Report) -> Verdict:
    """A reviewer can take a match away. A review that is missing or stale does the same."""
    if verdict.found is not Found.MATCHES or report.passed_review == verdict.evidence:
        return verdict
    return Verdict.mismatch(f"vetoed: {report.veto or 'there is no review'}", verdict.evidence)


def _accounted(run: Run, step: int, rules: protocol.Rules) -> bool:
    """Whether an unfenced step's absence can be believed."""
    numbers = [record.attempt for record in run.ledger.attempts(run.id, step)]
    attempts = [run.ledger.seal(run.id, step, number) for number in numbers]
    if run.ledger.step(run.id, step).evidence:
        # A match shows that a lone write has landed, answered or not. What is sent stays sent.
        return not rules.irreversible and not any(a.in_doubt and a.writes > 1 for a in attempts)
    return all(map(rules.accounts_for, attempts))


def _record(
    run: Run,
    cursor: Cursor,
    step: int,
    after: Literal["attempt", "undo", "last_read"],
    verdict: Verdict,
    *,
    undone: bool = False,
) -> None:
    reading = Reading(
        after=after,
        attempt=cursor.attempt,
        verdict=verdict,
        tries=cursor.tries + 1,
        at=datetime.now(UTC),
        undone=undone,
    )
    run.ledger.add_reading(run.id, step, reading)


def _noted(after: Cursor, verdict: Verdict, note: str = "") -> Cursor:
    logger.info("Read back", verdict=verdict.found, next=after.next)
    return Cursor.model_validate(after.model_dump() | {"note": note or str(verdict)})
