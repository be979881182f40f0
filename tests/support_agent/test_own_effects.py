"""What the support agent has no use for, on the state machine: plans, goals, jobs and bad tools."""

from threading import Event

import pytest

from support import SECONDS, attempts, ended, fault
from surestep_cli.testing import call, say, turns


@pytest.fixture
def parcel(own_stack, run_id):
    """Stores a parcel that has the run's id, and gives a way to read its stage."""
    table = own_stack.session.resource("dynamodb").Table(own_stack.outputs["ParcelsTableName"])

    def store(gift=False):
        table.put_item(Item={"parcel_id": run_id, "stage": "new", "gift": gift})
        return lambda: table.get_item(Key={"parcel_id": run_id})["Item"]["stage"]

    return store


def clerk(stack, run_id, *said):
    """The outcome, and what the model's tools told it."""
    talks, script = [], turns(*said)
    with stack.script(lambda talk: talks.append(talk) or script(talk)):
        outcome = stack.run("clerk", {"parcel_id": run_id}, run_id)
    return outcome, [made.text for made in talks[-1].calls]


def test_the_agents_role_is_refused_a_write(own_stack, parcel, run_id):
    stage = parcel()

    outcome, (told,) = clerk(own_stack, run_id, call("peek", parcel_id=run_id), say("Sent."))

    assert "AccessDenied" in told
    assert (ended(outcome), stage()) == ("failed", "new")


def test_a_goal_that_is_not_met_rolls_back_a_change_that_matched(own_stack, parcel, run_id):
    stage = parcel()

    outcome, _ = clerk(own_stack, run_id, call("move", parcel_id=run_id, stage="lost"))

    assert (ended(outcome), outcome.receipt.steps[0].status, stage()) == ("failed", "undone", "new")


def test_an_agent_waits_for_a_job_between_two_changes(own_stack, parcel, run_id):
    stage = parcel()
    pick, send = (call("move", parcel_id=run_id, stage=to) for to in ("picked", "sent"))

    suspended = Event()

    def weigh_once_the_agent_waits(function, event, proceed):
        if function.kind == "job_worker":
            suspended.wait(SECONDS)
        answer = proceed()
        if function.kind == "agent" and answer["next"] == "agent_again":
            suspended.set()
        return answer

    with own_stack.intercept(weigh_once_the_agent_waits):
        outcome, told = clerk(own_stack, run_id, pick, call("weigh", parcel_id=run_id), send)

    assert (ended(outcome), attempts(outcome), stage()) == ("verified", [1, 1], "sent")
    assert "750" in told[1]
    assert "Wait for agent" in str(own_stack.history("clerk", run_id))


@pytest.mark.parametrize(
    ("gift", "faults", "status", "steps", "left"),
    [
        (True, [fault("silent_drop", 2)], "verified", "verified verified verified", "sent"),
        (False, [], "verified", "verified skipped verified", "sent"),
        (
            False,
            [fault("silent_drop", 3, "always")],
            "needs_attention",
            "undone skipped needs_attention",
            "new",
        ),
    ],
)
def test_a_plan_moves_one_record_on_and_never_undoes_or_names_a_step_that_it_skipped(
    own_stack, parcel, run_id, gift, faults, status, steps, left
):
    stage = parcel(gift)

    outcome = own_stack.run("dispatch", {"parcel_id": run_id, "faults": faults}, run_id)

    assert (ended(outcome), stage()) == (status, left)
    assert [step.status for step in outcome.receipt.steps] == steps.split()
    assert 2 not in [named.step for named in outcome.receipt.left_behind]
