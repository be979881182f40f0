"""Which readings the ledger keeps."""

from surestep.core.cursor import Cursor
from surestep.core.events import Decision, Read, State
from surestep.core.records import Reading
from surestep.core.terms import After


def kept(
    state: State,
    after: Cursor,
    kind: After | None,
    read: Read,
    undone: bool = False,
    left: str = "",
) -> Decision:
    """Keep the reading if it ends something or, with no `kind`, if it saw a record anew."""
    seen_before = not read.verdict.is_live or any(
        (earlier.attempt, earlier.verdict) == (state.cursor.fence, read.verdict)
        for earlier in state.history.read.readings
    )
    if kind is None and seen_before:
        return Decision(after)
    reading = Reading(
        after=kind or After.GLANCE,
        attempt=state.cursor.fence,
        verdict=read.verdict,
        tries=state.cursor.tries + 1,
        at=read.at,
        undone=undone,
        left=left,
    )
    return Decision(after, reading)
