"""Finds memory that an effect's `on`, `expect`, `check`, `approve` or undo would read.

Those run in tasks that take nothing from the agent but the call's arguments. They would see such
a value as it was when the agent was built, and so decide wrongly.
"""

import dis
import inspect
from collections.abc import Iterator
from itertools import pairwise
from types import CellType, CodeType, FunctionType
from typing import Any

from surestep.agents.carrying import Lost
from surestep.agents.effect import Effect
from surestep.agents.holders import holder_of, links_of
from surestep.agents.memory import Memory

_ADDS_TO = ("append", "extend", "add")


def unseen_by(effect: Effect[..., Any], memory: Memory) -> str:
    """What is wrong, or nothing."""
    if not (changed := memory.changed_places()):
        return ""
    for role in ("on", "expect", "check", "approve", "undo"):
        function = getattr(effect.declaration, role)
        for place in _places_read(function, set(), memory, seen=set()):
            if place in changed:
                return (
                    f"the `{role}` of {effect.tool_name} reads {changed[place]}, which changed "
                    "while the agent ran, and it runs apart from the agent. Make the value an "
                    "argument of the effect, or keep it in agent.state and test it in a hook"
                )
    return ""


def _places_read(
    value: Any, names: set[str], memory: Memory, seen: set[int]
) -> Iterator[tuple[int, Any]]:
    """Of an object's attributes, only those that the code on the way to it names."""
    if type(value) is Lost or id(value) in seen or id(value) in memory.shared:
        return
    seen.add(id(value))
    if isinstance(function := getattr(value, "__func__", value), FunctionType):
        names = _names_read(function.__code__)
    parts = [*links_of(value).values()]
    if holder := holder_of(value, memory.packages):
        by_name = holder.has_attributes and not isinstance(value, CellType)
        names = _with_methods(type(value), names) if by_name else names
        held = holder.read()
        keys = [key for key in held if key in names] if by_name else held
        yield from ((id(value), key) for key in keys)
        parts += [held[key] for key in keys]
    for part in parts:
        yield from _places_read(part, names, memory, seen)


def _with_methods(kind: type, names: set[str]) -> set[str]:
    waiting = ["__call__", *names]
    for name in waiting:
        method = inspect.getattr_static(kind, name, None)
        if isinstance(method := getattr(method, "fget", method), FunctionType):
            waiting += _names_read(method.__code__).difference(waiting)
    return set(waiting)


def _names_read(code: CodeType) -> set[str]:
    """Without the attributes that the code sets or adds to itself: those are caches and logs."""
    steps = list(dis.get_instructions(code))
    written = {step.argval for step in steps if step.opname == "STORE_ATTR"}
    written |= {step.argval for step, then in pairwise(steps) if then.argval in _ADDS_TO}
    inner = [_names_read(one) for one in code.co_consts if isinstance(one, CodeType)]
    return set(code.co_names).union(*inner) - written
