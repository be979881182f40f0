import itertools

import pytest
from strands import tool

from guards.scripted_agents import Turn, agent_of, batch, call, results
from surestep.guards import Budget, BudgetExceeded


@pytest.fixture
def ran():
    return []


@pytest.fixture
def work(ran, let_pass):
    @tool
    def work(seconds: float = 0) -> str:
        """Work."""
        ran.append(seconds)
        let_pass(seconds)
        return "worked"

    return work


def stop_of(agent, prompt="go"):
    with pytest.raises(BudgetExceeded) as caught:
        agent(prompt)
    return caught.value.stop


def test_running_out_of_turns_raises(work):
    agent = agent_of(itertools.repeat(call("work")), [work], [Budget(turns=3)])
    assert (stop_of(agent), len(agent.model.requests)) == ("turns", 3)


def test_parallel_calls_cannot_pass_the_cap_and_each_gets_an_answer(work, ran):
    agent = agent_of([batch(*[("work", {})] * 20)], [work], [Budget(tool_calls=5)])
    assert (stop_of(agent), len(ran), len(results(agent.messages))) == ("tool_calls", 5, 20)


def test_a_budget_may_be_used_in_full_by_each_invocation(work, ran):
    turns = [call("work"), Turn("done")] * 2
    agent = agent_of(turns, [work], [Budget(turns=2, tool_calls=1)])
    assert [agent("go").stop_reason, agent("again").stop_reason] == ["end_turn"] * 2
    assert len(ran) == 2


@pytest.mark.parametrize("turn", [Turn("done"), call("work")])
def test_a_reply_over_the_token_budget_is_not_acted_on_and_cached_tokens_count(work, ran, turn):
    turn.usage = {"inputTokens": 1, "outputTokens": 1, "totalTokens": 1002}
    turn.usage["cacheReadInputTokens"] = 1000
    assert stop_of(agent_of([turn], [work], [Budget(tokens=1000)])) == "tokens"
    assert ran == []


def test_a_request_that_cannot_fit_is_not_sent():
    agent = agent_of([], hooks=[Budget(tokens=100)])
    assert (stop_of(agent, "word " * 1000), agent.model.requests) == ("tokens", [])


def test_nothing_starts_once_the_time_is_up(work):
    agent = agent_of([call("work", seconds=3)], [work], [Budget(seconds=2)])
    assert stop_of(agent) == "deadline"
    assert len(agent.model.requests) == 1
