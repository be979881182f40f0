"""An effect's change, in the words that the terminal and the page share."""

import json
from typing import Any, NamedTuple

from surestep.core.changes import Change, Fields, Refusal
from surestep_cli import terminal


class Row(NamedTuple):
    """One field. Values are JSON, so that none can pose as our words or as another type."""

    field: str
    before: str
    expected: str
    found: str


def as_text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def rows(change: Change) -> list[Row]:
    def cell(image: Fields, field: str) -> str:
        if image is None:
            return "no record"
        return as_text(image[field]) if field in image else "not shown"

    fields = {**(change.expected or {}), **(change.before or {}), **(change.found or {})}
    named = [
        Row(
            field,
            cell(change.before, field),
            cell(change.expected, field),
            cell(change.found, field) if change.read else "not read",
        )
        for field in fields or ["the record"]
    ]
    return named + [
        Row(field, as_text(other.before), "not named", as_text(other.found))
        for field, other in change.others.items()
    ]


def refused(refusal: Refusal) -> str:
    state = "stands" if refusal.stands else "put right by a later call"
    call = f"step {refusal.step} ({refusal.label}) {as_text(refusal.arguments)}"
    return f"{call}, {state}: {refusal.why}"


def show_change(change: Change) -> None:
    """Nothing is cut here, since the difference may be at the end of a value."""
    for row in rows(change):
        terminal.say(f"  {'field':<11}{row.field}")
        terminal.say(f"    {'before':<9}{row.before}")
        terminal.say(f"    {'expected':<9}{row.expected}")
        terminal.say(
            f"    {'found':<9}{row.found}", None if row.found == row.expected else "yellow"
        )
