"""A value that the backend has only tidied is verified, and one beside it that is wrong is not."""

import sqlite3
import unicodedata
from collections import namedtuple
from contextlib import closing
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal

import httpx
import pytest
import sqlalchemy
from sqlalchemy import orm

from effects.ways import make, make_all, then
from surestep import CHANGED, GONE, Plus, Reply, effect
from surestep.engine.contract import ContractError

PACIFIC = "2030-03-01T09:00:00-08:00"


class Row:
    """One record. A write stores each of `stores` in turn, and None drops the write."""

    def __init__(self, before, expected, *stores, **declared):
        self.record, self.stores, self.sent = {"id": "r", "value": before}, list(stores), 0

        def row():
            return self.record

        @effect(on=row, expect=lambda: {"value": expected}, visible_within=0, **declared)
        def put() -> Reply:
            """Write the value."""
            self.sent += 1
            self.record |= self.stores.pop(0) or {}
            return Reply.success("Put.")

        self.put = put


def lower(found):
    return found.lower() == "save10"


TIDIED = {
    "a moment": (PACIFIC, "2030-03-01T17:00:00Z", "2030-03-01T09:00:00Z"),
    "a moment as a datetime": (PACIFIC, datetime(2030, 3, 1, 17, tzinfo=UTC), PACIFIC[:-6]),
    "nanoseconds": ("2030-03-01T17:00:00.000000000Z", PACIFIC, "2030-03-01T17:00:00.000000001Z"),
    "True": (True, 1, 2),
    "False": ([False], [0], [None]),
    "a nested None": ({"a": 1, "b": None}, {"a": 1}, {"a": 1, "b": 0}),
    "a nested missing key": ([{"a": 1}], [{"a": 1, "b": None}], [{"a": None}]),
    "outer spaces": ("2 New Street ", "2 New Street", "2 NewStreet"),
    "Unicode form": (unicodedata.normalize("NFD", "Zoë"), "Zoë", "Zoe"),
    "a superscript": ({"unit": " m²"}, {"unit": "m²"}, {"unit": "m2"}),
    "noise": (0.05, 0.04999999999999716, 0.0499),
    "noise in a cent": (Decimal("0.01"), 99999.99 - 99999.98, 0.010001),
    "noise in a list": ([{"paid": 71.96}], [{"paid": 71.96000000000001}], [{"paid": 71.97}]),
    "noise at zero": (0, 0.1 + 0.2 - 0.3, 1e-9),
    "a sum that is zero": (0.1 + 0.2 - 0.3, 0, 0.01),
    "a large amount": (1e12 + 0.01, 1000000000000.0101, 1e12),
    "a tiny amount": (2e-15, 2.0000000000000002e-15, 3e-15),
    "exact decimals": (Decimal("1.000000000000001"), Decimal("1.0000000000000010"), Decimal(1)),
    "letter case": (lower, "SAVE10", "SAVE20"),
    "list order": (lambda found: sorted(found) == ["a", "b"], ["b", "a"], ["b", "a", "a"]),
    "more keys": (lambda found: found.get("a") == 1, {"a": 1, "id": 7}, {"a": 2, "id": 7}),
    "a mask": (lambda found: found.endswith("4242"), "****4242", "****1111"),
}


@pytest.mark.parametrize(("expected", "tidied", "wrong"), TIDIED.values(), ids=TIDIED)
def test_a_tidied_value_is_verified_and_a_wrong_one_is_caught(way, expected, tidied, wrong):
    right, spoiled = Row(7, expected, {"value": tidied}), Row(7, expected, {"value": wrong})

    assert (make(way, right.put).succeeded, right.sent) == (True, 1)
    assert (make(way, spoiled.put).needs_a_person(), spoiled.sent) == (True, 1)


@pytest.mark.parametrize(
    ("before", "expected", "after"),
    [
        ("Ann ", "Ann", "Ann"),
        (1.0, 1.0 + 1e-12, 1.0 + 1e-12),
        (1e9, Plus(1e-6), 1e9 + 1e-6),
        (None, lower, "SAVE10"),
    ],
)
def test_a_field_that_is_exactly_as_it_was_has_not_been_written(way, before, expected, after):
    row = Row(before, expected, None, {"value": after})
    outcome = make(way, row.put)

    if isinstance(expected, Plus):
        assert (outcome.needs_a_person(), row.sent) == (True, 1)
    else:
        assert (outcome.succeeded, row.sent, row.record["value"]) == (True, 2, after)


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        ("Ann", "Ann "),
        (1, True),
        ("2030-03-01T17:00:00Z", PACIFIC),
        ("SAVE10", lower),
        (5, Plus(0)),
    ],
)
def test_what_is_there_already_in_tidied_form_is_not_sent(before, expected):
    row = Row(before, expected)
    receipt = make("planned", row.put).receipt

    assert (receipt.status, receipt.steps[0].status, row.sent) == ("verified", "unchanged", 0)


def test_the_receipt_shows_what_was_found_and_the_undo_goes_by_that(workflow_way):
    first, undone = Row("old", lower, {"value": "SAVE10"}), []
    first.put.undo(lambda before: undone.append(first.record.update(before)))
    change = make(workflow_way, first.put).receipt.steps[0].change
    assert (change.expected, change.found) == (
        {"value": "<what its function accepts>"},
        {"value": "SAVE10"},
    )

    first.record["value"], first.stores = "old", [{"value": "SAVE10"}]
    somebody_edits = then(lambda: first.record.update(value="Save10"))
    receipt = make_all(workflow_way, [(first.put, {}), somebody_edits]).receipt

    assert (receipt.status, undone, first.record["value"]) == ("needs_attention", [], "Save10")


