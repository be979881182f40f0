import json
from pathlib import Path

from surestep_cli.testing import say, turns

REQUEST = json.loads((Path(__file__).parent.parent / "examples/accounts.json").read_bytes())


def test_a_dropped_change_is_noticed_and_made_again(stack, table):
    receipt = stack.run("accounts", REQUEST | {"faults": [{"kind": "silent_drop"}]}).receipt

    (row,) = table("Customers").scan()["Items"]
    assert (receipt.status, row["address"], row["plan"]) == ("verified", "2 New Street", "pro")


def test_if_the_plan_cannot_be_changed_the_old_address_is_put_back(stack, table):
    old = {"customer_id": "C-8", "address": "1 Old Road", "plan": "free"}
    table("Customers").put_item(Item=old)
    request = {"message": REQUEST["message"].replace("C-7", "C-8")}
    faults = {"faults": [{"kind": "silent_drop", "step": 2, "times": "always"}]}

    receipt = stack.run("accounts", request | faults).receipt

    assert (receipt.steps[0].status, table("Customers").scan()["Items"]) == ("undone", [old])
    # Each write was acknowledged and none was seen, so a person has to find out where they went.
    assert receipt.status == "needs_attention"


def test_a_model_that_only_says_it_is_done_is_not_verified(stack, table):
    with stack.script(turns(say("I have changed both."))):
        receipt = stack.run("accounts", REQUEST).receipt

    assert (receipt.status, table("Customers").scan()["Items"]) == ("failed", [])
