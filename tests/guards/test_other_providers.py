"""Strands' OpenAIModel under run_guarded, against a server on loopback."""

import pytest
from strands import Agent, tool
from strands.models.openai import OpenAIModel
from strands.retry import ExponentialBackoff

from guards.scripted_agents import guarded
from operate.servers import garbling, refusing, saying, serving
from surestep.guards import model_errors


@pytest.fixture(autouse=True)
def _no_waits(monkeypatch):
    backoff = ExponentialBackoff(base_delay=0)
    monkeypatch.setattr(model_errors, "ExponentialBackoff", lambda **_: backoff)


def ask(answer, tools=(), **limits):
    with serving(answer) as server:
        client = {"base_url": server.url, "api_key": "key", "max_retries": 0}
        agent = Agent(OpenAIModel(client_args=client, model_id="any"), tools=list(tools))
        return guarded(agent, **limits), len(server.requests)


def test_a_stream_that_breaks_off_is_a_cut_reply():
    ending, _ = ask(saying("The refund was", finish_reason=None))

    assert (ending.stop, ending.ok) == ("cut_reply", False)


def test_a_tool_call_in_a_stream_that_breaks_off_is_not_run():
    booked = []

    @tool
    def book_flight(offer_id: str) -> None:
        """Book."""
        booked.append(offer_id)

    ending, _ = ask(garbling(None, '{"offer_id": "1"}'), [book_flight])

    assert (ending.stop, booked) == ("cut_reply", [])


def test_a_reply_with_no_usage_is_estimated_and_counts_against_the_budget():
    ending, _ = ask(saying("word " * 400))
    assert ending.ok
    assert 450 < ending.usage["output_tokens"] < 550
    assert ending.usage["input_tokens"] > 0

    assert ask(saying("word " * 400), tokens=300)[0].stop == "tokens"


@pytest.mark.parametrize(
    ("status", "words", "stop", "tries"),
    [
        (400, "hunter2", "model_error", 1),
        (400, "hunter2 does not support tools", "model_denied", 1),
        (401, "hunter2", "model_denied", 1),
        (429, "hunter2", "throttled", 3),
        (503, "hunter2", "model_unavailable", 3),
    ],
)
def test_each_status_has_its_own_stop_and_the_servers_words_stay_out(status, words, stop, tries):
    ending, requests = ask(refusing("error", words, status))

    assert (ending.stop, requests) == (stop, tries)
    assert "hunter2" not in ending.error
