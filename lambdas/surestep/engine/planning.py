"""Turns a workflow's steps into the plan that the ledger keeps, and finds their code again."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from surestep.core.records import PlannedStep
from surestep.core.verdicts import shorten
from surestep.core.words import Delivery
from surestep.engine.contract import CodeStep, Gather, Step, defines

CODE_WRITE = "write"


def plan_of(steps: Sequence[Step]) -> tuple[PlannedStep, ...]:
    return tuple(map(_planned, steps, identities(steps)))


def identities(steps: Sequence[Step]) -> Iterator[str]:
    """Each step's class and a digest of its label and arguments. Equal steps are numbered."""
    seen: Counter[str] = Counter()
    for step in steps:
        arguments = json.dumps([step.label, _canonical(_fields(step))], sort_keys=True)
        name = f"{type(step).__name__}:{hashlib.sha256(arguments.encode()).hexdigest()[:24]}"
        seen[name] += 1
        yield f"{name}:{seen[name]}"


def label_of(step: Step) -> str:
    return shorten(step.label, 120)


def _planned(step: Step, identity: str) -> PlannedStep:
    delivery = Delivery.IDEMPOTENT if step.idempotent else Delivery.KEYLESS
    return PlannedStep(
        identity=identity,
        label=label_of(step),
        gathers=isinstance(step, Gather),
        acts=not isinstance(step, Gather) or defines(type(step), "agent"),
        writes=(CODE_WRITE,) if isinstance(step, CodeStep) else tuple(step.writes),
        delivery=Delivery.FENCED if step.fenced else delivery,
        visible_within=step.visible_within,
        irreversible=step.irreversible,
        one_write=step.stop_after_write,
        reviewed=step.reviewed,
        max_attempts=step.max_attempts,
    )


def _fields(value: Any) -> dict[str, Any]:
    if is_dataclass(value):
        return {f.name: getattr(value, f.name, None) for f in fields(value) if f.compare}
    # Private attributes are where a step keeps a client or a cache.
    return {name: item for name, item in vars(value).items() if not name.startswith("_")}


def _canonical(value: Any) -> Any:
    """The same in every process: sets are sorted, and an object that is not data is its type."""
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, BaseModel):
        return _canonical(dict(value))
    if is_dataclass(value) and not isinstance(value, type):
        return _canonical(_fields(value))
    if isinstance(value, Mapping):
        return {str(_canonical(key)): _canonical(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(json.dumps(_canonical(item), sort_keys=True) for item in value)
    if isinstance(value, list | tuple):
        return [_canonical(item) for item in value]
    if isinstance(value, Iterator):
        return "iterator"  # Reading it would use it up.
    return to_jsonable_python(value, bytes_mode="hex", fallback=lambda other: type(other).__name__)
