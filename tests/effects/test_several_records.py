"""An effect that changes an order and a gift card, and counters that others move."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from effects.market import Market
from effects.store import Store
from effects.ways import fails, make, make_all, then
from surestep import GONE, Also, Plus, Reply, effect, resolve_here

A1, B2 = {"order_id": "A1"}, {"order_id": "B2"}
SPEND = {"card_id": "G1", "dollars": 4}


@pytest.mark.parametrize(("how", "sends"), [("ok", 1), ("lost", 1), ("drop", 2)])
def test_both_records_are_verified_and_a_lost_answer_or_write_is_repaired(way, how, sends):
    market = Market(how)

    assert make(way, market.cancel, **A1).succeeded
    assert (market.orders["A1"]["refunds"], market.balance) == ([109.27], 153.27)
    assert len(market.sent) == sends


@pytest.mark.parametrize("how", ["no credit", "too much", "only card", "wipes", "only a fee"])
def test_anything_between_all_and_nothing_needs_a_person_and_holds_both_records(way, how):
    market = Market(how)

    assert make(way, market.cancel, **A1).needs_a_person()
    assert (market.sent, market.undone) == (["cancel"], [])
    if how == "only a fee":
        assert "may have left a change" in make(way, market.spend, **SPEND).text
        resolve_here()
        assert make(way, market.spend, **SPEND).succeeded


def test_the_receipt_has_each_record_as_it_was_expected_and_found(workflow_way):
    receipt = make(workflow_way, Market("no credit").cancel, **A1).receipt
    change = receipt.left_behind[0].change
    (card,) = change.also

    assert "gift_card: the fields are as they were" in receipt.reason
    assert "its first record: it shows the change" in receipt.reason
    assert change.found == {"status": "cancelled", "refunds": [109.27]}
    assert (card.on, card.arguments) == ("gift_card", {"card_id": "G1"})
    assert [one["balance"] for one in (card.before, card.found)] == [44, 44]
    assert card.expected["balance"] == pytest.approx(153.27)


@pytest.mark.parametrize(("second", "is_right"), [("ok", True), ("no credit", False)])
def test_two_cancels_in_one_run_credit_the_same_card(way, second, is_right):
    market = Market("ok", second)

    assert make_all(way, [(market.cancel, A1), (market.cancel, B2)]).succeeded is is_right
    assert (market.balance == 153.37) is is_right


def test_a_rollback_takes_both_credits_back_newest_first():
    market = Market()
    outcome = make_all("planned", [(market.cancel, A1), (market.cancel, B2), then(fails)])

    assert (outcome.receipt.status, market.undone, market.balance) == ("failed", ["B2", "A1"], 44)


def test_an_undo_that_misses_the_card_is_not_believed():
    market = Market()
    market.cancel.undo(lambda order_id, before: market.orders.update({order_id: before}))

    assert make_all("planned", [(market.cancel, A1), then(fails)]).needs_a_person()


@pytest.mark.parametrize("way", ["plain agent", "agent workflow"])
def test_a_repeat_is_not_sent_although_a_later_call_has_moved_the_card(way):
    market = Market()
    outcome = make_all(way, [(market.cancel, A1), (market.cancel, B2), (market.cancel, A1)])

    assert (market.sent, market.balance) == (["cancel"] * 2, 153.37)
    assert "still there" in outcome.text or outcome.receipt.steps[2].status == "repeat"


@pytest.mark.parametrize("way", ["plain agent", "agent workflow"])
@pytest.mark.parametrize("status", ["pending", "cancelled"])
def test_nor_is_it_sent_when_all_of_the_refund_has_been_spent(way, status):
    market = Market()
    market.orders["A1"].update(paid=SPEND["dollars"], status=status)
    make_all(way, [(market.cancel, A1), (market.spend, SPEND), (market.cancel, A1)])

    assert (market.sent, market.balance) == (["cancel", "spend"], 44)


def test_the_card_is_held_against_every_effect_with_that_on(way):
    others = []

    def another_run_spends(market):
        with ThreadPoolExecutor(1) as pool:
            spending = pool.submit(make_all, "planned", [(market.spend, SPEND)], hold_seconds=0)
            others.append(spending.result())

    market = Market(another_run_spends)

    assert make(way, market.cancel, **A1).succeeded
    assert ("Another run is still changing" in others[0].text, market.balance) == (True, 153.27)


def test_a_call_whose_card_is_in_use_is_not_sent_and_lets_its_order_go():
    others = []

    def another_run_cancels(market):
        with ThreadPoolExecutor(1) as pool:
            cancelling = pool.submit(make_all, "planned", [(market.cancel, A1)], hold_seconds=0)
            others.append(cancelling.result())

    market = Market(another_run_cancels)
    assert make("planned", market.spend, **SPEND).succeeded

    assert (others[0].receipt.status, market.sent) == ("failed", ["spend"])
    assert make("planned", market.cancel, **A1).succeeded


@pytest.mark.parametrize(("balance", "is_verified"), [(7, True), (44, False), (None, False)])
@pytest.mark.parametrize("first", ["cancel", "spend"])
def test_the_last_read_passes_over_a_counter_unless_it_is_as_it_was(
    workflow_way, first, balance, is_verified
):
    market = Market()
    call = (market.cancel, A1) if first == "cancel" else (market.spend, SPEND)
    outside_sale = then(lambda: market.cards["G1"].update(balance=balance))

    assert make_all(workflow_way, [call, outside_sale]).succeeded is is_verified
    if is_verified:
        assert make(workflow_way, market.spend, **SPEND).succeeded


def test_so_it_does_over_a_number_from_an_expect_that_takes_before(workflow_way):
    store = Store()
    calls = [(store.take, {"sku": "pen", "n": 1}), then(lambda: store.stock.update(pen=3))]

    assert make_all(workflow_way, calls).succeeded


def test_but_not_over_a_status_or_what_the_server_worked_out(workflow_way):
    market = Market()
    refunded_again = then(lambda: market.orders["A1"]["refunds"].append(109.27))

    assert make_all(workflow_way, [(market.cancel, A1), refunded_again]).needs_a_person()


@pytest.mark.parametrize("how", ["lost", "drop"])
def test_a_counter_alone_cannot_show_who_moved_it(way, how):
    market = Market(how)

    assert (make(way, market.spend, **SPEND).needs_a_person(), market.sent) == (True, ["spend"])


@pytest.mark.parametrize(("status", "is_verified"), [("cancelled", True), ("held", False)])
def test_a_status_shows_who_wrote_although_expect_takes_before(way, status, is_verified):
    order = {"status": "pending", "refunded": 0, "paid": 30}

    def the_order():
        return order

    @effect(on=the_order, expect=lambda before: {"status": "cancelled", "refunded": before["paid"]})
    def cancel() -> Reply:
        """Cancel it."""
        order.update(status=status, refunded=30)
        raise TimeoutError

    assert make(way, cancel).succeeded is is_verified


def test_an_approver_sees_both_records_and_is_asked_again_if_the_card_changes(workflow_way):
    market, asked = Market(approve=True), []

    def approver(question):
        asked.append(question)
        market.cards["G1"]["balance"] = 40
        return True

    assert make_all(workflow_way, [(market.cancel, A1)], approver=approver).succeeded
    assert asked[0].expected == {"status": "cancelled", "refunds": "<any other value>"}
    assert [(one.also[0].on, one.also[0].before) for one in asked] == [
        ("gift_card", {"balance": balance}) for balance in (44, 40)
    ]


def with_also(market, also):
    @effect(on=market.order, expect=lambda: {"status": "paid"}, also=also)
    def pay(order_id: str) -> Reply:
        """Pay."""
        market.sent.append("pay")
        market.orders[order_id]["status"] = "paid"
        market.cards["G1"]["balance"] += 5
        market.cards.pop("G2", None)
        return Reply.success("Paid.")

    return pay


def test_what_also_expects_of_one_record_twice_is_added_up_and_a_record_may_go(way):
    market = Market()
    market.cards["G2"] = {"balance": 5}
    card, gone = {"card_id": "G1"}, Also(market.gift_card, {"card_id": "G2"}, GONE)
    listed = [*(Also(market.gift_card, card, {"balance": Plus(n)}) for n in (2, 3)), gone]

    assert make(way, with_also(market, lambda: listed), **A1).succeeded


@pytest.mark.parametrize(
    ("also", "said"),
    [
        (lambda it: Also(it.gift_card, {"card_id": "G1"}, {"a": 1}), "a list of Also"),
        (lambda it: [Also(it.gift_card, {"id": "G1"}, {"a": 1})], "card_id"),
        (lambda it: [Also(lambda: {}, {}, {"a": 1})], "a function with a name"),
        (lambda it: [Also(it.order, A1, {"a": 1})], "first record"),
        (
            lambda it: [Also(it.gift_card, {"card_id": "G1"}, {"a": n}) for n in (1, 2)],
            "two different",
        ),
        (
            lambda it: [Also(it.gift_card, {"card_id": n}, {"a": 1}) for n in range(21)],
            "at most 20",
        ),
    ],
)
def test_a_mistake_in_also_is_named_and_nothing_is_sent(way, also, said):
    market = Market()
    outcome = make(way, with_also(market, lambda: also(market)), **A1)

    assert (outcome.succeeded, market.sent, said in outcome.text) == (False, [], True)
