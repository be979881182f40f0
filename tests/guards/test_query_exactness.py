import json
import re
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from surestep.payloads import BadQuery, Filter, Query
from surestep.payloads.layout import layout_of


def ask(values, field="x", **query):
    return Query(**{"limit": 1000} | query).run({field: value} for value in values)


def kept(values, op, value, field="x", **query):
    answer = ask(values, field, where=[Filter(field=field, op=op, value=value)], **query)
    return [row[field] for row in answer.rows]


def refusal(words):
    return pytest.raises(BadQuery, match=re.escape(words))


def test_amounts_of_money_are_ordered_by_value():
    totals = [f"${n:,}.00" for n in range(5, 3001, 5)]
    assert ask(totals, sort_by="x", descending=True).rows[0] == {"x": "$3,000.00"}
    assert len(kept(totals, "gt", "500")) == len(kept(totals, "gt", "$500.00")) == 500
    assert ask(totals, sum="x").rows == [{"count": 600, "sum": "901500.00", "sum_unit": "$"}]


@pytest.mark.parametrize(
    "ascending",
    [
        ["($20.00)", "-$3.00", "$-2", "$999", "$1,000"],
        ["9,50 €", "10 €", "1.200,00 €", "1\u202f300,00\u00a0€"],
        ["USD 9", "10 USD"],
        ["9ms", "10 ms"],
        ["1e-7", ".5", " 2 ", "+3", "1E+2", "1,23,456.00"],
        [2**53, str(2**53 + 1), Decimal(2**53 + 2)],
        [0.1, "0.10000000000000000001", 0.2],
        ["2030-03-01T12:00:00+02:00", "2030-03-01 10:30:00Z", "2030-03-01T06:00-0500"],
        ["2030-03-01T10:00:00Z", "2030-03-01T10:00:00.000000001Z", "2030-03-01T10:00:00.5Z"],
        ["2030-03-01 9:05", "2030-03-01T10:00:00", datetime(2030, 3, 1, 11, tzinfo=UTC)],
        ["Mar 2, 2030", "01-Apr-2030", "Wed, 01 May 2030 10:00:00 GMT", "9999-12-31"],
        ["12:15 AM", "9:05", "10:00", "2:30 PM"],
    ],
    ids=lambda values: ascii(values[0]),
)
def test_values_are_ordered_by_what_they_stand_for(ascending):
    assert [row["x"] for row in ask(ascending[::-1], sort_by="x").rows] == ascending
    assert kept(ascending, "gte", ascending[1]) == ascending[1:]
    assert ask(ascending, min="x", max="x").rows[0] == {
        "count": len(ascending),
        "min": ascending[0],
        "max": ascending[-1],
    }


@pytest.mark.parametrize("query", [{"sort_by": "x"}, {"max": "x"}, {"sum": "x"}, "range"])
@pytest.mark.parametrize(
    ("values", "words"),
    [
        (["$5", "€6"], "both '$5' and '€6'"),
        (["12", "free"], "both '12' and 'free'"),
        (["12,50", "1.234"], "decimal comma"),
        (["999", "1,234"], "decimal_mark"),
        (["€1.234"], "decimal_mark"),
        (["03/01/2030"], "'03/01/2030'"),
        (["Mar 1"], "'Mar 1'"),
        (["1.2.3"], "'1.2.3'"),
        (["v1.10"], "'v1.10'"),
        (["$5M"], "'$5M'"),
        (["PT2H5M"], "'PT2H5M'"),
        ([1, float("inf")], "'inf'"),
        ([{"N": "5"}], "after a dot"),
    ],
    ids=ascii,
)
def test_values_with_no_sure_order_are_refused(values, words, query):
    if query == "range":
        query = {"where": [Filter(field="x", op="gt", value=1)]}
    with refusal(words):
        ask(values, **query)


def test_the_remedies_that_a_refusal_names_work():
    assert ask(["999", "1,234"], sum="x", decimal_mark=".").rows[0]["sum"] == "2233"
    assert ask(["999", "1.234", "0,5"], sum="x", decimal_mark=",").rows[0]["sum"] == "2233.5"
    where = [Filter(field="x", op="gt", value=5), Filter(field="x", op="ne", value="free")]
    assert ask(["12", "free", "3"], where=where).rows == [{"x": "12"}]


