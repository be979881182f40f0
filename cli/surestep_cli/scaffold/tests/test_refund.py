import json
from pathlib import Path

import pytest

from surestep import FencedTable, run_here
from surestep_cli.testing import call, scripted_model, turns

REQUEST = json.loads((Path(__file__).parent.parent / "examples/refund.json").read_bytes())


@pytest.fixture
def refund(monkeypatch):
    """Runs the workflow in this process, and returns its receipt and the live refunds."""
    monkeypatch.setenv("REFUNDS_TABLE", "refunds")
    from refund import workflow

    def run(request, *scripts):
        with FencedTable.in_memory() as tables:
            receipt = run_here(workflow, request, model=scripted_model(*scripts), settle_seconds=0)
        return receipt, [row for row in tables["refunds"] if row["status"] == "confirmed"]

    return run


def test_a_dropped_write_is_noticed_and_made_again(refund):
    receipt, refunds = refund(REQUEST | {"faults": [{"kind": "silent_drop", "step": 2}]})

    assert receipt.status == "verified"
    assert [attempt.verdict for attempt in receipt.steps[1].attempts] == ["absent", "matches"]
    assert [row["order_id"] for row in refunds] == ["A-1001", "A-1002"]


def test_a_model_that_keeps_refunding_too_much_leaves_nothing(refund):
    too_much = call("issue_refund", order_id="A-1002", amount="2500.00")

    receipt, refunds = refund(REQUEST, turns(too_much, when="A-1002"))

    assert (receipt.status, refunds) == ("failed", [])


def test_the_deployed_roles_allow_a_whole_run(stack):
    """On the offline stack, which first synthesizes app.py."""
    receipt = stack.run("refund", REQUEST).receipt

    assert receipt.status == "verified"
    assert [step.evidence["order_id"] for step in receipt.steps] == ["A-1001", "A-1002"]
