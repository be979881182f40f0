"""Which of an agent's tools change things, and which are known to only read."""

from collections.abc import Collection
from typing import Any

from strands.hooks import AfterToolCallEvent, BeforeInvocationEvent, HookRegistry

from surestep.guards.results import READ_ONLY


class Writes:
    """Names an agent's write tools to all of its guards. With `names` of None, it says nothing."""

    def __init__(self, names: Collection[str] | None, also: Collection[str] = ()) -> None:
        if isinstance(names, str) or not all(isinstance(name, str) for name in names or ()):
            raise TypeError(f'writes must be a list of tool names, like ["book"], not {names!r}.')
        self.names = None if names is None else {*names, *also}

    def register_hooks(self, registry: HookRegistry, **_: Any) -> None:
        registry.add_callback(BeforeInvocationEvent, self._be_found)

    def _be_found(self, event: BeforeInvocationEvent) -> None:
        """An agent lists its callbacks, and not the providers that added them."""


def providers_of(agent: Any, kind: type[Any] = object) -> list[Any]:
    """The agent's hook providers of this kind, among those that see an invocation start."""
    callbacks = agent.hooks.get_callbacks_for(BeforeInvocationEvent(agent=agent))
    owners = (callback.__self__ for callback in callbacks if hasattr(callback, "__self__"))
    return [owner for owner in owners if isinstance(owner, kind)]


def declared_writes(agent: Any) -> set[str] | None:
    """Every tool that was named as a write of this agent, or None if nobody has said."""
    declared = [one.names for one in providers_of(agent, Writes) if one.names is not None]
    return set().union(*declared) if declared else None


def mark_reads(event: AfterToolCallEvent) -> None:
    """A declaration outranks an MCP server's hint, which is only the server's word."""
    writes, tool = declared_writes(event.agent), event.selected_tool
    if writes is not None:
        only_reads = event.tool_use["name"] not in writes
    else:
        only_reads = bool(tool and tool.tool_spec.get("annotations", {}).get("readOnlyHint"))
    result: Any = {key: value for key, value in event.result.items() if key != READ_ONLY}
    event.result = result | {READ_ONLY: True} if only_reads else result
