"""Calls that Strands would run, answer or call a success without any hook knowing better."""

import itertools
import threading

import pytest
from strands import tool
from strands.hooks import BeforeToolCallEvent

from guards.scripted_agents import BUCKET, Turn, agent_of, batch, call, guarded, replies, results
from surestep.guards import (
    Budget,
    BudgetExceeded,
    Guards,
    LoopDetected,
    LoopGuard,
    MemoryPointers,
    TerminalStates,
    terminal_state,
)

ALONE = {
    "TerminalStates": lambda: {"hooks": [TerminalStates()]},
    "LoopGuard": lambda: {"hooks": [LoopGuard()]},
    "MemoryPointers": lambda: {"hooks": [MemoryPointers(BUCKET, client=object())]},
    "Budget": lambda: {"hooks": [Budget()]},
    "the plugin": lambda: {"plugins": [Guards(BUCKET)]},
}


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    @tool
    def refund(cents: int = 9999) -> str:
        """Refund."""
        paid.append(cents)
        return "refunded"

    return refund


@pytest.mark.parametrize("guard", ALONE)
@pytest.mark.parametrize("arguments", ['{"cents": 5', "cents=5", "null"])
def test_garbled_arguments_do_not_run_a_tool_on_its_defaults(refund, paid, guard, arguments):
    turns = [batch(("refund", arguments), ("refund", {"cents": 1})), call("refund", cents=5)]
    agent = agent_of(turns, [refund], **ALONE[guard]())
    agent("go")
    assert paid == [1, 5]
    assert "not a JSON object" in str(results(agent.messages)[0])


def test_a_call_that_gives_no_arguments_runs_even_with_a_garbled_calls_id(
    refund, paid, monkeypatch
):
    monkeypatch.setattr("guards.scripted_agents._ids", itertools.repeat(0))
    turns = [batch(("refund", "{")), batch(("refund", "")), call("refund")]
    agent_of(turns, [refund], [TerminalStates()])("go")
    assert paid == [9999, 9999]


def test_a_garbled_call_does_not_run_after_an_approval_in_another_process(refund, paid):
    def approve(event: BeforeToolCallEvent):
        event.interrupt("approve")

    first = agent_of([batch(("refund", "{"))], [refund], [approve, Budget()])
    asked = first("go").interrupts[0]
    second = agent_of([], [refund], [approve, Budget()])
    second.load_snapshot(first.take_snapshot(preset="session"))
    second([{"interruptResponse": {"interruptId": asked.id, "response": "yes"}}])
    assert (paid, results(second.messages)[0]["status"]) == ([], "error")


@pytest.mark.parametrize("turn", [call("functions.refund"), batch(("refund", "{"))])
def test_a_model_that_keeps_making_a_call_that_cannot_run_is_stopped(refund, paid, turn):
    with pytest.raises(LoopDetected):
        agent_of([turn] * 20, [refund], [LoopGuard()])("go")
    assert paid == []


@pytest.mark.parametrize("name", ["functions.refund", "refund<|end|>", "r" * 65])
def test_a_misshapen_tool_name_is_counted_and_the_model_is_given_the_right_ones(refund, paid, name):
    agent = agent_of([call(name)], [refund])
    ending = guarded(agent)
    assert (ending.usage["tool_calls"], ending.last_tool_failed, paid) == (1, True, [])
    assert "The tools are: refund." in replies(agent.messages)[0]["message"]


def test_misshapen_tool_names_use_up_the_budget(refund):
    turns = (call("functions.refund", cents=n) for n in itertools.count())
    with pytest.raises(BudgetExceeded, match="3 of its tool calls"):
        agent_of(turns, [refund], [Budget(tool_calls=3)])("go")


def test_a_write_that_was_only_started_in_the_background_has_not_succeeded():
    asked_again = threading.Event()

    @tool
    def book() -> str:
        """Book."""
        asked_again.wait(120)
        raise ConnectionError

    turns = [call("book"), lambda _: asked_again.set() or Turn("Booked.")]
    agent = agent_of(turns, [book], background_tasks={"always": ["book"]})
    ending = guarded(agent, stop_after=["book"])
    assert terminal_state(results(agent.messages)[0]) == "PENDING"
    assert ending.stop != "stopped_after_write"


@pytest.mark.parametrize("outcome", [ConnectionError("hunter2"), {"error": "sold out"}])
def test_a_background_write_that_fails_later_reaches_the_model_as_a_failure(outcome):
    @tool
    def book():
        """Book."""
        return outcome

    agent = agent_of([call("book")], [book], background_tasks={"always": ["book"]})
    guarded(agent, writes=["book"])
    delivered = results(agent.messages)[-1]
    assert terminal_state(delivered) == "FAILED"
    assert "FAILED" in str(delivered)
    assert "hunter2" not in str(agent.messages)
