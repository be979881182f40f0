"""An AgentWorkflow's agent: how it is made, what it is asked, and where it goes on from."""

from collections.abc import Callable
from contextvars import ContextVar, copy_context
from functools import cache, partial
from typing import Any
from weakref import WeakSet

from botocore.exceptions import ClientError
from pydantic import BaseModel
from strands import Agent
from strands.models import Model
from strands.types.agent import AgentInput
from strands.types.content import Message

from surestep.agents import snapshots
from surestep.agents.arguments import BadArguments
from surestep.agents.effect import Effect
from surestep.agents.effect_calls import EffectCalls, effects_of, may_run
from surestep.agents.effect_tools import Caller
from surestep.agents.guarded_run import ask, error_of, tokens_left
from surestep.agents.hook_memory import HookMemory
from surestep.agents.old_turns import OldTurns
from surestep.agents.unusable_replies import AskAgain
from surestep.core.records import Report
from surestep.core.terms import Choice, StopReason
from surestep.engine.attempt import Conversing, Progress
from surestep.engine.context import Context
from surestep.engine.contract import MESSAGE, AgentWorkflow, ContractError
from surestep.engine.effect_step import EffectStep, check_kinds
from surestep.engine.run import Run
from surestep.guards.strands_internals import has_session_manager
from surestep.guards.watch import BYTES_PER_TOKEN

# True while an agent is made only so that its effects can be found. It then needs no jobs.
FINDING_EFFECTS: ContextVar[bool] = ContextVar("finding_effects", default=False)

UNDONE = "That request failed, and no change that I made for it was kept."
UNCERTAIN = "That request failed. Some of its changes may remain, and a person has to check them."
LEFT_OUT = "(A long message, which is left out.)"
# Of a run of failed turns, the model is shown only the latest.
MAX_FAILED_TURNS = 10

_made: WeakSet[Agent] = WeakSet()


def converse(work: Conversing, model: Model) -> Report:
    run, progress = work.run, work.progress
    workflow = run.world.workflow()
    assert isinstance(workflow, AgentWorkflow)
    memory = HookMemory(partial(_new_agent, workflow, model))
    agent = memory.agent
    if progress.agent:
        prompt = snapshots.resume(agent, progress, approved=not snapshots.why_not_approved(work))
    else:
        prompt = _opening(agent, work)
    suspendable = snapshots.Suspendable(memory, progress)
    calls = EffectCalls(agent, work, workflow.reads)
    AskAgain(agent)
    old_turns = OldTurns(agent, progress, tokens=min(tokens_left(work, work.earlier)))
    run.world.wrapper.agent(agent, work.ctx)

    ending = ask(work, agent, prompt, work.earlier, progress.turns, writes=list(effects_of(agent)))
    progress.turns += ending.turns
    if calls.problem:
        raise ContractError(calls.problem)
    if ending.stop == "interrupt" and calls.is_waiting:
        suspendable.put_away(ending)
        return Report(stop=StopReason.CALLED)
    if ending.stop in ("interrupt", *snapshots.MODEL_WAITS):
        raise snapshots.suspended(suspendable, ending, work)
    if not ending.ok:
        return Report(stop=ending.stop, claimed=ending.text, error=error_of(work, ending))
    old_turns.bring_back()
    snapshots.keep(agent, ending, progress)
    progress.memory = ""  # The next turn has new hooks.
    answer = ending.output.model_dump_json() if ending.output else ending.text
    return Report(stop=ending.stop, claimed=answer, claimed_done=not ending.last_tool_failed)


def finder(
    workflow: AgentWorkflow, model: Callable[[], Model]
) -> Callable[[str, Any], EffectStep | None]:
    """Gives a function from a tool's name and arguments to its step, or to None.

    Only the workflow's own effects are found, whatever the ledger says. The agent is made at most
    once: to look for an effect that is not listed, or to send one whose tool takes its agent.
    """
    listed = {one.tool_name: one for one in workflow.effects}

    @cache
    def agent() -> Agent:
        context = copy_context()
        context.run(FINDING_EFFECTS.set, True)
        return context.run(_new_agent, workflow, model())

    def find(name: str, arguments: Any) -> EffectStep | None:
        found: Effect[..., Any] | None = listed.get(name) or effects_of(agent()).get(name)
        caller = Caller(make_agent=lambda ctx: _recall(agent(), ctx))
        try:
            return found.step_for(arguments, caller) if found else None
        except BadArguments:
            return None

    return find


