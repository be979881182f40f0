"""A create whose id the server makes."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from effects.market import Market
from effects.ways import fails, make, make_all, then
from surestep import effect

AL = {"guest": "Al"}


@pytest.mark.parametrize(("how", "sends"), [("ok", 1), ("drop", 2)])
def test_the_record_is_read_where_the_answer_says_and_a_dropped_one_is_made_again(way, how, sends):
    market = Market(how)

    assert make(way, market.book, **AL).succeeded
    assert (market.bookings, len(market.sent)) == ({1: AL}, sends)


def test_the_answer_is_never_evidence(way):
    market = Market("wrong")

    assert (make(way, market.book, **AL).needs_a_person(), market.undone) == (True, [])


@pytest.mark.parametrize("how", ["lost", "error", "no id"])
def test_with_no_location_it_is_not_sent_again(way, how):
    market = Market(how)
    outcome = make(way, market.book, **AL)

    assert (outcome.needs_a_person(), market.sent) == (True, ["book"])
    assert "no answer says where" in outcome.text
    assert ("`locate` failed on the tool's answer, a dict: KeyError" in outcome.text) is (
        how == "no id"
    )


def test_nor_does_a_plain_agents_retry_send_it():
    market = Market("lost")
    make("plain agent", market.book, **AL)

    assert "may yet take effect" in make("plain agent", market.book, **AL).text
    assert market.bookings == {1: AL}


@pytest.mark.parametrize("how", ["lost", "error"])
def test_the_same_key_gets_the_location(way, how):
    market = Market(how, idempotent=True)

    assert (make(way, market.book, **AL).succeeded, market.bookings) == (True, {1: AL})


def test_a_refusal_leaves_nothing_and_the_agent_may_try_again():
    market = Market("refuse")
    outcome = make_all("agent workflow", [(market.book, {"guest": "A"}), (market.book, AL)])

    assert (outcome.receipt.status, market.bookings) == ("verified", {1: AL})


def test_the_undo_takes_the_located_id():
    market = Market()
    receipt = make_all("planned", [(market.book, AL), then(fails)]).receipt

    assert (receipt.status, market.undone, market.bookings) == ("failed", [1], {})


def test_a_table_is_booked_deleted_by_its_id_and_booked_again(way):
    market = Market()
    calls = [(market.book, AL), (market.delete, {"booking_id": 1}), (market.book, AL)]

    assert (make_all(way, calls).succeeded, market.bookings) == (True, {2: AL})


def test_all_three_are_rolled_back():
    market = Market()
    calls = [(market.book, AL), (market.delete, {"booking_id": 1}), (market.book, AL), then(fails)]

    assert (make_all("planned", calls).receipt.status, market.bookings) == ("failed", {})


def test_a_booking_that_somebody_else_deletes_fails_the_last_read(workflow_way):
    market = Market()

    assert not make_all(workflow_way, [(market.book, AL), then(market.bookings.clear)]).succeeded


@pytest.mark.parametrize("way", ["plain agent", "agent workflow"])
def test_a_repeat_is_not_booked_again(way):
    make_all(way, [((market := Market()).book, AL)] * 2)

    assert market.bookings == {1: AL}


def test_the_new_record_is_held_until_its_run_ends(workflow_way):
    market, others = Market(), []

    def another_run_deletes_it():
        with ThreadPoolExecutor(1) as pool:
            calls = [(market.delete, {"booking_id": 1})]
            others.append(pool.submit(make_all, "planned", calls, hold_seconds=0).result())

    assert make_all(workflow_way, [(market.book, AL), then(another_run_deletes_it)]).succeeded
    assert ("Another run is still changing" in others[0].text, market.bookings) == (True, {1: AL})


@dataclass
class Made:
    id: int


@pytest.mark.parametrize(
    ("answer", "id_in"),
    [
        ({"id": 1}, lambda answer: answer["id"]),
        (Made(1), lambda answer: answer.id),
        ('{"id": 1}', lambda answer: json.loads(answer)["id"]),
        (1, int),
    ],
)
def test_locate_is_given_what_the_tool_returned(way, answer, id_in):
    market = Market()

    @effect(on=market.booking, locate=lambda it: {"booking_id": id_in(it)}, expect=lambda: AL)
    async def book():
        """Book a table."""
        market.bookings[1] = AL
        return answer

    assert make(way, book).succeeded


def test_an_undo_that_takes_what_locate_does_not_give_is_named():
    market = Market()
    market.book.undo(lambda booking: market.bookings.pop(booking))
    outcome = make_all("planned", [(market.book, AL), then(fails)])

    assert (outcome.needs_a_person(), len(market.bookings)) == (True, 1)
    assert "it takes booking, which neither the tool nor `locate` gives" in outcome.text
