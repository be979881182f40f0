"""The safety rules of effects, holds and approval, and the edit that takes each out."""

from simulation.campaign import EFFECTS
from simulation.mutation import Mutant


def _in(function: str, *edits: tuple[str, str, str]) -> list[Mutant]:
    return [Mutant(function, *edit, first_seed=EFFECTS) for edit in edits]


OF_EFFECTS = [
    *_in(
        "core.effects.judge",
        ("same(seen, intent.expected)", "not same(seen, intent.before)", "GARBLED order succeeds"),
        ("same(seen, intent.before)", "True", "SOMEONE_MEDDLES DROPPED order bound=0"),
    ),
    *_in(
        "core.effects.with_other_fields",
        ("verdict.found is Found.MATCHES and", "False and", "WIPES_A_FIELD order succeeds"),
    ),
    *_in("core.effects.moved", ("was.digests | now.digests", "()", "HALF_DONE order bound=0")),
    *_in(
        "core.effects.may_be_half_done",
        ("bool(verdict.moved)", "False", "HALF_DONE order keyless bound=0"),
    ),
    *_in(
        "engine.effect_step.EffectStep.look_before",
        ("if record and", "if False and", "READS_AN_ERROR delete succeeds"),
    ),
    *_in(
        "engine.prepare.check_again",
        ("step.check(ctx, record)", "pass", "SOMEONE_MEDDLES DROPPED order fenced"),
        ("if not as_agreed and", "if False and", "SOMEONE_MEDDLES DROPPED order fenced approval"),
    ),
    *_in(
        "core.approval.declined_in",
        ("in refused}", "in ()}", "VETOES CALLS_ANOTHER_TOOL agent several approval only_large"),
    ),
    *_in(
        "core.effects.behind_a_fence",
        ("and not written", "and False", "SOMEONE_MEDDLES DROPPED fenced mimics"),
    ),
    *_in(
        "core.effects.is_counted",
        ("step.delivery is not Delivery.FENCED", "True", "DROPPED take fenced"),
    ),
    *_in(
        "core.effects.is_current",
        ("first_read == this_read", "True", "agent fails order reads_lag SOMEONE_MEDDLES"),
    ),
    *_in("core.effects.equal_calls", ("run.agent and", "False and", "CALLS_AGAIN agent refund")),
    *_in(
        "core.effects.match_is_own",
        ("not is_counted(step)", "True", "SOMEONE_MEDDLES TIMES_OUT take keyless mimics"),
    ),
    *_in(
        "core.effects.may_send_anew",
        ("is_counted(step)", "False", "SOMEONE_MEDDLES take keyless mimics bound"),
    ),
    *_in(
        "core.effects.would_overwrite",
        ("step.effect", "False", "SOMEONE_MEDDLES TIMES_OUT order idempotent"),
    ),
    *_in(
        "core.effects.needs_no_second_read",
        ("not step.visible_within", "True", "REFUSES_FALSELY bound"),
    ),
    *_in(
        "core.effects.was_taken",
        ("rules.unrefused(sends)", "[s for s in sends if s.answer is Answer.SUCCESS]", "TIMES_OUT"),
    ),
    *_in(
        "core.effects.has_nothing_to_undo",
        (" and record.rollback.undone", "", "STOPPED TIMES_OUT several"),
    ),
    *_in(
        "core.effects.has_let_go",
        ("all(one.outcome", "any(one.outcome", "two several REFUSES order agent"),
        ("newest in (one.step for one in on_it)", "True", "two order"),
    ),
    *_in(
        "core.effects.may_restore",
        (
            " and match_is_own(step, history.sends)",
            "",
            "SOMEONE_MEDDLES TIMES_OUT take keyless mimics",
        ),
    ),
    *_in(
        "core.effects.has_settled",
        ("cursor.settled and ", "True or ", "fails bound"),
    ),
    *_in(
        "core.effects.may_undo_again",
        (" and step.visible_within is not None", "", "SHOWS_LATE fails bound=None keyless"),
        (" and settled", "", "fails bound"),
        ("not step.relative", "True", "SOMEONE_MEDDLES fails take mimics bound"),
    ),
    *_in(
        "core.effects.is_open_to_late_writes",
        ("verdict.tombstone < FENCE_FOR_GOOD", "False", "TIMES_OUT fenced"),
    ),
    *_in(
        "core.effects.is_restored",
        (
            "is_whole and (settled or not step.visible_within)",
            "is_whole",
            "REFUSES_FALSELY STOPPED_AT_A_WRITE bound",
        ),
        ("is_whole and ", "", "REFUSES_FALSELY HALF_DONE order bound=0"),
        ("Found.MATCHES not in seen_by(history)", "False", "TIMES_OUT keyless"),
        ("Answer.SUCCESS in history.undos", "True", "SOMEONE_MEDDLES fails take mimics keyless"),
    ),
    *_in(
        "core.effects.still_expected",
        ("record.outcome in SHOWN", "False", "SOMEONE_MEDDLES order succeeds several"),
        ("later.intent.record == intent.record", "False", "back order succeeds"),
        ("later.intent.record == intent.record", "True", "SOMEONE_MEDDLES order succeeds several"),
    ),
    *_in(
        "core.effects.standing_refusals",
        ("record.outcome in REFUSED", "False", "REFUSES agent several succeeds"),
        ("run.plan[n - 1].label != step.label", "False", "REFUSES agent several succeeds"),
        ("intent.creates or", "True or", "REFUSES agent several order succeeds"),
    ),
    *_in(
        "core.decide._try_effect_again",
        ("verdict.found is Found.MISMATCH", "False", "SOMEONE_MEDDLES DROPPED order bound"),
    ),
    *_in(
        "core.restoring.after_restoring",
        (
            "found is Found.MATCHES and effects.may_undo_again",
            "verdict.is_live and effects.may_undo_again",
            "SOMEONE_MEDDLES fails order",
        ),
    ),
    *_in(
        "core.preparing.after_looking",
        ("if looked.twin is Found.MATCHES:", "if False:", "CALLS_AGAIN agent refund"),
        ("if step.blocked:", "if False:", "BAD_ARGUMENTS agent"),
        ("if looked.question and", "if False and", "approval"),
    ),
    *_in("core.preparing.after_stretch", ("if report.error:", "if False:", "agent fails")),
    *_in(
        "core.approval.is_approved",
        ("one.question.id == question_id", "True", "approval slow SOMEONE_MEDDLES"),
    ),
    *_in("core.approval.is_in_time", ("min(answer.at, now) <= expires", "True", "approval late")),
    *_in("core.committing.conclude", ("rules.still_holds(verdict)", "True", "goal order")),
    *_in(
        "core.committing._of_an_agent",
        ("if matched and", "if", "agent succeeds"),
        ("state.run.may_answer", "True", "agent succeeds"),
    ),
    *_in("core.committing._of_a_plan", (" - skipped)", ")", "skips succeeds")),
    *_in(
        "engine.answers.reply_for",
        ("record.outcome is not StepOutcome.MATCHED", "False", "REFUSES agent"),
    ),
    *_in(
        "engine.memory.MemoryLedger.add_stretch",
        (
            "setdefault(stretch.number, stretch)",
            "update({stretch.number: stretch})",
            "TASK_REPEATED STALLS WRONG_VALUE agent",
        ),
    ),
    *_in(
        "aws.holds.DynamoHolds.take",
        ("record in holder.named", "False", "two TIMES_OUT order keyless"),
        ("is_open and not", "False and not", "two order"),
        ("if taken else Hold.BUSY", "", "two order"),
    ),
]
