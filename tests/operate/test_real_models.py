"""`--model`, with a server on loopback in the place of each provider."""

import json
import os
from base64 import b64encode

import pytest
from werkzeug import Response

from operate.servers import bedrock, dripping, garbling, openai, refusing, saying, serving, silent
from support import attempts, ended, fault, surestep, trip
from surestep_cli.local import real_models
from surestep_cli.local.converse import BedrockError
from surestep_cli.local.real_models import connect
from surestep_cli.problem import Problem

KEY = "users-own-key"
NOVA = "us.amazon.nova-2-lite-v1:0"
HELLO = {
    "modelId": NOVA,
    "messages": [{"role": "user", "content": [{"text": "Hello"}]}],
    "inferenceConfig": {"maxTokens": 7},
}
providers = pytest.mark.parametrize(
    ("model", "answer", "path"),
    [(NOVA, bedrock, "/converse"), ("openai:gpt-test", openai, "/v1/chat/completions")],
    ids=["bedrock", "openai"],
)


def users_settings(url):
    """Every AWS call that the user's settings could make would arrive at this server too."""
    return {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": KEY,
        "AWS_ENDPOINT_URL": url,
        "OPENAI_API_KEY": KEY,
        "OPENAI_BASE_URL": f"{url}/v1",
        "OLLAMA_BASE_URL": f"{url}/v1",
    }


def connected(model, server):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in users_settings(server.url).items():
            patch.setenv(name, value)
        return connect(model)


@providers
def test_a_real_model_books_the_trip_with_the_users_key(stack, monkeypatch, model, answer, path):
    with serving(answer) as server:
        monkeypatch.setattr(stack, "real_model", connected(model, server))
        outcome = stack.run("trip", trip(legs=1))

    usage = outcome.receipt.usage
    assert ended(outcome) == "verified"
    assert len(server.requests) == usage.model_calls == 2
    assert usage.input_tokens > usage.output_tokens > 0
    for request in server.requests:
        assert request.path.endswith(path)
        assert KEY in request.headers["Authorization"]


@pytest.mark.parametrize(
    ("model", "answer", "said"),
    [
        (NOVA, refusing("AccessDeniedException", "Send the form", 403), "Send the form"),
        ("openai:gpt-test", refusing("invalid_api_key", f"Bad key {KEY}", 401), "HTTP 401"),
    ],
    ids=["bedrock", "openai"],
)
def test_a_refusal_ends_the_run_after_one_call_and_never_quotes_the_key(
    stack, monkeypatch, model, answer, said
):
    with serving(answer) as server:
        monkeypatch.setattr(stack, "real_model", connected(model, server))
        outcome = stack.run("trip", trip(legs=1))

    assert (ended(outcome), attempts(outcome), len(server.requests)) == ("failed", [1], 1)
    assert said in outcome.receipt.reason
    assert KEY not in outcome.receipt.model_dump_json() + stack.logs()


@pytest.mark.parametrize("model", [NOVA, "openai:gpt-test"])
@pytest.mark.parametrize(
    ("answer", "code"),
    [
        (refusing("ThrottlingException", "Slow down", 429), "ThrottlingException"),
        (refusing("ServiceUnavailableException", "Later", 503), "ServiceUnavailableException"),
        (silent, "ServiceUnavailableException"),
    ],
    ids=["throttled", "unavailable", "silent"],
)
def test_a_passing_failure_is_handed_on_as_one_that_the_guards_retry(
    monkeypatch, model, answer, code
):
    if answer is silent:
        monkeypatch.setattr(real_models, "TIMEOUT_SECONDS", 0.2)
    with serving(answer) as server, pytest.raises(BedrockError) as raised:
        connected(model, server).respond(HELLO)

    assert raised.value.code == code
    assert len(server.requests) <= 1


def test_a_reply_that_never_ends_is_given_up(monkeypatch):
    monkeypatch.setattr(real_models, "TIMEOUT_SECONDS", 0.5)
    with serving(dripping) as server, pytest.raises(BedrockError, match="did not answer"):
        connected("openai:gpt-test", server).respond(HELLO)


