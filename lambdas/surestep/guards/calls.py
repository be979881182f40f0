"""Middleware under every guard, for what Strands hides before any hook can see it.

Strands runs a tool on `{}` when its arguments are not JSON, answers a misshapen tool name without
telling the hooks, and turns a value that `json` cannot write into a Python repr.
"""

import json
import logging
from collections.abc import AsyncGenerator, Iterable, Mapping
from typing import Any

from strands import Agent
from strands.agent import AgentResult
from strands.middleware import (
    ExecuteToolContext,
    ExecuteToolStage,
    InvokeModelContext,
    InvokeModelStage,
    ModelStopReason,
    ToolResultEvent,
)
from strands.multiagent import MultiAgentResult
from strands.tools.decorator import DecoratedFunctionTool
from strands.tools.tools import InvalidToolUseNameException, validate_tool_use_name
from strands.types.tools import ToolResult, ToolResultContent

from surestep.guards.results import media_of, result_of, texts_of
from surestep.guards.strands_internals import middleware_of, with_result_maker
from surestep.replies import Reply
from surestep.values.plain_json import as_json, as_text

# What Strands calls such a tool when it sends the conversation back to the model.
INVALID_NAME = "INVALID_TOOL_NAME"
# In the agent's state, which outlasts an interrupt: the last reply's calls that must not run.
_GARBLED = "surestep.garbled_calls"

# Strands logs a garbled call with its arguments, which are a user's data.
logging.getLogger("strands.event_loop.streaming").addFilter(
    lambda record: "raw_input=" not in str(record.msg)
)


def watch_calls(agent: Agent) -> None:
    """Adds the middleware, unless the agent has it already."""
    if _run_tool not in middleware_of(agent):
        agent.add_middleware(InvokeModelStage, _check_reply)
        agent.add_middleware(ExecuteToolStage, _run_tool)


async def _check_reply(call: InvokeModelContext, send: Any) -> AsyncGenerator[Any, None]:
    events = []
    async for event in send(call):
        events.append(event)
        if isinstance(event, ModelStopReason):
            _, message, *_ = event["stop"]
            uses = [block["toolUse"] for block in message["content"] if "toolUse" in block]
            seen: set[str] = set()
            for position, use in enumerate(uses):
                # Across an interrupt, Strands takes two calls with one id for the same call.
                while use["toolUseId"] in seen:
                    use["toolUseId"] += f"_{position}"
                seen.add(use["toolUseId"])
                try:
                    validate_tool_use_name(use)
                except InvalidToolUseNameException:
                    use["name"] = INVALID_NAME  # Any other unknown tool does reach the hooks.
            call.agent.state.delete(_GARBLED)
            if garbled(events):
                bare = [u for u in uses if not (u["input"] and isinstance(u["input"], dict))]
                call.agent.state.set(_GARBLED, [use["toolUseId"] for use in bare])
        yield event


async def _run_tool(call: ExecuteToolContext, run: Any) -> AsyncGenerator[Any, None]:
    if call.tool_use["toolUseId"] in (call.agent.state.get(_GARBLED) or []):
        why = "Not run: your reply had arguments that were not a JSON object. Call it again."
        yield ToolResultEvent(result_of(call.tool_use, Reply.failed(why, retry=True)))
        return
    if isinstance(call.tool, DecoratedFunctionTool):
        call = call.replace(tool=with_result_maker(call.tool, as_result_event))
    async for event in run(call):
        if isinstance(event, ToolResultEvent):
            yield ToolResultEvent(readable(event.tool_result), event.exception)
        else:
            yield event


def as_result_event(use_id: str, value: Any, exception: Exception | None = None) -> ToolResultEvent:
    """What a function returned, as a tool's result in JSON. An exception returned is raised."""
    if isinstance(value, Exception):
        raise value
    if not _is_tool_result(value):
        # An agent's result is a dataclass, but its text is the answer.
        text = str(value) if isinstance(value, AgentResult | MultiAgentResult) else as_text(value)
        value = {"status": "success", "content": [{"text": text}]}
    return ToolResultEvent(value | {"toolUseId": use_id}, exception)


def _is_tool_result(value: Any) -> bool:
    """Strands takes any dict with `status` and `content` for one, even a blog post."""
    if not isinstance(value, dict) or value.get("status") not in ("success", "error"):
        return False
    blocks, kinds = value.get("content"), ToolResultContent.__annotations__.keys()
    if not isinstance(blocks, list):
        return False
    return all(isinstance(block, dict) and block.keys() & kinds for block in blocks)


def readable(result: ToolResult) -> ToolResult:
    """With nothing in a JSON block that JSON cannot hold, and nothing where no model looks."""
    content: list[ToolResultContent] = [
        {**block, "json": as_json(block["json"])} if "json" in block else block
        for block in result.get("content") or []
    ]
    result = {**result, "content": content}
    structured: Any = result.get("structuredContent")
    if structured is not None and not any(text.strip() for text in texts_of(result)):
        # An MCP server wraps what is not an object, such as a list or None, in "result".
        wrapped = isinstance(structured, dict) and structured.keys() == {"result"}
        text = as_text(structured["result"] if wrapped else structured)
        result["content"] = [{"text": text}, *media_of(result)]
    return result


def garbled(events: Iterable[Mapping[str, Any]]) -> bool:
    """Whether a streamed reply holds a tool call whose arguments are not a JSON object."""
    arguments = ""
    for chunk in (event.get("event", {}) for event in events):
        delta = chunk.get("contentBlockDelta", {}).get("delta", {})
        arguments += delta.get("toolUse", {}).get("input", "")
        if "contentBlockStop" in chunk:
            if not _is_object(arguments):
                return True
            arguments = ""
    return False


def _is_object(arguments: str) -> bool:
    try:
        return isinstance(json.loads(arguments.strip() or "{}"), dict)
    except ValueError:
        return False
