"""Carries what an agent's hooks keep in memory over to the agent that is built after a suspension.

A snapshot holds an agent's messages and `state`, but not a count in one of its hooks. So the
contents of each hook's objects are noted when the agent is built. What has changed at a suspension
is stored, and is written into the same places of the next agent.

An object that the factory does not make, such as a log or a backend, must be left alone. To tell
which those are, the factory is called twice: an object that both agents hold is shared.

What is stored is a pickle, limited on both sides to the classes that hold data. So what is loaded
can call no function, and a client or a secret is never stored.
"""

import io
import pickle
import sys
from base64 import b64decode, b64encode
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from copy import copy
from dataclasses import is_dataclass
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from functools import cache, partial
from importlib.metadata import packages_distributions
from types import CellType, EllipsisType, FunctionType, MethodType, NoneType, SimpleNamespace
from typing import Any, NoReturn
from uuid import UUID
from weakref import WeakKeyDictionary

from pydantic import BaseModel
from strands import Agent
from strands.interventions.registry import InterventionRegistry

from surestep.engine.contract import ContractError
from surestep.guards.guard import providers_of
from surestep.guards.strands_internals import callbacks_in, middleware_of, without_adapter
from surestep.secrets import redact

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

SCALARS = (NoneType, bool, int, float, str, bytes, Decimal, date, time, timedelta, UUID)
_DATA = {
    *(*SCALARS, datetime, timezone, EllipsisType, SimpleNamespace),
    *(list, tuple, set, frozenset, deque, dict, Counter, OrderedDict, defaultdict),
}
# Strands' plugins keep the user's own data, such as counts, so they are looked into.
_PLUGINS = ("strands.vended_", "strands.types.json_dict")

AUTHORS: set[str] = set()
"""The packages that hooks have come from. They count as the user's code, even if installed."""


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
        return b64encode(_Pickler(self._objects, changes).stored).decode() if changes else ""

    def restore(self, saved: str) -> None:
        """Call it after the hooks that start an invocation. What they have reset is put back."""
        for place in self._changes():
            self._write(place, self._at_first.get(place, ABSENT))
        for place, value in loads(saved, self._objects).items() if saved else ():
            self._write(place, value)

    def note_shared_counts(self) -> Callable[[], None]:
        """Notes the counts in hooks that all agents share. The function given puts them back."""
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
        AUTHORS.update(module.partition(".")[0] for module in modules)
        for path, value, twin in waiting:
            if isinstance(value, SCALARS) or id(value) in seen:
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
        """All that has changed, but for a client or a secret, which its hook makes again."""
        was, now = self._at_first, self._read()
        return {
            place: value
            for place in was | now
            if not _is_same(value := now.get(place, ABSENT), was.get(place, ABSENT))
            if isinstance(value, (*_COLLECTIONS, tuple)) or _Pickler(self._objects, value).is_whole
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
    """The user's own hooks, by names that are the same in each agent from one factory."""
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
    if isinstance(value, type) or _is_of_a_library(type(value)):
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
    is_scalar = type(one) is type(other) and isinstance(one, SCALARS)
    return one is other or (is_scalar and one == other)


class NotKept:
    """Stands for an item of a list, such as an event, that is not data. The length stays right."""

    def __call__(self, *_: Any) -> NoReturn:
        raise TypeError("A function was not kept when the agent was suspended: use agent.state.")


def loads(text: str, known: Mapping[str, Any]) -> Any:
    return _Unpickler(b64decode(text), known).load()


def _is_of_a_library(kind: type) -> bool:
    if kind in _DATA or kind.__module__.startswith(_PLUGINS):
        return False
    package = kind.__module__.partition(".")[0]
    if package in sys.stdlib_module_names or package in ("strands", "surestep"):
        return True
    return package not in AUTHORS and package in _installed()


@cache
def _installed() -> Mapping[str, list[str]]:
    return packages_distributions()


def _is_data(kind: type) -> bool:
    return not (_is_of_a_library(kind) or "<locals>" in kind.__qualname__)


def _may_be_copied(value: Any) -> bool:
    """An object of an ordinary class may be a whole backend, unless it holds only simple values."""
    if not _is_data(type(value)):
        return False
    if isinstance(value, str):
        return redact(value) == value
    is_record = type(value) in _DATA or is_dataclass(value) or isinstance(value, BaseModel | Enum)
    return is_record or all(isinstance(v, SCALARS) for v in getattr(value, "__dict__", {}).values())


class _Pickler(pickle.Pickler):
    """Pickles one value. Of an object in `known`, only its name is stored."""

    def __init__(self, known: Mapping[str, Any], value: Any) -> None:
        self._names, self.is_whole = {id(one): name for name, one in known.items()}, True
        super().__init__(file := io.BytesIO())
        self.dump(value)
        self.stored = file.getvalue()

    def persistent_id(self, value: Any) -> tuple[str, ...] | None:
        if id(value) in self._names:
            return (self._names[id(value)],)
        if _is_data(value) if isinstance(value, type) else _may_be_copied(value):
            return None
        self.is_whole = False
        return ()


class _Unpickler(pickle.Unpickler):
    def __init__(self, stored: bytes, known: Mapping[str, Any]) -> None:
        super().__init__(io.BytesIO(stored))
        self._known = known

    def persistent_load(self, names: tuple[str, ...]) -> Any:
        return self._known[names[0]] if names else NotKept()

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name) if module in sys.modules else None
        if found is not Ellipsis and not (isinstance(found, type) and _is_data(found)):
            raise pickle.UnpicklingError(f"{module}.{name} is not a class that holds data.")
        return found