@pytest.mark.parametrize(
    ("values", "op", "value", "words"),
    [
        (["2030-03-01T14:31:00"], "gte", "14:30", "like '2030-03-01T14:31:00'"),
        (["2030-03-01T14:30:00"], "eq", "14:30", "like '2030-03-01T14:30:00'"),
        (["2030-03-01T14:30:00"], "ne", "yesterday", "like '2030-03-01T14:30:00'"),
        (["2030-03-01T14:31:00"], "gte", "2030", "like '2030-03-01T14:31:00'"),
        (["2030-03-01T14:31:00"], "gte", "2030-02-30", "like '2030-03-01T14:31:00'"),
        (["2030-03-01T14:31:00"], "lte", "2030-03-01", "2030-03-02 for its end"),
        (["2030-03-01T09:00:00", "2030-03-02T09:00:00"], "gt", "2030-03-02", "whole day"),
        (["2030-03-01T14:31:00"], "eq", "2030-03-01", "whole day"),
        (["2030-03-31"], "gt", "2030-03", "whole day or month"),
        (["2030-03-01"], "gte", "2030-03-01T14:30", "like '2030-03-01'"),
        (["2030-03-01T14:31:00+02:00"], "gte", "2030-03-01T14:30", "UTC offset"),
        (["2030-03-01T14:31:00+02:00", "2030-03-01T14:31:00"], "gt", "2030-03-01T14:30Z", "both"),
        ([1898605860], "gte", "2030-03-01", "like '1898605860'"),
        ([1898605860], "eq", "2030-03-01", "like '1898605860'"),
        (["ERROR", "WARN"], "gte", "WARN", "Use eq"),
        ([5], "gt", "", "like '5'"),
        ([5], "gt", "1,000", "plain digits"),
        (["5k"], "gt", 500, "like '5k'"),
        (["$5"], "gt", "€1", "like '$5'"),
        (["INFO", "ERROR"], "eq", "error", "one is 'ERROR'"),
        (["INFO", "ERROR"], "ne", "error", "one is 'ERROR'"),
        (["5.00", "99.50"], "eq", "99.5", "ask again with the value '99.50'"),
        (["2030-03-01T14:31:00"], "contains", "2030-03-01 14", "as '2030-03-01T14'"),
        (["3.8", "3.11"], "gte", "3.10", "may be versions"),
        (["$99.00"], "eq", 99, "one is '$99.00'"),
        ([True], "eq", 1, "one is 'true'"),
        ([None], "eq", "null", "one is ''"),
        ([["a", "b"]], "eq", "a", "each"),
    ],
    ids=ascii,
)
def test_a_filter_that_would_mislead_is_refused_with_the_remedy(values, op, value, words):
    with refusal(words):
        kept(values, op, value)


def test_a_time_is_the_same_instant_however_it_is_written():
    times = [f"2030-03-01T14:{minute:02}:00" for minute in range(57)]
    for spelling in ["2030-03-01 14:30:00", "2030-03-01T14:30", "2030-03-01T14:30:00.000Z"]:
        assert len(kept(times, "gte", spelling)) == 27
        assert kept(times, "eq", spelling) == ["2030-03-01T14:30:00"]
    assert kept(times, "gte", "2030-03-01") == kept(times, "lt", "2030-04") == times


def test_identifiers_stay_text():
    assert kept(["1.1", "1.10", "1.1"], "eq", "1.10", "version") == ["1.10"]
    assert kept(["1.1", "1.10"], "eq", 1.1, "app_version") == ["1.1"]
    assert kept(["007", "7", 7], "eq", 7) == ["7", 7]
    assert kept(["12e3", "12000"], "eq", "12e3") == ["12e3"]
    assert ask(["1.1", "1.10"], group_by="x").groups == 2
    with refusal("a version"):
        ask(["1.9", "1.10"], "version", sort_by="version")
    assert kept(["1.9", "1.11"], "gt", "1.5", "conversion") == ["1.9"]


@pytest.mark.parametrize("query", [{"sort_by": "x"}, {"max": "x"}])
def test_versions_are_not_ordered_as_numbers_whatever_the_field_is_called(query):
    with refusal("may be versions"):
        ask(["3.8", "3.9", "3.10"], **query)
    assert ask(["3.9", "3.10"], decimal_mark=".", **query).matched == 2
    assert ask(["3.90", "3.10", "4.5"], **query).matched == 3
    assert ask(["3.9", "3.10"], sum="x").rows[0]["sum"] == "7.00"


def test_a_whole_amount_is_found_with_or_without_its_cents():
    assert kept(["99.00", "99", "9.00", "099"], "eq", "99") == ["99.00", "99"]
    assert kept(["99.00", "99", "9.00"], "ne", "99.00") == ["9.00"]


