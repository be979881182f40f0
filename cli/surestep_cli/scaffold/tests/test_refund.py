"""On the offline stack, which first synthesizes app.py: the real state machine and roles."""

import json
from decimal import Decimal
from pathlib import Path

from surestep_cli.testing import call, turns

REQUEST = json.loads((Path(__file__).parent.parent / "examples/refund.json").read_bytes())
BOTH = {"A-1001": Decimal("19.99"), "A-1002": Decimal("250.00")}


def refunded(table):
    rows = table("Refunds").scan()["Items"]
    return {row["order_id"]: row["amount"] for row in rows}


def test_a_write_that_fails_or_is_dropped_is_made_again(stack, table):
    faults = {"faults": [{"kind": "write_error", "step": 1}, {"kind": "silent_drop", "step": 2}]}

    receipt = stack.run("refund", REQUEST | faults).receipt

    assert (receipt.status, refunded(table)) == ("verified", BOTH)
    assert [attempt.verdict for attempt in receipt.steps[1].attempts] == ["absent", "matches"]


def test_refunding_too_much_leaves_nothing_and_the_orders_can_be_refunded_later(stack, table):
    with stack.script(turns(call("issue_refund", order_id="A-1002", amount="2500"), when="A-1002")):
        receipt = stack.run("refund", REQUEST).receipt
    assert (receipt.status, refunded(table)) == ("failed", {})

    assert (stack.run("refund", REQUEST).receipt.status, refunded(table)) == ("verified", BOTH)


def test_an_order_is_refunded_once_by_runs_at_the_same_time_and_by_a_later_one(stack, table):
    at_once = [stack.start("refund", REQUEST) for _ in range(2)]
    receipts = [stack.follow("refund", run_id).receipt for run_id in at_once]
    later = stack.run("refund", REQUEST).receipt

    assert sorted(receipt.status for receipt in receipts) == ["failed", "verified"]
    assert (later.status, refunded(table)) == ("failed", BOTH)
    assert "already has a refund" in later.reason
