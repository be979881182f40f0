"""A step that writes one value other than the one it was given, and is read back as it was."""

import copy
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from pydantic import TypeAdapter

from surestep.core.cursor import FENCE_FOR_GOOD
from surestep.engine.context import Context
from surestep.engine.contract import Step
from surestep.engine.effect_step import EffectStep
from surestep.faults.plan import WRONG_VALUE, Fault


def as_written(step: Step, faults: Sequence[Fault], ctx: Context) -> Step:
    """The step as this attempt writes it or, in a rollback, as the last attempt did.

    It goes by the attempt's number, because an attempt that is suspended asks again.
    """
    for fault in faults:
        if (fault.kind, fault.step) == (WRONG_VALUE, ctx.step):
            attempt = ctx.attempt
            if attempt == FENCE_FOR_GOOD:
                attempt = len(ctx.ledger.attempts(ctx.run_id, ctx.step))
            if fault.times == "always" or attempt <= fault.times:
                return _with_value(step, fault.field.split("."), fault.value)
    return step


def call_of(step: EffectStep) -> tuple[Any, dict[str, Any]]:
    """An effect's tool, and the arguments that it is sent."""
    assert isinstance(step._send, partial)
    tool, arguments, *_ = step._send.args
    return tool, arguments


def replaced(whole: Any, path: Sequence[str], value: Any) -> Any:
    """A copy with one value changed. The new value is JSON, and takes the type of the old."""
    if not path:
        return TypeAdapter(type(whole)).validate_python(value)
    name, rest = path[0], path[1:]
    if isinstance(whole, Mapping):
        return {**whole, name: replaced(whole[name], rest, value)}
    if isinstance(whole, list | tuple):
        items = list(whole)
        items[int(name)] = replaced(items[int(name)], rest, value)
        return tuple(items) if isinstance(whole, tuple) else items
    changed = copy.copy(whole)
    object.__setattr__(changed, name, replaced(getattr(whole, name), rest, value))
    return changed


def _with_value(step: Step, path: Sequence[str], value: Any) -> Step:
    if not isinstance(step, EffectStep):
        changed: Step = replaced(step, path, value)
        return changed
    assert isinstance(step._send, partial)
    tool, arguments, *others = step._send.args
    wrong = copy.copy(step)
    wrong._send = partial(step._send.func, tool, replaced(arguments, path, value), *others)
    # Its undo must take back what was really sent.
    wrong._arguments = replaced(step._arguments, path, value)
    return wrong