def test_names_are_sorted_though_some_start_with_a_digit_or_an_accent():
    names = ["1984", "3M", "7-Eleven", "Apple", "bolt", "Émile", "Zoe"]
    assert [row["x"] for row in ask(names[::-1], sort_by="x").rows] == names
    assert [row["key"] for row in ask(names[::-1], group_by="x", sort_by="key").rows] == names
    with refusal("both 'ask us' and '99'"):
        ask(["ask us"] * 9 + ["99", "100"], sort_by="x")


def test_an_answer_says_what_it_left_out_or_took_for_granted():
    assert "'Open'" in ask(["open", "Open"], where=[Filter(field="x", value="open")]).notes[0]
    assert "one is 'paid'" in ask(["paid"], where=[Filter(field="x", value="x")]).notes[0]
    assert "leaves out 3" in ask(["1", "n/a", None, ""], mean="x").notes[0]
    names = ask(["Monitor 24", "bob", "Al"], sort_by="x")
    assert [row["x"] for row in names.rows] == ["Al", "bob", "Monitor 24"]
    assert "alphabetical" in names.notes[0]


def test_an_empty_value_finds_the_records_that_have_none():
    assert kept(["a", None, ""], "eq", "") == kept(["a", None, ""], "eq", None) == [None, ""]
    assert kept(["2030-03-01"], "eq", "") == []


def test_totals_are_exact():
    assert ask([0.1] * 10, sum="x", mean="x").rows == [{"count": 10, "sum": "1.0", "mean": "0.1"}]
    assert ask([10**40, "0.01"], sum="x").rows[0]["sum"] == f"{10**40}.01"
    stored = layout_of('[{"x": 12345678901234567.89}, {"x": 0.01}]').records
    assert Query(sum="x").run(stored).rows[0]["sum"] == "12345678901234567.90"
    assert ask([], sum="x").rows == [{"count": 0, "sum": None}]


@pytest.mark.parametrize("sort_by", ["sum", "total"])
def test_groups_can_be_sorted_by_their_total(sort_by):
    sales = [{"to": to, "total": n} for to, n in [("a", 4), ("c", None), ("a", 5), ("b", 10)]]
    rows = Query(group_by="to", sum="total", sort_by=sort_by, descending=True).run(sales).rows
    assert [tuple(row.values()) for row in rows] == [("b", 1, "10"), ("a", 2, "9"), ("c", 1, None)]


@pytest.mark.parametrize("total", ["sum", "max"])
def test_words_have_no_total(total):
    with refusal("needs numbers"):
        ask(["low", "high"], **{total: "x"})


def test_times_are_grouped_on_one_clock():
    times = ["2030-03-01T23:30:00+01:00", "2030-03-01 22:30:00Z", "2030-03-01T23:30:00Z"]
    days = ask(times, group_by="x", group_prefix=10)
    assert days.rows == [{"key": "2030-03-01", "count": 2}, {"key": "2030-03-02", "count": 1}]
    assert days.notes == ["The keys are times at +01:00."]
    assert ask(times, group_by="x").rows[0] == {"key": times[0], "count": 2}


RECORD = {
    "Order Total": 1,
    "a.b": 2,
    "a": {"b": 3, "c.d": {"e f": 4}, "": 5, 'q"[0]': 6},
    "list": [{"x.y": 7}],
    "": 8,
    "size [kg]": 9,
}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("Order Total", 1),
        ("a.b", 2),
        ('a["b"]', 3),
        ("a.c.d.e f", 4),
        ('a[""]', 5),
        (f"a[{json.dumps('q' + chr(34) + '[0]')}]", 6),
        ("list.0.x.y", 7),
        ("list[0].x.y", 7),
        ('[""]', 8),
        ("size [kg]", 9),
    ],
)
def test_every_field_can_be_named(name, value):
    assert Query(max=name).run([RECORD]).rows[0]["max"] == value


def test_a_wrong_name_is_answered_with_the_nearest_ones():
    with refusal("include 'Order Total'"):
        Query(sum="order_total").run([RECORD])


def test_the_items_of_a_list_in_each_record_can_be_queried():
    orders = [{"id": n, "cart": {"items": [{"price": 2}] * n}} for n in range(4)]
    with refusal("Set each to 'cart.items'"):
        Query(sum="cart.items.price").run(orders)
    where = [Filter(field="id", op="gt", value=1)]
    answer = Query(each="cart.items", sum="cart.items.price", where=where).run(orders)
    assert answer.rows == [{"count": 5, "sum": "10"}]
