import datetime as dt
from decimal import Decimal

import pytest
from pydantic import ValidationError

from surestep_reference.trip.request import TripRequest

STARTED = "2030-01-01T12:00Z"
LEG = {"origin": "JFK", "destination": "CDG", "date": "2030-03-01"}


def trip(passenger="Test Traveller", started=STARTED, **leg):
    """Validate as a run does: once as typed, and again from what was stored."""
    context = {"started": dt.datetime.fromisoformat(started)}
    typed = {"passenger": passenger, "legs": [LEG | leg]}
    request = TripRequest.model_validate(typed, context=context)
    assert TripRequest.model_validate_json(request.model_dump_json(), context=context) == request
    return request


def refusal(**changes):
    with pytest.raises(ValidationError) as refused:
        trip(**changes)
    (error,) = refused.value.errors()
    return f"{'.'.join(map(str, error['loc']))}: {error['msg'].removeprefix('Value error, ')}"


def test_codes_may_be_lower_case_or_padded():
    (leg,) = trip(origin=" jfk\N{NO-BREAK SPACE}", destination="Cdg\t", currency=" eur").legs
    assert (leg.origin, leg.destination, leg.currency) == ("JFK", "CDG", "EUR")


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"origin": "XXX"}, "legs.0.origin: unknown airport 'XXX'"),
        ({"origin": None}, "legs.0.origin: unknown airport"),
        ({"origin": "\ud800"}, "legs.0.origin: unknown airport"),
        ({"origin": "nyc"}, "legs.0.origin: NYC is a city; name an airport, such as JFK"),
        ({"destination": "jfk"}, "legs.0.destination: JFK is also the origin"),
        ({"currency": "euro", "max_price": "€5"}, "legs.0.currency: 'euro' is not a currency"),
        ({"maxprice": 100}, "legs.0.maxprice: "),
    ],
)
def test_a_bad_leg_is_refused_with_its_field_named(change, expected):
    assert refusal(**change).startswith(expected)


@pytest.mark.parametrize(
    ("typed", "field"),
    [
        ({"passenger": "Test Traveller", "legs": []}, "legs"),
        ({"passenger": "Test Traveller"}, "legs"),
        ({"passenger": "Test Traveller", "legs": [LEG | {"date": "2999-01-01"}], "x": 1}, "x"),
    ],
)
def test_a_trip_needs_legs_and_takes_no_other_keys(typed, field):
    with pytest.raises(ValidationError) as refused:
        TripRequest.model_validate(typed)
    assert [error["loc"] for error in refused.value.errors()] == [(field,)]
    assert "Traveller" not in str(refused.value)


@pytest.mark.parametrize(
    "typed",
    [
        *("2030/03/01", "2030.3.1", " 2030-03-01 ", "20300301", "2030-03-01T00:00:00"),
        *("1 March 2030", "1st March 2030", "1st of march, 2030", "01-Mar-2030", "01MAR2030"),
        *("Mar 1, 2030", "Mar. 1st, 2030", "Friday, March 1, 2030", "Fri 1 Mar 2030"),
        dt.date(2030, 3, 1),
    ],
)
def test_a_date_with_one_meaning_is_read(typed):
    assert trip(date=typed).legs[0].date == dt.date(2030, 3, 1)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("25/12/2030", "2030-12-25"),
        ("12/25/2030", "2030-12-25"),
        ("04.04.2030", "2030-04-04"),
        ("2 Sept 2030", "2030-09-02"),
        ("21st August 2030", "2030-08-21"),
    ],
)
def test_day_and_month_may_come_in_either_order_when_only_one_fits(typed, meant):
    assert str(trip(date=typed).legs[0].date) == meant


def test_an_ambiguous_date_is_refused_with_both_readings():
    assert refusal(date="03/04/2030") == (
        "legs.0.date: '03/04/2030' is ambiguous; "
        "write 2030-03-04 for 4 March or 2030-04-03 for 3 April"
    )


@pytest.mark.parametrize(
    "typed",
    [
        *(1898553600, 20300301, True, None, "1898553600", "", "tomorrow", "March 2030", "1 March"),
        *("2030-02-30", "2030-13-01", "25/12/30", "2030-03-01T23:00:00Z", "Monday 1 March 2030"),
    ],
)
def test_a_date_is_never_guessed(typed):
    assert refusal(date=typed).startswith("legs.0.date: ")
    assert "is not a calendar date" in refusal(date=typed)


def test_the_past_is_judged_at_the_origin_when_the_run_started():
    evening_in_new_york = "2030-03-02T03:00Z"
    assert trip(started=evening_in_new_york).legs[0].date == dt.date(2030, 3, 1)
    assert refusal(started=evening_in_new_york, origin="HND") == (
        "legs.0.date: 2030-03-01 is in the past at HND; use 2030-03-02 or later"
    )


def test_a_date_that_has_passed_since_the_run_started_stays_valid_only_for_that_run():
    stored = trip(date="2020-01-01", started="2020-01-01T12:00Z").model_dump_json()
    with pytest.raises(ValidationError, match="in the past"):
        TripRequest.model_validate_json(stored)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *((typed, "1500") for typed in (1500, 1.5e3, " 1500 ", "$1500", "1500 usd", "1 500")),
        *((typed, "1500.5") for typed in (1500.5, "1,500.50", "1.500,50", "1500,5", "1'500.50")),
        (1499.99, "1499.99"),
        ("1,500,000", "1500000"),
    ],
)
def test_a_price_with_one_meaning_is_read(typed, meant):
    assert trip(max_price=typed).legs[0].max_price == Decimal(meant)


@pytest.mark.parametrize("typed", ["1,500", "1.500", "$1,500"])
def test_a_price_that_may_be_thousands_or_decimals_is_refused(typed):
    assert "is ambiguous; write 1500" in refusal(max_price=typed)


@pytest.mark.parametrize(
    "typed",
    [True, False, float("nan"), float("inf"), "NaN", 0, -5, "", "1.5k", "1,50,0", [1], 10**40],
)
def test_a_limit_that_is_not_a_positive_amount_is_refused(typed):
    assert refusal(max_price=typed).startswith("legs.0.max_price: ")


def test_a_currency_sign_must_agree_with_the_legs_currency():
    assert trip(max_price="900 €", currency="EUR").legs[0].max_price == 900
    assert "is not in USD" in refusal(max_price="€900")
    assert "is not in EUR" in refusal(max_price="$900", currency="EUR")


def test_a_name_is_trimmed_and_its_accents_are_composed():
    assert trip(passenger=" Te\u0301st 旅客\n").passenger == "T\u00e9st 旅客"


@pytest.mark.parametrize(
    "name",
    [
        "",
        "  ",
        "\u200b",
        None,
        7,
        ["Secret"],
        "Secret\x00",
        "Secret\nX",
        "Secret\ud800",
        "Secret" * 40,
    ],
)
def test_a_bad_name_is_refused_without_being_repeated(name):
    message = refusal(passenger=name)
    assert message.startswith("passenger: ")
    assert "Secret" not in message
