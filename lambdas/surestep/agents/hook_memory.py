"""Carries what an agent's hooks keep in memory over to the agent that is built after a suspension.

A snapshot holds an agent's messages and `state`, but not a count in one of its hooks. So the
contents of each hook's objects are noted when the agent is built. What has changed at a suspension
is stored, and is written into the same places of the next agent.

An object that the factory does not make, such as a log or a backend, must be left alone. To tell
which those are, the factory is called twice: an object that both agents hold is shared.
"""

import io
from collections import deque
from collections.abc import Callable, Iterator
from copy import copy
from decimal import Decimal
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any
from weakref import WeakKeyDictionary

from strands import Agent
from strands.interventions.registry import InterventionRegistry

from surestep.agents import plain_data
from surestep.engine.contract import ContractError
from surestep.guards.strands_internals import callbacks_in, middleware_of, without_adapter
from surestep.guards.writes import providers_of

Place = tuple[str, Any]
"""The path to an object, and one of its attributes or keys."""

# The one key of a list or a set, and the value of a key that is not there.
ITEMS, ABSENT = "*", ...
_COLLECTIONS = (list, set, deque)
_MAPPINGS = (dict, WeakKeyDictionary)
# Strands and Surestep put keys that start so in the invocation state, anew each time.
_SET_ANEW = (
    "agent",
    "model",
    "messages",
    "system_prompt",
    "tool_config",
    "event_loop_",
    "surestep",
)


class HookMemory:
    """Builds an agent, and watches its hooks, interventions, plugins and middleware.

    Raises ContractError if one of them holds an iterator, whose position cannot be stored.
    """

    def __init__(self, build: Callable[[], Agent]) -> None:
        self.agent = build()
        self.invocation_state: dict[str, Any] = {}
        self._objects: dict[str, Any] = {"agent": self.agent}
        self._own: list[str] = []
        self._shared_hooks: list[Any] = []
        if twins := _hooks_of(self.agent):
            # The agent that runs is the one built last, since a shared plugin may remember that.
            self._objects["agent"] = self.agent = build()
            self._find(_hooks_of(self.agent), twins)
            starting = providers_of(self.agent)
            self._shared_hooks = [h for h in twins.values() if any(h is one for one in starting)]
        self._of_strands = set(vars(self.agent))
        self._at_first = self._read()

    def save(self) -> str:
        changes = self._changes()
        return plain_data.dumps(changes, self._objects) if changes else ""

    def restore(self, saved: str) -> None:
        """Call it after the hooks that start an invocation. What they have reset is put back."""
        for place in self._changes():
            self._write(place, self._at_first.get(place, ABSENT))
        for place, value in plain_data.loads(saved, self._objects).items() if saved else ():
            self._write(place, value)

    def note_shared_counts(self) -> Callable[[], None]:
        """Gives a way to take back a reset, by a hook that all the agents share, of its counts."""
        counts = [
            (hook, name, value, copy(value))
            for hook in self._shared_hooks
            for name, value in _contents(hook).items()
            if isinstance(value, (int, float, Decimal, dict, *_COLLECTIONS))
        ]

        def put_back() -> None:
            for hook, name, value, as_it_was in counts:
                _set_attribute(hook, name, value)
                if as_it_was and not value:
                    _refill(value, as_it_was)

        return put_back

    def _find(self, hooks: dict[str, Any], twins: dict[str, Any]) -> None:
        """Goes through both agents side by side, and stops at what they share."""
        waiting = [(name, hook, twins.get(name)) for name, hook in hooks.items()]
        seen = {id(self.agent)}
        modules = (getattr(hook, "__module__", None) or "" for hook in hooks.values())
        plain_data.AUTHORS.update(module.partition(".")[0] for module in modules)
        for path, value, twin in waiting:
            if isinstance(value, plain_data.SCALARS) or id(value) in seen:
                continue
            seen.add(id(value))
            self._objects[path] = value
            if value is twin:
                continue
            if isinstance(value, Iterator) and not isinstance(value, io.IOBase):
                raise ContractError(
                    f"{path.partition('[')[0]} holds an iterator, which would start again each "
                    "time that the agent is suspended. Keep a count in a field, or in agent.state"
                )
            self._own.append(path)
            beside = _parts_of(twin)
            waiting += [(path + n, part, beside.get(n)) for n, part in _parts_of(value).items()]
        self._own += ["agent", "invocation_state"]

    def _read(self) -> dict[Place, Any]:
        return {(path, key): one for path in self._own for key, one in self._held_at(path).items()}

    def _held_at(self, path: str) -> dict[Any, Any]:
        if path == "invocation_state":
            state = self.invocation_state.items()
            return {key: one for key, one in state if not str(key).startswith(_SET_ANEW)}
        if path == "agent":
            added = vars(self.agent).keys() - self._of_strands
            return {name: vars(self.agent)[name] for name in added if not name.startswith("_")}
        return _contents(self._objects[path])

    def _changes(self) -> dict[Place, Any]:
        """Without a client or a secret, which its hook makes again when it finds none."""
        was, now = self._at_first, self._read()
        return {
            place: value
            for place in was | now
            if not _is_same(value := now.get(place, ABSENT), was.get(place, ABSENT))
            if isinstance(value, (*_COLLECTIONS, tuple))
            or plain_data.is_plain(value, self._objects)
        }

    def _write(self, place: Place, value: Any) -> None:
        path, key = place
        holder = self.invocation_state if path == "invocation_state" else self._objects.get(path)
        if holder is None:
            raise ContractError(f"{path.partition('[')[0]} is not the same each time it is made")
        if isinstance(holder, _COLLECTIONS):
            _refill(holder, value)
        elif not isinstance(holder, _MAPPINGS):
            _set_attribute(holder, key, value)
        elif value is ABSENT:
            del holder[key]
        else:
            holder[key] = value


