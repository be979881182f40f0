"""What the verifier does before an effect is sent again. The first send has `prepare`."""

from surestep.core.asking import is_approved
from surestep.core.events import CheckedAgain
from surestep.core.records import Intent
from surestep.core.verdicts import Found, Verdict
from surestep.engine.approvals import asked_about, may_be_asked_about, question_about
from surestep.engine.context import Context
from surestep.engine.contract import Step
from surestep.engine.effect_step import EffectStep
from surestep.engine.judging import verdict_on
from surestep.engine.reads import explained, log_authors_error
from surestep.engine.run import Run
from surestep.replies import Refused


def check_again(
    run: Run, step: Step, ctx: Context, intent: Intent | None, verdict: Verdict
) -> CheckedAgain:
    """Before an effect is sent again: its `check` must pass, and its approval must still fit."""
    assert isinstance(step, EffectStep)
    assert intent
    may_ask, objection = may_be_asked_about(run, step), ""
    asked = asked_about(ctx, run.world.questions.of(run.id)) if may_ask else []
    try:
        now = verdict_on(record := step.look(ctx), intent)
        if (now.found, now.moved) != (verdict.found, verdict.moved):
            verdict = Verdict.unknown("the record changed between two reads")
        else:
            step.check(ctx, record)
            # A counter that shows just what was agreed to is sent only under the same key.
            as_agreed = now.found is Found.MATCHES
            if not as_agreed and (asked or step.asks(ctx, record)):
                question = question_about(step, ctx, record, step.expected(ctx, record))
                if not is_approved(asked, question.id):
                    objection = "nobody has approved it on the record as it is now"
    except Refused:
        objection = "its `check` now refuses it"
    except Exception as error:
        log_authors_error(error)
        verdict = Verdict.unknown(f"checking it again raised {explained(error)}")
    return CheckedAgain(verdict, run.world.clock.now(), objection)
