"""Writes the values of an agent's memory as JSON, and reads them back for the next agent."""

import copy
import inspect
import re
import sys
import threading
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cached_property, partial
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import Any, NoReturn
from uuid import UUID

from opentelemetry.trace import Span
from pydantic import BaseModel
from strands.hooks import HookEvent

from surestep.agents.holders import ABSENT, attributes_of, is_library
from surestep.engine import typed_json
from surestep.redaction import redact

JSON_VALUES = (type(None), bool, int, float, str)
TYPED_VALUES = (Decimal, date, time, timedelta, UUID, bytes, Enum)
_MAPPINGS = (dict, Counter, OrderedDict, defaultdict)
_COLLECTIONS = (list, tuple, set, frozenset, deque, bytearray)
_LOCKS = {type(threading.Lock()): "threading:Lock", type(threading.RLock()): "threading:RLock"}
_MAX_DEPTH = 50


class Lost:
    """Takes the place of a value that could not be carried over. Any use of it stops the run.

    So a hook that only collects such values goes on working, and one that relies on them cannot.
    """

    __slots__ = ("_stop", "_what")

    def __init__(self, what: str, stop: Callable[[str], NoReturn]) -> None:
        self._what, self._stop = what, stop

    def _use(self, *_: Any, **__: Any) -> Any:
        self._stop(self._what)

    __getattr__ = __call__ = __bool__ = __len__ = __iter__ = __next__ = __getitem__ = _use
    __eq__ = __lt__ = __gt__ = __le__ = __ge__ = __add__ = __sub__ = __str__ = __enter__ = _use
    __hash__ = object.__hash__
    __class__ = property(_use)


class Packer:
    """Turns values into JSON. Anything but a JSON value becomes a list that starts with its kind.

    Args:
        known: By id, the paths of the objects that the next agent will have too.
        own_packages: Those of the agent's hooks and tools.
    """

    def __init__(self, known: Mapping[int, str], own_packages: Collection[str]) -> None:
        self._known, self._own_packages = known, own_packages
        # By id. Each value is kept too, so that its id is not given to another.
        self._packed: dict[int, Any] = {}

    def is_client(self, value: Any, depth: int = 0) -> bool:
        """Whether it is a client, a secret or the like, which its owner makes when it has none."""
        kind: Any = type(value)
        if kind is Lost or value is ABSENT or id(value) in self._known or depth > 3:
            return False
        if kind is str:
            return bool(redact(value) != value)
        if kind in JSON_VALUES or kind in _LOCKS or isinstance(value, TYPED_VALUES):
            return False
        if isinstance(value, HookEvent | BaseException | Span | Iterator):
            return False
        if kind in _MAPPINGS or kind in _COLLECTIONS:
            items = value.values() if kind in _MAPPINGS else value
            return bool(items) and all(self.is_client(item, depth + 1) for item in items)
        if not self._is_library(value):
            held = attributes_of(value).values()
            if any(inspect.isroutine(item) for item in held if type(item) is not Lost):
                return True
            # It cannot be imported, and it has no number or collection to count in.
            is_inert = all(type(item) is str or id(item) in self._known for item in held)
            if is_inert and "<locals>" in kind.__qualname__:
                return True
            return any(self.is_client(item, depth + 1) for item in held)
        # What compares by value, such as a path or a fraction, is data.
        is_data = kind.__eq__ is not object.__eq__ and kind is not re.Pattern
        return kind.__module__.startswith("strands.") or not (is_data or inspect.isroutine(value))

    def pack(self, value: Any, place: str, depth: int = 0) -> Any:
        kind = type(value)
        if kind is Lost:
            return ["lost", value._what]
        if kind in JSON_VALUES and not self.is_client(value):
            return value
        if value is ABSENT:
            return ["absent"]
        if id(value) in self._known:
            return ["known", self._known[id(value)]]
        if id(value) in self._packed:
            return ["again", id(value)]
        if depth < _MAX_DEPTH:
            with suppress(TypeError):
                packed = self._pack_new(value, partial(self.pack, place=place, depth=depth + 1))
                self._packed[id(value)] = value
                return ["new", id(value), *packed]
        return lost(value, place)

    def _pack_new(self, value: Any, pack: Callable[[Any], Any]) -> list[Any]:
        """Raises TypeError for a value that cannot be made again."""
        kind: Any = type(value)
        if isinstance(value, TYPED_VALUES):
            return ["typed", typed_json.dumps(value)]
        if isinstance(value, Span):
            return ["name", "opentelemetry.trace:INVALID_SPAN"]
        if kind not in (tuple, frozenset, str) and id(value) in self._globals:
            return ["name", self._globals[id(value)]]
        if kind in _LOCKS:
            return ["call", _LOCKS[kind]]
        name = f"{kind.__module__}:{kind.__qualname__}"
        if "<locals>" in name:
            raise TypeError(f"{name} cannot be imported.")
        if kind is defaultdict and (default := value.default_factory):
            if getattr(default, "__closure__", None) or hasattr(default, "__self__"):
                raise TypeError("Its default may differ each time.")
            return ["defaults", pack(default()), pack(dict(value))]
        if kind in _MAPPINGS:
            return ["mapping", name, *(pack(item) for item in value.items())]
        if kind is deque:
            return ["call", name, pack(list(value)), value.maxlen]
        if kind in _COLLECTIONS:
            return ["items", name, *map(pack, value)]
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return ["call", name, *map(pack, value)]
        if self._is_library(value) or kind.__new__ not in (object.__new__, SimpleNamespace.__new__):
            raise TypeError(f"{name} is not plain data.")
        return ["object", name, pack(attributes_of(value))]

    def _is_library(self, value: Any) -> bool:
        kind = type(value)
        is_record = is_dataclass(kind) or isinstance(value, BaseModel | SimpleNamespace)
        if is_record and not kind.__module__.startswith("strands."):
            return False
        return is_library(kind, self._own_packages)

    @cached_property
    def _globals(self) -> dict[int, str]:
        """What the author's modules hold must stay one object, and not become a copy."""
        return {
            id(value): f"{name}:{variable}"
            for name, module in list(sys.modules.items())
            if name.partition(".")[0] in self._own_packages
            for variable, value in list(vars(module).items())
            if variable.isidentifier()
        }


