"""A rollback of effects, and the holds that keep other runs off their records."""

import copy
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from effects.store import Store, edit, statuses
from guards.scripted_agents import ScriptedModel, Turn, call
from surestep import resolve_here, run_here
from surestep.engine.world import Clock

MOVE = call("change_address", order_id="A1", address="2 New Street")
TAKE = call("take", sku="pen", n=1)
CRASH = RuntimeError("The model is down.")


def status(to):
    return call("set_status", order_id="A1", status=to)


def meanwhile(store, field, value, then):
    """A turn during which the customer edits the order."""
    return lambda messages: edit(field, value, then)(store)


def test_every_kind_of_change_is_restored_with_its_types():
    store = Store()
    before = copy.deepcopy(store.orders)
    calls = [status("picking"), status("shipped"), MOVE, TAKE, call("refund", cents=5)]
    receipt = store.run(*calls, call("delete_order", order_id="A1"), CRASH)

    assert (receipt.status, set(statuses(receipt))) == ("failed", {"undone"})
    assert (repr(store.orders["A1"]), store.stock["pen"]) == (repr(before["A1"]), 10)
    assert store.refunded == []


def test_the_last_read_expects_what_the_newest_step_wrote():
    store = Store()
    receipt = store.run(
        status("picking"), MOVE, status("shipped"), call("delete_order", order_id="B2")
    )

    assert (receipt.status, store.orders["A1"]["status"]) == ("verified", "shipped")
    assert store.run(status("lost"), call("delete_order", order_id="A1")).status == "verified"


def test_an_edit_of_a_changed_field_fails_the_last_read_and_survives():
    store = Store()
    receipt = store.run(MOVE, status("picking"), meanwhile(store, "address", "3 Own", Turn("Ok")))

    assert (receipt.status, store.address) == ("needs_attention", "3 Own")
    assert (store.undone, store.orders["A1"]["status"]) == (["status"], "new")
    assert receipt.left_behind[0].change.found == {"address": "3 Own"}


def test_an_edit_of_another_field_troubles_neither_the_commit_nor_the_rollback():
    for ending, outcome, address in [(Turn("Ok"), "verified", "2 New"), (CRASH, "failed", "1 Old")]:
        store = Store()
        receipt = store.run(MOVE, meanwhile(store, "status", "held", ending))

        assert (receipt.status, store.orders["A1"]["status"]) == (outcome, "held")
        assert store.address.startswith(address)


def test_an_undo_that_does_not_restore_is_not_counted():
    store = Store(undos=[edit("address", None, "drop")])
    receipt = store.run(MOVE, CRASH)

    assert (receipt.status, store.undone) == ("needs_attention", ["address"])
    assert receipt.left_behind[0].change.found == {"address": None}


@pytest.mark.parametrize(
    ("undos", "bound", "outcome", "calls"),
    [
        (["drop"], 0, "failed", 2),
        (["drop"], None, "needs_attention", 1),
        (["drop"] * 3, 0, "needs_attention", 3),
        (["refuse"], None, "failed", 2),
        (["lost"], 0, "failed", 1),
        (["late"], 0, "needs_attention", 1),
    ],
)
def test_an_undo_is_sent_again_only_as_a_write_would_be(undos, bound, outcome, calls):
    store = Store(undos=undos, visible_within=bound)
    receipt = store.run(MOVE, CRASH)

    assert (receipt.status, len(store.undone)) == (outcome, calls)
    assert (store.address == "1 Old Road") == (outcome == "failed")


def test_a_counter_that_another_has_moved_back_is_not_taken_for_restored():
    store = Store()
    receipt = store.run(TAKE, lambda messages: store.stock.update(pen=10) or CRASH)

    assert (receipt.status, store.undone) == ("needs_attention", [])


def test_an_effect_with_no_undo_is_named():
    store = Store()
    receipt = store.run(call("email", text="Hello"), CRASH)

    assert (receipt.status, receipt.left_behind[0].why) == ("needs_attention", "it has no undo")


def test_a_refused_step_is_not_undone_or_named_whatever_its_record_shows_later():
    store = Store("refuse")
    receipt = store.run(MOVE, meanwhile(store, "address", "2 New Street", CRASH))

    assert (receipt.status, store.address, store.undone) == ("failed", "2 New Street", [])


def test_no_value_reaches_a_log_or_the_reason(caplog):
    caplog.set_level(logging.DEBUG, "surestep")
    store = Store("ok", edit("address", "3 Own Way", "error"), undos=["error"])
    receipt = store.run(status("picking"), MOVE)

    logged = caplog.text + str([vars(record) for record in caplog.records])
    assert "TimeoutError" in logged
    for value in ("Old Road", "New Street", "Own Way", "picking"):
        assert value not in logged + receipt.reason + str(list(map(str, receipt.left_behind)))


@pytest.mark.parametrize(
    ("first_ends", "before"), [(Turn("Ok"), "2 New Street"), (CRASH, "1 Old Road")]
)
def test_a_second_run_waits_for_the_record_and_starts_from_what_the_first_left(
    monkeypatch, first_ends, before
):
    store, holding, waiting = Store(), threading.Event(), threading.Event()
    first = ScriptedModel([MOVE, lambda _: (holding.set(), waiting.wait(120), first_ends)[-1]])
    with ThreadPoolExecutor() as pool:
        earlier = pool.submit(run_here, store.workflow(), {"message": "Go."}, model=first)
        monkeypatch.setattr(Clock, "sleep", lambda *_: (waiting.set(), earlier.result()))
        assert holding.wait(120)
        receipt = store.run(call("change_address", order_id="A1", address="5 Side St"), CRASH)

    assert receipt.steps[0].change.before == {"address": before}
    assert (receipt.status, store.address) == ("failed", before)


def test_waiting_for_a_record_ends_in_a_refusal(monkeypatch):
    store, waits, inner = Store(), [], []
    monkeypatch.setattr(Clock, "sleep", lambda _, seconds: waits.append(seconds))

    def another_run(messages):
        model = ScriptedModel([status("held"), TAKE])
        inner.append(run_here(store.workflow(), {"message": "Go."}, model=model, hold_seconds=20))
        return Turn("Ok")

    assert store.run(MOVE, another_run).status == "verified"
    assert (inner[0].status, statuses(inner[0])) == ("failed", ["refused", "undone"])
    assert (round(sum(waits)), store.orders["A1"]["status"]) == (20, "new")


def test_a_run_whose_calls_on_a_record_were_all_refused_does_not_hold_it():
    store, inner = Store("refuse"), []

    def another_run(messages):
        model = ScriptedModel([status("held")])
        inner.append(run_here(store.workflow(), {"message": "Go."}, model=model, hold_seconds=0))
        return MOVE

    assert store.run(MOVE, another_run).status == "verified"
    assert (inner[0].status, store.orders["A1"]["status"]) == ("verified", "held")


def test_a_record_that_a_run_named_stays_held_until_a_read_finds_the_write():
    store = Store("late")
    assert store.run(MOVE).status == "needs_attention"

    assert statuses(store.run(status("held"))) == ["refused"]
    assert store.run(call("set_status", order_id="B2", status="held")).status == "verified"
    store.land_late()
    assert store.run(status("held")).status == "verified"


def test_resolving_a_run_frees_its_record():
    store = Store(edit("address", "3 Own Way", "drop"))
    named = store.run(MOVE)
    assert statuses(store.run(MOVE)) == ["refused"]

    resolve_here(named.run_id)

    assert (store.run(MOVE).status, store.address) == ("verified", "2 New Street")
