"""Decisions at the end: every step is read once more, and then the run may commit."""

from dataclasses import replace

from surestep.core import effects, rules
from surestep.core.cursor import Cursor
from surestep.core.events import Decision, Read, State
from surestep.core.readings import kept
from surestep.core.terms import After, Choice, Next, StepOutcome
from surestep.core.verdicts import Found, Verdict


def after_last_read(state: State, read: Read) -> Decision:
    cursor, verdict, earlier = state.cursor, read.verdict, state.history.read.evidence
    changed = verdict.found is not Found.MATCHES or verdict.evidence != earlier
    if verdict.found is Found.MATCHES and changed and state.step.reviewed:
        verdict = Verdict.mismatch("it changed after its review", verdict.evidence)
    if rules.still_holds(verdict):
        after = read_next(state)
        return kept(state, after, After.LAST_READ, read) if changed else Decision(after)

    note = _count(state, cursor.step - 1)
    if again := _read_again(state, verdict, state.settle_seconds):
        return Decision(again.noting(note))
    after = cursor.give_up(f"no longer held at the last read ({verdict})").noting(note)
    return kept(state, after, After.LAST_READ, Read(verdict, read.at))


def read_next(state: State) -> Cursor:
    """The place after the last step is that of the goal, and of the run's conclusion."""
    cursor = state.cursor
    note = _count(state, cursor.step)
    return cursor.go(Next.READ_ALL, step=cursor.step + 1, tries=cursor.tries, note=note)


def conclude(state: State, goal: Read | None) -> Decision:
    """Every step still holds. Whether that is enough depends on what was asked."""
    if goal is None:
        return _end(state, *(_of_an_agent(state) if state.run.agent else _of_a_plan(state)))
    verdict = goal.verdict
    wait = max([state.limits.settle_seconds, *(s.visible_within or 0 for s in state.run.plan)])
    if rules.still_holds(verdict):
        decision = _end(state, Choice.COMMIT, "the goal was read back and matched")
    elif again := _read_again(state, verdict, wait):
        return Decision(again.noting(f"the goal: {verdict.found}"))
    else:
        found = verdict.found if rules.is_an_answer(verdict) else verdict
        decision = _end(state, Choice.ROLLBACK, f"the goal was not met ({found})")
    return replace(decision, reading=kept(state, decision.cursor, After.GOAL, goal).reading)


def _of_a_plan(state: State) -> tuple[Choice, str]:
    skipped = sum(record.course is StepOutcome.SKIPPED for record in state.records.values())
    if not (done := len(state.run.plan) - state.run.gathers - skipped):
        return Choice.ROLLBACK, "every step was skipped, and nothing is not a pass"
    rest = f"; {skipped} more skipped" if skipped else ""
    return Choice.COMMIT, f"all {done} steps were read back and matched{rest}"


def _of_an_agent(state: State) -> tuple[Choice, str]:
    matched = sum(record.course is StepOutcome.MATCHED for record in state.records.values())
    standing = effects.standing_refusals(state.run, state.records)
    if matched and not standing:
        return Choice.COMMIT, f"each of the agent's changes was read back and matched: {matched}"
    for number in standing:
        # Nobody said no to such a call. It failed, so the agent's words are no answer.
        if (intent := state.records[number].intent) and intent.broken:
            call = f"step {number} ({state.run.plan[number - 1].label})"
            return Choice.ROLLBACK, f"{call} was not sent, because one of its own functions failed"
    calls = ", ".join(f"step {n} ({state.run.plan[n - 1].label})" for n in standing)
    why = f"a refusal stands at {calls}" if standing else "the agent changed nothing"
    return (Choice.ANSWER if state.run.may_answer else Choice.ROLLBACK), why


def _end(state: State, choice: Choice, reason: str) -> Decision:
    cursor = state.cursor
    if choice is Choice.ROLLBACK:
        return Decision(cursor.go(Next.ROLL_BACK, step=0, reason=reason, note=reason))
    note = cursor.note if choice is Choice.COMMIT and not state.run.agent else reason
    return Decision(cursor.go(Next.RECEIPT, reason=reason, note=note), choice=choice)


def _read_again(state: State, verdict: Verdict, wait: int) -> Cursor | None:
    cursor, answered = state.cursor, rules.is_an_answer(verdict)
    if not (answered and cursor.settled) and (tries := cursor.tries + 1) < state.limits.reads:
        return cursor.go(Next.READ_ALL_AGAIN, tries=tries, wait=wait, settled=answered)
    return None


def _count(state: State, step: int) -> str:
    gathers = state.run.gathers
    return f"{step - gathers} of {len(state.run.plan) - gathers} match"
