"""An agent whose intervention, hook and effect each count in a place of their own."""

import itertools
import os

from strands import Agent
from strands.hooks import BeforeToolCallEvent
from strands.interventions import Deny, InterventionHandler, Proceed

from surestep import AgentWorkflow, Reply, aws, effect


def pins():
    return aws.table(os.environ["PINS_TABLE"])


def find(name):
    return pins().get_item(Key={"name": name}, ConsistentRead=True).get("Item")


class AllowsThree(InterventionHandler):
    name = "allows-three"

    def __init__(self):
        self.calls = 0

    def before_tool_call(self, event, **_):
        self.calls += 1
        return Proceed() if self.calls <= 3 else Deny(reason="Three is the limit.")


def agent(model):
    pinned, tickets = [], itertools.count()

    @effect(on=find, expect=lambda name: {"name": name}, visible_within=0)
    def pin(name: str) -> Reply:
        """Pin a note to the board."""
        pinned.append(name)
        pins().put_item(Item={"name": name, "place": len(pinned)})
        return Reply.success("Pinned.")

    @pin.undo
    def _(name):
        pins().delete_item(Key={"name": name})

    def count(event: BeforeToolCallEvent):
        event.agent.state.set("seen", (event.agent.state.get("seen") or 0) + 1)
        if event.tool_use["input"]["name"].startswith("ticket"):
            next(tickets)
        event.cancel_tool = event.agent.state.get("seen") > 4

    return Agent(model, tools=[pin], hooks=[count], interventions=[AllowsThree()])


board = AgentWorkflow(name="board", agent=agent, may_answer=True)
