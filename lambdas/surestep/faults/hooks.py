"""Faults that wrap any agent's write tools and model calls, with no code from the workflow."""

import os
from collections.abc import Callable
from typing import Any

from strands.hooks import (
    AfterToolCallEvent,
    BeforeModelCallEvent,
    BeforeToolCallEvent,
    HookProvider,
    HookRegistry,
)
from strands.tools import PythonAgentTool
from strands.types.tools import ToolResult, ToolUse

from surestep.faults.plan import MISBEHAVE, MODEL, NO_WRITE, Faults
from surestep.guards.results import result_of
from surestep.replies import Reply


class WriteFaults(HookProvider):
    def __init__(self, writes: set[str], faults: Callable[[dict[str, Any]], Faults]) -> None:
        """`faults` finds a call's faults from its invocation state."""
        self.writes, self.faults = writes, faults

    def register_hooks(self, registry: HookRegistry, **kwargs: Any) -> None:
        # Inside every other hook, where the backend would be.
        registry.add_callback(BeforeToolCallEvent, self._instead_of_writing, order=300)
        registry.add_callback(AfterToolCallEvent, self._after_writing, order=-300)

    def _instead_of_writing(self, event: BeforeToolCallEvent) -> None:
        real = event.selected_tool
        if event.cancel_tool or not real or real.tool_name not in self.writes:
            return
        if fault := self.faults(event.invocation_state).fire(*NO_WRITE):

            def answer(tool_use: ToolUse, *_: Any, **__: Any) -> ToolResult:
                return _answer_without_writing(fault.kind, tool_use)

            event.selected_tool = _Fake(real.tool_name, real.tool_spec, answer)

    def _after_writing(self, event: AfterToolCallEvent) -> None:
        real = event.selected_tool
        if not real or real.tool_name not in self.writes or isinstance(real, _Fake):
            return
        if event.exception or not (
            fault := self.faults(event.invocation_state).fire("lost_ack", "crash")
        ):
            return
        if fault.kind == "crash":
            os._exit(1)
        lost = Reply.failed("The connection was lost before the reply came.", retry=True)
        event.result = result_of(event.tool_use, lost)


class ModelFaults(HookProvider):
    """A throttle fires for one model call; the other kinds last for the attempt."""

    def __init__(self, faults: Faults) -> None:
        self.faults = faults

    def register_hooks(self, registry: HookRegistry, **kwargs: Any) -> None:
        registry.add_callback(BeforeModelCallEvent, self._mark_request)

    def _mark_request(self, event: BeforeModelCallEvent) -> None:
        agent = event.agent
        if not self.faults.names(*MODEL):
            return
        if agent.state.get(MISBEHAVE) is None:
            fault = self.faults.fire(*(kind for kind in MODEL if kind != "model_throttle"))
            agent.state.set(MISBEHAVE, fault.kind if fault else "no")
        throttle = self.faults.fire("model_throttle")
        kind = throttle.kind if throttle else agent.state.get(MISBEHAVE)
        tags = dict(agent.model.get_config()).get("request_metadata") or {}
        agent.model.update_config(request_metadata=tags | {MISBEHAVE: kind})


class _Fake(PythonAgentTool):
    pass


def _answer_without_writing(kind: str, tool_use: ToolUse) -> ToolResult:
    if kind == "write_error":
        raise ConnectionError("injected write_error")
    if kind == "empty_reply":
        # What Strands makes of a tool that returns None.
        return {
            "toolUseId": tool_use["toolUseId"],
            "status": "success",
            "content": [{"text": "null"}],
        }
    return result_of(tool_use, Reply.success("confirmed"))
