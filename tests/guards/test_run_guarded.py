import itertools
import json

import pytest
from pydantic import BaseModel
from strands import Snapshot, ToolContext, tool
from strands.hooks import BeforeToolCallEvent

from guards.scripted_agents import (
    BUCKET,
    Turn,
    agent_of,
    batch,
    call,
    fares,
    guarded,
    on_pointer,
    replies,
    results,
)
from surestep.core.records import Usage
from surestep.guards import Budget, LoopGuard, MemoryPointers, Refused, Reply


@tool
def search(count: int = 1) -> Reply:
    """Search."""
    return Reply.success("Found. More results may be available.", fares(count))


@tool
def book(flight: str) -> Reply:
    """Book."""
    return Reply.success(f"Booked {flight}.") if flight else Reply.failed("No such flight.")


@tool(context=True)
def wait(tool_context: ToolContext) -> Reply:
    """Wait for a job."""
    return Reply.success("The job ended.", tool_context.interrupt("job", reason="job-1"))


class Review(BaseModel):
    veto: bool


def resume(ending, response="ready"):
    return [{"interruptResponse": {"interruptId": ending.interrupts[0].id, "response": response}}]


def test_a_normal_ending_accounts_for_everything(s3):
    cached = {"cacheReadInputTokens": 100, "cacheWriteInputTokens": 20, "totalTokens": 123}
    last = Turn("All done.", usage={"inputTokens": 1, "outputTokens": 2} | cached)
    agent = agent_of([call("search", count=1000), last], [search], system_prompt="s" * 5000)
    ending = guarded(agent, s3=s3)
    assert (ending.ok, ending.stop, ending.text, ending.error) == (True, "end_turn", last.text, "")
    assert (ending.tools, ending.last_tool_failed) == (["search"], False)
    sent = len(json.dumps(agent.model.requests[1], separators=(",", ":"))) + 5000
    assert ending.usage.keys() == Usage.model_fields.keys()
    assert ending.usage == {
        "model_calls": 2,
        "input_tokens": 131,
        "output_tokens": 7,
        "tool_calls": 1,
        "blocked_calls": 0,
        "offloaded_bytes": replies(agent.messages)[0]["data"]["bytes"],
        "largest_request_bytes": pytest.approx(sent, abs=30),
    }


def test_a_loop_on_an_ambiguous_result_is_a_failure_with_its_usage():
    ending = guarded(agent_of(itertools.repeat(call("search")), [search]))
    assert (ending.ok, ending.stop, ending.last_tool_failed) == (False, "loop", True)
    usage = Usage(**ending.usage)
    assert (usage.model_calls, usage.tool_calls, usage.blocked_calls, usage.tokens) == (5, 2, 3, 75)


def test_the_agent_ends_after_the_batch_in_which_a_write_succeeded():
    turns = [call("book", flight=""), batch(("book", {"flight": "F1"}), ("search", {}))]
    agent = agent_of(turns, [book, search])
    ending = guarded(agent, stop_after=["book"], turns=2)
    assert (ending.ok, ending.stop, ending.text) == (True, "stopped_after_write", "Booked F1.")
    assert (ending.tools, len(agent.model.requests)) == (["book", "book", "search"], 2)


def test_a_claim_after_a_failed_write_is_marked():
    ending = guarded(agent_of([call("book", flight="")], [book]), stop_after=["book"])
    assert (ending.stop, ending.last_tool_failed) == ("end_turn", True)


def test_a_tool_swapped_for_a_proxy_is_guarded_under_its_own_name():
    outcomes = iter([Refused("Fenced."), RuntimeError("hunter2"), None])

    @tool
    def proxy(flight: str) -> Reply:
        """Stand in."""
        if error := next(outcomes):
            raise error
        return Reply.success("By proxy.")

    def swap(event: BeforeToolCallEvent):
        event.selected_tool = proxy

    agent = agent_of([call("book", flight="F1")] * 3, [book], [swap])
    ending = guarded(agent, stop_after=["book"])
    assert (ending.text, ending.tools) == ("By proxy.", ["book"] * 3)
    assert replies(agent.messages)[0]["message"] == "Fenced."
    assert "hunter2" not in str(agent.messages)


