"""Puts an agent away while the run waits, and brings it back."""

from typing import Any

from strands import Agent, Snapshot
from strands.hooks import (
    AfterInvocationEvent,
    AfterToolCallEvent,
    BeforeInvocationEvent,
    BeforeToolCallEvent,
    HookOrder,
)
from strands.interrupt import Interrupt
from strands.types.agent import AgentInput
from strands.types.interrupt import InterruptResponseContent
from strands.types.session import decode_bytes_values, encode_bytes_values
from strands.vended_interventions.hitl import HumanInTheLoop

from surestep.agents.hook_memory import HookMemory
from surestep.agents.hooks_once import HooksOnce
from surestep.core.approval import is_approved, refusal_in
from surestep.core.questions import Question
from surestep.core.terms import WaitFor
from surestep.engine.approval import question_of
from surestep.engine.attempt import Progress, Suspend, Work
from surestep.engine.contract import ContractError
from surestep.engine.images import NotComparable
from surestep.guards import Ending
from surestep.guards.strands_internals import callbacks_in, interrupt_id
from surestep.values.plain_json import as_json

# Any other interrupt but HumanInTheLoop's fails: nobody knows what an answer to it would grant.
JOB_INTERRUPT = "surestep-job-"
# The reason of a job's interrupt, when it is the server and not the job that is being waited for.
SERVER_THROTTLED = "Lambda throttled the job server (HTTP 429)."
# The endings after which the model is asked again later, and what each waits for.
MODEL_WAITS = {"throttled": WaitFor.MODEL, "model_unavailable": WaitFor.MODEL_OUTAGE}
# In the invocation state: each call, by the id that HumanInTheLoop's question about it would have.
_CALLS = "surestep.calls"


class Suspendable:
    """An agent that can be put away and brought back without its hooks noticing."""

    def __init__(self, memory: HookMemory, progress: Progress) -> None:
        self.agent, self.memory, self._progress = memory.agent, memory, progress
        self._mark: tuple[str, dict[str, Any]] | None = None
        """The memory and the state at the point from which the next agent would go on."""

        self._calls: dict[str, tuple[Agent, Any]] = {}
        self._is_new = True
        self._state = own_state(self.agent) if progress.agent else None
        hooks, first, last = HooksOnce(self.agent, progress), -1_000, 1_000
        self._put_back_counts = memory.note_shared_counts()
        hooks.add_callback(BeforeInvocationEvent, self._bring_back, order=last)
        hooks.add_callback(BeforeToolCallEvent, self._before_call, order=last)
        hooks.add_callback(AfterToolCallEvent, self._after_call, order=last)
        hooks.add_callback(AfterInvocationEvent, self._before_ending, order=first)
        hooks.add_callback(AfterInvocationEvent, self._stay_suspended, order=HookOrder.SDK_LAST)
        for one in [self.agent, *sub_agents(self.agent)]:
            if _note_call not in callbacks_in(one.hooks):
                just_after = HookOrder.INTERVENTION_INPUT + 1
                one.hooks.add_callback(BeforeToolCallEvent, _note_call, order=just_after)

    def put_away(self, ending: Ending) -> None:
        assert self._mark
        self._progress.memory, state = self._mark
        self._put_back_counts()
        set_own_state(self.agent, state)
        keep(self.agent, ending, self._progress)

    def call_of(self, question: Interrupt) -> Any:
        """The call that HumanInTheLoop asks about, with its input as the hooks have left it."""
        for key, (agent, use) in self._calls.items():
            if question.id == key or (agent is not self.agent and question.id.endswith(key)):
                return use
        raise ContractError("only the agent, or an agent in its tools, may use HumanInTheLoop")

    def _bring_back(self, event: BeforeInvocationEvent) -> None:
        """After the agent's own hooks, which may have set up clients, and also reset counts."""
        event.invocation_state[_CALLS] = self._calls
        if self._is_new:
            self._is_new, self.memory.invocation_state = False, event.invocation_state
            if self._state is not None:
                set_own_state(self.agent, self._state)
                self.memory.restore(self._progress.memory)
                self._put_back_counts()

    def _before_call(self, event: BeforeToolCallEvent) -> None:
        """Before any middleware, which the call will pass through again."""
        self._mark = self.memory.save(), own_state(self.agent)

    def _after_call(self, event: AfterToolCallEvent) -> None:
        self._mark = None

    def _before_ending(self, event: AfterInvocationEvent) -> None:
        """Before the agent's own hooks, which may take a suspension for the end, and tidy up."""
        self._put_back_counts = self.memory.note_shared_counts()
        is_interrupted = event.result and event.result.stop_reason == "interrupt"
        if not event.result or (is_interrupted and not self._mark):
            self._mark = self.memory.save(), own_state(self.agent)

    def _stay_suspended(self, event: AfterInvocationEvent) -> None:
        """A hook such as GoalLoop's may find the work unfinished, and have a new prompt for it."""
        is_suspended = event.result and event.result.stop_reason == "interrupt"
        if is_suspended and isinstance(event.resume, str):
            event.resume = None


def _note_call(event: BeforeToolCallEvent) -> None:
    """An interrupt does not say which call it is about, but the hooks after it still run."""
    calls = event.invocation_state.get(_CALLS, {})
    calls[interrupt_id(event, HumanInTheLoop.name)] = event.agent, as_json(event.tool_use)


def sub_agents(agent: Agent) -> list[Agent]:
    """The agents that are its tools, and theirs."""
    held = (getattr(tool, "agent", None) for tool in agent.tool_registry.registry.values())
    inner = [one for one in held if isinstance(one, Agent) and one is not agent]
    return [each for one in inner for each in (one, *sub_agents(one))]


def own_state(agent: Agent) -> dict[str, Any]:
    """Without the keys that Surestep keeps there."""
    return {key: one for key, one in agent.state.get().items() if not key.startswith("surestep")}


def set_own_state(agent: Agent, state: dict[str, Any]) -> None:
    for key in own_state(agent).keys() - state.keys():
        agent.state.delete(key)
    for key, value in state.items():
        agent.state.set(key, value)


def suspended(agent: Suspendable, ending: Ending, work: Work, *, may_ask: bool = True) -> Suspend:
    """Keep an agent that was interrupted or got no reply, and say what it waits for."""
    names = [interrupt.name for interrupt in ending.interrupts]
    asks = may_ask and names == [HumanInTheLoop.name]
    if not (asks or all(name.startswith(JOB_INTERRUPT) for name in names)):
        raise ContractError("the agent raised an interrupt, and nobody is there to answer it")
    agent.put_away(ending)
    if asks:
        question = _question_about(agent.call_of(ending.interrupts[0]), work)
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


def _question_about(asked: dict[str, Any], work: Work) -> Question:
    cursor, arguments = work.cursor, asked["input"]
    occasion = (cursor.attempt, cursor.polls, cursor.stretch)
    try:
        given = arguments if isinstance(arguments, dict) else {"input": arguments}
        return question_of(work.ctx, asked["name"], given, occasion=occasion)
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
