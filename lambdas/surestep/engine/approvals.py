"""Whether an effect's call needs a person's yes, and which questions are about it."""

from surestep.core.asking import declined_in, is_approved
from surestep.core.questions import Asked, Question
from surestep.engine.ask import question_of
from surestep.engine.context import Context
from surestep.engine.contract import Step
from surestep.engine.effect_step import EffectStep
from surestep.engine.images import image, shown
from surestep.engine.judging import Record
from surestep.engine.run import Run


def may_be_asked_about(run: Run, step: Step) -> bool:
    """False if no question can bear on the step, so that the run's need not be read."""
    if not isinstance(step, EffectStep):
        return step.needs_approval is not False
    by_agent = {stretch.question.label for stretch in run.stretches if stretch.question}
    return step.declaration.approve is not False or step.label in {*run.record.declined, *by_agent}


def asked_about(ctx: Context, asked: list[Asked]) -> list[Asked]:
    """The step's own questions. A HumanInTheLoop may ask about another call under its number."""
    return [one for one in asked if one.question.step == ctx.step and not one.question.by_agent]


def was_declined_before(run: Run, step: EffectStep, ctx: Context, asked: list[Asked]) -> bool:
    """Whether a call must ask because an earlier one of its effect was not approved.

    It need not if the agent's own HumanInTheLoop has just had a yes for this very call.
    """
    earlier = [one for one in asked if one not in asked_about(ctx, asked)]
    if step.label not in {*run.record.declined, *declined_in(earlier)}:
        return False
    if not (earlier and (last := earlier[-1].question).by_agent):
        return True
    is_this_call = (last.label, last.arguments) == (step.label, shown(step.arguments))
    return not (is_this_call and is_approved(earlier, last.id))


def question_about(step: EffectStep, ctx: Context, record: Record, expected: Record) -> Question:
    fields = image(record, expected.keys() if expected else None)
    before = fields.shown if fields else None
    return question_of(ctx, step.label, step.arguments, before, expected, record)
