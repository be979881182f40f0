"""Turns a workflow's steps into the plan that the ledger keeps, and finds their code again."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from surestep.core.records import PlannedStep
from surestep.core.verdicts import shorten
from surestep.core.words import Delivery
from surestep.engine.contract import CodeStep, Gather, Step, defines
from surestep.engine.effect_step import EffectStep
from surestep.engine.fingerprint import attributes, compared, fingerprint

CODE_WRITE = "write"


def plan_of(steps: Sequence[Step]) -> tuple[PlannedStep, ...]:
    return tuple(map(_planned, steps, identities(steps)))


def identities(steps: Sequence[Step]) -> Iterator[str]:
    """Each step's class and a digest of its label and public fields.

    Steps that these do not tell apart add what else differs, and equal ones are numbered.
    """
    names = [f"{type(s).__name__}:{fingerprint([s.label, compared(s)])}" for s in steps]
    alike: dict[str, list[Step]] = defaultdict(list)
    for name, step in zip(names, steps, strict=True):
        alike[name].append(step)
    seen: Counter[str] = Counter()
    for name, step in zip(names, steps, strict=True):
        if len(alike[name]) > 1:
            name += f":{fingerprint(_not_shared(step, alike[name]), into_objects=3)}"
        seen[name] += 1
        yield f"{name}:{seen[name]}"


def planned_call(step: EffectStep, arguments: str) -> PlannedStep:
    """An agent's call as a step. Its code is found again from its label and these arguments."""
    return _planned(step, step.signature).model_copy(update={"arguments": arguments})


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
        prepares=defines(type(step), "skip_if") or step.needs_approval is not False,
        effect=isinstance(step, EffectStep),
        relative=isinstance(step, EffectStep) and step.relative,
    )


def _not_shared(step: Step, twins: Sequence[Step]) -> dict[str, Any]:
    """An object that they all hold, such as a client, says nothing and may change."""
    others = [_all_held(twin) for twin in twins]
    held = _all_held(step).items()
    return {name: item for name, item in held if any(o.get(name) is not item for o in others)}


def _all_held(step: Step) -> dict[str, Any]:
    """A class that a function made holds that function's arguments in its methods."""
    cells = getattr(type(step).read_back, "__closure__", None) or ()
    return attributes(step) | {f"cell {n}": cell.cell_contents for n, cell in enumerate(cells)}
