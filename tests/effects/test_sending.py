"""What becomes of one call of an effect, in an AgentWorkflow."""

import asyncio

import pytest

from effects.store import Store, edit, statuses
from guards.scripted_agents import Turn, batch, call
from surestep.engine.world import Clock

MOVE = call("change_address", order_id="A1", address="2 New Street")
TAKE = call("take", sku="pen", n=1)
REFUND = call("refund", cents=500)


def test_a_write_that_is_read_back_is_verified_and_the_model_gets_the_tools_answer():
    store = Store()
    receipt = store.run(call("get_order", order_id="A1"), MOVE, Turn("Moved."))

    assert (receipt.status, store.address) == ("verified", "2 New Street")
    assert store.told[-1] == {"status": "SUCCESS", "message": "address done."}
    change = receipt.steps[0].change
    assert change.before == {"address": "1 Old Road"}
    assert change.expected == change.found == {"address": "2 New Street"}
    assert (receipt.unchecked_answer, receipt.usage.model_calls) == ("Moved.", 3)


def test_a_dropped_write_is_sent_again_with_no_model_call():
    store = Store("drop")
    receipt = store.run(MOVE)

    assert (receipt.status, store.address, len(store.sent)) == ("verified", "2 New Street", 2)
    assert receipt.usage.model_calls == 2


def test_with_no_bound_a_dropped_write_is_not_sent_again():
    store = Store("drop", visible_within=None)
    receipt = store.run(MOVE)

    assert (receipt.status, store.address, len(store.sent)) == ("needs_attention", "1 Old Road", 1)


@pytest.mark.parametrize("plan", [("drop", "drop", "drop"), ("drop", "refuse")])
def test_sends_that_were_acknowledged_and_never_seen_need_attention(plan):
    store = Store(*plan)
    receipt = store.run(MOVE)

    assert (receipt.status, store.undone) == ("needs_attention", [])
    assert [left.step for left in receipt.left_behind] == [1]


def test_after_a_lost_answer_the_model_gets_the_record():
    store = Store("lost")
    receipt = store.run(REFUND)

    assert (receipt.status, store.refunded) == ("verified", [500])
    assert store.told[-1]["data"] == {"cents": 500, "id": "re_1"}


def test_a_keyless_write_in_doubt_is_never_sent_again():
    store = Store("late")
    receipt = store.run(REFUND, REFUND)
    store.land_late()

    assert (receipt.status, store.refunded) == ("needs_attention", [500])


def test_an_idempotent_write_in_doubt_is_sent_again_under_its_key():
    store = Store("error", idempotent=True)

    assert (store.run(REFUND).status, store.refunded) == ("verified", [500])


def test_a_key_is_not_sent_again_over_anothers_edit():
    store = Store(edit("address", "3 Own Way", "error"), idempotent=True)

    assert (store.run(MOVE).status, store.address) == ("needs_attention", "3 Own Way")


def test_what_is_so_already_is_not_sent_and_is_no_success():
    store = Store()
    receipt = store.run(call("change_address", order_id="A1", address="1 Old Road"))

    assert (receipt.status, statuses(receipt), store.sent) == ("failed", ["unchanged"], [])
    assert store.told[-1]["status"] == "FAILED"
    assert "already" in store.told[-1]["message"]


def test_a_mismatch_stops_the_agent_is_not_overwritten_and_rolls_the_others_back():
    store = Store("ok", edit("address", "3 Own Way", "drop"))
    receipt = store.run(REFUND, MOVE, TAKE)

    assert (receipt.status, store.address, store.refunded) == ("needs_attention", "3 Own Way", [])
    assert (store.sent, store.undone) == (["refund", "address"], ["refund"])
    change = receipt.left_behind[0].change
    assert [image["address"] for image in (change.before, change.expected, change.found)] == [
        "1 Old Road",
        "2 New Street",
        "3 Own Way",
    ]


