"""examples/fulfilment, on its sandbox."""

import importlib
import json
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest

from support import ROOT
from surestep import run_here

EXAMPLE = ROOT / "examples/fulfilment"
REQUEST = json.loads((EXAMPLE / "examples/fulfilment.json").read_bytes())
SHOP = """SELECT address, (SELECT count(*) FROM holds WHERE order_id = id),
    (SELECT units FROM stock WHERE sku = 'mug') FROM orders WHERE id = 'A1'"""
AS_IT_WAS, FULFILLED = [("1 Old Road, Springfield", 1, 100)], [(REQUEST["address"], 0, 98)]
CHARGE = {"order_id": "A1", "card": "card_ok", "cents": 5, "reference": "r"}


def query(file, statement):
    with closing(sqlite3.connect(file)) as connection:
        return connection.execute(statement).fetchall()


def charges(folder):
    return query(folder / "payments.db", "SELECT order_id, cents FROM charges WHERE NOT refunded")


@pytest.fixture
def fulfil(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE / "src")
    monkeypatch.setenv("SURESTEP_OFFLINE_DIR", str(tmp_path))
    example = importlib.import_module("fulfilment")

    def run(**changes):
        return run_here(example.workflow, REQUEST | changes, settle_seconds=0, chaos=True)

    return run


@pytest.mark.parametrize(
    ("card", "status", "tries", "keys", "charged"),
    [
        ("card_503", "verified", 2, 1, 1),
        pytest.param("card_timeout", "verified", 1, 1, 1, marks=pytest.mark.ci),
        ("card_declined", "failed", 1, 1, 0),
        pytest.param("card_429", "verified", 2, 2, 1, marks=pytest.mark.ci),
        pytest.param("card_500_charged", "verified", 1, 1, 1, marks=pytest.mark.ci),
        pytest.param("card_500", "needs_attention", 3, 1, 0, marks=pytest.mark.ci),
    ],
)
def test_each_answer_of_the_payment_service_ends_right(
    fulfil, tmp_path, monkeypatch, card, status, tries, keys, charged
):
    if card == "card_timeout":
        monkeypatch.setattr("fulfilment.PAYMENTS_TIMEOUT", 3)

    receipt = fulfil(card=card)

    sent = query(tmp_path / "payments.db", "SELECT key FROM requests")
    assert (receipt.status, len(sent), len(set(sent))) == (status, tries, keys)
    assert charges(tmp_path) == [("A1", 2400)] * charged
    assert query(tmp_path / "shop.db", SHOP) == (FULFILLED if charged else AS_IT_WAS)


def test_an_order_is_not_fulfilled_twice(fulfil, tmp_path):
    assert [fulfil().status, fulfil(address="Elsewhere").status] == ["verified", "failed"]
    assert (query(tmp_path / "shop.db", SHOP), len(charges(tmp_path))) == (FULFILLED, 1)


@pytest.mark.ci
def test_a_charge_that_cannot_be_read_at_first_is_refunded(fulfil, tmp_path):
    receipt = fulfil(faults=[{"kind": "read_error", "step": 4, "times": 4}])

    assert (receipt.status, query(tmp_path / "shop.db", SHOP)) == ("failed", AS_IT_WAS)
    assert query(tmp_path / "payments.db", "SELECT refunded FROM charges") == [(1,)]


@pytest.mark.usefixtures("fulfil")
def test_the_payment_service_keeps_stripes_rules_for_keys(tmp_path):
    service = importlib.import_module("sandbox.payments").PaymentService(tmp_path / "payments.db")
    client = httpx.Client(base_url=service.start(), headers={"Authorization": "Bearer test"})

    def post(key, **changes):
        reply = client.post("/charges", json=CHARGE | changes, headers={"Idempotency-Key": key})
        return reply.status_code, reply.json()

    assert post("a", cents="not a number")[0] == 400
    assert (first := post("a"))[0] == 200, "an invalid request is not stored"
    assert post("a") == first
    assert post("a", cents=6) == (400, {"error": {"type": "idempotency_error"}})
    assert [post("b", card="card_500_charged")[0] for _ in range(2)] == [500, 500]

    begun, go_on, charge = threading.Event(), threading.Event(), service.charge
    service.charge = lambda fields: begun.set() or (go_on.wait() and charge(fields))
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(post, "c")
        begun.wait()
        overlapping = post("c")[0]
        go_on.set()
    assert (overlapping, post("c")) == (409, slow.result())
    assert len(charges(tmp_path)) == 3
    service.shutdown()
