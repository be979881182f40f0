"""Every way to ask a person, over a table of accounts that counts its writes."""

import os
from dataclasses import dataclass

from pydantic import BaseModel
from strands import Agent, tool
from strands.vended_interventions.hitl import HumanInTheLoop

from surestep import AgentWorkflow, Reply, Step, Verdict, Workflow, aws_clients, effect


def account(account_id):
    table = aws_clients.table(os.environ["ACCOUNTS_TABLE"])
    return table.get_item(Key={"account_id": account_id}, ConsistentRead=True).get("Item")


def store(account_id, field, value):
    changes = {field: {"Value": value}, "writes": {"Action": "ADD", "Value": 1}}
    table = aws_clients.table(os.environ["ACCOUNTS_TABLE"])
    table.update_item(Key={"account_id": account_id}, AttributeUpdates=changes)
    return Reply.success("Stored.")


@effect(on=account, expect=lambda tier: {"tier": tier}, visible_within=0, approve=True)
def set_tier(account_id: str, tier: str) -> Reply:
    """Move an account to another tier."""
    return store(account_id, "tier", tier)


@effect(on=account, expect=lambda holder: {"holder": holder}, visible_within=0)
def rename(account_id: str, holder: str) -> Reply:
    """Change the holder's name. It has no undo."""
    return store(account_id, "holder", holder)


@dataclass
class Upgrade(Step):
    account_id: str
    its_agent_asks: bool
    writes = ("upgrade",)
    irreversible = True
    visible_within = 0

    def needs_approval(self, ctx):
        return not self.its_agent_asks

    def agent(self, model, ctx):
        @tool
        def upgrade() -> Reply:
            """Move the account to gold."""
            return store(self.account_id, "tier", "gold")

        gates = [HumanInTheLoop()] if self.its_agent_asks else []
        return Agent(model, tools=[upgrade], interventions=gates)

    def read_back(self, ctx):
        found = account(self.account_id)
        return Verdict.matches(found) if found["tier"] == "gold" else Verdict.absent()


class Plan(BaseModel):
    account_id: str
    steps: list[str]
    tier: str = "gold"


def steps(plan):
    known = {
        "set_tier": set_tier.step(account_id=plan.account_id, tier=plan.tier),
        "rename": rename.step(account_id=plan.account_id, holder="Bo"),
        "step": Upgrade(plan.account_id, its_agent_asks=False),
        "asking_step": Upgrade(plan.account_id, its_agent_asks=True),
    }
    return [known[name] for name in plan.steps]


def teller_agent(model):
    gate = HumanInTheLoop(allowed_tools=["set_tier"])
    return Agent(model, tools=[set_tier, rename], interventions=[gate])


planned = Workflow(name="planned", request=Plan, steps=steps)
teller = AgentWorkflow(name="teller", agent=teller_agent)
