"""Tells which record an `on` reads, when it takes `ctx`.

One that finds its record by `ctx.key` reads a record of the step's own, which needs no hold. Any
other reads a shared record. What it takes from the request, such as a tenant, is then a part of
that record's name, as its arguments are.
"""

import dis
from collections.abc import Callable, Mapping
from enum import Enum
from functools import lru_cache
from itertools import pairwise
from types import CodeType
from typing import Any
from uuid import UUID

from pydantic import BaseModel
from wrapt import BaseObjectProxy

from surestep.engine.context import Context

KEYS = ("key", "idempotency_key")
# It differs from run to run, and so names no record.
MESSAGE = "request.message"


def what_finds_the_record(
    on: Callable[..., Any], look: Callable[[Any], object], ctx: Context
) -> str | dict[str, Any]:
    """`ctx.key`, or the fields of the request that `on` uses. `look` calls it with a context."""
    # The code is asked first, because a search of an empty list never gets as far as the key.
    if (code := getattr(on, "__code__", None)) and _mentions_the_key(code):
        return ctx.key
    used: dict[str, Any] = {}
    look(_Watched(ctx, "", used))
    if not used.keys().isdisjoint(KEYS):
        return ctx.key
    return {name: used[name] for name in used if name.startswith("request") and name != MESSAGE}


@lru_cache(maxsize=1024)
def _mentions_the_key(code: CodeType) -> bool:
    for first, then in pairwise(dis.get_instructions(code)):
        loaded = first.argval[-1:] if isinstance(first.argval, tuple) else (first.argval,)
        if loaded == ("ctx",) and then.opname == "LOAD_ATTR" and then.argval in KEYS:
            return True
    return any(_mentions_the_key(inner) for inner in code.co_consts if isinstance(inner, CodeType))


class _Watched(BaseObjectProxy):  # type: ignore[type-arg]
    """Stands in for the context or a part of its request, and notes each id that is read."""

    def __init__(self, real: object, path: str, used: dict[str, Any]) -> None:
        super().__init__(real)
        self._self_path, self._self_used = path, used

    def __getattr__(self, name: str) -> Any:
        real = self.__wrapped__
        if name == "get" and isinstance(real, Mapping):
            return lambda key, default=None: self._note(key, real.get(key, default))
        value = getattr(real, name)
        return value if name.startswith("_") else self._note(name, value)

    def __getitem__(self, key: Any) -> Any:
        return self._note(key, self.__wrapped__[key])

    def _note(self, name: object, value: Any) -> Any:
        path = f"{self._self_path}{name}"
        if isinstance(value, str | int | UUID | Enum):
            self._self_used[path] = value
        elif value is not None and (path == "request" or isinstance(value, Mapping | BaseModel)):
            return _Watched(value, f"{path}.", self._self_used)
        return value
