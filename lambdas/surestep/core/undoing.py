"""Decisions about an undo, before a retry or in a rollback."""

from typing import NamedTuple

from surestep.core import effects, rules
from surestep.core.cursor import FENCE_FOR_GOOD, Cursor
from surestep.core.events import State
from surestep.core.records import Send
from surestep.core.terms import After, Answer, Delivery, Next, Phase
from surestep.core.verdicts import Found, Verdict

MAY_BE_ANOTHERS = "it sent no write that was taken, so what is there may be somebody else's"
MAY_BE_UNSEEN = "it was refused after a write that was acknowledged and never seen"


class Undone(NamedTuple):
    cursor: Cursor
    reading: After | None
    """None while the undo is still being tried."""

    undone: bool = False
    left: str = ""


def should_undo(state: State) -> bool:
    """For an effect, the read that sent the run here has decided it. But if another closer has
    restored the effect, what that read showed may have come from the undo of an earlier step."""
    if state.step.effect:
        # Only a read gives an undo its number. A task that is invoked by hand has none.
        return state.cursor.undo > 0 and not effects.has_nothing_to_undo(state.history.read)
    return rules.may_undo(state.step, _newest_writes(state))


def must_announce_undo(state: State) -> bool:
    """With no fence an undo is a write like any other, and a retry or another run can follow it."""
    before_a_retry = state.cursor.phase is Phase.WORK
    return state.step.effect or (state.step.delivery is not Delivery.FENCED and before_a_retry)


def roll_back(state: State, step: int, **changes: int) -> Cursor:
    """Undo this step next or, below the first, write the receipt."""
    while effects.has_nothing_to_undo(state.records.get(step)):
        step -= 1
    then = Next.RECEIPT
    if step >= state.run.first_step:
        # An effect's record is read first, since it may hold somebody else's work by now.
        then = Next.READ_UNDO if state.run.plan[step - 1].effect else Next.UNDO
    return state.cursor.go(then, phase=Phase.ROLLBACK, step=step, undo_error="", **changes)


def after_undo(state: State, verdict: Verdict) -> Undone:
    if state.cursor.phase is Phase.ROLLBACK:
        return _in_rollback(state, verdict)
    return _before_retry(state, verdict)


def seen_so_far(state: State) -> set[Found]:
    """What reads have found since the first of the newest writes."""
    keys = {a.attempt: a.sends[0].key for a in state.history.attempts if a.sends}
    since = min((n for n, key in keys.items() if key == max(keys.values())), default=1)
    if state.step.irreversible:
        since = 1  # Nothing was ever undone, and a late read may have seen a later attempt's work.
    return {r.verdict.found for r in state.history.read.readings if r.attempt >= since}


def may_yet_land(state: State, verdict: Verdict) -> bool:
    """Whether a write that was sent could still turn up, although this read found nothing."""
    step, history = state.step, state.history
    if step.delivery is Delivery.FENCED and verdict.tombstone >= FENCE_FOR_GOOD:
        return False
    if step.effect:
        return Found.ABSENT not in effects.settled_by(step, history)
    if step.delivery is Delivery.FENCED:
        sent = (send.answer for send in rules.unrefused(history.sends))
        return not {Answer.SUCCESS, Answer.NOT_RUN}.issuperset(sent)
    return not rules.is_accounted_for(step, _newest_writes(state), seen_so_far(state))


