"""An agent's memory on the real state machine, where each function is a process with a role."""

import pytest

from support import ROOT, ended
from surestep_cli.local.stack import LocalStack
from surestep_cli.local.synth import Project
from surestep_cli.testing import call, turns

pytestmark = pytest.mark.ci


@pytest.fixture(scope="module")
def board():
    with LocalStack(Project(ROOT / "tests/rebuilt/project"), waits={"settle_seconds": 0}) as stack:
        yield stack


def pin_all(board, names):
    """The outcome, and the place of each of these that is on the board."""
    with board.script(turns(*(call("pin", name=name) for name in names))):
        outcome = board.run("board", {"message": "Pin them."})
    table = board.session.resource("dynamodb").Table(board.outputs["PinsTableName"])
    found = {item["name"]: item["place"] for item in table.scan()["Items"]}
    return outcome, [found[name] for name in names if name in found]


def test_each_count_goes_on_from_one_function_to_the_next_and_no_call_counts_twice(board):
    outcome, places = pin_all(board, ["a", "b", "c", "d"])

    assert (ended(outcome), places) == ("answered", [1, 2, 3])
    assert [one.why for one in outcome.receipt.refusals] == ["DENIED: Three is the limit."]


def test_a_value_that_was_lost_rolls_the_run_back_and_is_named(board):
    outcome, places = pin_all(board, ["ticket 1", "ticket 2"])

    assert (ended(outcome), places) == ("failed", [])
    assert "count.tickets" in outcome.receipt.reason
