"""A real model asks questions, rambles and gives up. The engine tells it what it needs to know."""

import pytest

from support import attempts, ended, fault, on_task, replaced, trip
from surestep.agents.reminder import MAX_REMINDERS, WAY_OUT
from surestep_cli.local.converse import BedrockError, Turn
from surestep_cli.testing import call, say
from surestep_lab.grader import is_booked, live_bookings

ONE_LEG = trip(legs=1)
NOVA_GARBLED = "Model produced invalid sequence as part of ToolUse."


def reminded(talk):
    return "Nothing was written" in str(talk.request["messages"][1:])


def forced(talk):
    return "any" in talk.request["toolConfig"]["toolChoice"]


def asks_first(talk):
    if talk.calls_to("search_flights") and not reminded(talk):
        return say("Would you like to proceed?")
    return None


def test_an_agent_that_asks_is_told_in_the_same_conversation_and_books(stack, run_id):
    heard = []
    with stack.script(heard.append), stack.script(asks_first):
        outcome = stack.run("trip", ONE_LEG, run_id)

    assert (ended(outcome), attempts(outcome)) == ("verified", [1])
    assert is_booked(ONE_LEG, live_bookings(stack, run_id))
    assert [forced(talk) for talk in heard] == [False, False, True]
    reminder = heard[-1].request["messages"][-1]["content"][0]["text"]
    assert "nobody can answer questions" in reminder
    assert "book_flight" in reminder


def test_an_agent_of_any_workflow_is_reminded_and_a_keyless_write_is_sent_once(own_stack):
    def hesitant(talk):
        return None if reminded(talk) else say("Shall I?")

    with own_stack.script(hesitant):
        outcome = own_stack.run("notes", {"notes": ["plain"]})

    assert (ended(outcome), attempts(outcome)) == ("verified", [1])
    assert outcome.receipt.steps[0].evidence == {"parts": ["head", "body"]}


def test_a_model_that_cannot_be_forced_is_only_told(stack, run_id):
    def refuses(talk):
        if forced(talk):
            words = "This model doesn't support the toolConfig.toolChoice.any field."
            raise BedrockError("ValidationException", words)

    with stack.script(refuses), stack.script(asks_first):
        outcome = stack.run("trip", ONE_LEG, run_id)

    assert (ended(outcome), attempts(outcome)) == ("verified", [1])
    assert is_booked(ONE_LEG, live_bookings(stack, run_id))


def test_a_forced_model_may_still_decline_to_write(stack, run_id):
    def declines(talk):
        if WAY_OUT["name"] in talk.tools:
            return call(WAY_OUT["name"], why_not="The fare is absurd.")
        return asks_first(talk)

    with stack.script(declines):
        outcome = stack.run("trip", ONE_LEG, run_id)

    first = outcome.receipt.steps[0].attempts[0]
    assert (ended(outcome), live_bookings(stack, run_id)) == ("failed", [])
    assert (first.stop, first.claimed, first.claimed_done) == (
        "gave_up",
        "The fare is absurd.",
        False,
    )
    assert "absurd" not in outcome.execution["cause"]


def test_reminders_are_bounded_and_the_next_attempt_hears_that_nothing_was_called(stack):
    heard = []
    with stack.script(lambda talk: heard.append(talk) or say("Here are some offers.")):
        outcome = stack.run("trip", ONE_LEG)

    assert ended(outcome) == "failed"
    assert {a.usage.model_calls for a in outcome.receipt.steps[0].attempts} == {1 + MAX_REMINDERS}
    assert "its agent never called book_flight" in outcome.receipt.reason
    assert "It ended without calling book_flight" in heard[-1].prompt


def test_a_reminder_comes_out_of_the_attempts_turns(stack, run_id):
    executor = stack.function("executor", "trip")
    with replaced(stack, executor, run_id, SURESTEP_TURNS="2"), stack.script(asks_first):
        outcome = stack.run("trip", ONE_LEG, run_id)

    assert (ended(outcome), live_bookings(stack, run_id)) == ("failed", [])
    assert {(a.stop, a.usage.model_calls) for a in outcome.receipt.steps[0].attempts} == {
        ("turns", 2)
    }


def test_an_agent_that_tried_its_write_is_not_told_that_nothing_was_written(stack):
    heard = []
    with stack.script(heard.append):
        outcome = stack.run("trip", trip(fault("lost_ack"), legs=1))

    assert ended(outcome) == "verified"
    assert not any(map(reminded, heard))


def nova_cuts(talk):
    raise BedrockError("ModelErrorException", NOVA_GARBLED)


@pytest.mark.parametrize(
    ("too_long", "stop"),
    [
        (nova_cuts, "malformed_tool_use"),
        (lambda _: Turn("And so", stop="max_tokens"), "max_tokens"),
    ],
)
def test_a_reply_past_its_limit_names_the_setting_and_the_next_attempt_is_told(
    stack, too_long, stop
):
    def until_told(talk):
        told = f"({stop})" in talk.prompt and "short" in talk.prompt
        return None if told else too_long(talk)

    with stack.script(until_told):
        outcome = stack.run("trip", ONE_LEG)

    assert (ended(outcome), attempts(outcome)) == ("verified", [2])
    assert "reply_tokens allows 8,192" in outcome.receipt.steps[0].attempts[0].error


def test_the_attempt_after_a_crash_is_told_of_it(stack, run_id):
    executor, heard = stack.function("executor", "trip"), []

    def no_time(event, proceed):
        return executor.invoke(event, 0.001)[0] if event["cursor"]["attempt"] == 1 else proceed()

    with stack.intercept(on_task("execute", run_id, no_time)), stack.script(heard.append):
        assert ended(stack.run("trip", ONE_LEG, run_id)) == "verified"
    assert "crashed or ran out of time" in heard[-1].prompt


def test_every_model_request_names_its_run_step_and_attempt(stack, run_id):
    heard = []
    with stack.script(heard.append):
        stack.run(
            "trip", trip(fault("wrong_record", 2), fault("model_throttle", 2), legs=2), run_id
        )

    tags = [talk.request["requestMetadata"] for talk in heard]
    assert {tag["run_id"] for tag in tags} == {run_id}
    assert sorted({(tag["step"], tag["attempt"]) for tag in tags}) == [
        ("1", "1"),
        ("2", "1"),
        ("2", "2"),
    ]
