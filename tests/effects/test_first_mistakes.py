"""The slips that a first effect usually has. Each is told in words that name the remedy."""

import pytest
from strands import Agent, tool

from effects.store import Store
from guards.scripted_agents import ScriptedModel, call
from surestep import AgentWorkflow, Reply, effect, resolve_here, run_here
from surestep_cli.progress import show_outcome

MOVE = call("change_address", order_id="A1", address="2 New Street")


@pytest.fixture(autouse=True)
def records_are_freed():
    yield
    resolve_here()


def run_of_a_tool_that_saves_nothing(answer, **declared):
    def order(order_id):
        return {"address": "1 Old Road"}

    @effect(on=order, expect=lambda address: {"address": address}, **declared)
    def change_address(order_id: str, address: str):
        """Change where an order ships."""
        return answer

    workflow = AgentWorkflow(name="moves", agent=lambda m: Agent(m, tools=[change_address]))
    return run_here(workflow, {"message": "Go."}, model=ScriptedModel([MOVE]), settle_seconds=0)


@pytest.mark.parametrize(
    ("answer", "declared", "remedy"),
    [
        ("Changed.", {"visible_within": 0}, "Reply.success"),
        (Reply.failed("No such order."), {"visible_within": 0}, "Refused"),
        (Reply.success("Changed."), {}, "visible_within"),
    ],
)
def test_a_write_that_is_not_sent_again_says_what_it_lacked(answer, declared, remedy):
    receipt = run_of_a_tool_that_saves_nothing(answer, **declared)

    assert (receipt.status, len(receipt.steps[0].attempts)) == ("needs_attention", 1)
    assert remedy in receipt.reason


def test_the_terminal_shows_the_words_of_an_effect_that_reported_a_failure(capsys):
    receipt = run_of_a_tool_that_saves_nothing(Reply.failed("No such order."))

    show_outcome(receipt)

    assert "No such order." not in receipt.reason
    assert "No such order." in capsys.readouterr().out


def test_a_tool_decorator_left_on_top_takes_an_undo_and_a_workflow_says_to_remove_it():
    store = Store()
    stacked = tool(store.set_status)
    stacked.undo(lambda order_id, before: None)

    receipt = store.run(
        MOVE, workflow=AgentWorkflow(name="a", agent=lambda m: Agent(m, tools=[stacked]))
    )

    assert (receipt.status, store.sent) == ("failed", [])
    assert "take the @tool off" in receipt.reason
