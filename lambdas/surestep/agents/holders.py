"""Looks inside the objects of an agent's hooks and tools, for the places that hold values."""

import inspect
import sys
from collections import deque
from collections.abc import Callable, Collection, Iterator, MutableMapping
from dataclasses import dataclass
from enum import Enum
from functools import cache, partial
from importlib.metadata import packages_distributions
from types import BuiltinMethodType, CellType, FunctionType, MethodType
from typing import Any
from weakref import WeakKeyDictionary

from strands import Agent
from strands.models import Model
from strands.types.tools import AgentTool

ABSENT: Any = object()
"""The value of an attribute or a key that does not exist."""

CONTENTS = "*"
"""The one key of a list or a set, and what the contents of a variable add to a path."""

# Library classes that hold nothing but their user's data.
_DATA_MODULES = ("collections", "queue", "strands.types.json_dict", "strands.vended_")
_DATA_CLASSES = ("SimpleNamespace", "Semaphore", "BoundedSemaphore", "Event")
# What Strands keeps on an agent. Any other attribute was put there by the agent's author.
_OF_STRANDS = {*Agent.__init__.__code__.co_names} - {"_system_prompt_content"}
_OF_STRANDS_IN_A_SUB_AGENT = _OF_STRANDS - {"messages", "state"}


@dataclass(frozen=True)
class Holder:
    """An object's attributes, a dict's items, a list's contents or a variable of a closure."""

    read: Callable[[], dict[Any, Any]]
    write: Callable[[Any, Any], None]
    has_attributes: bool = False


def roots_of(agent: Agent) -> dict[str, Any]:
    """The agent's tools, interventions, hooks and middleware, by names that each build shares."""
    roots = {f"tool {name}": tool for name, tool in sorted(agent.tool_registry.registry.items())}
    added: list[Any] = [*agent._intervention_registry.handlers]
    for _, entries in sorted(agent.hooks._registered_callbacks.items(), key=_by_kind):
        added += [entry.callback for entry in entries]
    for _, stage in sorted(agent._middleware_registry._handlers.items(), key=_by_kind):
        added += [entry.handler for entry in stage]
    for one in added:
        owner = getattr(one, "__self__", one)
        if not is_built_in(one) and not any(owner is root for root in roots.values()):
            name = getattr(owner, "__name__", type(owner).__name__)
            while name in roots:
                name += "'"
            roots[name] = owner
    return roots


def _by_kind(entry: tuple[Any, Any]) -> str:
    return str(getattr(entry[0], "__name__", None) or entry[0].name)


def is_built_in(callback: Any) -> bool:
    """Whether Surestep, or Strands on its own account, added this hook or middleware."""
    owner = getattr(callback, "__self__", callback)
    if isinstance(owner, FunctionType) and owner.__module__ == "strands.middleware._registry":
        return is_built_in(inspect.getclosurevars(owner).nonlocals["handler"])
    module = getattr(owner, "__module__", None) or ""
    return module.startswith(("surestep.", "strands.")) and not module.startswith("strands.vended_")


def is_library(kind: type, own_packages: Collection[str]) -> bool:
    package = kind.__module__.partition(".")[0]
    if package in ("surestep", "strands") or package in sys.stdlib_module_names:
        return True
    return package not in own_packages and package in _installed()


@cache
def _installed() -> Collection[str]:
    return packages_distributions().keys()


def links_of(value: Any) -> dict[str, Any]:
    """What a function, a tool or a tuple leads to. None of these links can be changed."""
    if isinstance(value, FunctionType):
        cells = dict(zip(value.__code__.co_freevars, value.__closure__ or (), strict=True))
        defaults = (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values())
        return cells | {"defaults": defaults}
    if isinstance(value, MethodType | BuiltinMethodType):
        return {"self": value.__self__}
    if isinstance(value, partial):
        return {"func": value.func, "args": (*value.args, *value.keywords.values())}
    if isinstance(value, tuple):
        return {str(position): item for position, item in enumerate(value)}
    if isinstance(value, AgentTool) and value.tool_type == "effect":
        declared = vars(vars(value)["declaration"])
        return {name: one for name, one in declared.items() if callable(one)} | {
            "function": vars(value)["_tool"]
        }
    if isinstance(value, AgentTool) and type(value).__module__.startswith("strands."):
        return {"function": vars(value).get("_tool_func") or vars(value).get("_agent")}
    return {}


