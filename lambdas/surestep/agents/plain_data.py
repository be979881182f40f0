"""Stores the values in a hook's memory as text, with their types, and nothing but data.

It is pickle, limited on both sides to the classes that hold data. So what is loaded can call no
function, and a client or a secret is never stored.
"""

import base64
import io
import pickle
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Mapping
from dataclasses import is_dataclass
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from functools import cache
from importlib.metadata import packages_distributions
from types import EllipsisType, NoneType, SimpleNamespace
from typing import Any, NoReturn
from uuid import UUID

from pydantic import BaseModel

from surestep.secrets import redact

SCALARS = (NoneType, bool, int, float, str, bytes, Decimal, date, time, timedelta, UUID)
_DATA = {
    *(*SCALARS, datetime, timezone, EllipsisType, SimpleNamespace),
    *(list, tuple, set, frozenset, deque, dict, Counter, OrderedDict, defaultdict),
}
# What these keep is their user's: counts, ledgers and the like.
_PLUGINS = ("strands.vended_", "strands.types.json_dict")

AUTHORS: set[str] = set()
"""The packages that hooks have come from. Their classes are no library's, even if installed."""


class NotKept:
    """Stands for an item of a list, such as an event, that is not data. The length stays right."""

    def __call__(self, *_: Any) -> NoReturn:
        raise TypeError("A function was not kept when the agent was suspended: use agent.state.")


def dumps(value: Any, known: Mapping[str, Any]) -> str:
    """Of an object in `known`, only its name is stored."""
    return base64.b64encode(_Pickler(known).bytes_of(value)).decode()


def loads(text: str, known: Mapping[str, Any]) -> Any:
    return _Unpickler(base64.b64decode(text), known).load()


def is_plain(value: Any, known: Mapping[str, Any]) -> bool:
    pickler = _Pickler(known)
    pickler.bytes_of(value)
    return pickler.is_whole


def is_of_a_library(kind: type) -> bool:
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
    return not (is_of_a_library(kind) or "<locals>" in kind.__qualname__)


def _may_be_copied(value: Any) -> bool:
    """An object of an ordinary class may be a whole backend, unless it holds only simple values."""
    if not _is_data(type(value)):
        return False
    if isinstance(value, str):
        return redact(value) == value
    is_record = type(value) in _DATA or is_dataclass(value) or isinstance(value, BaseModel | Enum)
    return is_record or all(isinstance(v, SCALARS) for v in getattr(value, "__dict__", {}).values())


class _Pickler(pickle.Pickler):
    def __init__(self, known: Mapping[str, Any]) -> None:
        self._file, self.is_whole = io.BytesIO(), True
        self._names = {id(value): name for name, value in known.items()}
        super().__init__(self._file)

    def bytes_of(self, value: Any) -> bytes:
        self.dump(value)
        return self._file.getvalue()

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
