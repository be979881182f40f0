"""A batch's own items in the ledger's table. A page has one partition, batch#ID#PAGE:

item#NUMBER    written before the item's run is started: which of its ids is in use, and since when
start#START    one start of the batch: its execution, its failed items, and whether the page ended
"""

import time
from dataclasses import dataclass
from typing import Any

from boto3.dynamodb.conditions import Key

from surestep import aws_clients
from surestep.batches.records import Page


@dataclass(frozen=True)
class Mark:
    start: int = 1
    at: int = 0
    """Epoch seconds, or 0 if no batch has begun to start the item."""


class Marks:
    def __init__(self, table: Any, page: Page) -> None:
        self.table, self.page = table, page
        self.partition = f"batch#{page.batch}#{page.number}"
        self.tally = {"pk": self.partition, "sk": f"start#{page.start}"}

    def of(self, item: int) -> Mark:
        found = self._get(self._key(item))
        return _mark(found) if found else Mark()

    def all(self) -> dict[int, Mark]:
        return {int(one["sk"].removeprefix("item#")): _mark(one) for one in self._query("item#")}

    def open(self, execution: str) -> None:
        """Say which execution is about to start this page's items."""
        self.table.update_item(
            Key=self.tally,
            UpdateExpression="SET opened_by = :execution",
            ExpressionAttributeValues={":execution": execution},
        )

    def still_open(self) -> dict[str, str]:
        """The execution of each start of the batch that has opened this page and not ended it."""
        return {
            tally["sk"].removeprefix("start#"): tally["opened_by"]
            for tally in self._query("start#")
            if "opened_by" in tally and "ended" not in tally
        }

    def begin(self, item: int, start: int) -> bool:
        """False if another start of the batch has moved the item to a later id."""
        return aws_clients.update_if(
            self.table,
            Key=self._key(item),
            UpdateExpression="SET starts = :start, begun = :now",
            ConditionExpression="attribute_not_exists(starts) OR starts <= :start",
            ExpressionAttributeValues={":start": start, ":now": int(time.time())},
        )

    def add_failure(self, item: int) -> None:
        """To a set, so that a task that is repeated counts it once."""
        self.table.update_item(
            Key=self.tally,
            UpdateExpression="ADD failures :item",
            ExpressionAttributeValues={":item": {item}},
        )

    def may_start(self) -> bool:
        tally = self._get(self.tally)
        return "ended" not in tally and len(tally.get("failures", ())) <= self.page.may_fail

    def was_stopped(self) -> bool:
        """Whether a summary ended the page, because this start's execution was not running."""
        return bool(self._get(self.tally).get("stopped"))

    def end(self, *, stopped: bool = False) -> int:
        """Let no more of this page's items start, and say how many have failed."""
        tally = self.table.update_item(
            Key=self.tally,
            UpdateExpression="SET ended = :yes, stopped = if_not_exists(stopped, :stopped)",
            ExpressionAttributeValues={":yes": True, ":stopped": stopped},
            ReturnValues="ALL_NEW",
        )["Attributes"]
        return len(tally.get("failures", ()))

    def _key(self, item: int) -> dict[str, str]:
        return {"pk": self.partition, "sk": f"item#{item:07}"}

    def _query(self, prefix: str) -> list[dict[str, Any]]:
        condition = Key("pk").eq(self.partition) & Key("sk").begins_with(prefix)
        return aws_clients.query_all(
            self.table, KeyConditionExpression=condition, ConsistentRead=True
        )

    def _get(self, key: dict[str, str]) -> dict[str, Any]:
        return dict(self.table.get_item(Key=key, ConsistentRead=True).get("Item", {}))


def _mark(item: dict[str, Any]) -> Mark:
    return Mark(int(item["starts"]), int(item["begun"]))
