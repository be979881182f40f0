"""A DynamoDB backend that honours the key and the fence: one record for each step."""

import base64
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

from surestep import aws_clients
from surestep.backends.fenced_rows import (
    IN_MEMORY,
    LIVE,
    OWNER,
    TOMBSTONE,
    DynamoRows,
    MemoryRows,
    Record,
    is_own,
)
from surestep.core.cursor import FENCE_FOR_GOOD
from surestep.core.verdicts import Verdict
from surestep.engine.context import Context
from surestep.replies import Refused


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
        return self.store.put(self.item(ctx, record))

    def undo(self, ctx: Context) -> None:
        """Cancel what attempts up to this one wrote, and leave a marker that stops any still on
        their way."""
        own = self.key(ctx)["step"]
        # The marker goes first, so that no write can slip in behind the search for surplus.
        self.store.cancel(self.key(ctx), ctx.attempt, ctx.key)
        for row in self.rows(ctx):
            if row["step"] != own:
                self.store.cancel(self.key(ctx) | {"step": row["step"]}, ctx.attempt, ctx.key)

    def verdict(self, ctx: Context, problems: Callable[[Record], list[str]]) -> Verdict:
        """Read the step back. `problems(record)` lists what is wrong with its record.

        An empty list is a match, with the record as evidence. Anything but a list is unknown.
        """
        return self.judge(ctx, self.rows(ctx), problems)

    def judge(
        self, ctx: Context, rows: list[Record], problems: Callable[[Record], list[str]]
    ) -> Verdict:
        live = [row for row in rows if row.get("status") != TOMBSTONE and is_own(row, ctx.key)]
        if not live:
            mark = next((row for row in rows if row["step"] == self.key(ctx)["step"]), None)
            if mark and not is_own(mark, ctx.key):
                # That row never goes, and so fences this run off as a rollback would.
                taken = "another deployment's run has this run's id in the table"
                return Verdict.absent(taken, tombstone=FENCE_FOR_GOOD)
            return Verdict.absent("no record", tombstone=int(mark["attempt"]) if mark else 0)
        where = {"records": [{"run_id": row["run_id"], "step": row["step"]} for row in live]}
        if len(live) > 1:
            return Verdict.mismatch(f"{len(live)} records where there should be one", where)
        record = {field: value for field, value in live[0].items() if field != OWNER}
        wrong = problems(record) if record.get("status") == LIVE else ["it is not confirmed"]
        if not isinstance(wrong, list):
            # A forgotten return, or a comparison that came out False, is not "nothing is wrong".
            return Verdict.unknown(f"problems() returned {type(wrong).__name__}, not a list")
        if wrong:
            return Verdict.mismatch("; ".join(wrong), where)
        return Verdict.matches(self.evidence(record))

    def rows(self, ctx: Context) -> list[Record]:
        """Everything stored for the step, surplus and tombstones too, by a consistent read."""
        return self.store.starting_with(self.key(ctx))

    def evidence(self, record: Record) -> dict[str, Any]:
        """The part of a matching record that is kept. Override it if records are large."""
        plain: dict[str, Any] = json.loads(json.dumps(record, default=_plain))
        return plain

    def item(self, ctx: Context, record: Record) -> Record:
        return {**record, **self.key(ctx), "attempt": ctx.attempt, "status": LIVE, OWNER: ctx.key}

    @staticmethod
    def key(ctx: Context) -> dict[str, str]:
        return {"run_id": ctx.run_id, "step": f"{ctx.step:04}"}

    @property
    def table(self) -> Any:
        """boto3's, made on first use so that importing a workflow needs no AWS region."""
        return aws_clients.table(self.name)

    @property
    def store(self) -> DynamoRows | MemoryRows:
        if IN_MEMORY:
            return MemoryRows(IN_MEMORY[-1].setdefault(self.name, []))
        return DynamoRows(self.table)


def _plain(value: Any) -> Any:
    """For what DynamoDB has and JSON lacks. A number that a float would round stays text."""
    if isinstance(value, Decimal):
        if value == int(value):
            return int(value)
        return float(value) if Decimal(repr(float(value))) == value else str(value)
    if isinstance(value, set):
        return sorted((item if isinstance(item, str) else _plain(item) for item in value), key=str)
    return base64.b64encode(bytes(value)).decode()
