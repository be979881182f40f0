"""The conditional writes under a FencedTable, in DynamoDB and in memory."""

import copy
import threading
from typing import Any

from boto3.dynamodb.conditions import Attr, Key
from boto3.dynamodb.types import TypeDeserializer, TypeSerializer

from surestep import aws_clients

LIVE = "confirmed"
TOMBSTONE = "cancelled"
# The whole of `ctx.key`, which tells apart two deployments' runs that have the same id.
OWNER = "surestep_key"

Record = dict[str, Any]

# The open `in_memory()` blocks. Not a ContextVar: a thread would miss it, and write to AWS.
IN_MEMORY: list[dict[str, list[Record]]] = []


def is_own(row: Record, key: str) -> bool:
    return bool(row.get(OWNER, key) == key)


class DynamoRows:
    def __init__(self, table: Any) -> None:
        self.table = table

    def put(self, item: Record) -> bool:
        """It lands only on nothing, or on this run's marker of an earlier attempt."""
        earlier = Attr("status").eq(TOMBSTONE) & Attr("attempt").lt(item["attempt"])
        free = Attr("run_id").not_exists() | (earlier & _owned_by(item[OWNER]))
        return aws_clients.put_if(self.table, Item=item, ConditionExpression=free)

    def cancel(self, key: dict[str, str], attempt: int, owner: str) -> None:
        not_later = Attr("attempt").not_exists() | Attr("attempt").lte(attempt)
        aws_clients.update_if(
            self.table,
            Key=key,
            UpdateExpression=f"SET #status = :cancelled, attempt = :attempt, {OWNER} = :owner",
            ConditionExpression=not_later & _owned_by(owner),
            ExpressionAttributeNames={"#status": "status"},
            ExpressionAttributeValues={
                ":cancelled": TOMBSTONE,
                ":attempt": attempt,
                ":owner": owner,
            },
        )

    def starting_with(self, key: dict[str, str]) -> list[Record]:
        condition = Key("run_id").eq(key["run_id"]) & Key("step").begins_with(key["step"])
        return aws_clients.query_all(
            self.table, KeyConditionExpression=condition, ConsistentRead=True
        )


class MemoryRows:
    _lock = threading.Lock()

    def __init__(self, rows: list[Record]) -> None:
        self.rows = rows

    def put(self, item: Record) -> bool:
        item = as_dynamodb_keeps_it(item)
        with self._lock:
            if row := self._find(item):
                earlier = row.get("status") == TOMBSTONE and row["attempt"] < item["attempt"]
                if not (earlier and is_own(row, item[OWNER])):
                    return False
                self.rows.remove(row)
            self.rows.append(item)
            return True

    def cancel(self, key: dict[str, str], attempt: int, owner: str) -> None:
        marker = as_dynamodb_keeps_it(key | {"status": TOMBSTONE, "attempt": attempt, OWNER: owner})
        with self._lock:
            if not (row := self._find(key)):
                self.rows.append(marker)
            elif row.get("attempt", 0) <= attempt and is_own(row, owner):
                row.update(marker)

    def starting_with(self, key: dict[str, str]) -> list[Record]:
        with self._lock:
            of_run = [row for row in self.rows if row["run_id"] == key["run_id"]]
            found = [copy.deepcopy(row) for row in of_run if row["step"].startswith(key["step"])]
        return sorted(found, key=lambda row: row["step"])

    def _find(self, key: Record) -> Record | None:
        same = (r for r in self.rows if (r["run_id"], r["step"]) == (key["run_id"], key["step"]))
        return next(same, None)


def _owned_by(owner: str) -> Any:
    return Attr(OWNER).not_exists() | Attr(OWNER).eq(owner)


def as_dynamodb_keeps_it(item: Record) -> Record:
    """A float is refused, and every number comes back as a Decimal."""
    kept: Record = TypeDeserializer().deserialize(TypeSerializer().serialize(item))
    return kept
