"""How often each of a run's faults has fired, and what they are holding back."""

import threading
from collections import Counter, defaultdict
from typing import Any, Protocol

from boto3.dynamodb.conditions import Key

from surestep import aws_clients


class Counts(Protocol):
    def count(self, run_id: str, index: int, limit: int | None) -> bool:
        """Count one more firing of a fault, unless it has reached its limit."""

    def fired(self, run_id: str) -> dict[int, int]: ...

    def hold(self, run_id: str, name: str, value: Any) -> None:
        """Keep something that a fault will bring back later, such as a delayed write."""

    def release(self, run_id: str, name: str) -> list[Any]:
        """What has been held since the last release."""


class MemoryCounts:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._fired: dict[str, Counter[int]] = defaultdict(Counter)
        self._held: dict[tuple[str, str], list[Any]] = defaultdict(list)

    def count(self, run_id: str, index: int, limit: int | None) -> bool:
        with self._lock:
            fires = limit is None or self._fired[run_id][index] < limit
            self._fired[run_id][index] += fires
            return fires

    def fired(self, run_id: str) -> dict[int, int]:
        return dict(self._fired[run_id])

    def hold(self, run_id: str, name: str, value: Any) -> None:
        self._held[run_id, name].append(value)

    def release(self, run_id: str, name: str) -> list[Any]:
        return self._held.pop((run_id, name), [])


class DynamoCounts:
    """In the ledger's table, under `fault#ID`, which only a chaos stack's roles may write."""

    def __init__(self, table: Any) -> None:
        self.table = table

    def count(self, run_id: str, index: int, limit: int | None) -> bool:
        return aws_clients.update_if(
            self.table,
            Key={"pk": f"fault#{run_id}", "sk": f"fired#{index}"},
            UpdateExpression="ADD fired :one",
            ConditionExpression="attribute_not_exists(fired) OR fired < :limit",
            ExpressionAttributeValues={":one": 1, ":limit": limit or 10**9},
        )

    def fired(self, run_id: str) -> dict[int, int]:
        condition = Key("pk").eq(f"fault#{run_id}") & Key("sk").begins_with("fired#")
        items = aws_clients.query_all(
            self.table, KeyConditionExpression=condition, ConsistentRead=True
        )
        return {int(item["sk"].removeprefix("fired#")): int(item["fired"]) for item in items}

    def hold(self, run_id: str, name: str, value: Any) -> None:
        self.table.update_item(
            Key={"pk": f"fault#{run_id}", "sk": f"held#{name}"},
            UpdateExpression="SET held = list_append(if_not_exists(held, :none), :one)",
            ExpressionAttributeValues={":none": [], ":one": [value]},
        )

    def release(self, run_id: str, name: str) -> list[Any]:
        key = {"pk": f"fault#{run_id}", "sk": f"held#{name}"}
        item = self.table.get_item(Key=key, ConsistentRead=True).get("Item", {})
        held, released = item.get("held", []), int(item.get("released", 0))
        if len(held) > released:
            self.table.update_item(
                Key=key,
                UpdateExpression="SET released = :all",
                ExpressionAttributeValues={":all": len(held)},
            )
        return list(held[released:])
