"""How an operator settles a run that needs attention. Its receipt stays as it is."""

from collections.abc import Mapping
from datetime import datetime

from pydantic import BaseModel, Field

from surestep.core.cursor import Cursor
from surestep.core.receipt import Receipt
from surestep.core.terms import Next
from surestep.core.verdicts import Found

MAX_NOTE_CHARS = 2_000


class Reread(BaseModel):
    """A step that the receipt names, as it was found later."""

    step: int
    label: str
    key: str
    found: Found = Found.UNKNOWN
    detail: str = "it could not be read"


class Resolution(BaseModel):
    schema_version: int = 1
    run_id: str
    resolved: bool
    at: datetime
    by: str = ""
    """As the operator's own client gave it."""

    note: str = ""
    gone: list[Reread] = []
    left_behind: list[Reread] = []
    """Not shown to be gone. The run is resolved all the same if a note accepts them."""


class Resolving(Cursor):
    """The input of a resolving execution, and the state between its tasks."""

    next: Next = Next.RESOLVE
    by: str = Field("", max_length=2_048)
    accept: str = Field("", max_length=MAX_NOTE_CHARS)
    """The operator's note."""

    reread: dict[int, Reread] = {}


def resolution_key(run_id: str) -> str:
    return f"resolutions/{run_id}.json"


def resolve(
    receipt: Receipt, reread: Mapping[int, Reread], by: str, note: str, now: datetime
) -> Resolution:
    steps = [
        reread.get(left.step) or Reread(step=left.step, label=left.label, key=left.key)
        for left in receipt.left_behind
    ]
    left = [step for step in steps if step.found is not Found.ABSENT]
    return Resolution(
        run_id=receipt.run_id,
        resolved=not left or bool(note.strip()),
        at=now,
        by=by,
        note=note.strip(),
        gone=[step for step in steps if step.found is Found.ABSENT],
        left_behind=left,
    )
