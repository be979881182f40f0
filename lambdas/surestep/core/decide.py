"""The verify loop: given where a run is and what has just happened, what comes next."""

from surestep.core import rules, waits
from surestep.core.cursor import Cursor, Started
from surestep.core.events import (
    Attempted,
    AttemptRead,
    ChoiceMade,
    Decision,
    Event,
    Gathered,
    LastRead,
    Opened,
    Read,
    State,
    StepLost,
    Suspended,
    UndoRead,
)
from surestep.core.records import Reading, Report, Send
from surestep.core.rules import Belief
from surestep.core.undoing import after_undo, roll_back, seen_so_far
from surestep.core.verdicts import Found, Verdict, shorten
from surestep.core.words import FATAL, After, Answer, Choice, Delivery, Next, Phase, Stop

LOST = "the code gives no such step any more: a deploy has changed it, or its fields change"


def decide(state: State, event: Event) -> Decision:
    cursor = state.cursor
    match event:
        case Opened():
            return Decision(_start(state))
        case Gathered():
            return Decision(_after_gathering(state, event))
        case Suspended():
            return waits.after_suspension(state, event)
        case Attempted(report):
            # Whatever the attempt says of itself, code reads the backend next.
            said = f"stopped: {report.error}" if report.error else f"claims: {report.claimed}"
            note = f"{state.step.label} {said}"
            return Decision(cursor.go(Next.READ_BACK, note=note), report=report)
        case AttemptRead() if state.step.gathers:
            return _after_source(state, event)
        case AttemptRead():
            verdict = _unless_vetoed(state, event.verdict)
            after = _after_attempt(state, verdict).noting(str(verdict))
            settles = after.next is not Next.READ_AGAIN
            return _kept(state, after, After.ATTEMPT if settles else None, Read(verdict, event.at))
        case UndoRead():
            after, kind, undone, left = after_undo(state, event.verdict)
            return _kept(state, after, kind, event, undone=undone, left=left)
        case LastRead():
            return _after_last_read(state, event)
        case StepLost() if cursor.phase is Phase.ROLLBACK:
            after = roll_back(state, cursor.step - 1).noting(LOST)
            read = Read(Verdict.unknown(LOST), event.at)
            return _kept(state, after, After.ROLLBACK, read, left=LOST)
        case StepLost():
            return Decision(cursor.give_up(f"cannot go on: {LOST}").noting(LOST))
        case ChoiceMade():
            return Decision(_after_choice(state, event.newest))
    raise TypeError(f"{type(event).__name__} is no event.")


def calls_to_resend(state: State, key: int) -> list[Send]:
    """The calls made under a key that code could make again, with no model. All or none."""
    sent = rules.unrefused(rules.writes_of(state.step, state.history.sends, key))
    if state.step.delivery is Delivery.FENCED:
        # A tool that answered FAILED has told the model what to change.
        sent = [send for send in sent if send.answer in rules.SEEMS_DONE] or [
            send for send in sent if send.answer is Answer.NONE
        ]
    return sent if all(send.arguments is not None for send in sent) else []


def _after_attempt(state: State, verdict: Verdict) -> Cursor:
    cursor, step = state.cursor, state.step
    writes = rules.writes_of(step, state.history.sends, cursor.key)
    answered = rules.is_an_answer(verdict)
    accounted = rules.is_accounted_for(step, writes, seen={verdict.found})
    believed = answered and accounted and rules.is_settled(cursor)

    if verdict.found is Found.MATCHES:
        if believed or rules.belief_in_match(step, writes) is Belief.NOW:
            if cursor.step == len(state.run.plan):
                return cursor.go(Next.READ_ALL, step=state.run.first_step)
            return cursor.go(Next.EXECUTE, step=cursor.step + 1, attempt=1, key=1)
    elif believed:
        return _try_again(state, verdict, writes)

    # Nothing is known for sure yet. The same key is always safe to send, after one wait.
    if answered and not accounted and cursor.tries and _may_repeat(state, writes, verdict):
        return cursor.go(Next.RESEND, attempt=cursor.attempt + 1)
    if (tries := cursor.tries + 1) < state.limits.reads:
        settled = cursor.settled or (answered and accounted)
        return cursor.go(Next.READ_AGAIN, tries=tries, wait=state.settle_seconds, settled=settled)
    if accounted or not answered:
        return _give_up(state, f"could not be read back in {tries} reads ({verdict})")
    return _give_up(state, f"sent a write that may yet land, so it sends no more ({verdict})")


