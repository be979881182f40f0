"""A FencedTable follows the fence's rules, in DynamoDB and in memory, with few permissions."""

import pytest
from botocore.client import BaseClient

from backends.shops import at
from surestep import FencedTable, Refused
from surestep.backends import item_stores

TABLE = FencedTable("fences")
KEY = {"run_id": "run", "step": "0001"}
pytestmark = pytest.mark.usefixtures("shop")
both = pytest.mark.parametrize("shop", ["moto", "memory"], indirect=True)
on_dynamodb = pytest.mark.parametrize("shop", ["moto"], indirect=True)


def row(attempt, status, **fields):
    return KEY | {"attempt": attempt, "status": status, "surestep_key": at(1).key} | fields


@both
def test_a_record_lands_once_and_a_retry_replaces_all_of_an_undone_one():
    assert TABLE.write(at(1), {"seat": "1A", "meal": "fish"})
    assert not TABLE.write(at(2), {"seat": "2B"})
    TABLE.undo(at(1))
    assert TABLE.rows(at(1)) == [row(1, "cancelled", seat="1A", meal="fish")]

    assert not TABLE.write(at(1), {"seat": "1A"})
    assert TABLE.write(at(2), {"seat": "2B"})
    TABLE.undo(at(1))

    assert TABLE.rows(at(1)) == [row(2, "confirmed", seat="2B")]


@both
def test_an_undo_that_comes_first_stops_its_write_and_a_late_one_keeps_the_marker():
    TABLE.undo(at(2))
    TABLE.undo(at(1))

    assert not TABLE.write(at(2), {"seat": "1A"})
    assert TABLE.rows(at(1)) == [row(2, "cancelled")]


@both
def test_an_undo_cancels_a_duplicate_too():
    TABLE.write(at(1), {"seat": "1A"})
    TABLE.put(TABLE.item(at(1), {"seat": "1A"}) | {"step": "0001-copy"})
    assert TABLE.verdict(at(1), lambda _: []).found == "mismatch"

    TABLE.undo(at(1))

    assert [one["status"] for one in TABLE.rows(at(1))] == ["cancelled", "cancelled"]


@both
def test_a_write_that_an_undo_overtakes_between_two_tries_never_lands(monkeypatch):
    TABLE.undo(at(1))
    store = type(item_stores.item_store())
    write = store.write

    def then_undo(self, plan):
        monkeypatch.setattr(store, "write", write)
        answer = write(self, plan)
        TABLE.undo(at(2))
        return answer

    monkeypatch.setattr(store, "write", then_undo)

    assert not TABLE.write(at(2), {"seat": "1A"})
    assert TABLE.rows(at(1)) == [row(2, "cancelled")]


@on_dynamodb
@pytest.mark.parametrize(
    "stored",
    [row(1, "confirmed", surestep_key="theirs"), KEY | {"status": "cancelled"}],
    ids=["another deployment's", "cancelled by hand with no attempt"],
)
def test_a_row_that_is_not_the_steps_own_stops_every_attempt_and_stays(stored):
    TABLE.table.put_item(Item=stored)

    TABLE.undo(at(1000))

    assert not TABLE.write(at(3), {"seat": "1A"})
    assert (TABLE.rows(at(1)), TABLE.verdict(at(1), lambda _: []).tombstone) == ([stored], 1000)


@on_dynamodb
def test_a_write_needs_only_put_item_and_an_undo_only_update_item_and_query(monkeypatch):
    calls = []
    call = BaseClient._make_api_call
    monkeypatch.setattr(
        BaseClient, "_make_api_call", lambda *given: calls.append(given[1]) or call(*given)
    )

    def needs(method, *arguments):
        calls.clear()
        method(*arguments)
        return set(calls)

    for attempt in (1, 2):
        assert needs(TABLE.write, at(attempt), {"seat": "1A"}) == {"PutItem"}
        assert needs(TABLE.verdict, at(attempt), lambda _: []) == {"Query"}
        assert needs(TABLE.undo, at(attempt)) == {"UpdateItem", "Query"}
    assert TABLE.rows(at(1)) == [row(2, "cancelled", seat="1A")]


@on_dynamodb
def test_an_undo_that_never_gets_its_turn_is_refused(monkeypatch):
    monkeypatch.setattr(item_stores.DynamoItems, "write", lambda *_: (False, None))

    with pytest.raises(Refused, match="in a row"):
        TABLE.undo(at(1))
