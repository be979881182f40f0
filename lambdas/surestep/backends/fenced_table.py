"""A DynamoDB table with one record for each step, in which the record is its own fence row."""

import base64
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

from surestep import aws_clients
from surestep.backends.changes import Insert, Update
from surestep.backends.fence import accepts_undo, accepts_write, mark_of
from surestep.backends.item_stores import IN_MEMORY, TRIES, Record, item_store, planned
from surestep.core.cursor import FENCE_FOR_GOOD
from surestep.core.verdicts import Verdict
from surestep.engine.context import Context
from surestep.engine.declaration import Mark
from surestep.replies import Refused
from surestep.values.plain_json import as_json

LIVE = "confirmed"
TOMBSTONE = "cancelled"
# This field holds `ctx.key`, which tells apart two deployments' runs that have the same id.
OWNER = "surestep_key"


class FencedTable:
    """A new DynamoDB table with one record for each step, whose write lands once or never.

    For tables that you already have, use `FencedItems`. The executor needs PutItem, the verifier
    Query, and the undoer Query and UpdateItem.

    Args:
        name: That of a table as `surestep_cdk.fenced_table` makes it.
    """

    def __init__(self, name: str) -> None:
        self.name = name

    @staticmethod
    @contextmanager
    def in_memory() -> Iterator[dict[str, list[Record]]]:
        """For tests with `run_here`: within the block, every FencedTable is a list in memory.

        Yields the lists by their tables' names. Cancelled records stay in them, as in DynamoDB.
        """
        tables: dict[str, list[Record]] = {}
        IN_MEMORY.append(tables)
        try:
            yield tables
        finally:
            IN_MEMORY[:] = [other for other in IN_MEMORY if other is not tables]

    def write(self, ctx: Context, record: Record) -> bool:
        """Store the record. False if the step has one, or an undo has overtaken this attempt.

        Numbers are `int` or `Decimal`. The table sets `run_id`, `step`, `attempt`, `status` and
        `surestep_key` itself, and raises Refused for a record whose `status` it would overwrite.
        """
        if record.get("status", LIVE) != LIVE:
            raise Refused("FencedTable sets `status` itself: rename that field.", final=True)
        return self.put(self.item(ctx, record))

    def put(self, item: Record) -> bool:
        """The second half of `write`: store what `item` has built, if the fence accepts it."""
        key = {"run_id": item["run_id"], "step": item["step"]}
        values = {name: value for name, value in item.items() if name not in key}
        return self._change_if(accepts_write, Insert(self.name, key, values))

    def undo(self, ctx: Context) -> None:
        """Cancel what attempts up to this one wrote, and leave a marker that stops any still on
        their way."""
        key, marker = self.key(ctx), {"status": TOMBSTONE, "attempt": ctx.attempt, OWNER: ctx.key}
        # The marker goes first, so that no write can slip in after the search for duplicates.
        self._change_if(accepts_undo, Update(self.name, key, marker))
        for row in self.rows(ctx):
            if row["step"] != key["step"]:
                duplicate = key | {"step": row["step"]}
                self._change_if(accepts_undo, Update(self.name, duplicate, marker))

    def verdict(self, ctx: Context, problems: Callable[[Record], list[str]]) -> Verdict:
        """Read the step back. `problems(record)` lists what is wrong with its record.

        An empty list is a match, with the record as evidence. Anything but a list is unknown.
        """
        return self.judge(ctx, self.rows(ctx), problems)

    def judge(
        self, ctx: Context, rows: list[Record], problems: Callable[[Record], list[str]]
    ) -> Verdict:
        """The second half of `verdict`: what these rows of the step show."""
        live = [row for row in rows if _mark(row, ctx.key).written]
        if not live:
            marker = next((row for row in rows if row["step"] == self.key(ctx)["step"]), {})
            taken = "another deployment's run has this run's id in the table"
            why = "no record" if marker.get(OWNER, ctx.key) == ctx.key else taken
            return Verdict.absent(why, tombstone=_mark(marker, ctx.key).tombstone)
        where = {"records": [{"run_id": row["run_id"], "step": row["step"]} for row in live]}
        if len(live) > 1:
            return Verdict.mismatch(f"{len(live)} records where there should be one", where)
        # The key goes last, since evidence is cut short where it is shown.
        fields = sorted(live[0], key=self.key(ctx).__contains__)
        record = {field: live[0][field] for field in fields if field != OWNER}
        wrong = problems(record) if record.get("status") == LIVE else ["it is not confirmed"]
        if not isinstance(wrong, list):
            # A forgotten return, or a comparison that came out False, is not "nothing is wrong".
            return Verdict.unknown(f"problems() returned {type(wrong).__name__}, not a list")
        if wrong:
            return Verdict.mismatch("; ".join(wrong), where)
        return Verdict.matches(self.evidence(record))

    def rows(self, ctx: Context) -> list[Record]:
        """Everything stored for the step, duplicates and markers too, by a consistent read."""
        return item_store().starting_with(self.name, **self.key(ctx))

    def evidence(self, record: Record) -> dict[str, Any]:
        """The part of a matching record that is kept. Override it if records are large."""
        plain: dict[str, Any] = json.loads(json.dumps(record, default=_plain))
        return plain

    def item(self, ctx: Context, record: Record) -> Record:
        """The record with the fields that the table sets itself."""
        return {**record, **self.key(ctx), "attempt": ctx.attempt, "status": LIVE, OWNER: ctx.key}

    @staticmethod
    def key(ctx: Context) -> dict[str, str]:
        return {"run_id": ctx.run_id, "step": f"{ctx.step:04}"}

    @property
    def table(self) -> Any:
        """boto3's Table, made on first use so that importing a workflow needs no AWS region."""
        return aws_clients.table(self.name)

    def _change_if(self, accepts: Callable[[Mark, int], bool], change: Insert | Update) -> bool:
        """Make the change if the fence's rule accepts it for the stored row. True if it is made.

        The executor may not read the table. So the first try assumes that there is no row. If
        there is one, DynamoDB refuses the write and sends the row back, for the next try.
        """
        row = None
        for _ in range(TRIES):
            if not accepts(_mark(row, change.values[OWNER]), change.values["attempt"]):
                return False
            made, row = item_store().write(planned(change, row, ("status", "attempt", OWNER)))
            if made:
                return True
        raise Refused(f"Others changed the record first, {TRIES} times in a row.")


def _mark(row: Record | None, owner: str) -> Mark:
    """What a stored row means to the step whose `ctx.key` is `owner`."""
    if not row:
        return Mark()
    if row.get(OWNER, owner) != owner:
        # Another deployment's row never goes, so it stops every attempt, as a rollback would.
        return Mark(tombstone=FENCE_FOR_GOOD)
    if row.get("status") == TOMBSTONE:
        return mark_of(int(row.get("attempt", FENCE_FOR_GOOD)), written=False)
    return mark_of(int(row.get("attempt", 0)), written=True)


def _plain(value: Any) -> Any:
    """A number, a set or bytes, as JSON. A number that a float would round stays text."""
    if isinstance(value, set):
        return sorted(map(_plain, value), key=str)
    if isinstance(value, Decimal | int | str):
        return as_json(value)
    return base64.b64encode(bytes(value)).decode()
