"""What `effect` takes, what it refuses, and how values are compared and kept."""

import inspect
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from uuid import UUID

import pytest
from boto3.dynamodb.types import Binary
from pydantic import BaseModel
from strands import Agent, tool
from strands.tools import PythonAgentTool

from effects.store import Store, statuses
from guards.scripted_agents import call
from surestep import GONE, AgentWorkflow, Refused, Reply, effect
from surestep.engine.contract import ContractError
from surestep.values import typed_json


class Size(Enum):
    LARGE = 3


class Line(BaseModel):
    price: Decimal


@dataclass
class Point:
    x: int


class Locked(Exception):
    pass


def thing(name):
    return None


def rename(name: str, to: str = "x") -> str:
    """Rename a thing."""
    return f"{name} is {to}"


def run(write, *turns):
    workflow = AgentWorkflow(name="own", agent=lambda model: Agent(model, tools=[write]))
    store = Store()
    return store.run(*turns, workflow=workflow), store


def setting(found, expect, before=None, answer=None, **declared):
    """The receipt of one call of a tool that leaves `found` in its record."""
    rows, sent = {"row": {"v": "old"} if before is None else before}, []

    def row():
        return rows["row"]

    @effect(on=row, expect=expect, **declared)
    def put() -> Reply:
        """Put."""
        sent.append(rows.update(row=found))
        return answer() if answer else Reply.success("Put.")

    put.undo(lambda before: rows.update(row=before))
    return run(put, call("put"))[0], len(sent)


@pytest.mark.parametrize(
    ("declared", "problem"),
    [
        ({"on": lambda name: None}, "a function with a name"),
        ({"on": inspect.getdoc}, "`on` takes `object`"),
        ({"expect": lambda too: {}}, "`expect` takes `too`, and can take only these"),
        ({"expect": lambda **name: {}}, "`expect` takes `name`"),
        ({"expect": {"to": 1}}, "must be a function"),
        ({"approve": lambda result: True}, "`approve` takes `result`"),
        ({"approve": None}, "must be a function"),
        ({"visible_within": 0.5}, "whole seconds"),
        ({"answers": {"succes": "OK"}}, "answers takes"),
        ({"answers": {"success": "("}}, "answers takes"),
    ],
)
def test_a_wrong_declaration_fails_at_definition(declared, problem):
    with pytest.raises(ContractError, match=problem):
        effect(**{"on": thing, "expect": lambda to: {"to": to}} | declared)(rename)


def test_on_cannot_take_before_and_an_undo_cannot_take_the_answer():
    def earlier(before):
        return before

    with pytest.raises(ContractError, match="`on` takes `before`"):
        effect(on=earlier, expect=lambda: {})(rename)
    with pytest.raises(ContractError, match="its undo takes `answer`"):
        effect(on=thing, expect=lambda: {})(rename).undo(lambda answer: None)


@pytest.mark.parametrize("existing", [rename, tool(rename)])
def test_an_effect_keeps_its_tools_schema_and_its_functions_signature(existing):
    wrapped = effect(on=thing, expect=lambda to: {"to": to})(existing)

    assert wrapped.tool_spec == tool(rename).tool_spec
    assert (inspect.signature(wrapped), wrapped("a", to="b")) == (
        inspect.signature(rename),
        "a is b",
    )
    for bad in ({"name": "a", "too": "b"}, {"to": "b"}):
        with pytest.raises(ContractError):
            wrapped.step(**bad)


def test_two_readers_with_one_name_are_refused():
    one, other = Store(), Store()
    receipt, _ = run([one.change_address, other.set_status])

    assert (receipt.status, "Two different functions" in receipt.reason) == ("failed", True)


@pytest.mark.parametrize(
    "expect",
    [
        lambda: {},
        lambda: None,
        lambda: True,
        lambda: [("v", 1)],
        lambda: 1 / 0,
        lambda: {"v": object()},
        lambda: {"v": iter([1])},
        lambda: {1: 1},
        lambda: dict.fromkeys(map(str, range(101)), 1),
    ],
)
def test_a_call_whose_expectation_is_not_usable_is_refused(expect):
    receipt, sent = setting({"v": 1}, expect)

    assert (receipt.status, statuses(receipt), sent) == ("failed", ["refused"], 0)


@pytest.mark.parametrize("before", [{"v": 0, "id": object()}, {"v": "x" * 100_001}, [1]])
def test_a_record_that_cannot_be_kept_for_the_undo_is_not_written(before):
    receipt, sent = setting({"v": 1}, lambda: {"v": 1}, before)

    assert (receipt.status, statuses(receipt), sent) == ("failed", ["refused"], 0)


