"""Passes each call of an agent's write tools through the attempt's sender."""

import asyncio
import json
import re
from collections.abc import AsyncGenerator
from typing import Any

from strands import Agent
from strands.middleware import ExecuteToolContext, ExecuteToolStage, ToolResultEvent

from surestep.agents.signatures import signature
from surestep.agents.tool_memory import ToolMemory
from surestep.core.records import Send
from surestep.core.terms import Answer
from surestep.engine.sender import Blocked, Sender, answer_to
from surestep.guards.calls import watch_calls
from surestep.guards.results import reply_of, result_of, terminal_state, texts_of
from surestep.observability import named
from surestep.replies import Refused, Reply
from surestep.values.fingerprint import fingerprint
from surestep.values.plain_json import as_json


class Sends:
    """The innermost middleware, so a call that a hook blocks or interrupts is never announced."""

    def __init__(self, agent: Agent, sender: Sender, memory: ToolMemory) -> None:
        self.sender, self.memory = sender, memory
        self.error = ""
        """What the last write raised, in words fit for a receipt."""

        self.resending: Send | None = None
        """Its arguments are as the hooks left them, and must not be rewritten twice."""

        watch_calls(agent)
        agent.add_middleware(ExecuteToolStage, self._send)

    async def _send(self, call: ExecuteToolContext, run: Any) -> AsyncGenerator[Any, None]:
        # A hook may have put another tool in the place of the one that the model named.
        names = [call.tool.tool_name, call.tool_use["name"]] if call.tool else []
        if not (name := next((name for name in names if name in self.sender.step.writes), None)):
            async for event in run(call):
                yield event
            return
        if self.resending:
            call.tool_use["input"] = json.loads(self.resending.arguments or "")
        arguments = as_json(call.tool_use["input"])
        same = signature(call.agent.tool_registry.registry[name], arguments)
        kept = None if self.memory.lost_in_a_resend else json.dumps(arguments)
        # On a thread, since a read-back may run an event loop of its own.
        saw = await asyncio.to_thread(self.sender.look, name)
        try:
            number = self.sender.announce(name, same or fingerprint([name, arguments]), kept, saw)
        except Blocked as objection:
            reply = Reply.failed(f"Not sent. {objection} Stop now.")
            yield ToolResultEvent(result_of(call.tool_use, reply))
            return
        async for event in run(call):
            if isinstance(event, ToolResultEvent):
                error = event.exception
                never_ran = (same is None and error) or refused_by_mcp(name, event)
                self.sender.answer(number, Answer.NOT_RUN if never_ran else answer_of(event))
                why = str(error) if isinstance(error, Refused) else error and named(error)
                self.error = f"{name} raised {why}" if why else ""
            yield event


def answer_of(event: ToolResultEvent) -> Answer:
    if event.exception:
        return answer_to(event.exception)
    if terminal_state(event.tool_result) != "SUCCESS":
        return Answer.FAILED
    return Answer.SUCCESS if reply_of(event.tool_result) else Answer.UNCLEAR


def refused_by_mcp(name: str, event: ToolResultEvent) -> bool:
    """The arguments failed the tool's schema, for which the MCP SDK has words and no type."""
    # By this tool's own name: another's refusal may have been passed on after the write.
    own = re.escape(name)
    words = rf"Error executing tool {own}: \d+ validation errors? for {own}Arguments\n"
    return bool(re.match(words, "".join(texts_of(event.tool_result))))
