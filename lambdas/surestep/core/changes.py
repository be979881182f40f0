"""What a receipt says of effects: each change as before, expected and found, and each refusal."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel, Field

from surestep.core import effect_rules
from surestep.core.records import AttemptRecord, Image, RunRecord, StepRecord
from surestep.core.terms import After, StepOutcome
from surestep.core.verdicts import Found

Fields = dict[str, Any] | None


class OtherChange(BaseModel):
    """A field outside `expect` that changed while the write was made, by the tool or by another."""

    before: Any
    found: Any


class Change(BaseModel):
    """The fields that an effect changes. None stands for no record."""

    arguments: dict[str, Any]
    before: Fields
    expected: Fields
    found: Fields
    """At the last read before any undo or, if the step was left behind, at the very last."""

    read: bool = True
    """False if no read after the write succeeded, so that `found` says nothing."""

    others: dict[str, OtherChange] = Field(default={}, exclude_if=lambda changes: not changes)


class Refusal(BaseModel):
    step: int
    label: str
    arguments: dict[str, Any]
    why: str
    stands: bool
    """The effect did not match later, on that record."""


def change_of(record: StepRecord) -> Change | None:
    """None unless the step is an effect whose images were taken."""
    intent = record.intent
    if not intent or not (
        intent.before or intent.expected or intent.outcome is StepOutcome.UNCHANGED
    ):
        return None
    before, expected = _shown(intent.before), _shown(intent.expected)
    found = expected if record.outcome is StepOutcome.MATCHED else before
    read = record.outcome is not StepOutcome.SEND
    left = bool(record.rollback and not record.rollback.undone)
    for reading in record.readings:
        verdict, rolling_back = reading.verdict, reading.after is After.ROLLBACK
        if record.ended and reading.after in (After.ATTEMPT, After.GLANCE):
            continue  # A late copy of a task may have seen the work of a later step.
        if verdict.found is Found.UNKNOWN or (rolling_back and read and not left):
            continue
        read = True
        if verdict.found is not Found.MISMATCH:
            found = expected if verdict.found is Found.MATCHES else before
        elif verdict.evidence:
            found = {name: verdict.evidence.get(name) for name in expected or verdict.evidence}
        else:
            found = None
    images = {"before": before, "expected": expected, "found": found if read else None}
    return Change(arguments=intent.arguments, read=read, others=_other_changes(record), **images)


def _other_changes(record: StepRecord) -> dict[str, OtherChange]:
    """As the read that matched saw them or, if none did, the last read that saw any."""
    if not (record.intent and (was := record.intent.others)):
        return {}
    verdicts = [reading.verdict for reading in record.readings]
    matched = [verdict for verdict in verdicts if verdict.found is Found.MATCHES]
    return {
        name: OtherChange(before=was.shown.get(name), found=_at(verdict.evidence, name))
        for verdict in matched[:1] or [verdict for verdict in verdicts if verdict.moved][-1:]
        for name in verdict.moved
    }


def _at(record: Any, name: str) -> Any:
    """The field that a name such as `properties.stage` stands for. A key may have dots too."""
    if not isinstance(record, dict):
        return None
    inner = (_at(record[key], name[len(key) + 1 :]) for key in record if name.startswith(f"{key}."))
    return record.get(name, next(inner, None))


def refusals_of(
    run: RunRecord, records: Mapping[int, StepRecord], attempts: Sequence[AttemptRecord]
) -> list[Refusal]:
    standing = effect_rules.standing_refusals(run, records)
    said = {attempt.step: attempt.claimed for attempt in attempts}
    return [
        Refusal(
            step=number,
            label=run.plan[number - 1].label,
            arguments=record.intent.arguments,
            why=record.intent.why or said.get(number, ""),
            stands=number in standing,
        )
        for number, record in sorted(records.items())
        if record.intent and record.outcome in effect_rules.REFUSED
    ]


def _shown(image: Image | None) -> Fields:
    return image.shown if image else None