def _try_again(state: State, verdict: Verdict, writes: list[Send]) -> Cursor:
    """The work is absent or wrong, and no write of it can still turn up."""
    cursor, step, report = state.cursor, state.step, _report(state)
    if report.stop in FATAL or _declined(state):
        return cursor.give_up(f"cannot go on: {report.error or 'its write was refused for good'}")
    if not state.attempts_left:
        return _give_up(state, f"was not done in {cursor.attempt} attempts ({verdict})")
    fresh = {"attempt": cursor.attempt + 1, "key": cursor.key + 1}
    if verdict.found is not Found.MISMATCH:
        if rules.is_beyond_recall(step, writes, seen_so_far(state)):
            return _give_up(state, "cannot be undone, and its record was seen and has gone")
        # The backend dropped it, so the model is not paid to ask again. But a call that fails
        # when code sends it too may be the model's fault.
        acknowledged = all(write.answer is Answer.SUCCESS for write in writes)
        failed_twice = report.stop == Stop.RESENT and not (writes and acknowledged)
        dropped = calls_to_resend(state, cursor.key) and not failed_twice
        return cursor.go(Next.RESEND if dropped else Next.EXECUTE, **fresh)
    if rules.may_undo(step, writes):
        return cursor.go(Next.UNDO)
    if rules.unrefused(writes):
        return _give_up(state, f"is wrong and cannot be undone ({verdict})")
    if not rules.refusal_counts(writes, verdict):
        return _give_up(state, f"was refused, and yet something is there ({verdict})")
    return cursor.go(Next.EXECUTE, **fresh)


def _after_last_read(state: State, read: LastRead) -> Decision:
    cursor, verdict, earlier = state.cursor, read.verdict, state.history.read.evidence
    changed = verdict.found is not Found.MATCHES or verdict.evidence != earlier
    if verdict.found is Found.MATCHES and changed and state.step.reviewed:
        verdict = Verdict.mismatch("it changed after its review", verdict.evidence)
    total, done = len(state.run.plan) - state.run.gathers, cursor.step - state.run.first_step

    if rules.still_holds(verdict):
        note = f"{done + 1} of {total} match"
        if cursor.step < len(state.run.plan):
            after = cursor.go(Next.READ_ALL, step=cursor.step + 1, tries=cursor.tries, note=note)
        else:
            reason = f"all {total} steps were read back and matched"
            after = cursor.go(Next.RECEIPT, reason=reason, note=note)
        kept = _kept(state, after, After.LAST_READ, read).reading if changed else None
        return Decision(after, kept, choice=Choice.COMMIT if after.next is Next.RECEIPT else None)

    note, answered = f"{done} of {total} match", rules.is_an_answer(verdict)
    if not (answered and cursor.settled) and (tries := cursor.tries + 1) < state.limits.reads:
        again = {"tries": tries, "wait": state.settle_seconds, "settled": answered, "note": note}
        return Decision(cursor.go(Next.READ_ALL_AGAIN, **again))
    after = cursor.give_up(f"no longer held at the last read ({verdict})").noting(note)
    return _kept(state, after, After.LAST_READ, Read(verdict, read.at))


def _start(state: State) -> Started:
    run = state.run
    if run.decision is Choice.REJECT:
        return Started(run_id=run.run_id, next=Next.RECEIPT, note=run.reason)
    gather = [
        state.cursor.go(Next.EXECUTE if step.acts else Next.READ_BACK, step=number, attempt=1)
        for number, step in enumerate(run.plan[: run.gathers], 1)
    ]
    first = Next.GATHER if gather else Next.EXECUTE
    return Started(run_id=run.run_id, next=first, step=run.first_step, attempt=1, gather=gather)


