import itertools

import pytest
from strands import tool

from guards.scripted_agents import BUCKET, agent_of, call, fares, guarded, on_pointer, replies
from surestep.guards import Budget, BudgetExceeded, Guards, LoopDetected, MemoryPointers

_receipts = itertools.count()


@tool
def search(count: int) -> list:
    """Search."""
    return fares(count)


@tool
def book(seat: int) -> dict | None:
    """Book."""
    return {"status": "SUCCESS", "receipt": next(_receipts)} if seat else None


def test_the_plugin_judges_results_and_blocks_a_repeated_write():
    turns = [call("search", count=0), call("book", seat=0), *[call("book", seat=1)] * 9]
    agent = agent_of(turns, [search, book], plugins=[Guards(BUCKET, writes=["book"])])
    with pytest.raises(LoopDetected):
        agent("go")
    found, *booked = replies(agent.messages)
    assert found == []
    assert [reply["status"] for reply in booked[:4]] == ["FAILED", "SUCCESS", "FAILED", "FAILED"]


def test_a_guard_that_is_given_takes_the_place_of_the_default():
    plugin = Guards(BUCKET, Budget(turns=14))
    for _ in range(2):
        turns = (call("search", count=n) for n in itertools.count(1))
        agent = agent_of(turns, [search], plugins=[plugin])
        with pytest.raises(BudgetExceeded):
            agent("go")
        assert len(agent.model.requests) == 14


@pytest.mark.parametrize("under_run_guarded", [False, True])
def test_the_plugin_stores_a_large_result_once(s3, under_run_guarded):
    plugin = Guards(BUCKET, MemoryPointers(BUCKET, client=s3))
    turns = [call("search", count=1000), on_pointer("query_payload", limit=0)]
    agent = agent_of(turns, [search], plugins=[plugin])
    guarded(agent, s3=s3) if under_run_guarded else agent("go")
    assert replies(agent.messages)[1]["data"]["matched"] == 1000


def test_a_guard_in_place_of_the_bucket_is_refused():
    with pytest.raises(TypeError, match="bucket's name first"):
        Guards(Budget())
