"""A real BedrockModel, against a loopback server that answers as Bedrock does."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import AsyncMock

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import EventStreamError
from strands import Agent, tool
from strands.models import BedrockModel
from strands.retry import ExponentialBackoff

from guards.scripted_agents import agent_of, guarded
from surestep.guards import model_errors


def says(content, stop):
    usage = {"inputTokens": 7, "outputTokens": 3, "totalTokens": 10}
    message = {"role": "assistant", "content": [content]}
    return 200, "", {"output": {"message": message}, "stopReason": stop, "usage": usage}


def fails(status, code, message="No."):
    return status, code, {"message": message}


DONE = says({"text": "done"}, "end_turn")
BOOK = says({"toolUse": {"toolUseId": "1", "name": "book", "input": {}}}, "tool_use")
RESET = object()


class Converse(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests += 1
        answer = self.server.answers.pop(0)
        if answer is RESET:
            return
        if callable(answer):  # The server calls it, and then stalls.
            answer()
            self.server.release.wait()
            return
        status, code, body = answer
        self.send_response(status)
        self.send_header("x-amzn-ErrorType", code)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *args):
        pass


@pytest.fixture(scope="module")
def bedrock():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Converse)
    server.release = threading.Event()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    model = BedrockModel(
        model_id="amazon.nova-2-lite-v1:0",
        streaming=False,
        endpoint_url=f"http://127.0.0.1:{server.server_port}",
        boto_session=boto3.Session("testing", "testing", region_name="us-east-1"),
        boto_client_config=Config(retries={"total_max_attempts": 1}),
    )

    def run(answers, tools=(), **options):
        server.answers, server.requests = list(answers), 0
        return guarded(Agent(model=model, tools=list(tools)), **options), server.requests

    yield run
    server.release.set()
    server.shutdown()
    server.server_close()


@pytest.fixture
def no_waits(monkeypatch):
    backoff = ExponentialBackoff(base_delay=0)
    monkeypatch.setattr(model_errors, "ExponentialBackoff", lambda **_: backoff)


def test_endless_throttling_ends_after_three_tries_and_short_waits(bedrock, monkeypatch):
    wait = AsyncMock()
    monkeypatch.setattr("strands.retry.model_retry_strategy._wait_for_retry_delay", wait)

    ending, requests = bedrock([fails(429, "ThrottlingException")] * 9)

    assert 0 < sum(call.args[0] for call in wait.await_args_list) <= 1.5
    assert (ending.stop, requests, ending.usage["model_calls"]) == ("throttled", 3, 3)


@pytest.mark.usefixtures("no_waits")
@pytest.mark.parametrize(
    "error",
    [
        fails(429, "throttlingException"),
        fails(429, "ThrottlingException", "Too many tokens, please wait. Input Tokens Exceeded"),
        fails(503, "ServiceUnavailableException"),
        fails(500, "InternalServerException"),
        fails(408, "ModelTimeoutException"),
        fails(429, "ModelNotReadyException"),
    ],
    ids=lambda error: error[1],
)
def test_a_passing_error_after_the_write_is_retried_without_writing_again(bedrock, error):
    rows = []

    @tool
    def book() -> str:
        """Book."""
        rows.append("row")
        return "booked"

    ending, requests = bedrock([BOOK, error, error, DONE], [book], turns=2)
    assert (ending.stop, requests, rows) == ("end_turn", 4, ["row"])
    assert ending.usage["input_tokens"] == 14


@pytest.mark.usefixtures("no_waits")
@pytest.mark.parametrize("code", ["modelStreamErrorException", "internalServerException"])
def test_an_error_inside_a_stream_is_retried_and_then_named(code):
    agent = agent_of([EventStreamError({"Error": {"Code": code}}, "ConverseStream")] * 9)
    assert (guarded(agent).stop, len(agent.model.requests)) == ("model_unavailable", 3)


@pytest.mark.parametrize(
    "error",
    [
        fails(403, "AccessDeniedException", "Not available for this account."),
        fails(404, "ResourceNotFoundException", "This model has reached the end of its life."),
        fails(400, "ValidationException", "The provided model identifier is invalid."),
        fails(403, "ExpiredTokenException", "The security token in the request is expired"),
    ],
    ids=lambda error: error[1],
)
def test_a_denial_is_not_retried_and_gives_bedrocks_reason(bedrock, error):
    ending, requests = bedrock([error, DONE])
    assert (ending.stop, requests) == ("model_denied", 1)
    assert error[2]["message"] in ending.error


@pytest.mark.parametrize(
    ("error", "stop"),
    [
        (fails(400, "ValidationException", "Input is too long for requested model"), "overflow"),
        (fails(400, "ValidationException", "hunter2"), "model_error"),
        (fails(424, "ModelErrorException", "hunter2"), "model_error"),
    ],
)
def test_other_errors_are_neither_retried_nor_quoted(bedrock, error, stop):
    ending, requests = bedrock([error, DONE])
    assert ending.stop.endswith(stop)
    assert (requests, "hunter2" in ending.error) == (1, False)


@pytest.mark.usefixtures("no_waits")
def test_a_connection_that_is_reset_is_tried_again(bedrock):
    ending, requests = bedrock([RESET, DONE])
    assert (ending.stop, requests) == ("end_turn", 2)


def test_an_answer_with_citations_is_its_text(bedrock):
    citation = {"title": "Policy", "sourceContent": [{"text": "14 days"}]}
    cited = {"citationsContent": {"content": [{"text": "Two weeks."}], "citations": [citation]}}
    ending, _ = bedrock([says(cited, "end_turn")])
    assert (ending.stop, ending.text) == ("end_turn", "Two weeks.")


def test_a_stalled_read_ends_at_the_deadline(bedrock, let_pass):
    ending, requests = bedrock([lambda: let_pass(100), DONE], seconds=100)
    assert (ending.stop, requests) == ("deadline", 1)
