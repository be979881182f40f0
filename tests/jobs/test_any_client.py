"""The job server and its worker in this process, as a client that knows only MCP meets them."""

import asyncio
import json
import uuid
from dataclasses import dataclass, replace
from datetime import date
from decimal import Decimal
from types import SimpleNamespace

import boto3
import httpx2
import pytest
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client
from moto.server import ThreadedMotoServer

from support import SECONDS
from surestep import Reply, aws_clients
from surestep.aws.settings import Environment
from surestep.aws.world import world_of
from surestep.guards.run import within
from surestep.jobs import job
from surestep.jobs.registry import SCOPE_KEY
from surestep.jobs.server import serve
from surestep.jobs.worker import work
from surestep.ledger.ledger import Ledger
from surestep.ledger.stores import MemoryStore


@dataclass
class Row:
    n: Decimal
    day: date
    city: bytes


RETURNS = {
    "rows": lambda: (Row(Decimal(n), date(2030, 3, 1), "Zürich".encode()) for n in range(600)),
    "reply": lambda: Reply.success("Found.", {"total": Decimal("5.25"), "tags": {"a"}}),
    "nothing": list,
    "payment": lambda: {"id": "pay_1", "status": "failed"},
    "error": lambda: {"errors": [{"message": "archived"}], "data": None},
    "trace": lambda: {"errorMessage": "hunter2", "errorType": "KeyError", "stackTrace": ["a.py"]},
}


@job
def fetch(what: str):
    """Fetch."""
    return RETURNS[what]()


@job
async def fetch_later():
    """Fetch, from a coroutine."""
    return [Decimal(1)]


@pytest.fixture(scope="module")
def env():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    session = boto3.Session("testing", "testing", region_name="us-east-1")
    local = {"endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}"}
    name, s3 = f"jobs-{uuid.uuid4().hex}", session.client("s3", **local)
    s3.create_bucket(Bucket=name)
    table = session.resource("dynamodb", **local).create_table(
        TableName=name,
        KeySchema=[{"AttributeName": "handle", "KeyType": "HASH"}],
        AttributeDefinitions=[{"AttributeName": "handle", "AttributeType": "S"}],
        BillingMode="PAY_PER_REQUEST",
    )
    # The tests run the worker themselves, in place of the state machine.
    machine = SimpleNamespace(
        exceptions=SimpleNamespace(ExecutionAlreadyExists=FileExistsError),
        start_execution=lambda **_: None,
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(aws_clients, "table", lambda _: table)
        patch.setattr(aws_clients, "client", {"s3": s3, "stepfunctions": machine}.get)
        jobs = f"{__name__}:fetch,{__name__}:fetch_later"
        yield Environment(ledger="none", bucket=name, jobs_table=name, jobs=jobs)
    server.stop()


def with_client(env, use):
    """The official client, with each request handed to the handler as a Function URL's event."""

    def invoke(request):
        asyncio.set_event_loop(loop := asyncio.new_event_loop())
        http = {"method": request.method, "path": "/mcp", "sourceIp": "127.0.0.1"}
        event = {
            "version": "2.0",
            "rawQueryString": "",
            "headers": dict(request.headers),
            "requestContext": {"http": http},
            "body": request.content.decode(),
        }
        answer = serve(env, event, None)
        loop.close()
        return httpx2.Response(
            answer["statusCode"], headers=answer["headers"], text=answer.get("body", "")
        )

    async def main():
        transport = httpx2.MockTransport(lambda request: asyncio.to_thread(invoke, request))
        async with (
            httpx2.AsyncClient(transport=transport) as http,
            Client(streamable_http_client("http://jobs.test/mcp", http_client=http)) as client,
        ):
            return await use(client)

    finished = within(SECONDS, main)
    assert finished, "The server did not answer."
    return finished.result()


def ask(env, tool, meta=None, **arguments):
    result = with_client(env, lambda client: client.call_tool(tool, arguments, meta=meta))
    return json.loads(result.content[0].text)


def finish(env, tool, **arguments):
    handle = ask(env, tool, **arguments)["data"]["handle"]
    work(env, replace(world_of(env), ledger=Ledger(MemoryStore())), handle)
    return handle, ask(env, "check_job", handle=handle)


def test_every_tool_says_that_it_only_reads(env):
    tools = with_client(env, lambda client: client.list_tools()).tools
    assert {tool.name: tool.annotations.read_only_hint for tool in tools} == dict.fromkeys(
        ["fetch", "fetch_later", "check_job", "read_job_result"], True
    )


def test_a_pending_reply_names_check_job_and_invites_no_retry(env):
    started = ask(env, "fetch", what="rows")
    for reply in (started, ask(env, "check_job", handle=started["data"]["handle"])):
        assert (reply["status"], "retry" in reply) == ("PENDING", False)
        assert "check_job" in reply["message"]


def test_a_request_to_listen_is_refused_at_once(env):
    async def listen(client):
        with pytest.raises(MCPError) as refusal:
            async with client.listen(tools_list_changed=True):
                pass
        return refusal.value.error.code

    assert with_client(env, listen) == -32601


def test_a_large_result_is_read_whole_in_pages_that_cut_no_character(env):
    handle, reply = finish(env, "fetch", what="rows")
    assert reply["data"]["records"] == 600
    assert f"read_job_result with handle {handle}" in reply["message"]

    # The first page ends inside the first ü.
    size = len('[{"n":0,"day":"2030-03-01","city":"Z') + 1
    pages = [ask(env, "read_job_result", handle=handle, size=size)["data"]]
    while pages[-1]["more"]:
        page = ask(env, "read_job_result", handle=handle, offset=pages[-1]["next_offset"])
        pages.append(page["data"])

    rows = json.loads("".join(page["text"] for page in pages))
    assert rows == [{"n": n, "day": "2030-03-01", "city": "Zürich"} for n in range(600)]


def test_a_page_past_the_end_or_of_another_runs_job_is_refused(env):
    handle, _ = finish(env, "fetch", what="rows")
    other = {SCOPE_KEY: {"run_id": "another"}}
    assert "must be below" in ask(env, "read_job_result", handle=handle, offset=10**9)["message"]
    assert "no job" in ask(env, "read_job_result", other, handle=handle)["message"]


@pytest.mark.parametrize(
    ("what", "status", "data"),
    [
        ("reply", "SUCCESS", {"total": 5.25, "tags": ["a"]}),
        ("nothing", "SUCCESS", []),
        ("payment", "SUCCESS", RETURNS["payment"]()),
        ("error", "FAILED", RETURNS["error"]()),
        ("trace", "FAILED", None),
    ],
)
def test_a_jobs_result_is_judged_as_a_read(env, what, status, data):
    _, reply = finish(env, "fetch", what=what)
    assert (reply["status"], reply.get("data")) == (status, data)
    assert "hunter2" not in reply["message"]


def test_a_coroutine_is_run_to_its_result(env):
    assert finish(env, "fetch_later")[1]["data"] == [1]
