"""Puts an agent away while the run waits, and brings it back."""

import json
import re

from strands import Agent, Snapshot
from strands.interrupt import Interrupt
from strands.types.agent import AgentInput
from strands.types.interrupt import InterruptResponseContent
from strands.types.session import decode_bytes_values, encode_bytes_values
from strands.vended_interventions.hitl import HumanInTheLoop

from surestep.core.asking import is_approved, refusal_in
from surestep.core.questions import Question
from surestep.core.words import WaitFor
from surestep.engine.ask import question_of
from surestep.engine.attempt import Progress, Suspend, Work
from surestep.engine.contract import ContractError
from surestep.engine.images import NotComparable
from surestep.guards import Ending

# Any other interrupt but HumanInTheLoop's fails: nobody knows what an answer to it would grant.
JOB_INTERRUPT = "surestep-job-"
# The reason of a job's interrupt, when it is the server and not the job that is being waited for.
SERVER_THROTTLED = "Lambda throttled the job server (HTTP 429)."
# The endings after which the model is asked again later, and what each waits for.
MODEL_WAITS = {"throttled": WaitFor.MODEL, "model_unavailable": WaitFor.MODEL_OUTAGE}
_PROMPT = re.compile(r'Approve "(?P<tool>[^"]+)".*\n  Input: (?P<input>[^\n]*)', re.DOTALL)


def suspended(agent: Agent, ending: Ending, work: Work, *, may_ask: bool = True) -> Suspend:
    """Keep an agent that was interrupted or got no answer from its model, and say what it waits for."""
    names = [interrupt.name for interrupt in ending.interrupts]
    asks = may_ask and names == [HumanInTheLoop.name]
    if not (asks or all(name.startswith(JOB_INTERRUPT) for name in names)):
        raise ContractError("the agent raised an interrupt, and nobody is there to answer it")
    keep(agent, ending, work.progress)
    if asks:
        question = _question_in(ending.interrupts[0], work)
        work.progress.question = question.id
        return Suspend(WaitFor.PERSON, question=question)
    if ending.stop in MODEL_WAITS:
        return Suspend(MODEL_WAITS[ending.stop], ending.error)
    if any(interrupt.reason == SERVER_THROTTLED for interrupt in ending.interrupts):
        return Suspend(WaitFor.JOB_SERVER, SERVER_THROTTLED)
    return Suspend(WaitFor.JOB)


def why_not_approved(work: Work) -> str:
    """Empty unless the agent has asked a person, who has not said yes."""
    if not (question := work.progress.question):
        return ""
    asked = [one for one in work.run.world.questions.of(work.run.id) if one.question.id == question]
    return "" if is_approved(asked, question) else refusal_in(asked) or "Nobody was asked."


def _question_in(interrupt: Interrupt, work: Work) -> Question:
    """From Strands' own prompt, which has the input as the agent's hooks have left it."""
    if not (asked := _PROMPT.fullmatch(str(interrupt.reason))):
        raise ContractError("HumanInTheLoop's question does not say which call it is about")
    cursor, arguments = work.cursor, json.loads(asked["input"])
    occasion = (cursor.attempt, cursor.polls, cursor.stretch)
    try:
        given = arguments if isinstance(arguments, dict) else {"input": arguments}
        return question_of(work.ctx, asked["tool"], given, occasion=occasion)
    except NotComparable as error:
        raise ContractError(str(error)) from None


def keep(agent: Agent, ending: Ending, progress: Progress) -> None:
    progress.agent = encode_bytes_values(agent.take_snapshot(preset="session").to_dict())
    progress.interrupts = [interrupt.id for interrupt in ending.interrupts]


def resume(agent: Agent, progress: Progress, *, approved: bool = False) -> AgentInput:
    """Restore the agent, and return the prompt that makes it carry on where it was."""
    agent.load_snapshot(Snapshot.from_dict(decode_bytes_values(progress.agent)))
    # False, since an `evaluate` of the user's own might take any text for a yes.
    response = ("yes" if approved else False) if progress.question else "check again"
    progress.question = ""
    answers: list[InterruptResponseContent] = [
        {"interruptResponse": {"interruptId": interrupt, "response": response}}
        for interrupt in progress.interrupts
    ]
    return answers or None