@pytest.mark.parametrize("finish", ["tool_calls", "stop"])
def test_a_tool_is_not_run_when_the_models_arguments_are_not_json(stack, monkeypatch, finish):
    with serving(garbling(finish, '{"offer_id": ')) as server:
        monkeypatch.setattr(stack, "real_model", connected("openai:gpt-test", server))
        outcome = stack.run("trip", trip(legs=1))

    assert (ended(outcome), outcome.receipt.usage.tool_calls) == ("failed", 0)
    assert {a.stop for a in outcome.receipt.steps[0].attempts} == {"malformed_tool_use"}


def test_a_stream_that_breaks_off_is_a_cut_reply_and_its_tool_does_not_run(stack, monkeypatch):
    with serving(garbling(None, '{"offer_id": "0badf00d-0"}')) as server:
        monkeypatch.setattr(stack, "real_model", connected("openai:gpt-test", server))
        outcome = stack.run("trip", trip(legs=1))

    assert (ended(outcome), outcome.receipt.usage.tool_calls) == ("failed", 0)
    assert {a.stop for a in outcome.receipt.steps[0].attempts} == {"cut_reply"}


def test_tokens_are_estimated_for_a_server_that_does_not_count_them():
    with serving(saying("word " * 400)) as server:
        usage = connected("openai:gpt-test", server).respond(HELLO)["usage"]

    assert usage["inputTokens"] > 0
    assert 450 < usage["outputTokens"] < 550


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (f"{KEY} does not support tools", "does not support tools"),
        ("exceed_context_size_error", "Input is too long"),
    ],
)
def test_a_bad_request_is_not_taken_for_a_bad_key(words, said):
    with serving(refusing("error", words, 400)) as server, pytest.raises(BedrockError) as raised:
        connected("openai:gpt-test", server).respond(HELLO)

    assert raised.value.code == "ValidationException"
    assert said in raised.value.message
    assert KEY not in raised.value.message


PIXELS = b64encode(b"\x89PNG\xff\x00").decode()
IMAGE = {"image": {"format": "png", "source": {"bytes": PIXELS}}}


def test_images_and_redacted_reasoning_pass_through_to_bedrock_and_back_unchanged():
    hidden = {"reasoningContent": {"redactedContent": PIXELS}}
    use = {"toolUse": {"toolUseId": "1", "name": "save", "input": {"bytes": "not base64"}}}
    messages = [
        {"role": "user", "content": [IMAGE]},
        {"role": "assistant", "content": [hidden, use]},
    ]
    answer = {"output": {"message": messages[1]}, "stopReason": "tool_use"}
    with serving(lambda _: Response(json.dumps(answer))) as server:
        reply = connected(NOVA, server).respond(HELLO | {"messages": messages})

    assert server.requests[0].get_json(force=True)["messages"] == messages
    assert reply == answer


def test_an_image_reaches_an_openai_server_encoded_once():
    with serving(saying("A dot.")) as server:
        request = HELLO | {"messages": [{"role": "user", "content": [IMAGE]}]}
        connected("openai:gpt-test", server).respond(request)

    assert f'base64,{PIXELS}"' in server.requests[0].get_data(as_text=True)


def test_ollama_is_sent_its_own_token_limit_and_never_the_openai_key():
    with serving(openai) as server:
        reply = connected("ollama:qwen3:8b", server).respond(HELLO)

    (request,) = server.requests
    assert reply["stopReason"] == "end_turn"
    assert (request.json["model"], request.json["max_tokens"]) == ("qwen3:8b", 7)
    assert KEY not in str(request.headers)


@pytest.mark.parametrize(
    ("model", "said"), [("openai:gpt-test", "Set OPENAI_API_KEY"), ("ollama:", "ollama:NAME")]
)
def test_a_model_that_cannot_be_called_is_refused_before_the_stack_starts(monkeypatch, model, said):
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(Problem, match=said):
        connect(model)


def run_with(model, server, folder, request):
    (folder / "trip.json").write_text(json.dumps(request))
    command = ["run", "trip", "trip.json", "--model", model, "--json"]
    return surestep(*command, cwd=folder, env=os.environ | users_settings(server.url))