def test_structured_output_is_returned_after_the_model_corrects_it():
    agent = agent_of([call("Review", veto="perhaps"), call("Review", veto=True)])
    ending = guarded(agent, output=Review)
    assert (ending.ok, ending.stop, ending.output) == (True, "structured_output", Review(veto=True))
    assert "valid boolean" in results(agent.messages)[0]["content"][0]["text"]


def test_prose_in_place_of_structured_output_is_a_failure():
    ending = guarded(agent_of([]), output=Review)
    assert (ending.ok, ending.stop, ending.output) == (False, "no_output", None)


def test_a_suspended_agent_resumes_in_a_fresh_one_and_queries_the_jobs_pointer(s3, store):
    first = agent_of([batch(("search", {}), ("wait", {}))], [search, wait])
    waiting = guarded(first, s3=s3, run_id=store.run_id)
    assert (waiting.ok, waiting.stop, waiting.error) == (False, "interrupt", "")
    assert waiting.interrupts[0].reason == "job-1"
    saved = json.dumps(first.take_snapshot(preset="session").to_dict())

    second = agent_of([on_pointer("query_payload", limit=0)], [search, wait])
    second.load_snapshot(Snapshot.from_dict(json.loads(saved)))
    prompt = resume(waiting, store.put_records(fares(9)).model_dump())
    ending = guarded(second, prompt, s3=s3, run_id=store.run_id)
    assert ending.stop == "end_turn"
    assert replies(second.messages)[-1]["data"]["matched"] == 9
    assert waiting.tools + ending.tools == ["search", "wait", "query_payload"]


def test_a_write_made_before_an_interrupt_ends_the_resumed_agent():
    agent = agent_of([batch(("book", {"flight": "F1"}), ("wait", {}))], [book, wait])
    waiting = guarded(agent, stop_after=["book"], turns=1, tool_calls=2)
    ending = guarded(agent, resume(waiting), stop_after=["book"])
    assert (waiting.stop, ending.stop) == ("interrupt", "stopped_after_write")
    assert (ending.text, ending.usage["model_calls"]) == ("Booked F1.", 0)


def test_one_calls_budget_does_not_stay_on_the_agent():
    agent = agent_of([call("search"), call("search", count=2)], [search])
    assert guarded(agent, turns=1).stop == "turns"
    assert guarded(agent, None).stop == "end_turn"


def test_the_agents_own_guards_are_kept_but_the_callers_budgets_apply():
    hooks = [LoopGuard(polling={"search": 50}), Budget(turns=50)]
    ending = guarded(agent_of(itertools.repeat(call("search")), [search], hooks), turns=7)
    assert (ending.stop, ending.usage["tool_calls"]) == ("turns", 7)


def test_the_agents_own_pointers_are_stored_in_the_callers_run(s3, store):
    hooks, state = [MemoryPointers("elsewhere", threshold=100, client=s3)], {}
    agent = agent_of([call("search", count=9)], [search], hooks)
    guarded(agent, s3=s3, bucket=BUCKET, run_id=store.run_id, invocation_state=state)
    assert list(store.records(replies(agent.messages)[0]["data"]["pointer"])) == fares(9)
    assert store not in state.values()


def test_tools_get_the_invocation_state():
    @tool(context=True)
    def key(tool_context: ToolContext) -> str:
        """Say the key."""
        return tool_context.invocation_state["key"]

    agent = agent_of([call("key")], [key])
    guarded(agent, invocation_state={"key": "run#1"})
    assert results(agent.messages)[0]["content"] == [{"text": "run#1"}]


@pytest.mark.parametrize(
    ("limit", "stop"), [("turns", "turns"), ("tokens", "tokens"), ("seconds", "deadline")]
)
def test_with_nothing_left_the_model_is_not_called(limit, stop):
    agent = agent_of([])
    ending = guarded(agent, **{limit: 0})
    assert (ending.stop, agent.model.requests, Usage(**ending.usage)) == (stop, [], Usage())


def test_an_unforeseen_error_is_named_but_not_quoted():
    ending = guarded(agent_of([call("search"), KeyError("hunter2")], [search]))
    assert (ending.stop, ending.error) == ("error", "The agent failed with KeyError.")
    assert ending.usage["input_tokens"] == 10
