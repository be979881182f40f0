"""Whole runs of effects and steps on the fenced backends."""

from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from backends.shops import A1, ORDER, PEN, START, run, state, units
from surestep import Add, CodeStep, Refused, Update, Verdict, effect


@pytest.fixture(
    params=["sqlite", *(pytest.param(one, marks=pytest.mark.ci) for one in ("moto", "postgres"))]
)
def shop(request):
    return request.getfixturevalue(f"{request.param}_shop")


def effects_on(db, send=lambda write: write()):
    def order(order_id):
        return db.get("orders", {"id": order_id})

    def stock():
        return db.get("stock", PEN)

    def taken(ctx):
        return db.added(ctx, "stock", PEN)

    @effect(on=order, expect=lambda address: {"address": address}, fence=db)
    def move(order_id: str, address: str, ctx):
        """Move."""
        return db.write(ctx, Update("orders", {"id": order_id}, {"address": address}))

    def take(n: int, ctx):
        """Take."""
        return send(lambda: db.write(ctx, Add("stock", PEN, {"units": -n})))

    count = effect(on=stock, expect=lambda n, before: {"units": before["units"] - n}, fence=db)(
        take
    )
    by_key = effect(on=taken, expect=lambda n: {"units": -n}, fence=db)(take)
    for one in (move, count, by_key):
        one.undo(db.undo)
    return SimpleNamespace(
        move=move.step(order_id="A1", address="2 New Street"),
        count=count.step(n=2),
        by_key=by_key.step(n=3),
    )


@dataclass
class Fail(CodeStep):
    _first: object = lambda: None

    def write(self, ctx):
        self._first()
        raise Refused("No.", final=True)

    def read_back(self, ctx):
        return Verdict.absent()

    def undo(self, ctx):
        pass


def test_a_counter_is_moved_once_through_a_drop_a_lost_answer_and_a_crash(shop):
    steps = effects_on(shop.db)
    faults = [{"kind": kind, "step": 1} for kind in ("silent_drop", "lost_ack")]

    receipt = run(steps.count, steps.move, faults=[*faults, {"kind": "crash", "step": 2}])

    assert (receipt.status, units(shop)) == ("verified", 8)
    assert shop.rows("orders") == [ORDER | {"address": "2 New Street"}]


def test_a_rollback_restores_everything_though_an_undo_is_dropped(shop):
    steps = effects_on(shop.db)
    faults = [{"kind": "silent_cancel_drop", "step": 2}]

    receipt = run(steps.move, steps.count, steps.by_key, Fail(), faults=faults)

    assert (receipt.status, state(shop)) == ("failed", START)


def test_writes_that_were_held_up_past_the_rollback_are_refused(shop):
    held = []

    def hold_up(write):
        held.append(write)
        raise TimeoutError

    receipt = run(effects_on(shop.db, hold_up).count)
    for write in held:
        with pytest.raises(Refused):
            write()

    assert (receipt.status, len(held), state(shop)) == ("failed", 3, START)


def test_a_customers_edit_survives_a_rollback_and_is_named(shop):
    steps = effects_on(shop.db)

    receipt = run(steps.by_key, steps.move, Fail(lambda: shop.edit("orders", "A1", "address", "X")))

    assert (receipt.status, [left.step for left in receipt.left_behind]) == ("needs_attention", [2])
    assert (shop.rows("orders"), units(shop)) == ([ORDER | {"address": "X"}], 10)


def test_somebody_elses_equal_move_of_a_counter_is_not_taken_for_this_steps(sqlite_shop):
    def another_takes_two(write):
        sqlite_shop.edit("stock", "pen", "units", 8)
        raise TimeoutError

    receipt = run(effects_on(sqlite_shop.db, another_takes_two).count)

    assert (receipt.status != "verified", units(sqlite_shop)) == (True, 8)


def test_too_little_stock_fails_and_takes_none(sqlite_shop):
    sqlite_shop.edit("stock", "pen", "units", 1)

    receipt = run(effects_on(sqlite_shop.db).by_key)

    assert (receipt.status, units(sqlite_shop)) == ("failed", 1)


@dataclass
class Move(CodeStep):
    _db: object

    fenced = True

    def write(self, ctx):
        address = "2 New Street" if ctx.attempt > 1 else "a typo"
        self._db.write(ctx, Update("orders", A1, {"address": address}))

    def read_back(self, ctx):
        return self._db.verdict(ctx, Update("orders", A1, {"address": "2 New Street"}))

    def undo(self, ctx):
        self._db.undo(ctx)


def test_a_steps_wrong_write_is_undone_and_tried_again(shop):
    receipt = run(Move(shop.db))

    assert (receipt.status, len(receipt.steps[0].attempts)) == ("verified", 2)
    assert shop.rows("orders") == [ORDER | {"address": "2 New Street"}]


def test_a_step_that_was_tried_twice_rolls_back_to_what_was_there_first(sqlite_shop):
    assert (run(Move(sqlite_shop.db), Fail()).status, state(sqlite_shop)) == ("failed", START)