@pytest.mark.ci
@providers
def test_only_model_calls_leave_the_command_and_no_key_is_written(tmp_path, model, answer, path):
    with serving(answer) as server:
        done = run_with(model, server, tmp_path, trip(fault("silent_drop"), legs=1))

    receipt = json.loads(done.stdout)
    assert (done.returncode, receipt["status"], receipt["model"]) == (0, "verified", model)
    assert len(server.requests) == receipt["usage"]["model_calls"] == 2
    for request in server.requests:
        assert request.path.endswith(path)
        assert model.removeprefix("openai:") in request.path + request.get_data(as_text=True)
    written = [file.read_text() for file in (tmp_path / "runs").iterdir()]
    assert len(written) == 2
    assert KEY not in "".join([*written, done.stdout, done.stderr])


@pytest.mark.ci
def test_the_demo_sends_the_trusting_agents_calls_to_the_real_model_too(tmp_path):
    with serving(openai) as server:
        environment = os.environ | users_settings(server.url)
        done = surestep("demo", "--model", "openai:a/b", "--json", cwd=tmp_path, env=environment)

    assert done.returncode == 0
    report = json.loads(done.stdout)
    assert len(server.requests) == sum(r["model_calls"] for r in report["rows"] + report["support"])


@pytest.mark.ci
def test_the_demo_outlives_a_model_that_babbles_and_prints_none_of_its_escape_codes(tmp_path):
    with serving(garbling("length", '{"offer_id": "\x1b[2J')) as server:
        environment = os.environ | users_settings(server.url)
        done = surestep("demo", "--model", "openai:a", cwd=tmp_path, env=environment)

    assert done.returncode == 1
    assert "the agent says: nothing. The model's reply was cut off" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr


@pytest.mark.ci
@pytest.mark.parametrize(
    ("words", "claims"), [("Booked 3 synthetic offers.", 3), ("You are all set!", None)]
)
def test_the_demo_reports_what_a_model_claims_in_its_own_words(tmp_path, words, claims):
    with serving(saying(words)) as server:
        environment = os.environ | users_settings(server.url)
        done = surestep("demo", "--model", "openai:a", "--json", cwd=tmp_path, env=environment)

    trusting, ours = json.loads(done.stdout)["rows"]
    assert (trusting["claims"], trusting["rows"], ours["claims"]) == (claims, 0, 0)
    assert "the tool had nothing to drop" in done.stderr


@pytest.mark.ci
def test_chaos_sends_its_runs_to_the_real_model_and_gives_it_no_model_faults(tmp_path):
    command = ["chaos", "trip", "--runs", 4, "--seed", 1, "--model", NOVA, "--json"]
    with serving(bedrock) as server:
        done = surestep(*command, cwd=tmp_path, env=os.environ | users_settings(server.url))

    report = json.loads(done.stdout)
    assert (done.returncode, report["false_success"]) == (0, 0)
    assert report["verified"] + report["failed"] + report["needs_attention"] == 4
    assert {request.path for request in server.requests} == {f"/model/{NOVA}/converse"}


@pytest.mark.ci
def test_a_model_fault_is_refused_and_the_real_model_is_not_called(tmp_path):
    with serving(bedrock) as server:
        done = run_with(NOVA, server, tmp_path, trip(fault("model_loop"), legs=1))

    assert (done.returncode, server.requests) == (2, [])
    assert "model_loop needs the scripted model" in json.loads(done.stdout)["reason"]


@pytest.mark.ci
def test_no_function_is_given_the_users_keys(monkeypatch):
    from surestep_cli.local.stack import LocalStack
    from surestep_cli.local.synth import Project

    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9/v1")
    model = connect("openai:gpt-test")
    with LocalStack(Project(), context={"stage": "keys"}, model=model) as keyed:
        environments = [function.environment for function in keyed.functions]

    assert {environment["SURESTEP_MODEL"] for environment in environments} == {model.id}
    assert KEY not in json.dumps(environments)
