"""Lets an agent's own hooks see each call once, although the agent is suspended in the middle.

When Strands resumes an agent, it starts the interrupted batch and call again, with all their
hooks. A limit that counts calls would count that one twice. So the progress notes which hooks
have seen the call and what they made of it, and those are passed over.
"""

import inspect
from collections.abc import Generator
from functools import partial
from typing import Any

from strands import Agent
from strands.hooks import (
    AfterToolCallEvent,
    AfterToolsEvent,
    BeforeToolCallEvent,
    BeforeToolsEvent,
    HookRegistry,
)
from strands.interrupt import InterruptException
from strands.interventions import Confirm, Guide, InterventionHandler, Proceed
from strands.interventions.registry import InterventionRegistry

from surestep.agents.hook_memory import is_built_in
from surestep.engine.attempt import OpenCall, Progress
from surestep.guards.strands_internals import copy_hooks
from surestep.values.plain_json import as_json


class HooksOnce(HookRegistry):
    """Takes the place of an agent's registry of hooks, with the same callbacks."""

    def __init__(self, agent: Agent, progress: Progress) -> None:
        super().__init__()
        copy_hooks(agent.hooks, self, keep=lambda callback: True)
        self._progress = progress
        agent.hooks = self

    def get_callbacks_for(self, event: Any) -> Generator[Any, None, None]:
        callbacks, progress = super().get_callbacks_for(event), self._progress
        if isinstance(event, BeforeToolCallEvent) and _is_in_the_batch(event):
            yield from self._before_call(event, callbacks)
            return
        if progress.open_call and _ends(progress.open_call, event):
            progress.open_call = None
        # With a call open, the batch has begun before, and it is not over yet.
        if progress.open_call and isinstance(event, BeforeToolsEvent | AfterToolsEvent):
            yield from filter(is_built_in, callbacks)
        else:
            yield from callbacks

    def _before_call(self, event: Any, callbacks: Any) -> Generator[Any, None, None]:
        call, tools = self._progress.open_call, event.agent.tool_registry.registry
        # A tool that a hook has made cannot be brought back, so then the hooks make it again.
        if call and call.id == event.tool_use["toolUseId"] and self._can_go_on(call):
            event.tool_use, event.cancel_tool = dict(call.use), call.cancel
            event.selected_tool = tools.get(call.tool, event.selected_tool)
        else:
            call = self._progress.open_call = OpenCall(id=event.tool_use["toolUseId"])
        sight, number = _Sight(call, event.selected_tool), 0
        sight.note(event)
        for callback in callbacks:
            if isinstance(owner := getattr(callback, "__self__", None), InterventionRegistry):
                handlers: Any = [_HandlerOnce(handler, call) for handler in owner.handlers]
                InterventionRegistry(handlers, once := HookRegistry())
                yield partial(sight.show, next(once.get_callbacks_for(event)), "interventions")
            elif is_built_in(callback):
                yield callback
            else:
                number += 1
                yield partial(sight.show, callback, f"hook {number}")

    def _can_go_on(self, call: OpenCall) -> bool:
        return not call.has_unlisted_tool or self._progress.owed is not None


class _Sight:
    """Shows one call to the hooks that have not seen it, until one of them interrupts."""

    def __init__(self, call: OpenCall, tool: Any) -> None:
        self._call, self._tool, self._is_interrupted = call, tool, False

    async def show(self, callback: Any, name: str, event: BeforeToolCallEvent) -> None:
        if self._is_interrupted or name in self._call.seen_by:
            return
        try:
            if inspect.isawaitable(pending := callback(event)):
                await pending
        except InterruptException:
            self._is_interrupted = True
            raise
        finally:
            self.note(event)
        self._call.seen_by[name] = ""

    def note(self, event: BeforeToolCallEvent) -> None:
        call, tool = self._call, event.selected_tool
        call.use, call.cancel = as_json(event.tool_use), event.cancel_tool
        if tool is not self._tool:
            call.tool = tool.tool_name if tool else ""
            listed = event.agent.tool_registry.registry.get(call.tool)
            call.has_unlisted_tool = tool is None or tool is not listed


class _HandlerOnce(InterventionHandler):
    """Strands runs all interventions in one hook, which a question to a person may interrupt."""

    name = ""

    def __init__(self, handler: InterventionHandler, call: OpenCall) -> None:
        self.name, self._handler, self._seen_by = handler.name, handler, call.seen_by

    @property
    def on_error(self) -> Any:
        return self._handler.on_error

    async def before_tool_call(self, event: BeforeToolCallEvent, **_: Any) -> Any:
        if (key := f"intervention {self.name}") in self._seen_by:
            return Guide(feedback=self._seen_by[key]) if self._seen_by[key] else Proceed()
        action: Any = self._handler.before_tool_call(event)
        action = await action if inspect.isawaitable(action) else action
        # A handler that has asked a question must be given the answer.
        if not (isinstance(action, Confirm) and action.response is None):
            self._seen_by[key] = (action.feedback or " ") if isinstance(action, Guide) else ""
        return action


def _ends(call: OpenCall, event: Any) -> bool:
    if isinstance(event, AfterToolsEvent):
        # A call that is left to run in the background has a result, but no AfterToolCallEvent.
        answered = [block["toolResult"]["toolUseId"] for block in event.message["content"]]
        return call.use["toolUseId"] in answered
    return isinstance(event, AfterToolCallEvent) and _is_in_the_batch(event)


def _is_in_the_batch(event: BeforeToolCallEvent | AfterToolCallEvent) -> bool:
    """Not so when a hook or a tool calls `agent.tool.search()`, which gets no context."""
    return event.invocation_context is not None
