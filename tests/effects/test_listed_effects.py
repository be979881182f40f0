"""Effects that a workflow lists are found without making its agent."""

import pytest
from strands import Agent, ToolContext, tool
from strands.tools import PythonAgentTool

from effects.store import Store, statuses
from guards.scripted_agents import Turn, call
from surestep import AgentWorkflow, Reply, effect
from surestep.agents.strands_agents import StrandsAgents
from surestep.engine.contract import ContractError

MOVE = call("change_address", order_id="A1", address="2 New Street")


class Factory:
    """Counts the agents that it makes. A write takes two: one to call it, and one to go on."""

    def __init__(self, *tools, fails_after=None):
        self.tools, self.fails_after, self.made = tools, fails_after, 0

    def __call__(self, model):
        if self.made == self.fails_after:
            raise ConnectionError("The MCP server is down.")
        self.made += 1
        return Agent(model, tools=list(self.tools), state={"made": self.made})


def run(store, factory, effects, *turns):
    return store.run(*turns, workflow=AgentWorkflow(name="desk", agent=factory, effects=effects))


def order_of(store):
    def order(order_id):
        return store.orders[order_id]

    return effect(on=order, expect=lambda address: {"address": address}, visible_within=0)


def taking_its_context(store, seen):
    @order_of(store)
    @tool(context=True)
    def change_address(order_id: str, address: str, tool_context: ToolContext) -> Reply:
        """Change where an order ships."""
        seen.append(tool_context.agent.state.get("made"))
        store.orders[order_id]["address"] = address
        return Reply.success("Changed.")

    return change_address


def test_a_listed_effect_is_sent_again_read_back_and_undone_with_no_agent_of_its_own():
    store = Store("drop")
    factory = Factory(store.change_address)

    receipt = run(store, factory, [store.change_address], MOVE, Turn("No.", stop="refusal"))

    assert (receipt.status, statuses(receipt), store.address) == (
        "failed",
        ["undone"],
        "1 Old Road",
    )
    assert (store.sent, factory.made) == (["address", "address"], 2)


def test_an_effect_that_is_not_listed_is_found_in_the_agent():
    store = Store()
    factory = Factory(store.change_address, store.refund)

    receipt = run(store, factory, [store.refund], MOVE)

    assert (receipt.status, store.address) == ("verified", "2 New Street")
    assert factory.made > 2


def test_finding_a_listed_effect_makes_no_model():
    store = Store()
    workflow = AgentWorkflow(name="desk", agent=Factory(store.refund), effects=[store.refund])
    find = StrandsAgents(lambda: pytest.fail("A model was made.")).effects(workflow)

    assert find("refund", {"cents": "5"}).arguments == {"cents": 5}
    assert find("refund", {"cents": "five"}) is None


def test_a_tool_that_takes_its_context_gets_one_more_agent_as_it_was_at_the_call():
    store, seen = Store(), []
    factory = Factory(moving := taking_its_context(store, seen))

    receipt = run(store, factory, [moving], MOVE)

    assert (receipt.status, seen, factory.made) == ("verified", [1], 3)


def test_so_does_a_tool_that_is_given_the_whole_invocation_state():
    store, seen = Store(), []

    def move(use, agent, **_):
        seen.append(agent.state.get("made"))
        store.orders["A1"]["address"] = use["input"]["address"]
        return {"toolUseId": use["toolUseId"], "status": "success", "content": [{"text": "Done."}]}

    moving = order_of(store)(
        PythonAgentTool("change_address", store.change_address.tool_spec, move)
    )

    assert (run(store, Factory(moving), [moving], MOVE).status, seen) == ("verified", [1])


def test_a_send_whose_agent_cannot_be_made_leaves_nothing_in_doubt():
    store, seen = Store(), []
    moving = taking_its_context(store, seen)

    receipt = run(store, Factory(moving, fails_after=1), [moving], MOVE)

    assert (receipt.status, seen, store.address) == ("failed", [], "1 Old Road")


@pytest.mark.parametrize(
    ("held", "advice"),
    [("refund", "add it to the agent's tools"), ("change_address", "use that object in both")],
)
def test_a_listed_effect_that_the_agent_does_not_hold_fails_the_run(held, advice):
    store, other = Store(), Store()

    receipt = run(store, Factory(getattr(other, held)), [store.change_address], MOVE)

    assert (receipt.status, store.sent, other.sent) == ("failed", [], [])
    assert advice in receipt.reason


@pytest.mark.parametrize(
    "listed",
    [
        lambda store: [store.get_order],
        lambda store: ["refund"],
        lambda store: "refund",
        lambda store: store.refund,
        lambda store: iter([store.refund]),
        lambda store: None,
    ],
)
def test_only_a_list_of_effects_is_accepted(listed):
    with pytest.raises(ContractError, match="tools that @effect made"):
        AgentWorkflow(name="desk", agent=Factory(), effects=listed(Store()))
