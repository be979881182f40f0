"""The cheapest real workflow: code writes a row for each amount, with no model."""

import os
from dataclasses import dataclass

from pydantic import BaseModel, PositiveInt

from surestep import CodeStep, FencedTable, Workflow

table = FencedTable(os.environ["CREDITS_TABLE"])


class Request(BaseModel):
    cents: list[PositiveInt]


@dataclass
class Credit(CodeStep):
    cents: int

    label = "credit"
    fenced = True

    def write(self, ctx):
        table.write(ctx, {"cents": self.cents})

    def read_back(self, ctx):
        return table.verdict(ctx, lambda row: [] if row["cents"] == self.cents else ["the amount"])

    def undo(self, ctx):
        table.undo(ctx)


workflow = Workflow(
    name="credit", request=Request, steps=lambda request: [Credit(n) for n in request.cents]
)
