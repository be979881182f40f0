"""Amounts in several currencies are never added or compared, and other numbers still are."""

import pytest

from surestep.payloads import BadQuery, Filter, Query

SALES = [(5, "USD"), (500, "JPY"), (7, "usd")]
# The field of the amount, the field of its currency, and a record with both.
SHAPES = [
    ("price.amount", "price.currency", lambda n, c: {"price": {"amount": n, "currency": c}}),
    ("price.amount", "price.currency", lambda n, c: {"price.amount": n, "price.currency": c}),
    ("price.net", "currency", lambda n, c: {"price": {"net": n}, "currency": c}),
    ("paid", "currency", lambda n, c: {"paid": n, "currency": c}),
    ("paid", "currency", lambda n, c: {"paid": f"${n}", "currency": c}),
    ("paid", "account.ccy", lambda n, c: {"paid": n, "account": {"ccy": c}}),
    ("x", "Currency Code", lambda n, c: {"x": str(n), "Currency Code": c}),
    ("seatPrice", "currencyCode", lambda n, c: {"seatPrice": n, "currencyCode": c}),
    ("cost_per_night", "currency", lambda n, c: {"cost_per_night": n, "currency": c}),
    ("paid_to_date", "currency", lambda n, c: {"paid_to_date": n, "currency": c}),
    ("fare_adult", "currency", lambda n, c: {"fare_adult": n, "currency": c}),
    ("fee.units", "fee.currencyCode", lambda n, c: {"fee": {"units": n, "currencyCode": c}}),
    ("Cost.Amount", "Cost.Unit", lambda n, c: {"Cost": {"Amount": n, "Unit": c}}),
    ("fares.0.due", "fares.0.currency", lambda n, c: {"fares": [{"due": n, "currency": c}]}),
    ("tax", "tax_currency", lambda n, c: {"tax": n, "tax_currency": c, "currency": "EUR"}),
]


@pytest.mark.parametrize(("field", "currency", "record"), SHAPES)
def test_amounts_are_totalled_sorted_and_ranged_only_within_a_currency(field, currency, record):
    records = [{"note": "no sale"}, *(record(*sale) for sale in SALES)]
    over, yen = Filter(field=field, op="gt", value=6), Filter(field=currency, value="JPY")

    for asked in [{name: field} for name in ("sum", "mean", "min", "max", "sort_by")]:
        with pytest.raises(BadQuery, match=f"differ in '{currency}'"):
            Query(**asked).run(records)
    with pytest.raises(BadQuery, match=f"differ in '{currency}'"):
        Query(where=[over]).run(records)

    assert Query(where=[over, yen], sum=field).run(records).rows[0]["sum"] == "500"
    assert Query(sum=field).run(records[1::2]).rows[0]["sum"] == "12"
    each = Query(sum=field, group_by=currency, sort_by="sum").run(records[1:3])
    assert [(row["key"], row["sum"]) for row in each.rows] == [("USD", "5"), ("JPY", "500")]
    assert each.notes == []


@pytest.mark.parametrize(
    "field",
    ["seats", "total_seats", "seatsSold", "refund_count", "Qty", "created_at", "amount_usd"],
)
def test_a_number_that_does_not_depend_on_the_currency_is_totalled_and_sorted(field):
    records = [{field: n, "currency": currency} for n, currency in SALES]

    total = Query(sum=field, where=[Filter(field=field, op="gt", value=1)]).run(records)

    assert (total.rows, total.notes) == ([{"count": 3, "sum": "512"}], [])
    assert [row[field] for row in Query(sort_by=field).run(records).rows] == [5, 7, 500]


@pytest.mark.parametrize(
    "record",
    [
        lambda n, c: {"amount": n, "currency": "EUR", "card_currency": c},
        lambda n, c: {"amount": n, "currency": "EUR", "original": {"amount": 1, "currency": c}},
        lambda n, c: {"amount": n, "concurrency": n, "currency_rate": n},
    ],
)
def test_the_currency_of_another_field_does_not_stop_a_total(record):
    assert Query(sum="amount").run([record(*sale) for sale in SALES]).rows[0]["sum"] == "512"


def test_what_needs_no_rate_of_exchange_is_answered():
    records = [{"who": c, "day": n, "paid": n, "currency": c} for n, c in SALES]
    paid, early = Filter(field="paid", op="gt", value=6), Filter(field="day", op="lt", value=9)

    assert Query(where=[Filter(field="paid", op="gt", value=0)]).run(records).matched == 3
    assert Query(where=[paid, early]).run(records).matched == 1
    assert Query(sort_by="who").run(records).rows[0]["who"] == "JPY"


def test_groups_in_different_currencies_are_totalled_but_not_ranked():
    records = [{"shop": f"shop {n}", "paid": n, "currency": c} for n, c in SALES]

    answer = Query(group_by="shop", sum="paid").run(records)

    assert [row["sum"] for row in answer.rows] == ["5", "500", "7"]
    assert "differ in 'currency'" in answer.notes[0]
    with pytest.raises(BadQuery, match="cannot order them"):
        Query(group_by="shop", sum="paid", sort_by="sum").run(records)


def test_the_items_of_an_order_are_in_the_orders_currency():
    orders = [{"currency": c, "items": [{"amount": n, "quantity": 2}]} for n, c in SALES]

    assert Query(each="items", sum="items.quantity").run(orders).rows[0]["sum"] == "6"
    with pytest.raises(BadQuery, match="differ in 'currency'"):
        Query(each="items", sum="items.amount").run(orders)
