"""What every fenced backend promises. Each test runs on all of them."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from backends.shops import A1, ORDER, PEN, START, at, state, units
from surestep import GONE, Add, Delete, Insert, Refused, Update
from surestep.engine.contract import ContractError

TAKE = Add("stock", PEN, {"units": -2})
MOVE = Update("orders", A1, {"address": "2 New Street"})
NEW = Insert("orders", {"id": "B1"}, {"address": "3 High Street"})


def test_a_write_lands_once_whichever_attempt_comes_first(shop):
    shop.db.write(at(2), TAKE)

    for late in (1, 3):
        with pytest.raises(Refused, match="Another attempt"):
            shop.db.write(at(late), TAKE)
    with pytest.raises(ContractError, match="writes once"):
        shop.db.write(at(2), MOVE)
    shop.db.close(at(1000))

    assert (units(shop), shop.rows("orders"), shop.db.mark(at(1)).written) == (8, [ORDER], True)


@pytest.mark.parametrize("stop", ["undo", "close"])
def test_a_write_that_comes_after_its_undo_never_lands(shop, stop):
    getattr(shop.db, stop)(at(2))
    getattr(shop.db, stop)(at(1))

    with pytest.raises(Refused, match="undone"):
        shop.db.write(at(2), TAKE)
    assert (state(shop), shop.db.mark(at(1))) == (START, (False, 2))


def test_an_undo_restores_each_kind_of_change_once_and_a_late_one_spares_the_retry(shop):
    edit = Update("orders", A1, {"gift": "yes", "note": GONE})
    shop.db.write(at(1), TAKE, edit, NEW)
    assert shop.rows("orders") == [
        {"id": "A1", "address": "1 Old Road", "gift": "yes"},
        {"id": "B1", "address": "3 High Street"},
    ]
    shop.db.undo(at(1))
    shop.db.undo(at(1))
    assert state(shop) == START

    shop.db.write(at(2), Delete("orders", A1))
    shop.db.undo(at(1))
    assert shop.rows("orders") == []
    shop.db.undo(at(1000))
    assert state(shop) == START


def test_a_change_that_cannot_be_made_takes_the_others_with_it(shop):
    for impossible, why in (
        (Update("orders", {"id": "none"}, {"note": "x"}), "no such row"),
        (Update("orders", A1, {"note": "x"}, only_if={"address": "elsewhere"}), "another address"),
        (Insert("orders", A1), "already"),
        (Add("stock", PEN, {"units": -11}), "too little"),
        (Add("orders", A1, {"note": 1}), "no number"),
    ):
        with pytest.raises(Refused, match=why):
            shop.db.write(at(1), NEW, impossible)

    assert (state(shop), shop.db.mark(at(1))) == (START, (False, 0))


@pytest.mark.parametrize(
    ("change", "edit"), [(MOVE, ("A1", "address")), (NEW, ("B1", "gift"))], ids=["update", "insert"]
)
def test_a_customers_edit_stops_the_whole_undo(shop, change, edit):
    shop.db.write(at(1), change, TAKE)
    shop.edit("orders", *edit, "the customer's")
    edited = state(shop)

    with pytest.raises(Refused, match=f"another {edit[1]}"):
        shop.db.undo(at(1000))
    assert (state(shop), shop.db.mark(at(1)).written) == (edited, True)


def test_an_undo_keeps_what_others_did_to_other_fields_and_to_a_counter(shop):
    shop.db.write(at(1), MOVE, TAKE)
    shop.edit("orders", "A1", "note", "leave at the door")
    shop.edit("stock", "pen", "units", 108)
    assert shop.db.added(at(1), "stock", PEN) == {"units": -2}

    shop.db.undo(at(1000))

    assert (shop.rows("orders"), units(shop)) == ([ORDER | {"note": "leave at the door"}], 110)
    assert shop.db.added(at(1), "stock", PEN) is None


def test_a_steps_verdict_reads_the_rows_and_notices_any_other_change(shop):
    def found(*wanted):
        return shop.db.verdict(at(1), *wanted).found

    assert found(MOVE, TAKE) == "absent"
    shop.db.write(at(1), MOVE, TAKE)

    assert found(MOVE, TAKE) == "matches"
    assert found(MOVE) == found(NEW, TAKE) == "mismatch"
    assert found(MOVE, Add("stock", PEN, {"units": -3})) == "mismatch"
    shop.edit("orders", "A1", "address", "the customer's")
    assert found(MOVE, TAKE) == "mismatch"


@pytest.mark.parametrize("shop", ["sqlite", "moto"], indirect=True)
def test_a_missing_side_table_is_named(shop):
    db = type(shop.db)(*([shop.url] if hasattr(shop, "url") else []), fence_table="missing")

    with pytest.raises(ContractError, match="no table missing"):
        db.write(at(1), TAKE)
    assert state(shop) == START


def at_once(*calls):
    def call(function):
        with suppress(Refused):
            function()

    with ThreadPoolExecutor(len(calls)) as pool:
        list(pool.map(call, calls))


@pytest.mark.ci
def test_first_writes_that_race_their_undo_leave_nothing(shop):
    for run in "abcde":
        at_once(
            lambda run=run: shop.db.write(at(1, run), TAKE),
            lambda run=run: shop.db.undo(at(1000, run)),
            lambda run=run: shop.db.write(at(2, run), TAKE),
        )
        assert (units(shop), shop.db.mark(at(1, run))) == (10, (False, 1000))


@pytest.mark.ci
def test_runs_at_once_never_take_more_than_there_is(shop):
    runs = "abcdefgh"
    at_once(*(lambda run=run: shop.db.write(at(1, run), TAKE) for run in runs))

    assert (units(shop), sum(shop.db.mark(at(1, run)).written for run in runs)) == (0, 5)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda db: Update("orders", {}, {"note": "all of them"}),
        lambda db: Update("orders", A1, {"id": "A2"}),
        lambda db: Add("stock", PEN, {"units": 0.1}),
        lambda db: db.write(at(1)),
        lambda db: db.write(at(1), TAKE, TAKE),
        lambda db: db.write(at(1), [TAKE]),
    ],
)
def test_misuse_is_an_error_and_changes_nothing(memory_shop, misuse):
    with pytest.raises(ContractError):
        misuse(memory_shop.db)
    assert state(memory_shop) == START
