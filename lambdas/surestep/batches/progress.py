"""How far one page of a batch has got. It is kept in the ledger's table, under batch#ID#PAGE:

item#NUMBER    written before the item's run is started: which of its ids is in use, and since when
start#START    one start of the batch: its execution, its failed items, and whether the page ended
"""

import time
from dataclasses import dataclass
from typing import Any

from boto3.dynamodb.conditions import Key

from surestep import aws_clients
from surestep.aws.settings import Environment
from surestep.batches.records import Page


@dataclass(frozen=True)
class Launch:
    """The latest try at starting an item's run. Each try has a run id of its own."""

    number: int = 1
    at: int = 0
    """Epoch seconds, or 0 if no batch has begun to start the item."""


class PageProgress:
    def __init__(self, env: Environment, page: Page) -> None:
        self.table, self.page = aws_clients.table(env.ledger), page
        self.partition = f"batch#{page.batch}#{page.number}"
        self.start_key = {"pk": self.partition, "sk": f"start#{page.start}"}

    def launch_of(self, item: int) -> Launch:
        return _launch(aws_clients.get_item(self.table, self._item_key(item)))

    def launches(self) -> dict[int, Launch]:
        return {int(item): _launch(found) for item, found in self._query("item#").items()}

    def record_launch(self, item: int, number: int) -> bool:
        """False if another start of the batch has moved the item to a later id."""
        return aws_clients.update_if(
            self.table,
            Key=self._item_key(item),
            UpdateExpression="SET starts = :start, begun = :now",
            ConditionExpression="attribute_not_exists(starts) OR starts <= :start",
            ExpressionAttributeValues={":start": number, ":now": int(time.time())},
        )

    def open(self, execution: str) -> None:
        """Record which execution is about to start this page's items."""
        self._update("SET opened_by = :execution", {":execution": execution})

    def still_open(self) -> dict[str, str]:
        """The execution of each start of the batch that has opened this page and not ended it."""
        return {
            start: found["opened_by"]
            for start, found in self._query("start#").items()
            if "opened_by" in found and "ended" not in found
        }

    def add_failure(self, item: int) -> None:
        """Failures are a set, so that a task that is repeated counts its item once."""
        self._update("ADD failures :item", {":item": {item}})

    def may_start(self) -> bool:
        found = aws_clients.get_item(self.table, self.start_key)
        return "ended" not in found and len(found.get("failures", ())) <= self.page.may_fail

    def end(self, *, stopped: bool = False) -> tuple[int, bool]:
        """Let no more of this page's items start.

        Gives how many have failed, and whether a summary ended the page first, on finding that
        this start's execution had been stopped.
        """
        change = "SET ended = :yes, stopped = if_not_exists(stopped, :stopped)"
        found = self._update(change, {":yes": True, ":stopped": stopped})
        return len(found.get("failures", ())), found["stopped"]

    def _item_key(self, item: int) -> dict[str, str]:
        return {"pk": self.partition, "sk": f"item#{item:07}"}

    def _update(self, change: str, values: dict[str, Any]) -> Any:
        return self.table.update_item(
            Key=self.start_key,
            UpdateExpression=change,
            ExpressionAttributeValues=values,
            ReturnValues="ALL_NEW",
        )["Attributes"]

    def _query(self, prefix: str) -> dict[str, Any]:
        """The entries whose sort key begins with `prefix`, by the rest of that key."""
        where = Key("pk").eq(self.partition) & Key("sk").begins_with(prefix)
        found = aws_clients.query_all(self.table, KeyConditionExpression=where, ConsistentRead=True)
        return {one["sk"].removeprefix(prefix): one for one in found}


def _launch(found: dict[str, Any]) -> Launch:
    return Launch(int(found["starts"]), int(found["begun"])) if found else Launch()
