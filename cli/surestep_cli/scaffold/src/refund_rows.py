"""One row for each order, so that no two runs can both refund it.

The rows are fenced: an undo leaves a marker with its attempt number, and a delayed write from
that attempt finds the marker and is refused. So Surestep can always send a write again.
"""

from decimal import Decimal
from typing import Any

from tables import refunds

from surestep import Context


def add(ctx: Context, order_id: str, amount: Decimal) -> bool:
    """False if the order has a refund."""
    return _update_if(
        ctx,
        order_id,
        "SET amount = :amount, made_by = :key, attempt = :attempt",
        "attribute_not_exists(made_by) AND (attribute_not_exists(#marker) OR #marker < :attempt)",
        {":amount": amount, ":key": ctx.key},
    )


def remove(ctx: Context, order_id: str) -> None:
    """Never another run's refund. The marker goes first, so that no write slips in between."""
    newer = "attribute_not_exists(#marker) OR #marker < :attempt"
    _update_if(ctx, order_id, "SET #marker = :attempt", newer, {})
    own = "made_by = :key AND attempt <= :attempt AND attribute_exists(#marker)"
    _update_if(ctx, order_id, "REMOVE amount, made_by, attempt", own, {":key": ctx.key})


def read(ctx: Context, order_id: str) -> tuple[Decimal | None, int]:
    """The amount that this step has refunded, if any, and the attempt number on its marker."""
    row = refunds().get_item(Key={"order_id": order_id}, ConsistentRead=True).get("Item", {})
    return row["amount"] if row.get("made_by") == ctx.key else None, int(row.get(_marker(ctx), 0))


def _marker(ctx: Context) -> str:
    return f"undone {ctx.key}"


def _update_if(ctx: Context, order_id: str, do: str, only_if: str, values: dict[str, Any]) -> bool:
    try:
        refunds().update_item(
            Key={"order_id": order_id},
            UpdateExpression=do,
            ConditionExpression=only_if,
            ExpressionAttributeNames={"#marker": _marker(ctx)},
            ExpressionAttributeValues=values | {":attempt": ctx.attempt},
        )
    except refunds().meta.client.exceptions.ConditionalCheckFailedException:
        return False
    return True
