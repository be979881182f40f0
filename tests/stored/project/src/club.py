"""The user's program that stored the samples. Its steps and effects must keep their names."""

import os
from dataclasses import dataclass

from pydantic import BaseModel
from strands import Agent

from surestep import (
    Add,
    AgentWorkflow,
    CodeStep,
    FencedItems,
    FencedTable,
    Refused,
    Reply,
    Workflow,
    aws_clients,
    effect,
)

db = FencedItems(os.environ.get("FENCES", "fences"))
notes = FencedTable(os.environ.get("NOTES", "notes"))


def member(member_id):
    table = aws_clients.table(os.environ["MEMBERS"])
    return table.get_item(Key={"id": member_id}, ConsistentRead=True).get("Item")


def store(member_id, field, value):
    table = aws_clients.table(os.environ["MEMBERS"])
    table.update_item(Key={"id": member_id}, AttributeUpdates={field: {"Value": value}})
    return Reply.success("Stored.")


@effect(on=member, expect=lambda tier: {"tier": tier}, visible_within=0)
def set_tier(member_id: str, tier: str) -> Reply:
    """Move a member to another tier."""
    return store(member_id, "tier", tier)


@set_tier.undo
def restore_tier(member_id, before):
    return store(member_id, "tier", before["tier"])


@effect(on=member, expect=lambda name: {"name": name}, visible_within=0)
def rename(member_id: str, name: str) -> Reply:
    """Change a member's name. It has no undo."""
    return store(member_id, "name", name)


@effect(on=member, expect=lambda locker: {"locker": locker}, visible_within=0, approve=True)
def give_locker(member_id: str, locker: str) -> Reply:
    """Give a member another locker, if a person agrees."""
    return store(member_id, "locker", locker)


@effect(on=member, expect=lambda: {"tier": "banned"}, visible_within=0)
def ban(member_id: str) -> Reply:
    """Ban a member, which the club always refuses."""
    raise Refused("Nobody is ever banned.", final=True)


def spent(member_id, ctx):
    return db.added(ctx, os.environ["MEMBERS"], {"id": member_id})


@effect(on=spent, expect=lambda points: {"points": -points}, fence=db)
def spend(member_id: str, points: int, ctx):
    """Take points from a member."""
    return db.write(ctx, Add(os.environ["MEMBERS"], {"id": member_id}, {"points": -points}))


spend.undo(db.undo)


@dataclass
class Note(CodeStep):
    text: str
    fenced = True

    def write(self, ctx):
        notes.write(ctx, {"text": self.text})

    def read_back(self, ctx):
        return notes.verdict(ctx, lambda note: [] if note["text"] == self.text else ["its text"])

    def undo(self, ctx):
        notes.undo(ctx)


class Plan(BaseModel):
    steps: list[str]
    member_id: str = "al"


def steps(plan):
    known = {
        "note": Note("Welcome, Zoë."),
        "set_tier": set_tier.step(member_id=plan.member_id, tier="gold"),
        "spend": spend.step(member_id=plan.member_id, points=3),
        "rename": rename.step(member_id=plan.member_id, name="Bo"),
        "give_locker": give_locker.step(member_id=plan.member_id, locker="B2"),
        "ban": ban.step(member_id=plan.member_id),
    }
    return [known[name] for name in plan.steps]


def desk_agent(model):
    return Agent(model, tools=[set_tier, spend, rename, give_locker, ban])


planned = Workflow(name="planned", request=Plan, steps=steps)
desk = AgentWorkflow(name="desk", agent=desk_agent)