def is_built_in(callback: Any) -> bool:
    """Whether Surestep, or Strands on its own account, added this hook or middleware."""
    callback = without_adapter(callback)
    owner = getattr(callback, "__self__", callback)
    module = getattr(owner, "__module__", None) or ""
    return module.startswith(("surestep.", "strands.")) and not module.startswith("strands.vended_")


def _hooks_of(agent: Agent) -> dict[str, Any]:
    """The author's own, by names that are the same in each agent from one factory."""
    added = [*callbacks_in(agent.hooks), *middleware_of(agent)]
    owners = (getattr(callback, "__self__", None) for callback in added)
    interventions = next((o.handlers for o in owners if isinstance(o, InterventionRegistry)), [])
    added[:0] = interventions
    hooks: dict[str, Any] = {}
    for owner in (getattr(one, "__self__", one) for one in added if not is_built_in(one)):
        if not any(owner is hook for hook in hooks.values()):
            name = getattr(owner, "__name__", type(owner).__name__)
            hooks[f"{name} {len(hooks)}" if name in hooks else name] = owner
    return hooks


def _contents(value: Any) -> dict[Any, Any]:
    """What can be changed in it. A library's own object, such as a client, is not looked into."""
    if isinstance(value, _MAPPINGS):
        return dict(value)
    if isinstance(value, _COLLECTIONS):
        return {ITEMS: tuple(value)}
    if isinstance(value, CellType):
        return {"cell_contents": value.cell_contents} if value != CellType() else {}
    if isinstance(value, FunctionType):
        return dict(vars(value))
    if isinstance(value, type) or plain_data.is_of_a_library(type(value)):
        return {}
    state: Any = object.__getstate__(value)
    in_dict, in_slots = state if isinstance(state, tuple) else (state, {})
    return {**(in_dict or {}), **in_slots}


def _parts_of(value: Any) -> dict[str, Any]:
    """All that the value leads to, each by what it adds to the value's path."""
    if isinstance(value, MethodType):
        return {".self": value.__self__}
    if isinstance(value, partial):
        value = (value.func, *value.args, *value.keywords.values())
    if isinstance(value, list | tuple | deque):
        return {f"[{position}]": item for position, item in enumerate(value)}
    if isinstance(value, _MAPPINGS):
        return {f"[{position}]": item for position, item in enumerate(value.values())}
    parts = {f".{name}": part for name, part in _contents(value).items() if name != ITEMS}
    if isinstance(value, FunctionType):
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        parts |= {f".{name}": cell for name, cell in cells} | {".defaults": value.__defaults__}
    return parts


def _set_attribute(holder: Any, name: str, value: Any) -> None:
    """Not by `setattr`, which a frozen class refuses."""
    if value is ABSENT:
        object.__delattr__(holder, name)
    else:
        object.__setattr__(holder, name, value)


def _refill(collection: Any, items: Any) -> None:
    collection.clear()
    (collection.update if isinstance(collection, set | dict) else collection.extend)(items)


def _is_same(one: Any, other: Any) -> bool:
    if type(one) is tuple and type(other) is tuple:
        return len(one) == len(other) and all(map(_is_same, one, other))
    is_scalar = type(one) is type(other) and isinstance(one, plain_data.SCALARS)
    return one is other or (is_scalar and one == other)
