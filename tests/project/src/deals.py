"""A chat over a table of deals. A deal's `quirk` says what its next write really does."""

import asyncio
import json
import os

from pydantic import BaseModel
from strands import Agent
from strands.interventions import Deny, InterventionHandler, Proceed

from surestep import AgentWorkflow, Refused, Reply, aws_clients, effect

loops = set()


class Chat(BaseModel):
    tenant: str
    message: str = "Help."


def table():
    return aws_clients.table(os.environ["DEALS_TABLE"])


def stored(deal_id):
    return json.loads(table().get_item(Key={"deal_id": deal_id}, ConsistentRead=True)["Item"]["it"])


def store(deal_id, deal):
    table().put_item(Item={"deal_id": deal_id, "it": json.dumps(deal)})


async def deal(ctx):
    loops.add(asyncio.get_running_loop())
    if len(loops) > 1:
        raise RuntimeError("Event loop is closed")  # As a client that is kept would say.
    found = stored(ctx.request.tenant)
    return found.get("outage") or found["fields"]


def is_unlocked(ctx) -> None:
    if stored(ctx.request.tenant).get("locked"):
        raise Refused("The deal is locked.")


def write(ctx, **fields):
    found = stored(ctx.request.tenant)
    quirk = found.pop("quirk", {})
    found["fields"] |= ({} if quirk.pop("lost", False) else fields) | quirk.pop("fields", {})
    times_out = quirk.pop("times_out", False)
    store(ctx.request.tenant, found | quirk | {"sends": found["sends"] + 1})
    if times_out:
        raise TimeoutError
    return Reply.success("Saved.")


@effect(on=deal, expect=lambda owner: {"owner": owner}, check=is_unlocked, visible_within=0)
def set_owner(owner: str | None, ctx) -> Reply:
    """Give the deal to somebody, or to nobody."""
    return write(ctx, owner=owner)


@effect(
    on=deal,
    expect=lambda before, dollars: {"paid": before["paid"] + dollars},
    approve=lambda dollars: dollars > 100,
)
def refund(dollars: int, ctx) -> Reply:
    """Refund the customer."""
    return write(ctx, paid=stored(ctx.request.tenant)["fields"]["paid"] + dollars)


class AllowsThree(InterventionHandler):
    name = "allows-three"

    def __init__(self):
        self.calls = 0

    def before_tool_call(self, event, **_):
        self.calls += 1
        return Proceed() if self.calls <= 3 else Deny(reason="Three is the limit.")


chat = AgentWorkflow(
    name="deals",
    request=Chat,
    agent=lambda model: Agent(model, tools=[set_owner, refund], interventions=[AllowsThree()]),
    may_answer=True,
)