@pytest.mark.parametrize(
    ("expected", "found", "said"),
    [
        ("save10", "SAVE10", "letter case differs; if the backend does that, expect lambda found:"),
        (["b", "a"], ["a", "b"], "order differs"),
        ({"a": 1}, {"a": 1, "id": 7}, "more keys"),
        ("4111111111114242", "************4242", "masked"),
        (5, "5.00", "number as text"),
        (9.996, 10, "rounded"),
        ("(555) 010-9999", "5550109999", "punctuation"),
        (PACIFIC, "2030-03-01T17:00:00", "zone"),
        ("A long note", "A long", "value (it was cut short)"),
        ("Oslo", "Rome", "not as expected: value)"),
        (lambda found: found.lower() == "x", 3, "its function raised AttributeError"),
        (lambda found: None, 3, "its function did not give True"),
    ],
)
def test_a_mismatch_says_how_the_field_differs_and_no_value(expected, found, said):
    reason = make("planned", Row(7, expected, {"value": found}).put).receipt.reason

    assert said in reason
    assert not any(str(value) in reason for value in (expected, found) if len(str(value)) > 3)


@pytest.mark.parametrize(
    ("before", "expected", "said"),
    [
        (7, CHANGED, "only CHANGED"),
        ("7.50", Plus(1), "Plus needs a number"),
        (7, {"inner": CHANGED}, "cannot be compared"),
        (7, [Plus(1)], "cannot be compared"),
        (7, lambda found: "yes", "return True or False"),
    ],
)
def test_what_could_not_be_judged_is_refused_before_it_is_sent(way, before, expected, said):
    outcome = make(way, (row := Row(before, expected)).put)

    assert (outcome.succeeded, row.sent, said in outcome.text) == (False, 0, True)


class NotFound(Exception):
    pass


def status(code):
    request = httpx.Request("GET", "http://127.0.0.1/")
    return httpx.HTTPStatusError("", request=request, response=httpx.Response(code))


@pytest.mark.parametrize(
    ("raised", "is_gone"),
    [(NotFound(), True), (status(404), True), (status(503), False), (KeyError("id"), False)],
)
def test_only_the_error_that_means_no_such_record_shows_a_delete(way, raised, is_gone):
    sent = []

    def ticket():
        if sent:
            raise raised
        return {"id": 7}

    @effect(on=ticket, expect=lambda: GONE, missing=(NotFound, httpx.HTTPStatusError))
    def delete() -> Reply:
        """Delete it."""
        sent.append(7)
        return Reply.success("Deleted.")

    assert (make(way, delete).succeeded, sent) == (is_gone, [7])


@pytest.mark.parametrize("missing", [Exception, OSError, 404, NotFound()])
def test_missing_cannot_be_so_wide_that_an_outage_would_pass_for_a_delete(missing):
    with pytest.raises(ContractError, match="`missing`"):
        Row(1, 2, missing=missing)


@dataclass
class Member:
    id: int
    active: bool
    password: str = field(default="hunter2-hunter2", repr=False)


class Base(orm.DeclarativeBase):
    pass


class Mapped(Base):
    __tablename__ = "members"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    active: orm.Mapped[bool]


def from_sqlite(active):
    with closing(sqlite3.connect(":memory:")) as db:
        db.row_factory = sqlite3.Row
        return db.execute("SELECT 1 AS id, ? AS active", [active]).fetchone()


def from_sqlalchemy(active):
    with sqlalchemy.create_engine("sqlite://").connect() as db:
        return db.execute(sqlalchemy.text("SELECT 1 AS id, :it AS active"), {"it": active}).one()


@pytest.mark.parametrize(
    "as_row",
    [
        lambda active: Member(1, active),
        lambda active: namedtuple("Member", "id active")(1, active),
        lambda active: Mapped(id=1, active=active),
        from_sqlite,
        from_sqlalchemy,
    ],
)
def test_on_may_give_a_dataclass_a_named_tuple_or_a_row(way, as_row):
    stored, seen = {"active": False}, []

    def member():
        return as_row(stored["active"])

    @effect(on=member, expect=lambda: {"active": True}, check=lambda before: not before["active"])
    def activate(ctx) -> Reply:
        """Activate the member."""
        stored["active"] = True
        seen.append(ctx.before)
        return Reply.success("Active.")

    outcome = make(way, activate)

    assert (outcome.succeeded, seen) == (True, [{"id": 1, "active": False}])
    assert "hunter2" not in outcome.text


def test_a_record_that_is_too_large_to_keep_is_verified_and_only_ctx_before_fails(way):
    record, errors = {"text": "x" * 200_000, "state": "draft"}, []

    def document():
        return record

    @effect(on=document, expect=lambda: {"state": "published"})
    def publish(ctx) -> Reply:
        """Publish it."""
        with pytest.raises(ContractError, match="100,000 bytes") as error:
            _ = ctx.before
        errors.append(error)
        record["state"] = "published"
        return Reply.success("Published.")

    assert (make(way, publish).succeeded, len(errors)) == (True, 1)
