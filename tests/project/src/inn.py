"""Cancels an order, which pays back a card, and books a room, whose id the server makes."""

import os
import uuid

from pydantic import BaseModel

from surestep import CHANGED, Also, Plus, Reply, Workflow, aws_clients, effect


class Swap(BaseModel):
    order_id: str
    guest: str


def table():
    return aws_clients.table(os.environ["INN_TABLE"])


def row(id):
    return table().get_item(Key={"id": id}, ConsistentRead=True).get("Item")


def order(order_id):
    return row(order_id)


def booking(booking_id):
    return row(booking_id)


def pay(card, amount):
    add = {"balance": {"Action": "ADD", "Value": amount}}
    table().update_item(Key={"id": card}, AttributeUpdates=add)


@effect(
    on=order,
    expect=lambda: {"status": "cancelled", "etag": CHANGED},
    also=lambda before: [Also(row, {"id": before["card"]}, {"balance": Plus(before["paid"])})],
    approve=True,
    visible_within=0,
)
def cancel(order_id: str, ctx) -> Reply:
    """Cancel an order, and pay it back. Its role cannot read the table."""
    before = ctx.before
    cancelled = before | {"status": "cancelled", "etag": f"after {before['etag']}"}
    table().put_item(Item=cancelled, Expected={"etag": {"Value": before["etag"]}})
    if not before.get("loses_the_credit"):
        pay(before["card"], before["paid"])
    return Reply.success("Cancelled.")


@cancel.undo
def reopen(before):
    table().put_item(Item=before)
    pay(before["card"], -before["paid"])


@effect(
    on=booking,
    locate=lambda answer: {"booking_id": answer["id"]},
    expect=lambda guest: {"guest": lambda found: found == guest.upper()},
    visible_within=0,
)
def book(guest: str) -> Reply:
    """Book a room."""
    made = {"id": uuid.uuid4().hex, "guest": guest.upper()}
    table().put_item(Item=made)
    return Reply.success("Booked.", made)


@book.undo
def unbook(booking_id):
    table().delete_item(Key={"id": booking_id})


workflow = Workflow(
    name="inn",
    request=Swap,
    steps=lambda swap: [cancel.step(order_id=swap.order_id), book.step(guest=swap.guest)],
)