def _after_source(state: State, read: Read) -> Decision:
    """A bad source stays bad; an agent that did not finish may get another go."""
    cursor, verdict, report = state.cursor, read.verdict, _report(state)
    if not rules.is_an_answer(verdict) and (tries := cursor.tries + 1) < state.limits.reads:
        again = {"tries": tries, "wait": state.settle_seconds, "note": str(verdict)}
        return Decision(cursor.go(Next.READ_AGAIN, **again))
    after = cursor.go(Next.GATHERED)
    if verdict.found is Found.MATCHES and report.error:
        verdict = Verdict.absent(f"its agent did not finish: {report.error}")
        if report.stop not in FATAL and state.attempts_left:
            after = cursor.go(Next.EXECUTE, attempt=cursor.attempt + 1)
    return _kept(state, after.noting(str(verdict)), After.ATTEMPT, Read(verdict, read.at))


def _after_gathering(state: State, gathered: Gathered) -> Cursor:
    run, failed = state.run, [source for source in gathered.sources if not source.evidence]
    note = f"{run.gathers - len(failed)} of {run.gathers} sources are usable"
    if run.gathers - len(failed) >= run.min_gathered:
        return state.cursor.go(Next.EXECUTE, note=note)
    problems = "; ".join(f"{run.plan[s.step - 1].label}: {s.problem}" for s in failed)
    reason = f"{note} and {run.min_gathered} required ({problems})"
    return state.cursor.go(Next.ROLL_BACK, step=failed[0].step, reason=reason, note=note)


def _after_choice(state: State, newest: int) -> Cursor:
    cursor, run = state.cursor, state.run
    if run.decision is not Choice.ROLLBACK or not run.open_workflow:
        return cursor.go(Next.RECEIPT)
    if cursor.phase is Phase.ROLLBACK:
        # The verifier failed on this step's undo. The earlier steps must still get theirs.
        return roll_back(state, cursor.step - 1)
    return roll_back(state, newest, rollback_from=newest).noting(run.reason)


def _unless_vetoed(state: State, verdict: Verdict) -> Verdict:
    """A reviewer can take a match away. A review that is missing or stale does the same."""
    report = _report(state)
    reviewed = not state.step.reviewed or report.passed_review == verdict.evidence
    if verdict.found is not Found.MATCHES or reviewed:
        return verdict
    if report.passed_review is not None:
        return Verdict.mismatch("it changed after its review", verdict.evidence)
    return Verdict.mismatch(f"vetoed: {report.veto or 'there is no review'}", verdict.evidence)


def _may_repeat(state: State, writes: list[Send], verdict: Verdict) -> bool:
    if not rules.refusal_counts([w for w in writes if w.answer in rules.REFUSALS], verdict):
        return False
    return rules.may_repeat_key(state.step, writes) and state.attempts_left and not _declined(state)


def _declined(state: State) -> bool:
    return any(send.answer is Answer.DECLINED for send in state.history.sends)


def _report(state: State) -> Report:
    return state.history.attempt(state.cursor.attempt).report_for(state.step)


def _give_up(state: State, why: str) -> Cursor:
    """With how the last attempt ended, which is often the real cause."""
    attempt = state.history.attempt(state.cursor.attempt)
    report, tools = _report(state), attempt.tools
    if report.error:
        why += f"; the last attempt ended with: {report.error}"
    elif tools and not report.claimed_done:
        why += f"; its last tool call, {shorten(tools[-1], 64)}, failed"
    elif not (attempt.sends or set(state.step.writes) & set(tools)):
        why += f"; its agent never called {' or '.join(state.step.writes)}"
    return state.cursor.give_up(why)


def _kept(
    state: State,
    after: Cursor,
    kind: After | None,
    read: Read,
    undone: bool = False,
    left: str = "",
) -> Decision:
    """Keep the reading if it ends something or, with no `kind`, if it saw a record anew."""
    seen_before = not read.verdict.is_live or any(
        (earlier.attempt, earlier.verdict) == (state.cursor.fence, read.verdict)
        for earlier in state.history.read.readings
    )
    if kind is None and seen_before:
        return Decision(after)
    reading = Reading(
        after=kind or After.GLANCE,
        attempt=state.cursor.fence,
        verdict=read.verdict,
        tries=state.cursor.tries + 1,
        at=read.at,
        undone=undone,
        left=left,
    )
    return Decision(after, reading)
