"""The support agent: a customer's message in, and changes that code has read back out."""

from pydantic import BaseModel, Field
from strands import Agent
from strands.models import Model

from surestep import AgentWorkflow
from surestep_reference.support import tools

SYSTEM = """You are a shop's support agent. Do what the customer asks by calling your tools, \
one call for each thing that they ask, and change nothing else. If they only ask a question, or \
you need an item's price, call get_order. If they give no order id, ask for it. When a tool \
answers FAILED, tell the customer why. End with one or two sentences on what was done."""
EFFECTS = [tools.change_address, tools.cancel_order, tools.remove_item, tools.refund]


class SupportRequest(BaseModel):
    customer_id: str = Field(min_length=1, max_length=100, repr=False)
    """From the caller's own sign-in. `repr=False` keeps it out of the model's prompt."""

    message: str = Field(pattern=r"\S", max_length=4_000)


def agent(model: Model) -> Agent:
    return Agent(model, system_prompt=SYSTEM, tools=[tools.get_order, *EFFECTS])


workflow = AgentWorkflow(
    name="support",
    request=SupportRequest,
    agent=agent,
    effects=EFFECTS,
    reads=["get_order"],
    # A question changes nothing, and a refusal is a proper reply: such a run ends `answered`.
    may_answer=True,
)
