"""Refund every order in a request, or none. No order is refunded twice."""

from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING

import refund_rows
from pydantic import BaseModel, Field

from surestep import Context, Refused, Reply, Step, Verdict, Workflow

if TYPE_CHECKING:
    from strands import Agent
    from strands.models import Model


class Order(BaseModel):
    order_id: str = Field(min_length=1, max_length=100)
    amount: Decimal = Field(gt=0, max_digits=12, decimal_places=2)


class RefundRequest(BaseModel):
    orders: list[Order] = Field(min_length=1)


@dataclass
class Refund(Step):
    order: Order

    writes = ("issue_refund",)
    fenced = True  # refund_rows honours ctx.key and ctx.attempt.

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
            if order_id != self.order.order_id:  # The read-back would never find that row.
                raise Refused(f"The order to refund is {self.order.order_id}.")
            if not refund_rows.add(ctx, order_id, Decimal(amount)):
                raise Refused("This order already has a refund.", final=True)
            return Reply.success("Refunded.")

        return Agent(model, tools=[issue_refund])

    def read_back(self, ctx: Context) -> Verdict:
        amount, marker = refund_rows.read(ctx, self.order.order_id)
        if amount is None:
            return Verdict.absent("this run has made no refund", tombstone=marker)
        if amount != self.order.amount:
            return Verdict.mismatch("its amount is wrong")
        return Verdict.matches({"order_id": self.order.order_id, "amount": amount})

    def undo(self, ctx: Context) -> None:
        refund_rows.remove(ctx, self.order.order_id)


workflow = Workflow(
    name="refund",
    request=RefundRequest,
    steps=lambda request: [Refund(order) for order in request.orders],
)
