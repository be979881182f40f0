"""The transaction under FencedItems, in DynamoDB and in memory."""

import copy
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

from boto3.dynamodb.types import TypeDeserializer, TypeSerializer
from botocore.exceptions import ClientError

from surestep import aws_clients
from surestep.backends import changes
from surestep.backends.changes import Add, Change, Delete, Insert, Row, Update
from surestep.backends.fenced_rows import Record, as_dynamodb_keeps_it
from surestep.engine.contract import ContractError
from surestep.engine.effect_step import GONE
from surestep.replies import Refused

_INVALID = {"ValidationException", "ValidationError"}


class Planned(NamedTuple):
    change: Change
    before: Row | None
    """The item as it was read."""

    @property
    def unchanged(self) -> Row:
        """What the item must still hold at the commit, with GONE for a field that it lacked."""
        change, before = self.change, self.before or {}
        names = list(change.key)
        if isinstance(change, Update):
            names += [*change.values, *change.only_if]
        if isinstance(change, Delete):
            names += [*before, *change.only_if]
        return {name: before.get(name, GONE) for name in names}


class DynamoItems:
    def get(self, table: str, key: Row) -> Record | None:
        dynamodb = aws_clients.client("dynamodb")
        try:
            found = dynamodb.get_item(TableName=table, Key=_typed(key), ConsistentRead=True)
        except dynamodb.exceptions.ResourceNotFoundException:
            raise ContractError(f"DynamoDB has no table {table}.") from None
        item: Record | None = found.get("Item")
        return item and TypeDeserializer().deserialize({"M": item})

    def commit(self, planned: Sequence[Planned]) -> bool:
        """False if nothing was written because an item has changed, is in use or is throttled."""
        # Sent once. Had boto3 sent it twice, a cancellation would say nothing of the first.
        dynamodb = aws_clients.client_for_one_write("dynamodb")
        try:
            dynamodb.transact_write_items(TransactItems=[_action(one) for one in planned])
        except ClientError as error:
            code, reasons = (
                error.response["Error"]["Code"],
                error.response.get("CancellationReasons"),
            )
            if _INVALID & {code, *(reason.get("Code") for reason in reasons or ())}:
                # Not chained, because DynamoDB's message may quote the value.
                raise Refused("DynamoDB refused a value, or its size.") from None
            if code != "TransactionCanceledException":
                raise
            return False
        return True


class MemoryItems:
    _lock = threading.RLock()

    def __init__(self, tables: dict[str, list[Record]]) -> None:
        self.tables = tables

    def get(self, table: str, key: Row) -> Record | None:
        with self._lock:
            found = (row for row in self.tables.get(table, ()) if not changes.differing(row, key))
            item = next(found, None)
            return item and as_dynamodb_keeps_it(copy.deepcopy(item))

    def commit(self, planned: Sequence[Planned]) -> bool:
        with self._lock:
            results = []
            for one in planned:
                now = self.get(one.change.table, one.change.key)
                if changes.differing(now or {}, one.unchanged):
                    return False
                changes.check(one.change, now)
                after = changes.changed(one.change, now)
                results.append((one.change, [as_dynamodb_keeps_it({**after})] if after else []))
            for change, new in results:
                rows = self.tables.setdefault(change.table, [])
                rows[:] = [row for row in rows if changes.differing(row, change.key)] + new
            return True


def _action(planned: Planned) -> dict[str, Any]:
    """One entry of TransactWriteItems. Every name and value goes in as a placeholder."""
    change = planned.change
    names: dict[str, str] = {}
    values: dict[str, Any] = {}

    def name(field: str) -> str:
        return names.setdefault(field, f"#n{len(names)}")

    def value(given: Any) -> str:
        values[placeholder := f":v{len(values)}"] = given
        return placeholder

    conditions = [
        f"attribute_not_exists({name(field)})" if held is GONE else f"{name(field)} = {value(held)}"
        for field, held in planned.unchanged.items()
    ]
    verb, action = "Update", dict[str, Any](Key=_typed(change.key))
    if isinstance(change, Add):
        moves = [f"{name(f)} = {name(f)} + {value(n)}" for f, n in change.values.items()]
        action["UpdateExpression"] = f"SET {', '.join(moves)}"
        conditions += [
            f"{name(f)} >= {value(least - n)}"
            for f, n in change.values.items()
            if n < 0 and (least := change.floor(f)) is not None
        ]
    elif isinstance(change, Update):
        clauses = {
            "SET": [f"{name(f)} = {value(v)}" for f, v in change.values.items() if v is not GONE],
            "REMOVE": [name(f) for f, v in change.values.items() if v is GONE],
        }
        action["UpdateExpression"] = " ".join(
            f"{k} {', '.join(v)}" for k, v in clauses.items() if v
        )
    elif isinstance(change, Insert):
        verb, action = "Put", {"Item": _typed(changes.changed(change, None) or {})}
    else:
        verb = "Delete"
    action |= {
        "TableName": change.table,
        "ConditionExpression": " AND ".join(conditions),
        "ExpressionAttributeNames": {placeholder: field for field, placeholder in names.items()},
    }
    return {verb: action | ({"ExpressionAttributeValues": _typed(values)} if values else {})}


def _typed(row: Row) -> Record:
    typed: Record = TypeSerializer().serialize(dict(row))["M"]
    return typed
