"""Behind a fence: a call that changes two rows, and a create whose id comes with the answer."""

import secrets

import pytest

from backends.shops import ORDER, PEN, START, Nothing, run, state, units
from lab.here import Here
from lab.test_any_campaign import chaos
from support import fault
from surestep import Add, Also, Insert, Plus, Refused, Reply, Update, Workflow, effect

RETURNED = {"orders": [ORDER | {"note": "returned"}], "stock": [PEN | {"units": 12}]}
ROLLBACK = fault("last_read_fails", 1, "always")


@pytest.fixture(params=["memory", "sqlite"])
def shop(request):
    return request.getfixturevalue(f"{request.param}_shop")


def steps_on(db, send=lambda write: write(), back=2):
    """A return, which puts two pens back in stock, and a new order."""

    def order(order_id):
        return db.get("orders", {"id": order_id})

    def product(sku):
        return db.get("stock", {"id": sku})

    @effect(
        on=order,
        expect=lambda: {"note": "returned"},
        also=lambda: [Also(product, {"sku": "pen"}, {"units": Plus(2)})],
        fence=db,
    )
    def take_back(order_id: str, ctx):
        """Take an order back."""
        note = Update("orders", {"id": order_id}, {"note": "returned"})
        return send(lambda: db.write(ctx, note, Add("stock", PEN, {"units": back})))

    @effect(
        on=order,
        locate=lambda answer: {"order_id": answer["id"]},
        expect=lambda address: {"address": address},
        fence=db,
    )
    def place(address: str, ctx):
        """Place an order."""
        key = {"id": f"N{secrets.token_hex(4)}"}
        send(lambda: db.write(ctx, Insert("orders", key, {"address": address})))
        return Reply.success("Placed.", key)

    for one in (take_back, place):
        one.undo(db.undo)
    return {"also": take_back.step(order_id="A1"), "locate": place.step(address="2 New Street")}


def addresses(shop):
    return [row["address"] for row in shop.rows("orders")[1:]]


@pytest.mark.parametrize("kind", ["silent_drop", "write_error", "lost_ack", "crash"])
def test_both_rows_change_once(shop, kind):
    receipt = run(steps_on(shop.db)["also"], faults=[fault(kind)])

    assert (receipt.status, state(shop)) == ("verified", RETURNED)


def test_a_wrong_amount_in_the_other_row_is_not_verified(shop):
    receipt = run(steps_on(shop.db, back=3)["also"])

    assert (receipt.status, units(shop)) == ("needs_attention", 13)
    assert "product: not as expected: units" in receipt.reason


@pytest.mark.parametrize("step", ["also", "locate"])
def test_a_rollback_restores_every_row(shop, step):
    receipt = run(steps_on(shop.db)[step], faults=[ROLLBACK, fault("silent_cancel_drop")])

    assert (receipt.status, state(shop)) == ("failed", START)


@pytest.mark.parametrize("step", ["also", "locate"])
def test_writes_that_were_held_up_past_the_rollback_are_refused(shop, step):
    held = []

    def hold_up(write):
        held.append(write)
        raise TimeoutError

    receipt = run(steps_on(shop.db, hold_up)[step])
    for write in held:
        with pytest.raises(Refused):
            write()

    assert (receipt.status, len(held), state(shop)) == ("failed", 3, START)


@pytest.mark.parametrize("faults", [[], [fault("silent_drop")], [fault("write_error")]])
def test_a_create_that_did_not_land_is_sent_again_although_no_answer_had_an_id(shop, faults):
    receipt = run(steps_on(shop.db)["locate"], faults=faults)

    assert (receipt.status, addresses(shop)) == ("verified", ["2 New Street"])


def test_a_create_that_landed_and_lost_its_answer_is_made_once_and_named(shop):
    receipt = run(steps_on(shop.db)["locate"], faults=[fault("lost_ack")])

    assert (receipt.status, addresses(shop)) == ("needs_attention", ["2 New Street"])
    assert "no answer says where" in receipt.left_behind[0].why


def test_the_probes_and_chaos_find_nothing_wrong(memory_shop):
    steps = list(steps_on(memory_shop.db).values())
    workflow = Workflow(name="fenced", request=Nothing, steps=lambda _: steps)
    experiment = Here(memory_shop, workflow, {}, "nothing")

    results = experiment.probe()
    summary = chaos(experiment, runs=20)

    assert [name for name, one in results.items() if not one.passed] == ["hidden_change"]
    assert (summary["violations"], summary["recovery_rate"]) == ([], 1)
