"""`probe` fails an effect that may be sent anew, if it changes something that `on` misses."""

import copy

import pytest

from lab.here import Here, Move
from surestep import Reply, Workflow, effect
from surestep_cli.lab.probes.own_code import OwnCode
from surestep_cli.lab.probes.results import result_of


class Airline:
    """`also` is whatever else its tool does, and `shows` what `on` gives of a booking."""

    def __init__(self, also, shows=lambda tables: {}, **declared):
        booking = {"seat": "1A", "fees": 0, "version": 1, "updatedAt": "Monday"}
        self.tables = {"bookings": {"A1": booking}, "charges": {}, "cards": {"C1": {"cents": 900}}}
        at_first = copy.deepcopy(self.tables)

        def seat_of():
            return {"seat": self.tables["bookings"]["A1"]["seat"]} | shows(self.tables)

        @effect(on=seat_of, expect=lambda seat: {"seat": seat}, **{"visible_within": 0} | declared)
        def choose_seat(seat: str, ctx) -> Reply:
            """Choose a seat."""
            also(self.tables, ctx)
            self.tables["bookings"]["A1"]["seat"] = seat
            return Reply.success("Chosen.")

        @choose_seat.undo
        def _():
            self.tables = copy.deepcopy(at_first)

        self.workflow = Workflow(
            name="seats", request=Move, steps=lambda _: [choose_seat.step(seat="12A")]
        )

    def probe(self, sees):
        experiment = Here(self, self.workflow, {"order_id": "A1", "address": ""}, sees)
        result = result_of("hidden_change", OwnCode(experiment).hidden_change)
        assert self.tables == experiment.at_first
        return result


def adds_a_charge(tables, ctx):
    tables["charges"][ctx.key] = {"for": "12A", "cents": 500}


def adds_a_fee(tables, ctx):
    tables["bookings"]["A1"]["fees"] += 500


def debits_a_card(tables, ctx):
    tables["cards"]["C1"]["cents"] -= 500


def keeps_its_books(tables, ctx):
    tables["bookings"]["A1"] |= {"version": 2, "updatedAt": "Friday", "keys": [ctx.idempotency_key]}


@pytest.mark.parametrize("sees", ["tables", "snapshot"])
@pytest.mark.parametrize(
    ("also", "named"), [(adds_a_charge, "charges"), (adds_a_fee, "fees"), (debits_a_card, "cards")]
)
def test_a_change_that_on_does_not_show_is_named(also, named, sees):
    result = Airline(also).probe(sees)

    assert result.failed
    assert "step 1 (choose_seat) changed what `on` does not show" in result.detail
    assert named in result.detail


@pytest.mark.parametrize("also", [adds_a_charge, debits_a_card])
def test_a_field_that_on_works_out_from_the_write_does_not_excuse_it(also):
    def shows(tables):
        seat = tables["bookings"]["A1"]["seat"]
        return {"is_in_front": seat == "1A", "row": int(seat[:-1])}

    assert Airline(also, shows).probe("tables").failed


@pytest.mark.parametrize("sees", ["tables", "snapshot"])
@pytest.mark.parametrize(
    ("also", "shows"),
    [
        (keeps_its_books, lambda tables: {}),
        (adds_a_fee, lambda tables: tables["bookings"]["A1"]),
        (adds_a_charge, lambda tables: {"paid": [c["cents"] for c in tables["charges"].values()]}),
        (adds_a_charge, lambda tables: {"charges": len(tables["charges"])}),
        (debits_a_card, lambda tables: {"dollars": tables["cards"]["C1"]["cents"] / 100}),
    ],
)
def test_bookkeeping_and_a_change_that_on_shows_in_any_form_pass(also, shows, sees):
    assert Airline(also, shows).probe(sees).passed


def test_an_effect_that_is_never_sent_anew_may_change_more_and_that_is_said():
    result = Airline(adds_a_charge, visible_within=None).probe("tables")

    assert (result.applies, result.failed) == (False, False)
    assert "not checked: step 1 (choose_seat) changed what `on` does not show" in result.detail


def test_a_backend_that_is_not_in_view_asks_for_a_snapshot():
    result = Airline(adds_a_charge).probe("nothing")

    assert (result.passed, "--snapshot" in result.detail) == (False, True)
