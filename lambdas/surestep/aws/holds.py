"""Holds in the ledger's table. One only points to a run, so nothing has to release it."""

from surestep import aws_clients
from surestep.aws.ledger import DynamoLedger
from surestep.core.effects import has_let_go
from surestep.core.records import RunRecord
from surestep.core.terms import Hold
from surestep.engine.context import Context
from surestep.engine.effect_step import EffectStep


class DynamoHolds:
    def __init__(self, ledger: DynamoLedger) -> None:
        self.ledger = ledger

    def take(self, run: RunRecord, record: str, step: EffectStep, ctx: Context) -> Hold:
        table, key = self.ledger.table, {"pk": f"hold#{record}", "sk": "hold"}
        item = table.get_item(Key=key, ConsistentRead=True).get("Item", {})
        # The run, and the newest of its steps that took the record.
        last, own = item.get("holder", " 0"), f"{run.run_id} {ctx.step}"
        run_id, newest = last.split(" ")
        if run_id == run.run_id and int(newest) >= ctx.step:
            return Hold.TAKEN
        holder = self.ledger.find_run(run_id) if run_id not in ("", run.run_id) else None
        if holder and record in holder.named:
            return Hold.NAMED
        is_open = holder and holder.open_workflow
        if is_open and not has_let_go(self.ledger.steps(run_id), record, int(newest)):
            return Hold.BUSY
        taken = aws_clients.update_if(
            table,
            Key=key,
            UpdateExpression="SET holder = :own",
            # The SDK sends this again if its reply is lost, and must win again.
            ConditionExpression="attribute_not_exists(holder) OR holder IN (:last, :own)",
            ExpressionAttributeValues={":last": last, ":own": own},
        )
        return Hold.TAKEN if taken else Hold.BUSY
