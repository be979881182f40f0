"""Effects on an Agent that is part of no workflow."""

import asyncio
import gc
import weakref

import pytest
from strands import tool

from effects.store import Store, edit
from guards.scripted_agents import agent_of, batch, call, replies, results
from support import eventually
from surestep import Reply, effect
from surestep.engine.world import Clock

MOVE = call("change_address", order_id="A1", address="2 New Street")
HOLD = call("set_status", order_id="A1", status="held")
REFUND = call("refund", cents=500)


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(Clock, "sleep", lambda *_: None)


def told(store, *turns, **state):
    """What a new agent's model hears of each call."""
    agent = agent_of(turns, store.tools)
    agent("Help.", invocation_state=state)
    heard = replies(agent.messages)
    assert [r["status"] == "error" for r in results(agent.messages)] == [
        reply["status"] == "FAILED" for reply in heard
    ]
    return heard


def states(*arguments, **state):
    return [reply["status"] for reply in told(*arguments, **state)]


@pytest.mark.parametrize("how", ["ok", "drop", "lost", "text"])
def test_the_model_hears_success_after_a_match(how):
    store = Store(how)

    assert (states(store, MOVE), store.address) == (["SUCCESS"], "2 New Street")


def test_a_mismatch_is_a_tool_error_with_what_is_known_and_nothing_is_undone():
    store = Store("ok", edit("address", "3 Own Way", "drop"))
    _, wrong, again, other = told(store, REFUND, MOVE, MOVE, HOLD)

    assert (wrong["status"], wrong["data"]["found"]) == ("FAILED", {"address": "3 Own Way"})
    assert (again["status"], other["status"]) == ("FAILED", "SUCCESS")
    assert (store.address, store.refunded, store.undone) == ("3 Own Way", [500], [])


def test_a_write_in_doubt_blocks_its_record_for_every_agent_until_a_read_finds_it():
    store = Store("late")
    assert states(store, MOVE, MOVE) == ["FAILED", "FAILED"]
    assert (states(store, HOLD), store.sent) == (["FAILED"], ["address"])

    store.land_late()

    assert states(store, HOLD) == ["SUCCESS"]


@pytest.mark.parametrize(
    ("write", "heard"), [(REFUND, "still there"), (call("take", sku="pen", n=1), "may yet")]
)
def test_a_write_in_doubt_blocks_its_own_repeat_also_once_it_has_landed(write, heard):
    store = Store("late")
    assert states(store, write) + states(store, write) == ["FAILED", "FAILED"]

    store.land_late()

    assert heard in told(store, write)[0]["message"]
    assert len(store.sent) == 1


def test_one_customers_doubt_does_not_block_anothers_equal_call():
    store = Store("error")

    assert states(store, REFUND, request="c1") == ["FAILED"]
    assert (states(store, REFUND, request="c2"), store.refunded) == (["SUCCESS"], [500])


def test_an_agent_does_not_repeat_itself_and_another_agent_may_make_the_same_call():
    store = Store()

    assert states(store, REFUND, call("refund", cents="500")) == ["SUCCESS", "FAILED"]
    assert (states(store, REFUND), store.refunded) == (["SUCCESS"], [500, 500])


def test_refusals_bad_arguments_and_what_is_so_already_are_errors():
    store = Store("decline")
    same = call("change_address", order_id="A1", address="1 Old Road")
    heard = told(store, REFUND, REFUND, call("refund", cents="many"), same)

    assert ({reply["status"] for reply in heard}, store.sent) == ({"FAILED"}, ["refund"])
    assert "Not allowed." in heard[0]["message"]


def test_calls_of_one_turn_are_made_in_order():
    store = Store()
    moves = [("set_status", {"order_id": "A1", "status": f"s{n}"}) for n in range(8)]

    assert (states(store, batch(*moves)), store.orders["A1"]["status"]) == (["SUCCESS"] * 8, "s7")


def test_async_tools_run_on_their_agents_loop_and_many_agents_share_it():
    rows, loops = {}, set()

    async def row(key):
        loops.add(asyncio.get_running_loop())
        return rows.get(key)

    @effect(on=row, expect=lambda: {"set": True})
    def put(key: int) -> Reply:
        """Put."""
        rows[key] = {"set": True}
        return Reply.success("Put.")

    async def main():
        agents = [agent_of([call("put", key=n)], [put]) for n in range(40)]
        await asyncio.gather(*(agent.invoke_async("Go.") for agent in agents))
        return asyncio.get_running_loop(), {replies(a.messages)[0]["status"] for a in agents}

    loop, heard = asyncio.run(main())
    assert (heard, len(rows), loops) == ({"SUCCESS"}, 40, {loop})


def test_an_agent_that_has_made_a_call_can_be_collected():
    store = Store()
    agent = agent_of([MOVE], store.tools)
    agent("Help.")
    alive = weakref.ref(agent)

    del agent

    # The thread that made the call refers to the agent until it has ended.
    eventually(lambda: (gc.collect(), alive() is None)[-1])
    assert store.address == "2 New Street"


def test_a_tool_decorator_on_top_does_not_turn_the_reading_back_off():
    store = Store("drop")
    store.tools = [tool(store.set_status)]

    assert (states(store, HOLD), store.orders["A1"]["status"]) == (["SUCCESS"], "held")
