"""Refund every order in a request, or none."""

import os
from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, Field

from surestep import Context, FencedTable, Reply, Step, Verdict, Workflow

if TYPE_CHECKING:
    from strands import Agent
    from strands.models import Model

refunds = FencedTable(os.environ["REFUNDS_TABLE"])


class Order(BaseModel):
    order_id: str = Field(min_length=1, max_length=100)
    amount: Decimal = Field(gt=0, max_digits=12, decimal_places=2)


class RefundRequest(BaseModel):
    orders: list[Order] = Field(min_length=1)


@dataclass
class Refund(Step):
    order: Order

    writes = ("issue_refund",)
    fenced = True  # FencedTable honours ctx.key and ctx.attempt.

    @property
    def label(self) -> str:
        return f"refund {self.order.order_id}"

    def prompt(self, ctx: Context) -> str:
        return f"Refund this order: {self.order.model_dump_json()}"

    def agent(self, model: "Model", ctx: Context) -> "Agent":
        # Imported here, so that the verifier never loads Strands.
        from strands import Agent, ToolContext, tool

        @tool(context=True)
        def issue_refund(order_id: str, amount: str, tool_context: ToolContext) -> Reply:
            """Refund an amount, such as "19.99", on an order."""
            record = {"order_id": order_id, "amount": Decimal(amount)}
            if refunds.write(Context.of(tool_context), record):
                return Reply.success("Refunded.")
            return Reply.failed("This order already has a refund.")

        return Agent(model, tools=[issue_refund])

    def read_back(self, ctx: Context) -> Verdict:
        def problems(record: dict[str, Any]) -> list[str]:
            return [f"its {name} is wrong" for name, want in self.order if record.get(name) != want]

        return refunds.verdict(ctx, problems)

    def undo(self, ctx: Context) -> None:
        refunds.undo(ctx)


workflow = Workflow(
    name="refund",
    request=RefundRequest,
    steps=lambda request: [Refund(order) for order in request.orders],
)
