"""`run_here` on SQLite: an id is taken for good, and another process carries a run on."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest
from strands import Agent

from guards.scripted_agents import ScriptedModel, call
from ledger import worker
from ledger.worker import Shop
from surestep import AgentWorkflow, resolve_here, run_here
from surestep.ledger.sqlite import SqliteStore
from surestep.ledger.stores import store_at

NEVER = 60


class Dead(BaseException):
    pass


def lapse(shop):
    store_at(shop.store).write(("lease", "run"), {"until": 0}, {})


def dies_at(point, folder, work):
    """Do `work(shop)` as a process that reaches nothing from this point on. False if it ended."""
    points, write, mine = count(1), SqliteStore.write, threading.current_thread()

    def may_die():
        if next(points) >= point:
            raise Dead

    def write_unless_dead(*given, **sync):
        if threading.current_thread() is mine:
            may_die()
        return write(*given, **sync)

    folder.mkdir(exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SqliteStore, "write", write_unless_dead)
        try:
            work(shop := Shop(folder, may_die))
        except Dead:
            lapse_after = True
        else:
            lapse_after = False
    lapse(shop)
    return lapse_after


def test_the_same_id_and_request_give_the_same_receipt_and_write_nothing_more(tmp_path):
    first, again = (Shop(tmp_path).run("Oslo", "Rome") for _ in range(2))

    assert (first.status, again, Shop(tmp_path).writes) == ("verified", first, ["Oslo", "Rome"])


def test_another_request_under_that_id_is_rejected_and_the_first_receipt_stays(tmp_path):
    shop = Shop(tmp_path)
    first, other = shop.run("Oslo"), shop.run("Rome")

    assert (other.status, shop.writes) == ("rejected", ["Oslo"])
    assert "belongs to an earlier run" in other.reason
    assert shop.run("Oslo") == first


@pytest.mark.parametrize(
    ("to", "ends", "writes"),
    [
        (["Oslo", "Rome"], "verified", ["Oslo", "Rome"]),
        (["Oslo", "nowhere"], "failed", ["Oslo", "undo to home"]),
    ],
)
def test_a_run_that_dies_at_any_point_is_carried_on_with_no_write_made_twice(
    tmp_path, to, ends, writes
):
    statuses = []
    for point in count(1):
        if not dies_at(point, folder := tmp_path / str(point), lambda shop: shop.run(*to)):
            break
        statuses.append((receipt := (shop := Shop(folder)).run(*to)).status)

        assert len(set(shop.writes)) == len(shop.writes)
        if receipt.status != "needs_attention":
            assert (receipt.status, shop.writes) == (ends, writes)
    # Only a death between announcing a write or an undo and making it leaves doubt.
    assert statuses.count("needs_attention") <= 3 < statuses.count(ends)


def test_a_process_that_is_really_killed_after_a_write_is_carried_on(tmp_path):
    shop, probe = Shop(tmp_path), tmp_path / "probe"
    point = next(
        point
        for point in count(1)
        if dies_at(point, folder := probe.with_name(f"probe{point}"), lambda it: it.run("Oslo"))
        and Shop(folder).writes
    )
    command = [sys.executable, worker.__file__, tmp_path, str(point), "Oslo", "Rome"]

    assert (subprocess.run(command).returncode, shop.writes) == (-9, ["Oslo"])
    assert (shop.run("Oslo", "Rome").status, shop.writes) == ("verified", ["Oslo", "Rome"])


def test_a_second_caller_waits_for_the_run_that_is_going_and_gets_its_receipt(tmp_path):
    writing, go_on = threading.Event(), threading.Event()
    slow = Shop(tmp_path, lambda: (writing.set(), go_on.wait(NEVER)))
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(slow.run, "Oslo")
        assert writing.wait(NEVER)
        second = pool.submit(Shop(tmp_path).run, "Oslo")
        go_on.set()

    assert (first.result().status, second.result()) == ("verified", first.result())
    assert slow.writes == ["Oslo"]


def test_an_owner_that_was_frozen_does_nothing_more_and_gets_the_new_owners_receipt(tmp_path):
    taken_over = []

    def is_frozen_after_its_write():
        if shop.writes and not taken_over:
            lapse(shop)
            with ThreadPoolExecutor(1) as pool:
                taken_over.append(pool.submit(Shop(tmp_path).run, "Oslo", "Rome").result())

    shop = Shop(tmp_path, is_frozen_after_its_write)

    assert [shop.run("Oslo", "Rome", lease_seconds=3_600)] == taken_over
    assert (taken_over[0].status, shop.writes) == ("verified", ["Oslo", "Rome"])


def test_a_write_in_doubt_holds_its_record_in_the_file_until_it_is_resolved(tmp_path):
    def times_out():
        raise TimeoutError

    shop = Shop(tmp_path)
    assert Shop(tmp_path, times_out).run("Oslo").status == "needs_attention"
    assert "may have left a change" in shop.run("Rome", run_id="next").refusals[0].why

    with pytest.raises(ValueError, match="needs attention"):
        resolve_here("next", store=shop.store)
    resolve_here("run", store=shop.store)

    assert (shop.run("Rome", run_id="last").status, shop.writes) == ("verified", ["Rome"])


def chat(shop, run_id, turns, **request):
    workflow = AgentWorkflow(
        name="chat", agent=lambda model: Agent(model, tools=[shop.move]), may_answer=True
    )
    options = {"run_id": run_id, "store": shop.store, "settle_seconds": 0}
    return run_here(workflow, request, model=(model := ScriptedModel(turns)), **options), model


def test_a_conversation_is_continued_from_the_file(tmp_path):
    chat(Shop(tmp_path), "first", [call("move", address="Oslo")], message="I am Ada.")
    receipt, model = chat(Shop(tmp_path), "second", [], message="Who am I?", after="first")

    assert (receipt.status, "I am Ada." in str(model.requests[0])) == ("answered", True)


def test_an_agents_run_is_carried_on_from_its_last_call(tmp_path):
    moves = [call("move", address=to) for to in ("Oslo", "Rome")]
    for point in count(1):
        folder = tmp_path / str(point)
        dies_at(point, folder, lambda shop: chat(shop, "run", moves, message="Move it."))
        if (shop := Shop(folder)).writes:
            break

    receipt, model = chat(shop, "run", moves[1:], message="Move it.")

    assert (receipt.status, shop.writes) == ("verified", ["Oslo", "Rome"])
    assert "Oslo" in str(model.requests[0])