@pytest.mark.parametrize(
    "check",
    [
        lambda before: before["v"] == "new",
        lambda: "It has shipped.",
        lambda before: before.get("w"),
        lambda before: before["w"],
    ],
)
def test_a_call_that_its_check_does_not_pass_is_refused(check):
    receipt, sent = setting({"v": 1}, lambda: {"v": 1}, check=check)

    assert (receipt.status, statuses(receipt), sent) == ("failed", ["refused"], 0)


def only_raises(before, ctx) -> None:
    assert before


@pytest.mark.parametrize("check", [lambda before: before["v"] == "old", only_raises])
def test_a_check_on_before_does_not_make_the_effect_relative(check):
    receipt, _ = setting({"v": 1}, lambda: {"v": 1}, answer=raising(TimeoutError()), check=check)

    assert receipt.status == "verified"


NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("expected", "found", "same"),
    [
        (500, Decimal("500.00"), True),
        (0.1, Decimal("0.1"), True),
        (NOON, NOON.astimezone(timezone(timedelta(hours=2))), True),
        ([{"a": (1, 2)}], [{"a": [1, 2]}], True),
        (Size.LARGE, 3, True),
        (500, "500", False),
        (True, 1, True),
        ("", None, False),
        ([1, 2], [2, 1], False),
        ("x" * 20_000 + "a", "x" * 20_000 + "b", False),
        ("\ud83d", "\ud83e", False),
        (Decimal("0.10000000000000000001"), 0.1, False),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_values_are_compared_by_meaning(expected, found, same):
    receipt, _ = setting({"v": found, "more": "m" * 9_000}, lambda: {"v": expected})

    assert receipt.status == ("verified" if same else "needs_attention")
    assert len(receipt.model_dump_json()) < 60_000


def test_a_field_that_is_missing_is_none():
    assert setting({}, lambda: {"v": None})[0].status == "verified"
    assert setting({}, lambda: {"v": GONE})[0].status == "verified"


def test_expect_cannot_spoil_the_record_that_it_is_shown():
    def without_the_first(before):
        before["items"].pop(0)
        return {"items": before["items"]}

    receipt, sent = setting({"items": [2]}, without_the_first, {"items": [1, 2]})

    assert (receipt.status, sent, receipt.steps[0].change.before) == (
        "verified",
        1,
        {"items": [1, 2]},
    )


def test_before_comes_back_with_its_types():
    record = {
        "numbers": [1, 1.0, True, Decimal("1.10"), None, 10**30],
        "times": (NOON, NOON.date(), time(1, 2), timedelta(days=-1, microseconds=3), date.max),
        "sets": [{"a"}, frozenset([1])],
        "bytes": [b"\xff", Binary(b"\x00")],
        "own": [Size.LARGE, Line(price=Decimal("2.50")), Point(1), UUID(int=5)],
        (1, 2): ["dict", ["list"]],
    }

    assert repr(typed_json.loads(typed_json.dumps(record))) == repr(record)


def raising(error):
    def answer():
        raise error

    return answer


@pytest.mark.parametrize(
    ("answer", "answers", "outcome", "sends"),
    [
        (lambda: "Updated.", {}, "needs_attention", 1),
        (lambda: "Updated.", {"success": "Updated"}, "needs_attention", 3),
        (lambda: "Error: it has shipped", {"refused": "Error:"}, "failed", 1),
        (
            lambda: "The call timed out.",
            {"success": "Updated", "refused": "Error:"},
            "needs_attention",
            1,
        ),
        (raising(TimeoutError()), {"refused": "Error:"}, "needs_attention", 1),
        (raising(Locked("It has shipped.")), {"refused": Locked}, "failed", 1),
        (raising(Refused("It has shipped.")), {}, "failed", 1),
    ],
)
def test_answers_says_which_are_success_and_which_are_refusals(answer, answers, outcome, sends):
    receipt, sent = setting(
        {"v": "old"}, lambda: {"v": 1}, None, answer, answers=answers, visible_within=0
    )

    assert (receipt.status, sent) == (outcome, sends)


def test_a_tool_with_only_a_schema_is_validated_by_it():
    rows = []

    def add(use, **_):
        rows.append(use["input"])
        return {"toolUseId": use["toolUseId"], "status": "success", "content": [{"text": "Added"}]}

    def last():
        return rows[-1] | {"unit": "kg"} if rows else None

    fields = {"n": {"type": "integer"}, "unit": {"type": "string", "default": "kg"}}
    schema = {"json": {"type": "object", "properties": fields, "required": ["n"]}}
    existing = PythonAgentTool(
        "add", {"name": "add", "description": "Add.", "inputSchema": schema}, add
    )
    wrapped = effect(on=last, expect=lambda n, unit: {"n": n, "unit": unit})(existing)
    receipt, _ = run(wrapped, call("add"), call("add", n="lots"), call("add", n="5", more=1))

    assert (receipt.status, rows) == ("verified", [{"n": 5, "more": 1}])
    assert statuses(receipt) == ["refused", "refused", "verified"]
