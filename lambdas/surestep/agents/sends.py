"""Passes each call of an agent's write tools through the attempt's sender."""

import json
import re
from collections.abc import AsyncGenerator
from typing import Any

from strands import Agent
from strands.middleware import ExecuteToolContext, ExecuteToolStage, ToolResultEvent

from surestep.agents.signatures import signature
from surestep.core.words import Answer
from surestep.engine.sender import Blocked, Sender, answer_to
from surestep.guards.calls import watch_calls
from surestep.guards.results import reply_of, result_of, terminal_state, texts_of
from surestep.observability import named
from surestep.replies import Refused, Reply
from surestep.values import as_json


class Sends:
    """The innermost middleware, so a call that a hook blocks or interrupts is never announced."""

    def __init__(self, agent: Agent, sender: Sender) -> None:
        self.sender = sender
        self.error = ""
        """What the last write raised, in words fit for a receipt."""

        watch_calls(agent)
        agent.add_middleware(ExecuteToolStage, self._send)

    async def _send(self, call: ExecuteToolContext, run: Any) -> AsyncGenerator[Any, None]:
        name, arguments = call.tool_use["name"], as_json(call.tool_use["input"])
        if name not in self.sender.step.writes or not call.tool:
            async for event in run(call):
                yield event
            return
        same = signature(name, arguments, call.tool.tool_spec["inputSchema"]["json"])
        try:
            number = self.sender.announce(name, same, json.dumps(arguments))
        except Blocked as objection:
            reply = Reply.failed(f"Not sent. {objection} Stop now.")
            yield ToolResultEvent(result_of(call.tool_use, reply))
            return
        async for event in run(call):
            if isinstance(event, ToolResultEvent):
                self.sender.answer(number, _answer(name, event))
                error = event.exception
                why = str(error) if isinstance(error, Refused) else error and named(error)
                self.error = f"{name} raised {why}" if why else ""
            yield event


def _answer(name: str, event: ToolResultEvent) -> Answer:
    if _never_ran(name, event):
        return Answer.NOT_RUN
    if event.exception:
        return answer_to(event.exception)
    if terminal_state(event.tool_result) != "SUCCESS":
        return Answer.FAILED
    return Answer.SUCCESS if reply_of(event.tool_result) else Answer.UNCLEAR


def _never_ran(name: str, event: ToolResultEvent) -> bool:
    """The arguments failed the tool's schema. Neither Strands nor the MCP SDK has a type for it."""
    # By this tool's own name: another's refusal may have been passed on after the write.
    own = re.escape(name)
    by_mcp = rf"Error executing tool {own}: \d+ validation errors? for {own}Arguments\n"
    by_strands = str(event.exception).startswith("Validation failed for input parameters")
    return by_strands or bool(re.match(by_mcp, "".join(texts_of(event.tool_result))))
