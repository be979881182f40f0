from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from surestep.payloads import BadQuery, Filter, Query
from surestep.payloads.query import MAX_GROUPS

LOG = [
    {"id": 0, "at": "2030-03-01T10:00:05", "level": "INFO", "ms": "99.00", "code": "007"},
    {"id": 1, "at": "2030-03-01T10:01:10", "level": "ERROR", "ms": "100.00", "code": "7"},
    {"id": 2, "at": "2030-03-01T10:01:50", "level": "ERROR", "ms": 5, "up": True},
    {"id": 3, "at": "2030-03-01T10:02:00", "level": "WARN", "ms": "n/a", "via": [{"to": "db"}]},
    {"id": 4, "at": "2030-03-01T10:02:30", "level": "ERROR"},
]


def ids(**query):
    return [row["id"] for row in Query(**query).run(iter(LOG)).rows]


@pytest.mark.parametrize(
    ("field", "op", "value", "expected"),
    [
        ("level", "eq", "ERROR", [1, 2, 4]),
        ("level", "ne", "ERROR", [0, 3]),
        ("level", "contains", "err", [1, 2, 4]),
        ("level", "eq", "FATAL", []),
        ("ms", "eq", 99, [0]),
        ("ms", "eq", "5", [2]),
        ("ms", "lt", "100", [0, 2]),
        ("ms", "lte", 100, [0, 1, 2]),
        ("ms", "gt", 99.5, [1]),
        ("at", "gte", "2030-03-01T10:02", [3, 4]),
        ("code", "eq", "7", [1]),
        ("up", "eq", "true", [2]),
        ("via.0.to", "eq", "db", [3]),
    ],
)
def test_a_filter_keeps_exactly_the_matching_records(field, op, value, expected):
    assert ids(where=[Filter(field=field, op=op, value=value)]) == expected


def test_filters_must_all_hold():
    where = [Filter(field="level", value="ERROR"), Filter(field="id", op="gt", value=1)]
    assert ids(where=where) == [2, 4]


def test_numbers_sort_by_value_and_before_blanks_in_either_direction():
    assert ids(sort_by="ms") == [2, 0, 1, 3, 4]
    assert ids(sort_by="ms", descending=True) == [1, 0, 2, 3, 4]


@settings(max_examples=50, deadline=None, database=None, derandomize=True)
@given(st.lists(st.decimals(-10_000, 10_000, places=2), max_size=30), st.booleans())
def test_pages_of_a_sort_add_up_to_the_whole_in_order(prices, descending):
    records = [{"n": n, "price": str(price)} for n, price in enumerate(prices)]
    rows, more = [], True
    while more:
        page = Query(sort_by="price", descending=descending, offset=len(rows), limit=7).run(records)
        rows, more = rows + page.rows, page.more
        assert page.matched == len(records)
    assert rows == sorted(records, key=lambda r: Decimal(r["price"]), reverse=descending)


@pytest.mark.parametrize("sort_by", [None, "ms"])
def test_a_limit_of_zero_counts_everything(sort_by):
    answer = Query(limit=0, sort_by=sort_by).run(LOG)
    assert (answer.matched, answer.rows, answer.more) == (5, [], True)


def test_groups_come_largest_first_and_say_when_there_are_more():
    answer = Query(group_by="level", limit=1).run(LOG)
    assert answer.rows == [{"key": "ERROR", "count": 3}]
    assert (answer.matched, answer.groups, answer.more) == (5, 3, True)


def test_a_stored_query_groups_by_minute():
    query = Query(group_by="at", group_prefix=16, sort_by="at")
    rows = Query.model_validate_json(query.model_dump_json()).run(LOG).rows
    assert [(row["key"][-5:], row["count"]) for row in rows] == [
        ("10:00", 1),
        ("10:01", 2),
        ("10:02", 2),
    ]


def test_fields_narrow_the_rows():
    assert Query(fields=["id", "code"], offset=1, limit=2).run(LOG).rows == [
        {"id": 1, "code": "7"},
        {"id": 2, "code": None},
    ]


def test_a_record_that_is_no_object_is_its_own_value():
    assert Query(sort_by="value").run([3, "10", 2]).rows == [2, 3, "10"]


@pytest.mark.parametrize(
    "query",
    [
        {"where": [{"field": "levl", "value": "ERROR"}]},
        {"sort_by": "levl"},
        {"group_by": "levl"},
        {"fields": ["levl"]},
    ],
)
def test_a_field_that_no_record_has_is_an_error_and_not_a_count_of_zero(query):
    with pytest.raises(BadQuery, match="levl"):
        Query(**query).run(LOG)


def test_too_many_groups_are_refused_and_not_estimated():
    with pytest.raises(BadQuery, match="groups"):
        Query(group_by="value").run(map(str, range(MAX_GROUPS + 1)))


@pytest.mark.parametrize(
    "query",
    [
        {"order_by": "ms"},
        {"limit": -1},
        {"group_prefix": 3},
        {"group_by": "level", "sort_by": "ms"},
        {"sort_by": "ms", "offset": 10**6},
        {"sum": "ms", "sort_by": "ms", "limit": 3},
    ],
)
def test_a_query_with_a_part_that_cannot_be_honoured_is_refused(query):
    with pytest.raises(ValidationError):
        Query(**query)
