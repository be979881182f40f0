"""Decisions between two steps: what an agent has asked for, and whether a step is sent at all."""

from surestep.core import approval, effects
from surestep.core.cursor import Cursor
from surestep.core.events import Decision, Looked, State
from surestep.core.records import Intent, Stretch
from surestep.core.terms import Hold, Next, StepOutcome, StopReason
from surestep.core.verdicts import Found, shorten
from surestep.core.waits import hold_waits, waiting

# About one step. More would not help if the record has a field that changes by itself.
MAX_QUESTIONS = 3

IN_USE = "Another run is still changing this record."
LEFT_BY_ANOTHER = "An earlier run may have left a change in this record, and nobody has checked it."


def begin(state: State, number: int) -> Cursor:
    """Go to this step or, past the last, back to the agent or on to the last read."""
    run, cursor = state.run, state.cursor
    if number <= len(run.plan):
        then = Next.PREPARE if run.plan[number - 1].prepares else Next.EXECUTE
    elif run.agent and not state.agent_ended:
        then = Next.AGENT
    else:
        return cursor.go(Next.READ_ALL, step=run.first_step)
    return cursor.go(then, step=number, attempt=1, key=1)


def after_stretch(state: State, stretch: Stretch) -> Cursor:
    cursor, report, most = state.cursor, stretch.report, state.limits.max_steps
    following = {"stretch": stretch.number + 1}
    if len(state.run.plan) > most:
        return cursor.go(Next.ROLL_BACK, step=0, reason=f"the agent made over {most} calls")
    if stretch.question and report.stop == StopReason.WAITING:
        return approval.ask(cursor.model_copy(update=following), stretch.question, Next.AGENT)
    if report.stop == StopReason.WAITING:
        note = waiting(stretch.wait, report)
        return cursor.go(Next.AGENT_AGAIN, wait=stretch.wait, note=note, **following)
    if report.error:
        why = f"the agent did not end normally: {report.error}"
        return cursor.go(Next.ROLL_BACK, step=0, reason=why, note=report.error)
    note = (
        f"calls {stretch.calls[-1].label}" if report.stop == StopReason.CALLED else "ends its turn"
    )
    return begin(state, cursor.step).model_copy(update=following).noting(note)


def after_looking(state: State, looked: Looked) -> Decision:
    """Wait and look again, or settle the step's intent."""
    cursor, step, draft = state.cursor, state.step, looked.draft

    def settle(course: StepOutcome, why: str = "") -> Decision:
        settled = {"course": course, "why": shorten(why, 1_000), "broken": looked.broken}
        return Decision(cursor, intent=draft.model_copy(update=settled))

    def look_again(why_not: str, first_read: str = "") -> Decision:
        if (tries := cursor.tries + 1) >= state.limits.reads:
            return settle(StepOutcome.REFUSED, why_not)
        wait = step.visible_within if first_read else state.settle_seconds
        note = "will read the record again"
        again = {"tries": tries, "wait": wait, "first_read": first_read, "note": note}
        return Decision(cursor.go(Next.PREPARE_AGAIN, **again))

    earlier = [state.records[n].course for n in effects.equal_calls(state.run, cursor.step)]
    if step.blocked:
        # The loop guard may block a repeat before the engine hears of it.
        return settle(
            StepOutcome.REPEAT if looked.twin is Found.MATCHES else StepOutcome.REFUSED,
            step.blocked,
        )
    if StepOutcome.DECLINED in earlier:
        return settle(StepOutcome.DECLINED, "The same call was refused for good.")
    if why := approval.refusal_in(looked.asked):
        return settle(StepOutcome.DECLINED, why)
    if looked.hold is Hold.BUSY and (seconds := _hold_wait(state)):
        note = f"waiting {seconds} s for another run to finish with the record"
        spent = {
            "waited": cursor.waited + seconds,
            "held": cursor.held + seconds,
            "tries": cursor.tries,
            "queues_for": draft.record,
        }
        return Decision(cursor.go(Next.PREPARE_AGAIN, wait=seconds, note=note, **spent))
    if looked.hold is not Hold.TAKEN:
        return settle(StepOutcome.REFUSED, IN_USE if looked.hold is Hold.BUSY else LEFT_BY_ANOTHER)
    if looked.twin is Found.MATCHES:
        return settle(StepOutcome.REPEAT)
    if looked.unread:
        return look_again(f"The record could not be read: {looked.unread}.")
    if looked.objection:
        return settle(StepOutcome.REFUSED, looked.objection)
    if step.effect and not effects.is_current(step, cursor.first_read, looked.digest):
        return look_again("The record keeps changing.", first_read=looked.digest)
    if step.effect and effects.same(draft.before, draft.expected):
        return settle(StepOutcome.UNCHANGED)
    if looked.question and not approval.is_approved(looked.asked, looked.question.id):
        if len(looked.asked) >= MAX_QUESTIONS:
            return settle(StepOutcome.DECLINED, "The record changed after each approval.")
        return Decision(approval.ask(cursor, looked.question, Next.PREPARE))
    return settle(StepOutcome.SEND)


def _hold_wait(state: State) -> int:
    cursor, limits = state.cursor, state.limits
    waits = hold_waits(limits.hold_seconds, cursor.held) or [0]
    return max(min(waits[0], limits.waiting_seconds - cursor.waited), 0)


def after_preparing(state: State, intent: Intent) -> Cursor:
    cursor, label = state.cursor, state.step.label
    if intent.course is StepOutcome.SEND:
        then = Next.SEND if state.step.effect else Next.EXECUTE
        return cursor.go(then, note=f"{label} may be sent")
    note = f"{label} is not sent: {intent.course}"
    if intent.course in effects.REFUSED and not state.run.agent:
        return cursor.give_up("was refused before anything was sent").noting(note)
    return begin(state, cursor.step + 1).noting(note)
