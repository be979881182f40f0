"""What a Python tool ordinarily returns reaches the model, and the store, as exact JSON."""

import json
import sqlite3
import uuid
from collections import deque, namedtuple
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from types import MappingProxyType, SimpleNamespace

import pytest
from boto3.dynamodb.types import Binary
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, SecretStr
from strands import tool
from strands.tools import PythonAgentTool

from guards.scripted_agents import BUCKET, Turn, agent_of, call, on_pointer, replies, results
from surestep.guards import Budget, LoopGuard, MemoryPointers, Reply, TerminalStates
from surestep.values.plain_json import as_text

Row = namedtuple("Row", "n day")
DAY = date(2030, 3, 1)


class Colour(Enum):
    RED = "red"


@dataclass
class Invoice:
    n: int
    day: date
    password: str = field(default="hunter2", repr=False)


class Order(BaseModel):
    n: int
    day: date


class Login(BaseModel):
    password: SecretStr


class Upload(BaseModel):
    body: bytes


def from_sqlite(query):
    database = sqlite3.connect(":memory:")
    database.row_factory = sqlite3.Row
    rows = database.execute(query).fetchall()
    database.close()
    return rows


def returning(value):
    @tool
    def fetch():
        """Fetch."""
        return value

    return fetch


def shown(value, guard=None):
    agent = agent_of([call("fetch")], [returning(value)], [guard or TerminalStates()])
    agent("go")
    return results(agent.messages)[0]["content"][0]["text"]


ROWS = {
    "dicts": lambda: [{"n": Decimal(n), "day": DAY} for n in range(600)],
    "a scan": lambda: {"Items": ROWS["dicts"](), "Count": 600},
    "a reply": lambda: Reply.success("Found.", ROWS["dicts"]()),
    "dataclasses": lambda: [Invoice(n, DAY) for n in range(600)],
    "models": lambda: [Order(n=n, day=DAY) for n in range(600)],
    "named tuples": lambda: tuple(Row(n, DAY) for n in range(600)),
    "a generator": lambda: (Invoice(n, DAY) for n in range(600)),
    "values": lambda: dict(enumerate(ROWS["dicts"]())).values(),
    "a json block": lambda: {"status": "success", "content": [{"json": ROWS["dicts"]()}]},
    "bytes": lambda: as_text(ROWS["dicts"]()).encode(),
}


@pytest.mark.parametrize("rows", ROWS)
def test_600_rows_are_600_records_whatever_holds_them(s3, store, rows):
    guard = MemoryPointers(BUCKET, store.run_id, client=s3, threshold=1000)
    pointer = json.loads(shown(ROWS[rows](), guard))["data"]
    assert pointer["records"] == 600
    assert list(store.records(pointer["pointer"])) == [
        {"n": n, "day": "2030-03-01"} for n in range(600)
    ]


def test_a_query_over_a_scan_with_decimals_counts_the_rows(s3):
    items = [{"id": f"order-{n:04}", "total": Decimal(n) + Decimal("0.50")} for n in range(600)]
    over = [{"field": "total", "op": "gt", "value": "500"}]
    turns = [call("fetch"), on_pointer("query_payload", where=over, limit=0)]
    agent = agent_of(turns, [returning(items)], [MemoryPointers(BUCKET, client=s3)])
    agent("go")
    assert replies(agent.messages)[1]["data"]["matched"] == 100


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (Decimal("19.99"), 19.99),
        (Decimal("12345678901234567890123456789012345678"), 12345678901234567890123456789012345678),
        (Decimal("0.12345678901234567890123"), "0.12345678901234567890123"),
        (float("nan"), None),
        (float("-inf"), "-Infinity"),
        (datetime(2030, 3, 1, 10, tzinfo=UTC), "2030-03-01T10:00:00Z"),
        (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        (Colour.RED, "red"),
        ({"a"}, ["a"]),
        (deque([1]), [1]),
        (b"caf\xc3\xa9 \xff", "café \\xff"),
        (Binary(b"abc"), "abc"),
        ({DAY: 1, Decimal(2): 2, ("a", 1): 3}, {"2030-03-01": 1, "2": 2, '["a", 1]': 3}),
        (MappingProxyType({"a": 1}), {"a": 1}),
        (SimpleNamespace(a=Decimal(1)), {"a": 1}),
        (from_sqlite("select 1 as a, 'x' as b"), [{"a": 1, "b": "x"}]),
        (from_sqlite("select 1 as id, 2 as id"), [[1, 2]]),
        (Login(password="hunter2"), {"password": "**********"}),
        (Upload(body=b"\xff"), {"body": "\\xff"}),
        (Invoice(1, DAY), {"n": 1, "day": "2030-03-01"}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_each_value_has_an_exact_form_that_shows_no_secret(value, expected):
    assert json.loads(shown({"value": value})) == {"value": expected}


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.decimals(allow_nan=False, allow_infinity=False))
def test_no_decimal_changes_on_its_way_through_an_ordinary_json_reader(number):
    assert Decimal(str(json.loads(as_text([number]))[0])) == number


@pytest.mark.parametrize("guard", [TerminalStates, LoopGuard, Budget])
def test_each_guard_alone_gives_the_model_json(guard):
    assert json.loads(shown([{"total": Decimal("5.25")}], guard())) == [{"total": 5.25}]


@pytest.mark.parametrize("status", ["published", "success"])
def test_a_record_with_a_status_and_a_content_is_data(status):
    post = {"status": status, "content": "Hello."}
    assert json.loads(shown(post)) == post


def test_an_agents_result_is_its_text():
    assert shown(agent_of([Turn("Paris.")])("Where?")) == "Paris.\n"


def test_async_and_streaming_tools_and_those_with_their_own_spec_give_json_too():
    @tool
    async def waits():
        """Wait."""
        return {"n": Decimal(1)}

    @tool
    async def streams():
        """Stream."""
        yield "working"
        yield {"n": Decimal(2)}

    def own(use, **_):
        content = [{"json": {"n": Decimal(3)}}]
        return {"toolUseId": use["toolUseId"], "status": "success", "content": content}

    spec = {"name": "own", "description": "Own.", "inputSchema": {"json": {"type": "object"}}}
    tools = [waits, streams, PythonAgentTool("own", spec, own)]
    agent = agent_of([call("waits"), call("streams"), call("own")], tools, [TerminalStates()])
    agent("go")
    contents = [result["content"] for result in results(agent.messages)]
    assert json.dumps(contents) == json.dumps(
        [[{"text": '{"n": 1}'}], [{"text": '{"n": 2}'}], [{"json": {"n": 3}}]]
    )
