"""The shop's rules, against a model that breaks them. In this process, on the stack's table."""

from decimal import Decimal
from types import SimpleNamespace

import pytest

from support import fault
from support_agent.shop import OLD, breaks_after
from surestep import Refused, run_here
from surestep_cli.testing import call, say, scripted_model, turns
from surestep_reference.support import orders
from surestep_reference.support.workflow import workflow

EVERYTHING = "Send A1 to 2 New Street. Remove the mug. Cancel it. Refund $5 of A2."
WRITES = {
    "change_address": {"address": OLD},
    "cancel_order": {},
    "remove_item": {"item": "rug"},
    "refund": {"dollars": 1},
}


def context(shop, key="k", attempt=1):
    request = SimpleNamespace(customer_id=shop.request()["customer_id"])
    return SimpleNamespace(key=key, idempotency_key=f"{key}.{attempt}", request=request)


def test_the_model_is_never_told_the_customer_nor_anything_of_another_customers_order(shop):
    def heard_about(order_id):
        calls = {"get_order": {}, **WRITES}
        said = turns(*(call(tool, order_id=order_id, **more) for tool, more in calls.items()))
        talks = []
        model = scripted_model(lambda talk: talks.append(talk) or said(talk))
        receipt = run_here(workflow, shop.request(), model=model)
        assert (receipt.status, len(receipt.refusals)) == ("answered", len(WRITES))
        assert [step.change for step in receipt.steps] == [None] * len(WRITES)
        assert f"sample{shop.suffix}" not in str(talks[-1].request)
        return [made.text for made in talks[-1].calls]

    assert heard_about(shop.others) == heard_about("Z9")
    assert shop.has_only()


@pytest.mark.parametrize(
    ("tool", "order", "arguments", "why"),
    [
        ("cancel_order", "shipped", {}, "already shipped"),
        ("change_address", "shipped", {"address": "2 New Street"}, "already shipped"),
        ("change_address", "open", {"address": " "}, "whole address"),
        ("remove_item", "open", {"item": "Mug"}, "It has: kettle, mug, teapot."),
        ("refund", "open", {"dollars": 1}, "Only $0.00"),
        ("refund", "shipped", {"dollars": 365.01}, "Only $365.00"),
        ("refund", "shipped", {"dollars": -5}, "above 0"),
        ("refund", "shipped", {"dollars": 0.001}, "two decimal places"),
        ("cancel_order", "", {}, "no such order"),
    ],
)
def test_a_call_against_the_rules_is_refused_with_the_reason(shop, tool, order, arguments, why):
    receipt = shop.run_here(call(tool, order_id=getattr(shop, order, ""), **arguments), say("No."))

    (refusal,) = receipt.refusals
    assert (receipt.status, receipt.steps[0].attempts) == ("answered", [])
    assert why in refusal.why
    assert shop.has_only()


@pytest.mark.ci
def test_the_last_item_of_an_order_stays(shop):
    receipt = shop.run_here(request=shop.request("Remove the kettle, mug and teapot from A1."))

    assert [step.status for step in receipt.steps] == ["verified", "verified", "refused"]
    assert len(shop.orders["A1"]["items"]) == 1


@pytest.mark.ci
def test_a_large_refund_cannot_be_had_in_small_parts(shop):
    request = shop.request("Refund $60 of A2.")

    first, second = shop.run_here(request=request), shop.run_here(request=request)

    assert (first.status, second.status) == ("verified", "answered")
    assert "approval" in second.refusals[0].why
    assert shop.has_only(("refund", "A2", 60))


def test_a_refund_that_is_recorded_and_not_taken_from_the_balance_is_caught(shop, monkeypatch):
    def only_recorded(order_id, dollars, ctx):
        shop.edit(order_id, refunds={ctx.key: dollars})

    monkeypatch.setattr(orders, "refund", only_recorded)

    receipt = shop.run_here(request=shop.request("Refund $5 of A2."))

    assert (receipt.status, shop.orders["A2"]["refundable"]) == ("needs_attention", 365)


def test_refunds_of_odd_cents_are_verified(shop):
    said = [call("refund", order_id=shop.shipped, dollars=dollars) for dollars in (0.1, 0.2, 19.99)]

    assert shop.run_here(*said).status == "verified"
    assert shop.orders["A2"]["refundable"] == Decimal("344.71")


def test_a_rollback_restores_all_four_kinds_of_change(shop):
    receipt = shop.run_here(request=shop.request(EVERYTHING, breaks_after(4)))

    assert (receipt.status, [step.status for step in receipt.steps]) == ("failed", ["undone"] * 4)
    assert shop.has_only()


@pytest.mark.ci
@pytest.mark.parametrize("kind", ["silent_drop", "write_error", "lost_ack", "crash"])
def test_each_write_is_made_once_whatever_becomes_of_its_first_send(shop, kind):
    faults = [fault(kind, step) for step in (1, 2, 3, 4)]

    receipt = shop.run_here(request=shop.request(EVERYTHING, *faults))

    assert (receipt.status, [count.fired for count in receipt.faults]) == ("verified", [1] * 4)
    assert shop.has_only(
        ("change_address", "A1", "2 New Street"),
        ("remove_item", "A1", "mug"),
        ("cancel_order", "A1", None),
        ("refund", "A2", 5),
    )


def test_the_table_itself_refuses_what_a_race_could_get_past_the_checks(shop):
    shop.edit(shop.open, items={"mug": {"quantity": 1, "price": 1}})
    before, ctx = shop.orders, context(shop)

    for write, *arguments in [
        (orders.set_address, shop.others, "2 New Street"),
        (orders.set_address, shop.shipped, "2 New Street"),
        (orders.cancel, shop.shipped),
        (orders.cancel, "Z9"),
        (orders.remove_item, shop.open, "mug"),
        (orders.remove_item, shop.shipped, "lamp"),
        (orders.refund, shop.shipped, Decimal("365.01")),
        (orders.restore_address, shop.open, "not what is there", "2 New Street"),
        (orders.restore_address, shop.shipped, OLD, "2 New Street"),
        (orders.restore_item, shop.open, "mug", {}),
        (orders.reopen, shop.shipped),
        (orders.void_refund, shop.shipped, Decimal(5)),
    ]:
        with pytest.raises(Refused):
            write(*arguments, ctx)

    assert (shop.orders, orders.find("Z9")) == (before, None)


def test_a_write_that_arrives_again_after_its_undo_changes_nothing(shop):
    ctx, five = context(shop), Decimal(5)
    orders.cancel(shop.open, ctx)
    orders.refund(shop.shipped, five, ctx)
    for _ in range(2):
        orders.reopen(shop.open, ctx)
        orders.void_refund(shop.shipped, five, ctx)

    orders.cancel(shop.open, ctx)
    orders.refund(shop.shipped, five, ctx)
    with pytest.raises(Refused):
        orders.refund(shop.shipped, five, context(shop, attempt=2))

    assert shop.has_only()
