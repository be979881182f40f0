"""Suspends an AgentWorkflow's agent at each call of an effect, and later tells it the outcome."""

import json
from collections.abc import AsyncGenerator, Collection
from typing import Any

from strands import Agent
from strands.hooks import AfterToolCallEvent, BeforeToolsEvent, HookOrder
from strands.middleware import (
    ExecuteToolContext,
    ExecuteToolStage,
    ToolResultEvent,
)
from strands.types.content import Message
from strands.types.tools import AgentTool, ToolUse

from surestep.agents.arguments import BadArguments
from surestep.agents.effect import Effect
from surestep.agents.effect_tools import Caller
from surestep.core.records import PlannedStep
from surestep.core.verdicts import shorten
from surestep.engine.answers import reply_for
from surestep.engine.attempt import Conversing
from surestep.engine.planning import planned_call
from surestep.guards.calls import watch_calls
from surestep.guards.pointer_tools import PointerTool
from surestep.guards.results import reply_of, result_of, texts_of
from surestep.guards.strands_internals import is_retrieval_tool
from surestep.replies import Reply
from surestep.values.plain_json import as_json

# Every task of the run loads the arguments of all its calls.
MAX_ARGUMENT_BYTES = 50_000


def effects_of(agent: Agent) -> dict[str, Effect[..., Any]]:
    return {name: t for name, t in agent.tool_registry.registry.items() if isinstance(t, Effect)}


def may_run(tool: AgentTool, reads: Collection[str]) -> bool:
    """Whether the tool is an effect, or is known to change nothing."""
    is_built_in = tool.tool_type in ("job", "structured_output") or is_retrieval_tool(tool)
    return is_built_in or isinstance(tool, Effect | PointerTool) or tool.tool_name in reads


class EffectCalls:
    """The innermost middleware, so a call becomes a step as the agent's hooks have left it."""

    def __init__(self, agent: Agent, work: Conversing, reads: Collection[str]) -> None:
        self.work, self.reads, self.effects = work, reads, effects_of(agent)
        self.is_waiting = False
        self.problem = ""

        owed = work.progress.owed
        self._reply = reply_for(work.run, owed[1]) if owed else None
        watch_calls(agent)
        agent.add_middleware(ExecuteToolStage, self._take)
        agent.hooks.add_callback(
            BeforeToolsEvent, self._before_batch, order=HookOrder.SDK_LAST + 50
        )
        agent.hooks.add_callback(
            AfterToolCallEvent, self._after_call, order=HookOrder.SDK_FIRST - 50
        )

    async def _take(self, call: ExecuteToolContext, run: Any) -> AsyncGenerator[Any, None]:
        tool, use = call.tool, call.tool_use
        if reply := self._owed_to(use):
            yield ToolResultEvent(result_of(use, reply))
        elif tool and not may_run(tool, self.reads):
            self.problem = f"{tool.tool_name} must be an effect, or be named in reads"
            yield ToolResultEvent(result_of(use, Reply.failed("This tool cannot be used.")))
        elif isinstance(tool, Effect) and _is_the_models(use, call.agent.messages[-1]):
            try:
                self._suspend(call, tool)
            except BadArguments as error:
                yield ToolResultEvent(result_of(use, error.reply))
        else:
            async for event in run(call):
                yield event

    def _suspend(self, call: ExecuteToolContext, tool: Effect[..., Any]) -> None:
        work = self.work
        work.calls.append(_as_step(tool, call.tool_use))
        step = len(work.run.record.plan) + len(work.calls)
        work.progress.owed, self.is_waiting = (call.tool_use["toolUseId"], step), True
        call.interrupt(f"surestep-step-{step}")

    def _owed_to(self, use: ToolUse) -> Reply | None:
        owed = self.work.progress.owed
        return self._reply if owed and owed[0] == use["toolUseId"] else None

    def _after_call(self, event: AfterToolCallEvent) -> None:
        if reply := self._owed_to(event.tool_use):
            # The call has been made, so it is too late for a guard or middleware to refuse it.
            event.result = result_of(event.tool_use, reply)
            self.work.progress.owed = self._reply = None
        elif _is_the_models(event.tool_use, event.agent.messages[-1]):
            told = reply_of(event.result)
            self._note_blocked(
                event.tool_use, told.message if told else "".join(texts_of(event.result))
            )

    def _before_batch(self, event: BeforeToolsEvent) -> None:
        if event.cancel:
            for use in _uses_in(event.message):
                self._note_blocked(use, event.cancel if isinstance(event.cancel, str) else "")

    def _note_blocked(self, use: ToolUse, told: str) -> None:
        """The model wanted a write that was not made, and that counts as a refusal."""
        if tool := self.effects.get(use["name"]):
            try:
                step = _as_step(tool, use)
            except BadArguments:
                step = _as_invalid_step(tool, use)
            why = shorten(told or "A hook cancelled it.", 1_000)
            self.work.calls.append(step.model_copy(update={"blocked": why}))


def _as_step(tool: Effect[..., Any], use: ToolUse) -> PlannedStep:
    """From the arguments as they are stored, which is how every other task will find them."""
    arguments = json.dumps(as_json(tool.as_sent(use["input"])))
    if len(arguments) > MAX_ARGUMENT_BYTES:
        raise BadArguments(f"They are over {MAX_ARGUMENT_BYTES:,} bytes.")
    return planned_call(tool.step_for(json.loads(arguments), Caller()), arguments)


def _as_invalid_step(tool: Effect[..., Any], use: ToolUse) -> PlannedStep:
    given = use["input"] if isinstance(use["input"], dict) else {}
    arguments = json.dumps(as_json(given))
    return PlannedStep(
        identity="invalid",
        label=use["name"],
        effect=True,
        prepares=True,
        arguments=arguments if len(arguments) <= MAX_ARGUMENT_BYTES else None,
        record=tool.declaration.record({k: v for k, v in given.items() if k != "ctx"}),
    )


def _is_the_models(use: ToolUse, last: Message) -> bool:
    """Not so when a tool calls `agent.tool.refund()`."""
    return any(asked["toolUseId"] == use["toolUseId"] for asked in _uses_in(last))


def _uses_in(message: Message) -> list[ToolUse]:
    return [block["toolUse"] for block in message["content"] if "toolUse" in block]
