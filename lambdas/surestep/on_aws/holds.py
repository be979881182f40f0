"""Holds in the ledger's table. One only points to a run, so nothing has to release it."""

from surestep import aws
from surestep.core.records import RunRecord
from surestep.core.words import Hold
from surestep.engine.effect_step import EffectStep
from surestep.on_aws.ledger import DynamoLedger


class DynamoHolds:
    def __init__(self, ledger: DynamoLedger) -> None:
        self.ledger = ledger

    def take(self, run: RunRecord, record: str, step: EffectStep) -> Hold:
        table, key = self.ledger.table, {"pk": f"hold#{record}", "sk": "hold"}
        last = table.get_item(Key=key, ConsistentRead=True).get("Item", {}).get("run_id", "")
        if last == run.run_id:
            return Hold.TAKEN
        holder = self.ledger.find_run(last) if last else None
        if holder and holder.open_workflow:
            return Hold.BUSY
        if holder and record in holder.named:
            return Hold.NAMED
        taken = aws.update_if(
            table,
            Key=key,
            UpdateExpression="SET run_id = :own",
            # The SDK sends this again if its reply is lost, and must win again.
            ConditionExpression="attribute_not_exists(run_id) OR run_id IN (:last, :own)",
            ExpressionAttributeValues={":last": last or run.run_id, ":own": run.run_id},
        )
        return Hold.TAKEN if taken else Hold.BUSY
