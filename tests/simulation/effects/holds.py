"""As much of the ledger's table as the real `DynamoHolds` uses."""

from types import SimpleNamespace
from typing import Any, cast

from botocore.exceptions import ClientError

from simulation.cloud import Cloud
from surestep.aws.holds import DynamoHolds
from surestep.aws.ledger import DynamoLedger
from surestep.engine.ledger import Ledger


class HoldsTable:
    def __init__(self) -> None:
        self._holders: dict[str, str] = {}

    def get_item(self, *, Key: dict[str, str], ConsistentRead: bool) -> dict[str, Any]:
        holder = self._holders.get(Key["pk"])
        return {"Item": {"holder": holder}} if holder else {}

    def update_item(self, *, Key: dict[str, str], **update: Any) -> None:
        assert update["UpdateExpression"] == "SET holder = :own"
        condition = "attribute_not_exists(holder) OR holder IN (:last, :own)"
        assert update["ConditionExpression"] == condition
        values = update["ExpressionAttributeValues"]
        if self._holders.get(Key["pk"]) not in (None, values[":last"], values[":own"]):
            raise ClientError({"Error": {"Code": "ConditionalCheckFailedException"}}, "UpdateItem")
        self._holders[Key["pk"]] = values[":own"]


def holds_in(table: HoldsTable, ledger: Ledger, cloud: Cloud) -> DynamoHolds:
    remote = cloud.unreliable(table)
    errors = SimpleNamespace(ConditionalCheckFailedException=ClientError)
    remote.meta = SimpleNamespace(client=SimpleNamespace(exceptions=errors))
    stand_in = SimpleNamespace(table=remote, find_run=ledger.find_run, steps=ledger.steps)
    return DynamoHolds(cast(DynamoLedger, stand_in))
