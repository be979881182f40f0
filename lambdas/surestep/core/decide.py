"""The verify loop: given where a run is and what has just happened, what comes next."""

from dataclasses import replace

from surestep.core import approval, committing, effects, preparing, rules, waits
from surestep.core.cursor import Cursor, Started
from surestep.core.events import (
    AgentPaused,
    AllRead,
    Attempted,
    AttemptRead,
    CheckedAgain,
    ChoiceMade,
    Decision,
    Event,
    Gathered,
    Heard,
    LastRead,
    Looked,
    Opened,
    PassedOver,
    Prepared,
    Read,
    State,
    StepLost,
    Suspended,
    UndoRead,
)
from surestep.core.readings import kept
from surestep.core.records import Report, Send
from surestep.core.restoring import after_restoring
from surestep.core.rules import Belief
from surestep.core.terms import (
    FATAL,
    After,
    Answer,
    Choice,
    Delivery,
    Next,
    Phase,
    StepOutcome,
    StopReason,
)
from surestep.core.undoing import after_undo, roll_back, seen_so_far
from surestep.core.verdicts import Found, Verdict, names_of, shorten

LOST = "the code gives no such step any more: a deploy has changed it, or its fields change"


def decide(state: State, event: Event) -> Decision:
    cursor = state.cursor
    match event:
        case Opened():
            return Decision(_start(state))
        case Gathered():
            return Decision(_after_gathering(state, event))
        case AgentPaused(stretch):
            return Decision(preparing.after_stretch(state, stretch))
        case Looked():
            return preparing.after_looking(state, event)
        case Heard():
            return approval.after_hearing(state, event)
        case Prepared(intent):
            return Decision(preparing.after_preparing(state, intent))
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
            return _after_read_back(
                state, replace(event, verdict=_unless_vetoed(state, event.verdict))
            )
        case UndoRead():
            judge = after_restoring if state.step.effect else after_undo
            after, kind, undone, left = judge(state, event.verdict)
            if (
                cursor.undo_error
                and kind is After.ROLLBACK
                and event.verdict.is_live
                and not undone
            ):
                left = f"{left or 'it is still there'}; the undo raised {cursor.undo_error}"
            return kept(state, after, kind, event, undone=undone, left=left)
        case LastRead():
            return committing.after_last_read(state, event)
        case PassedOver():
            return Decision(committing.read_next(state))
        case AllRead(goal):
            return committing.conclude(state, goal)
        case StepLost() if cursor.phase is Phase.ROLLBACK:
            after = roll_back(state, cursor.step - 1).noting(LOST)
            read = Read(Verdict.unknown(LOST), event.at)
            return kept(state, after, After.ROLLBACK, read, left=LOST)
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


def _after_read_back(state: State, read: Read) -> Decision:
    after, note = _after_attempt(state, read.verdict), str(read.verdict)
    if isinstance(after, Cursor):
        if state.step.effect and after.next in (Next.EXECUTE, Next.RESEND):
            # The record, or anything else that `check` reads, may have changed since the last send.
            if not isinstance(read, CheckedAgain):
                return Decision(state.cursor, needs_check=True)
            after = after.model_copy(update={"next": Next.SEND})
            if read.objection:
                after = _give_up(
                    state, f"is not confirmed, and is not sent again: {read.objection}"
                )
        settles = after.next is not Next.READ_AGAIN
        return kept(state, after.noting(note), After.ATTEMPT if settles else None, read)
    onward = preparing.begin(state, state.cursor.step + 1).noting(note)
    decision = kept(state, onward, After.ATTEMPT, read)
    return replace(decision, ended=after) if state.step.effect else decision


