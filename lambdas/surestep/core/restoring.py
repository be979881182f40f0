"""Decisions about an effect in a rollback. Its record is read before each undo, and after."""

from surestep.core import effects
from surestep.core.events import State
from surestep.core.terms import After, Answer, Next
from surestep.core.undoing import Undone, roll_back
from surestep.core.verdicts import Found, Verdict, names_of

PASSED = "an earlier rollback could not undo it, and has gone on to earlier steps"
COVERED = "a later step's change to the same fields was not undone"


def after_restoring(state: State, verdict: Verdict) -> Undone:
    cursor, step, history = state.cursor, state.step, state.history
    onward, found = roll_back(state, cursor.step - 1), verdict.found
    if not history.sends or effects.has_nothing_to_undo(history.read):
        return Undone(onward.noting("it wrote nothing"), After.ROLLBACK, undone=True)
    if effects.is_passed(state.records, cursor.step):
        return Undone(onward.noting(f"not undone: {PASSED}"), After.ROLLBACK, left=PASSED)
    called = sum(undo is not Answer.NOT_RUN for undo in history.undos)
    covered = effects.is_covered(state.records, cursor.step, cursor.rollback_from)
    # On a counter, that later change can also pass for this step's undo.
    if covered and found is Found.ABSENT and (not called or effects.is_counted(step)):
        return Undone(onward.noting(f"not undone: {COVERED}"), After.ROLLBACK, left=COVERED)
    settled = effects.has_settled(cursor, history)
    if found is Found.ABSENT and effects.is_restored(step, history, verdict, settled):
        return Undone(onward.noting("the record is as it was"), After.ROLLBACK, undone=True)

    tries = cursor.tries + 1
    more = tries < state.limits.reads + state.limits.undos
    undo = {"tries": tries, "undo": len(history.undos) + 1}
    unwritten = found is Found.ABSENT or (found is Found.MISMATCH and not called)
    if unwritten and effects.is_open_to_late_writes(step, verdict):
        if more := more and called < state.limits.undos:
            return Undone(cursor.go(Next.UNDO, closes_fence=True, note=str(verdict), **undo), None)
    elif found is Found.MATCHES and not effects.may_restore(step, history):
        more = False
    elif found is Found.MATCHES and effects.may_undo_again(step, history.undos, settled):
        if more := more and called < state.limits.undos:
            return Undone(cursor.go(Next.UNDO, note="it shows this step's work", **undo), None)
    elif found is not Found.UNKNOWN and settled:
        more = False
    if more:
        # An undo with no answer may be on its way, so no wait can settle it.
        again = {
            "tries": tries,
            "wait": state.settle_seconds,
            "settled": found is not Found.UNKNOWN and Answer.NONE not in history.undos,
            "first_read": effects.answers_in(history),
        }
        return Undone(cursor.go(Next.READ_UNDO_AGAIN, note=str(verdict), **again), None)
    why = _why_left(state, verdict)
    return Undone(onward.noting(f"not undone: {why}"), After.ROLLBACK, left=why)


def _why_left(state: State, verdict: Verdict) -> str:
    step, history = state.step, state.history
    landed = verdict.found is Found.MATCHES or Found.MATCHES in effects.seen_by(history)
    if verdict.found is Found.UNKNOWN:
        return "the record could not be read"
    if verdict.found is Found.MISMATCH:
        shows = "the record shows neither what was there nor what was expected"
        return f"{shows} ({verdict.detail}), so it is not touched"
    if not landed and effects.may_be_half_done(step, history.sends, verdict):
        return f"its write did not show, and may have changed other fields: {names_of(verdict)}"
    if not landed and all(send.answer is Answer.SUCCESS for send in history.sends):
        return "each send was acknowledged and none was seen: `on` may look in the wrong place"
    if not landed:
        return "the record is as it was, but a write that was sent may yet land"
    if step.irreversible:
        return "it has no undo"
    if verdict.found is Found.ABSENT or not effects.may_restore(step, history):
        return "equal values do not show who wrote them"
    if Answer.NONE in history.undos:
        return "its undo got no answer and may yet land, so it is not sent again"
    if set(history.undos) == {Answer.NOT_RUN}:
        return f"its undo never ran: the task failed with {state.cursor.error_name or 'an error'}"
    return "it is still there after its undo"