@pytest.mark.parametrize(
    ("how", "status", "left"),
    [
        ("ok", "verified", 9),
        ("text", "verified", 9),
        ("drop", "needs_attention", 10),
        ("lost", "needs_attention", 9),
        ("false refusal", "needs_attention", 9),
    ],
)
def test_a_counter_is_sent_once_and_believed_only_after_an_answer(how, status, left):
    store = Store(how)

    assert (store.run(TAKE).status, store.stock["pen"]) == (status, left)
    assert (store.sent, store.undone) == (["take"], [])


@pytest.mark.parametrize("how", ["lost", "error"])
def test_a_counter_in_doubt_is_settled_under_the_same_key(how):
    store = Store(how, idempotent=True)

    assert (store.run(TAKE).status, store.stock["pen"]) == ("verified", 9)


def test_an_equal_call_is_not_sent_while_the_firsts_work_is_there():
    store = Store()
    receipt = store.run(REFUND, call("refund", cents="500", note="again"), TAKE, REFUND, TAKE)

    assert (receipt.status, store.refunded, store.stock["pen"]) == ("verified", [500], 9)
    assert statuses(receipt) == ["verified", "repeat", "verified", "repeat", "repeat"]
    assert [reply["status"] for reply in store.told].count("SUCCESS") == 2


def test_a_repeat_that_the_loop_guard_blocks_is_no_refusal():
    store = Store()
    receipt = store.run(REFUND, REFUND)

    assert (receipt.status, statuses(receipt)) == ("verified", ["verified", "repeat"])
    assert store.refunded == [500]


def test_an_equal_call_is_sent_once_the_firsts_work_has_been_replaced():
    store = Store()
    receipt = store.run(MOVE, call("change_address", order_id="A1", address="5 Side St"), MOVE)

    assert (receipt.status, store.address, len(store.sent)) == ("verified", "2 New Street", 3)


def test_calls_in_one_turn_are_steps_in_order_even_with_one_id(monkeypatch):
    monkeypatch.setattr("guards.scripted_agents._ids", iter(lambda: 7, None))
    store = Store()
    moves = [("set_status", {"order_id": "A1", "status": to}) for to in ("picking", "shipped")]
    receipt = store.run(batch(moves[0], ("get_order", {"order_id": "A1"}), moves[1]), MOVE)

    assert (receipt.status, store.orders["A1"]["status"]) == ("verified", "shipped")
    assert store.told[1]["data"]["status"] == "picking"
    assert (len(store.told), store.address) == (4, "2 New Street")


def test_a_call_that_needs_approval_is_refused_unless_its_function_gives_false():
    for approve, made in [(True, []), (lambda: None, []), (lambda: 0, []), (lambda: False, [500])]:
        store = Store(approve=approve)

        assert (store.run(REFUND).status == "verified", store.refunded) == (bool(made), made)


def test_with_a_lag_before_is_what_two_reads_that_far_apart_agree_on(monkeypatch):
    store, waits = Store(visible_within=30), []

    def sleep(_, seconds):
        waits.append(seconds)
        if len(waits) == 1:
            store.orders["A1"]["address"] = "3 Own Way"  # An edit that had not shown yet.

    monkeypatch.setattr(Clock, "sleep", sleep)
    receipt = store.run(MOVE, RuntimeError("The model is down."))

    assert (receipt.status, store.address, waits) == ("failed", "3 Own Way", [30, 30])


@pytest.mark.parametrize("kind", ["silent_drop", "lost_ack", "crash", "read_error"])
def test_the_generic_faults_reach_an_agents_effects(kind):
    store = Store()
    request = {"message": "Help.", "faults": [{"kind": kind, "step": 2}]}
    receipt = store.run(REFUND, MOVE, request=request)

    assert (receipt.status, store.address, store.refunded) == ("verified", "2 New Street", [500])
    assert receipt.faults[0].fired == 1


def test_a_tool_that_is_cancelled_after_its_write_is_read_back():
    def cancelled(store):
        store.orders["A1"]["address"] = "2 New Street"
        raise asyncio.CancelledError

    store = Store(cancelled)

    assert (store.run(MOVE).status, store.sent) == ("verified", ["address"])
