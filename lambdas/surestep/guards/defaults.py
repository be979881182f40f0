"""Turns off, for one invocation, the Strands defaults that fail open."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from strands import Agent, ModelRetryStrategy
from strands.agent.conversation_manager import ConversationManager, NullConversationManager
from strands.handlers.callback_handler import null_callback_handler
from strands.middleware import InvokeModelContext, InvokeModelStage
from strands.tools.executors import SequentialToolExecutor

from surestep.guards.model_errors import BoundedRetries
from surestep.guards.schemas import plain
from surestep.guards.strands_internals import copy_hooks, cuts_results, temporary_middleware


@contextmanager
def closed_defaults(agent: Agent) -> Iterator[None]:
    """Hooks and middleware added inside are gone afterwards.

    The agent gets its own parts back, because a snapshot names its conversation manager and
    loads only into an agent that has the same one.
    """
    own = agent.hooks, agent.conversation_manager, agent.tool_executor, agent.callback_handler
    agent.hooks = copy.copy(agent.hooks)
    copy_hooks(own[0], agent.hooks, keep=lambda callback: not _fails_open(callback))
    agent.hooks.add_hook(BoundedRetries())
    agent.conversation_manager = _KeepEverything(agent.conversation_manager)
    agent.tool_executor, agent.callback_handler = SequentialToolExecutor(), null_callback_handler
    try:
        with temporary_middleware(agent):
            agent.add_middleware(InvokeModelStage.Input, _plain_schemas)
            yield
    finally:
        agent.hooks, agent.conversation_manager, agent.tool_executor, agent.callback_handler = own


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
    return isinstance(owner, ModelRetryStrategy | ConversationManager) or cuts_results(callback)
