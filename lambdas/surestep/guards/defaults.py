"""Turns off, for one invocation, the Strands defaults that fail open."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from strands import Agent, ModelRetryStrategy
from strands.agent.conversation_manager import ConversationManager, NullConversationManager
from strands.handlers.callback_handler import null_callback_handler
from strands.middleware import InvokeModelContext, InvokeModelStage
from strands.tools.executors import SequentialToolExecutor

from surestep.guards.model_errors import BoundedRetries
from surestep.guards.schemas import plain

_CUTS_RESULTS = ("strands._context_manager", "strands.vended_plugins.context_offloader")
for _module in _CUTS_RESULTS:
    # They are matched by name, so one that Strands had moved would go on cutting results.
    if not find_spec(_module):
        raise ImportError(f"This release of Strands has no {_module}: install strands-agents 1.70.")


@contextmanager
def closed_defaults(agent: Agent) -> Iterator[None]:
    """Hooks and middleware added inside are gone afterwards.

    The agent gets its own parts back, because a snapshot names its conversation manager and
    loads only into an agent that has the same one. Strands cannot remove a hook or middleware,
    so this copies its two private registries.
    """
    hooks = copy.copy(agent.hooks)
    hooks._registered_callbacks = {}
    for event_type, entries in agent.hooks._registered_callbacks.items():
        for entry in entries:
            if not _fails_open(entry.callback):
                hooks.add_callback(event_type, entry.callback, order=entry.order)
    hooks.add_hook(BoundedRetries())
    middleware = copy.copy(agent._middleware_registry)
    middleware._handlers = {stage: list(added) for stage, added in middleware._handlers.items()}

    closed = {
        "hooks": hooks,
        "_middleware_registry": middleware,
        "conversation_manager": _KeepEverything(agent.conversation_manager),
        "tool_executor": SequentialToolExecutor(),
        "callback_handler": null_callback_handler,
    }
    own = {name: getattr(agent, name) for name in closed}
    vars(agent).update(closed)
    agent.add_middleware(InvokeModelStage.Input, _plain_schemas)
    try:
        yield
    finally:
        vars(agent).update(own)


class _KeepEverything(NullConversationManager):
    """Saves the replaced manager's state, so that a session written meanwhile loads again."""

    def __init__(self, replaced: ConversationManager) -> None:
        super().__init__()
        self._replaced = replaced

    def get_state(self) -> dict[str, Any]:
        return self._replaced.get_state()


def _plain_schemas(call: InvokeModelContext) -> InvokeModelContext:
    for spec in call.tool_specs:  # Copies, made for this call.
        spec["inputSchema"]["json"] = plain(spec["inputSchema"]["json"])
    return call


def _fails_open(callback: Any) -> bool:
    owner = getattr(callback, "__self__", None)
    module = getattr(callback, "__module__", None) or ""
    replaced = isinstance(owner, ModelRetryStrategy | ConversationManager)
    return replaced or module.startswith(_CUTS_RESULTS)
