"""The orders table. Each write is one conditional update, so its rule holds whatever races with it.

An order is one item:

    order_id, customer_id, address
    status      "open", "cancelled" or "shipped"
    items       by name: {"quantity": 1, "price": 12.50}
    refundable  the dollars that were charged when it shipped, less its refunds
    refunds     dollars, by the key of the step that made each; 0 once it is voided
    applied     the keys of the writes that it has taken
"""

import os
import re
from decimal import Decimal
from typing import Any

from surestep import Context, Refused, aws_clients

Order = dict[str, Any]

ORDER_ID = re.compile(r"[A-Za-z0-9-]{1,40}")
OPEN, CANCELLED, SHIPPED = "open", "cancelled", "shipped"


def table() -> Any:
    return aws_clients.table(os.environ["ORDERS_TABLE"])


def find(order_id: str) -> Order | None:
    if not ORDER_ID.fullmatch(order_id):
        return None
    # DynamoDB's default read may be stale, and a write that had landed would look dropped.
    found = table().get_item(Key={"order_id": order_id}, ConsistentRead=True)
    order: Order | None = found.get("Item")
    return order


def of_customer(order_id: str, ctx: Context) -> Order:
    """Raises Refused in the same words for somebody else's order as for one that does not exist."""
    order = find(order_id)
    if not order or order["customer_id"] != ctx.request.customer_id:
        raise Refused("This customer has no such order.")
    return order


def set_address(order_id: str, address: str, ctx: Context) -> None:
    values = {":address": address, ":open": OPEN}
    _write(order_id, ctx, "SET address = :address", "#status = :open", values)


def restore_address(order_id: str, written: str, address: str, ctx: Context) -> None:
    """Not once it has shipped: the order must say where the parcel went."""
    values = {":address": address, ":written": written, ":shipped": SHIPPED}
    condition = "address = :written AND #status <> :shipped"
    _undo(order_id, ctx, "SET address = :address", condition, values)


def cancel(order_id: str, ctx: Context) -> None:
    values = {":cancelled": CANCELLED, ":open": OPEN}
    _write(order_id, ctx, "SET #status = :cancelled", "#status = :open", values)


def reopen(order_id: str, ctx: Context) -> None:
    values = {":cancelled": CANCELLED, ":open": OPEN}
    _undo(order_id, ctx, "SET #status = :open", "#status = :cancelled", values)


def remove_item(order_id: str, item: str, ctx: Context) -> None:
    condition = "#status = :open AND attribute_exists(#items.#name) AND size(#items) > :one"
    _write(order_id, ctx, "REMOVE #items.#name", condition, {":open": OPEN, ":one": 1}, item)


def restore_item(order_id: str, item: str, line: dict[str, Any], ctx: Context) -> None:
    values = {":line": line, ":shipped": SHIPPED}
    condition = "attribute_not_exists(#items.#name) AND #status <> :shipped"
    _undo(order_id, ctx, "SET #items.#name = :line", condition, values, item)


def refund(order_id: str, dollars: Decimal, ctx: Context) -> None:
    update = "SET refunds.#name = :dollars, refundable = refundable - :dollars"
    condition = "attribute_not_exists(refunds.#name) AND refundable >= :dollars"
    _write(order_id, ctx, update, condition, {":dollars": dollars}, ctx.key)


def void_refund(order_id: str, dollars: Decimal, ctx: Context) -> None:
    """The 0 that it leaves stops a delayed copy of the refund."""
    update = "SET refunds.#name = :zero, refundable = refundable + :dollars"
    values = {":dollars": dollars, ":zero": 0}
    _undo(order_id, ctx, update, "refunds.#name = :dollars", values, ctx.key)


def _write(order_id: str, ctx: Context, *change: Any) -> None:
    _once(ctx.idempotency_key, order_id, ctx.request.customer_id, *change)


def _undo(order_id: str, ctx: Context, *change: Any) -> None:
    _once(f"{ctx.key}.undo", order_id, ctx.request.customer_id, *change)


def _once(
    key: str,
    order_id: str,
    customer_id: str,
    update: str,
    condition: str,
    values: dict[str, Any],
    name: str = "",
) -> None:
    """Update the customer's order, unless it has taken this key. Raises Refused if it does neither.

    The key is stored by the same update, so a request that is repeated or delayed changes nothing.
    """
    # DynamoDB reserves the first two words, and refuses a name that an expression does not use.
    names = {"#status": "status", "#items": "items", "#name": name}
    done = aws_clients.update_if(
        table(),
        Key={"order_id": order_id},
        UpdateExpression=f"{update} ADD applied :keys",
        ConditionExpression=f"customer_id = :own AND NOT contains(applied, :key) AND {condition}",
        ExpressionAttributeNames={k: v for k, v in names.items() if k in update + condition},
        ExpressionAttributeValues=values | {":own": customer_id, ":key": key, ":keys": {key}},
    )
    if not done and key not in (find(order_id) or {}).get("applied", ()):
        raise Refused("The order has just changed. Look it up again.")