def _after_attempt(state: State, verdict: Verdict) -> Cursor | StepOutcome:
    """Where to go with this step or, if the run can go on to the next, how this one ended."""
    cursor, step = state.cursor, state.step
    if _report(state).stop == StopReason.STRAY:
        return cursor.give_up(f"cannot go on: {_report(state).error}")
    writes = rules.writes_of(step, state.history.sends, cursor.key)
    answered = rules.is_an_answer(verdict)
    accounted = rules.is_accounted_for(step, writes, seen={verdict.found})
    settled = rules.is_settled(cursor) or effects.needs_no_second_read(step, writes, verdict)
    believed = answered and accounted and settled

    if verdict.found is Found.MATCHES and not effects.match_is_own(step, writes):
        if _may_repeat(state, writes, verdict):
            return cursor.go(Next.RESEND, attempt=cursor.attempt + 1)
        return _give_up(state, "shows the expected values, but they may be somebody else's work")
    if verdict.found is Found.MATCHES:
        if believed or rules.belief_in_match(step, writes) is Belief.NOW:
            return StepOutcome.MATCHED
    elif believed and step.effect:
        return _try_effect_again(state, verdict, writes)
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
    if effects.would_overwrite(step, verdict):
        return _try_effect_again(state, verdict, writes)
    cause = _cause_of_doubt(state, writes)
    return _give_up(
        state, f"sent a write that may yet land, so it sends no more ({verdict}){cause}"
    )


def _cause_of_doubt(state: State, writes: list[Send]) -> str:
    """What the step's author could change. A tool that raised is named by `_give_up`."""
    answers = {write.answer for write in writes}
    if answers & {Answer.UNCLEAR, Answer.FAILED}:
        return "; its tool neither returned Reply.success nor raised Refused"
    if answers == {Answer.SUCCESS} and state.step.visible_within is None:
        return "; it has no visible_within to say how long a write can take to show"
    return ""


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
        failed_twice = report.stop == StopReason.RESENT and not (writes and acknowledged)
        dropped = calls_to_resend(state, cursor.key) and not failed_twice
        return cursor.go(Next.RESEND if dropped else Next.EXECUTE, **fresh)
    if rules.may_undo(step, writes):
        return cursor.go(Next.UNDO)
    if rules.unrefused(writes):
        return _give_up(state, f"is wrong and cannot be undone ({verdict})")
    if not rules.refusal_counts(writes, verdict):
        return _give_up(state, f"was refused, and yet something is there ({verdict})")
    return cursor.go(Next.EXECUTE, **fresh)


def _try_effect_again(state: State, verdict: Verdict, writes: list[Send]) -> Cursor | StepOutcome:
    """Only code tries again, and only on a record that is as it was."""
    if verdict.found is Found.MISMATCH:
        return _give_up(state, f"shows neither what was there nor what was expected ({verdict})")
    if effects.may_be_half_done(state.step, state.history.sends, verdict):
        why = f"did not show, and is not sent again: other fields changed ({names_of(verdict)})"
        return _give_up(state, why)
    refused = bool(writes) and not rules.unrefused(writes)
    if refused and effects.was_taken(state.history.sends):
        return _give_up(state, "was refused after a send that was acknowledged and never seen")
    if refused and state.run.agent:
        return StepOutcome.DECLINED if _declined(state) else StepOutcome.REFUSED
    if not effects.may_send_anew(state.step, writes):
        return _give_up(state, "depends on what was there, so it is not sent again")
    return _try_again(state, verdict, writes)


def _start(state: State) -> Started:
    run = state.run
    if run.decision is Choice.REJECT:
        return Started(run_id=run.run_id, next=Next.RECEIPT, note=run.reason)
    gather = [
        state.cursor.go(Next.EXECUTE if step.acts else Next.READ_BACK, step=number, attempt=1)
        for number, step in enumerate(run.plan[: run.gathers], 1)
    ]
    first = Next.GATHER if gather else preparing.begin(state, run.first_step).next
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
    return kept(state, after.noting(str(verdict)), After.ATTEMPT, Read(verdict, read.at))


def _after_gathering(state: State, gathered: Gathered) -> Cursor:
    run, failed = state.run, [source for source in gathered.sources if not source.evidence]
    note = f"{run.gathers - len(failed)} of {run.gathers} sources are usable"
    if run.gathers - len(failed) >= run.min_gathered:
        return preparing.begin(state, run.first_step).noting(note)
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
    if effects.would_overwrite(state.step, verdict):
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