def holder_of(value: Any, own_packages: Collection[str]) -> Holder | None:
    """None for what cannot change, and for a library's object such as a client or a lock."""
    kind = type(value)
    if isinstance(value, type | Enum | Model):
        return None
    if isinstance(value, CellType):
        return _attributes(value, partial(read_cell, value))
    if isinstance(value, FunctionType):
        return _attributes(value, lambda: dict(vars(value)))
    if isinstance(value, Agent):
        return attributes_except(value, _OF_STRANDS_IN_A_SUB_AGENT)
    # Not any mapping, since one may stand for a table in a database.
    if isinstance(value, dict | WeakKeyDictionary):
        return items_of(value, lambda key: True)
    if isinstance(value, list | deque | set | bytearray):
        return Holder(lambda: {CONTENTS: tuple(value)}, lambda _, items: _refill(value, items))
    is_data = kind.__module__.startswith(_DATA_MODULES) or kind.__name__ in _DATA_CLASSES
    if is_data or not is_library(kind, own_packages):
        return attributes_except(value, ())
    return None


def attributes_except(value: Any, left_out: Collection[str] = _OF_STRANDS) -> Holder:
    def read() -> dict[str, Any]:
        return {name: one for name, one in attributes_of(value).items() if name not in left_out}

    return _attributes(value, read)


def attributes_of(value: Any) -> dict[str, Any]:
    """Those in its `__dict__` and those in its slots."""
    state: Any = object.__getstate__(value)
    in_dict, in_slots = state if isinstance(state, tuple) else (state, {})
    return {**(in_dict or {}), **in_slots}


def items_of(mapping: MutableMapping[Any, Any], wanted: Callable[[Any], bool]) -> Holder:
    def read() -> dict[Any, Any]:
        return {key: one for key, one in list(mapping.items()) if wanted(key)}

    return Holder(read, partial(_put, mapping))


def entries_of(mapping: MutableMapping[Any, Any], keys: Collection[Any]) -> Holder:
    """Only these keys, of a mapping that may be large or in use by other threads."""
    return Holder(
        lambda: {key: mapping[key] for key in keys if key in mapping}, partial(_put, mapping)
    )


def parts_of(value: Any, holder: Holder | None) -> Iterator[tuple[str, Any]]:
    """All that the value leads to, each with what it adds to the value's path."""
    yield from ((f".{name}", part) for name, part in links_of(value).items())
    if isinstance(value, Agent):
        yield from ((f" > {name}", root) for name, root in roots_of(value).items())
    if holder is None or isinstance(value, set):
        return
    for position, (key, part) in enumerate(holder.read().items()):
        yield name_of(key if isinstance(key, str | int) else position, holder), part


def name_of(key: Any, holder: Holder) -> str:
    if key in (CONTENTS, "cell_contents"):
        return CONTENTS
    return f".{key}" if holder.has_attributes else f"[{key!r}]"


def _attributes(value: Any, read: Callable[[], dict[str, Any]]) -> Holder:
    def write(name: str, new: Any) -> None:
        # Not `setattr`, which a frozen class refuses.
        if new is not ABSENT:
            object.__setattr__(value, name, new)
        elif name in read():
            object.__delattr__(value, name)

    return Holder(read, write, has_attributes=True)


def read_cell(cell: CellType) -> dict[str, Any]:
    try:
        return {"cell_contents": cell.cell_contents}
    except ValueError:  # The variable has no value yet.
        return {}


def _put(mapping: MutableMapping[Any, Any], key: Any, value: Any) -> None:
    if value is ABSENT:
        mapping.pop(key, None)
    else:
        mapping[key] = value


def _refill(collection: Any, items: tuple[Any, ...]) -> None:
    collection.clear()
    (collection.update if isinstance(collection, set) else collection.extend)(items)