def _recall(agent: Agent, ctx: Context) -> Agent:
    """The agent, put back as it was when it made this step's call."""
    calls = [stretch for stretch in ctx.ledger.stretches(ctx.run_id) for _ in stretch.calls]
    snapshots.resume(agent, Progress.load(ctx, calls[ctx.step - 1].progress))
    return agent


def _new_agent(workflow: AgentWorkflow, model: Model) -> Agent:
    agent: object = workflow.agent(model)
    if not isinstance(agent, Agent) or agent in _made:
        raise ContractError("the workflow's `agent` must make a new Agent each time it is called")
    _made.add(agent)
    if has_session_manager(agent):
        # It would keep turns that were rolled back, and calls that were never answered.
        raise ContractError("the agent cannot have a session manager: name a run in `after`")
    tools = agent.tool_registry.registry.values()
    if hidden := [t.tool_name for t in tools if isinstance(getattr(t, "__wrapped__", 0), Effect)]:
        raise ContractError(f"{hidden[0]} has @tool above @effect: take the @tool off")
    if others := [tool.tool_name for tool in tools if not may_run(tool, workflow.reads)]:
        raise ContractError(f"{', '.join(others)} must be an effect, or be named in reads")
    for listed in workflow.effects:
        if (held := agent.tool_registry.registry.get(name := listed.tool_name)) is None:
            raise ContractError(f"{name} is in effects: add it to the agent's tools too")
        if held is not listed:
            raise ContractError(
                f"the agent's {name} is not the one in effects: make it once, outside `agent`, "
                "and use that object in both"
            )
    check_kinds([tool.declaration for tool in tools if isinstance(tool, Effect)])
    return agent


def _opening(agent: Agent, work: Conversing) -> AgentInput:
    """A turn that was rolled back is left out, since its tools said that things were done."""
    good, failed = _earlier_turns(work.run)
    work.progress.continues = good.id if good else ""
    if good:
        snapshots.resume(agent, _last_progress(good))
    # A message that was too long for its own turn must not fail the turns after it.
    room = work.run.world.limits.attempt_tokens * BYTES_PER_TOKEN // 4
    shown: list[Message] = []
    for earlier in failed:
        prompt, outcome = _prompt(earlier.request), UNCERTAIN if earlier.record.named else UNDONE
        if (size := len(prompt.encode(errors="replace"))) > room:
            prompt, size = LEFT_OUT, 0
        room -= size
        shown[:0] = [
            {"role": "user", "content": [{"text": prompt}]},
            {"role": "assistant", "content": [{"text": outcome}]},
        ]
    agent.messages.extend(shown)
    return _prompt(work.run.request)


def _earlier_turns(run: Run) -> tuple[Run | None, list[Run]]:
    """The last turn that succeeded, and the latest of those that failed since, newest first."""
    after = run.record.after
    failed: list[Run] = []
    while after:
        earlier = Run.load(run.world, after)
        if earlier.record.decision in (Choice.COMMIT, Choice.ANSWER):
            return earlier, failed
        after = earlier.record.after
        if len(failed) < MAX_FAILED_TURNS:
            failed.append(earlier)
        elif earlier.stretches and (good := _last_progress(earlier).continues) is not None:
            after = good
    return None, failed


def _last_progress(earlier: Run) -> Progress:
    try:
        return Progress.load(earlier.context(1, 1), earlier.stretches[-1].progress)
    except ClientError as error:
        if error.response["Error"]["Code"] != "NoSuchKey":
            raise
        raise ContractError("the conversation that `after` names has expired") from None


def _prompt(request: BaseModel) -> str:
    """The message, and then the other fields as JSON. `repr=False` keeps one from the model."""
    shown = {name for name, field in type(request).model_fields.items() if field.repr}
    if not isinstance(message := getattr(request, MESSAGE, None), str):
        return request.model_dump_json(include=shown)
    others = shown - {MESSAGE}
    return f"{message}\n\n{request.model_dump_json(include=others)}" if others else message