def lost(value: Any, place: str) -> list[str]:
    return ["lost", f"{place} held a value of type {type(value).__name__}"]


class Unpacker:
    """Args:
    known: Gives the new agent's object at a path.
    stop: Called with what was lost, if anything uses it.
    """

    def __init__(self, known: Callable[[str], Any], stop: Callable[[str], NoReturn]) -> None:
        self._known, self._stop = known, stop
        self._made: dict[int, Any] = {}

    def unpack(self, packed: Any) -> Any:
        match packed:
            case ["lost", what]:
                return Lost(what, self._stop)
            case ["absent"]:
                return ABSENT
            case ["known", path]:
                return self._known(path)
            case ["again", number]:
                return self._made[number]
            case ["new", number, kind, *parts]:
                self._made[number] = self._make(kind, *map(self.unpack, parts))
                return self._made[number]
        return packed

    def _make(self, kind: str, first: Any, *rest: Any) -> Any:
        match kind:
            case "typed":
                return typed_json.loads(first)
            case "name":
                return resolve_name(first)
            case "defaults":
                return defaultdict(partial(copy.deepcopy, first), *rest)
        own = resolve_name(first)
        match kind:
            case "call" if first in _LOCKS.values() or issubclass(own, deque | tuple):
                return own(*rest)
            case "items" if own in _COLLECTIONS:
                return own(rest)
            case "mapping" if own in _MAPPINGS:
                return defaultdict(None, rest) if own is defaultdict else own(dict(rest))
            case "object":
                made = own.__new__(own)
                for name, value in rest[0].items():
                    object.__setattr__(made, name, value)
                return made
        raise TypeError(f"{first} is not a kind of value that is carried over.")
