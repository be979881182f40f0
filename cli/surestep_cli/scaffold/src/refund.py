"""Refund every order in a request, or none. No order is refunded twice."""

import os
from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING

from pydantic import BaseModel, Field

from surestep import Context, FencedItems, Insert, Refused, Reply, Step, Verdict, Workflow

if TYPE_CHECKING:
    from strands import Agent
    from strands.models import Model

REFUNDS = os.environ["REFUNDS_TABLE"]  # One row for each order, so no two runs can both refund it.
db = FencedItems(os.environ["FENCES_TABLE"])  # It refuses a repeated or late write.


class Order(BaseModel):
    order_id: str = Field(min_length=1, max_length=100)
    amount: Decimal = Field(gt=0, max_digits=12, decimal_places=2)


class RefundRequest(BaseModel):
    orders: list[Order] = Field(min_length=1)


def refund(order_id: str, amount: Decimal) -> Insert:
    """An Insert is refused if the order has a row, even one that another run has just made."""
    return Insert(REFUNDS, {"order_id": order_id}, {"amount": amount})


@dataclass
class Refund(Step):
    order: Order

    writes = ("issue_refund",)
    fenced = True  # `db` makes the write land once or never, so Surestep may send it again.

    @property
    def label(self) -> str:
        return f"refund {self.order.order_id}"

    def prompt(self, ctx: Context) -> str:
        return f"Refund this order: {self.order.model_dump_json()}"

    def agent(self, model: "Model", ctx: Context) -> "Agent":
        # Imported here, so that the verifier never loads Strands.
        from strands import Agent, tool

        @tool
        def issue_refund(order_id: str, amount: str) -> Reply:
            """Refund an amount, such as "19.99", on an order."""
            if order_id != self.order.order_id:
                raise Refused(f"The order to refund is {self.order.order_id}.")
            if db.get(REFUNDS, {"order_id": order_id}):
                raise Refused("This order already has a refund.", final=True)
            return db.write(ctx, refund(order_id, Decimal(amount)))

        return Agent(model, tools=[issue_refund])

    def read_back(self, ctx: Context) -> Verdict:
        return db.verdict(ctx, refund(self.order.order_id, self.order.amount))

    def undo(self, ctx: Context) -> None:
        db.undo(ctx)


workflow = Workflow(
    name="refund",
    request=RefundRequest,
    steps=lambda request: [Refund(order) for order in request.orders],
)