def _in_rollback(state: State, verdict: Verdict) -> Undone:
    cursor, step, writes = state.cursor, state.step, _newest_writes(state)
    if not verdict.is_live and _refusal_belies_the_read(state):
        onward = roll_back(state, cursor.step - 1).noting(f"not undone: {MAY_BE_UNSEEN}")
        return Undone(onward, After.ROLLBACK, left=MAY_BE_UNSEEN)
    seen = seen_so_far(state) | {verdict.found}
    accounted = rules.is_accounted_for(step, writes, seen)
    if step.delivery is not Delivery.FENCED and not writes:
        # Nothing was sent, so nothing is undone. But a match may be a write that went unwatched.
        undone = Found.MATCHES not in seen or verdict.found is Found.ABSENT
    else:
        for_good = accounted and not rules.is_beyond_recall(step, writes, seen)
        undone = for_good and _stays_absent(state, verdict)

    if not undone and (tries := cursor.tries + 1) < state.limits.undos:
        again = cursor.go(
            Next.UNDO_AGAIN, tries=tries, wait=state.settle_seconds, settled=accounted
        )
        return Undone(again.noting(_note(verdict, undone)), None)
    # A step that would not come undone is named in the receipt; the others still get theirs.
    after = roll_back(state, cursor.step - 1).noting(_note(verdict, undone))
    refused = step.delivery is not Delivery.FENCED and not rules.unrefused(writes)
    left = MAY_BE_ANOTHERS if refused and verdict.is_live and not undone else ""
    if verdict.is_live and not (undone or left) and cursor.error_name:
        left = f"it is still there, and the task that undoes it failed with {cursor.error_name}"
    return Undone(after, After.ROLLBACK, undone, left)


def _refusal_belies_the_read(state: State) -> bool:
    """A backend may refuse a write because the one before it is there, where no read looks."""
    step, history = state.step, state.history
    # A call that never left is no refusal, and does not hide one that came before it.
    keys = [send.key for send in history.sends if send.answer is not Answer.NOT_RUN]
    newest = rules.writes_of(step, history.sends, max(keys, default=1))
    refused = step.delivery is not Delivery.FENCED and not rules.unrefused(newest)
    acknowledged = any(send.answer is Answer.SUCCESS for send in history.sends)
    return refused and acknowledged and not any(r.verdict.is_live for r in history.read.readings)


def _before_retry(state: State, verdict: Verdict) -> Undone:
    cursor, absent = state.cursor, verdict.found is Found.ABSENT
    fenced = state.step.delivery is Delivery.FENCED
    if not (fenced or rules.undos_are_answered(state.history.undos)):
        why = "had an undo that got no answer and may yet land, so no write may follow it"
        return Undone(cursor.give_up(why).noting("the undo is in doubt"), After.UNDO)

    undone = _stays_absent(state, verdict)
    note = _note(verdict, undone)
    if undone:
        after = cursor.go(Next.EXECUTE, attempt=cursor.attempt + 1, key=cursor.key + 1, note=note)
        return Undone(after, After.UNDO, undone=True)
    if (tries := cursor.tries + 1) >= state.limits.undos:
        why = "left a wrong record that could not be undone"
        return Undone(cursor.give_up(why).noting(note), After.UNDO)
    # An absence is confirmed with no further undo, which would need a settle period of its own.
    confirm = absent and not fenced
    then = Next.READ_UNDO_AGAIN if confirm else Next.UNDO_AGAIN
    again = cursor.go(then, tries=tries, wait=state.settle_seconds, settled=confirm, note=note)
    return Undone(again, None)


def _stays_absent(state: State, verdict: Verdict) -> bool:
    """Nothing is there, and a fence or a wait shows that it is not just early."""
    if verdict.found is not Found.ABSENT:
        return False
    if state.step.delivery is Delivery.FENCED:
        return rules.is_fenced_off(verdict, state.cursor)
    return state.step.visible_within == 0 or rules.is_settled(state.cursor)


def _newest_writes(state: State) -> list[Send]:
    """Nothing is left of those under earlier keys, or there would be no later one."""
    sends = state.history.sends
    return rules.writes_of(state.step, sends, max((send.key for send in sends), default=1))


def _note(verdict: Verdict, undone: bool) -> str:
    if undone:
        return "undone"
    if verdict.found is Found.ABSENT:
        return "nothing is there, but a write could still show"
    return f"not undone ({verdict})"
