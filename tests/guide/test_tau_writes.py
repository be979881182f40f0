"""The tau-bench replay, on invented records of the same shape."""

import importlib

import pytest

from support import ROOT

PAID = {"payment_id": "card", "amount": 100}
BOOKED = {
    "reservation_id": "R1",
    "user_id": "u1",
    "cabin": "economy",
    "flights": [{"flight_number": "F1", "date": "2030-01-01", "price": 100}],
    "payment_history": [PAID],
}
CANCEL = {
    "tool": "cancel_reservation",
    "arguments": {"reservation_id": "R1"},
    "before": BOOKED,
    "after": BOOKED | {"status": "cancelled", "payment_history": [PAID, PAID | {"amount": -100}]},
    "answer": None,
}
FLIGHT = {"flight_number": "F2", "date": "2030-01-02"}
UPGRADE = {
    "tool": "update_reservation_flights",
    "arguments": {
        "reservation_id": "R1",
        "cabin": "business",
        "flights": [FLIGHT],
        "payment_id": "card",
    },
    "before": BOOKED,
    "after": BOOKED | {"flights": [FLIGHT | {"price": 200}], "payment_history": [PAID, PAID]},
    "answer": None,
}


@pytest.fixture
def tau(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("tau_writes")


def grades(count):
    """Of the trusting agent, the retrying one and Surestep."""
    return [grade for _, grade in count]


def test_each_fault_on_a_cancel_is_graded_from_the_backend(tau):
    counts, drops = tau.measure([[CANCEL]], saves_cabin=False)

    assert {fault: grades(count) for fault, count in counts.items()} == {
        "none": ["right", "right", "right"],
        "dropped write": ["wrong", "wrong", "right"],
        "lost answer": ["flagged", "wrong", "right"],
        "model repeats a call": ["wrong", "wrong", "right"],
        "delivered twice": ["wrong", "wrong", "flagged"],
        "wrong value": ["wrong", "wrong", "flagged"],
    }
    assert [drops[agent, "repaired"] for agent in tau.AGENTS] == [0, 0, 1]


def test_a_cabin_that_is_not_saved_is_caught_with_no_fault(tau):
    bench = tau.Bench()

    for saved, expected in ((False, ["wrong", "wrong", "flagged"]), (True, ["right"] * 3)):
        assert [bench.grade(a, tau.Airline([UPGRADE], saved)) for a in tau.AGENTS] == expected
