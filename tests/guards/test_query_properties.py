"""Queries against SQLite, which is given the true values while the query gets their spellings."""

import json
import sqlite3
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta, timezone
from fractions import Fraction

from hypothesis import given, settings
from hypothesis import strategies as st

from surestep.payloads import BadQuery, Query
from surestep.payloads.layout import layout_of

seeded = settings(max_examples=120, deadline=None, database=None, derandomize=True)

SQL = {"eq": "IS", "ne": "IS NOT", "lt": "<", "lte": "<=", "gt": ">", "gte": ">="}
RANGES = ["lt", "lte", "gt", "gte"]
START = datetime(2030, 2, 28, 22, tzinfo=UTC)

cents = st.sampled_from([-150, 0, 5, 990, 10_000, 123_456, 10**17 + 1]) | st.integers(
    -(10**7), 10**7
)
millis = st.sampled_from([0, 1, 500, 1000, 7_200_000]) | st.integers(0, 10**8)
codes = st.sampled_from(["1.1", "1.10", "7", "007", "a"])


def amount(cents, way):
    sign, (whole, part) = "-" * (cents < 0), divmod(abs(cents), 100)
    grouped = f"{whole:,}.{part:02}"
    return {
        "plain": f"{sign}{whole}.{part:02}",
        "dollars": f"{sign}${grouped}",
        "euros": f"{sign}{grouped} €".translate(str.maketrans(",.", ".,")),
    }[way]


@st.composite
def spelled_times(draw):
    at, zone = draw(millis), timezone(timedelta(minutes=draw(st.sampled_from([0, 330, -480]))))
    moment = (START + timedelta(milliseconds=at)).astimezone(zone)
    text = moment.isoformat(draw(st.sampled_from("T ")), "milliseconds")
    return at, text.replace(".000", "").replace("+00:00", "Z") if draw(st.booleans()) else text


@st.composite
def filters(draw):
    """A filter, its SQL and its true value."""
    field = draw(st.sampled_from(["total", "at", "code"]))
    if field == "total":
        op, true = draw(st.sampled_from(RANGES)), draw(cents)
        value = amount(true, "plain")
    elif field == "at":
        op, (true, value) = draw(st.sampled_from(list(SQL))), draw(spelled_times())
    else:
        op, true = draw(st.sampled_from(["eq", "ne"])), draw(codes)
        value = true
    return {"field": field, "op": op, "value": value}, f"{field} {SQL[op]} ?", true


@st.composite
def cases(draw):
    """Records, a `where`, and a function that puts the same question to SQLite."""
    way = draw(st.sampled_from(["plain", "numbers", "dollars", "euros"]))
    rows = draw(st.lists(st.tuples(st.none() | cents, spelled_times(), codes), max_size=12))
    # Every code is there, since asking for one whose double alone is there is refused.
    rows += [(0, (0, "2030-02-28T22:00Z"), code) for code in ["1.1", "1.10", "7", "007"]]
    lines = []
    for n, (total, (_, at), code) in enumerate(rows):
        text = None if total is None else amount(total, "plain" if way == "numbers" else way)
        cell = text if text and way == "numbers" else json.dumps(text)
        lines.append(f'{{"n": {n}, "total": {cell}, "at": "{at}", "code": "{code}"}}')
    tests = draw(st.lists(filters(), max_size=3, unique_by=lambda test: test[0]["field"]))
    tests.sort(key=lambda test: test[0]["field"] != "code")

    def sql(columns, rest=""):
        with closing(sqlite3.connect(":memory:")) as db:
            db.execute("CREATE TABLE t (n INTEGER, total INTEGER, at INTEGER, code TEXT)")
            true = [(n, total, at, code) for n, (total, (at, _), code) in enumerate(rows)]
            db.executemany("INSERT INTO t VALUES (?, ?, ?, ?)", true)
            where = " AND ".join(["1", *(test[1] for test in tests)])
            select = f"SELECT {columns} FROM t WHERE {where} {rest}"
            return db.execute(select, [test[2] for test in tests]).fetchall()

    return list(layout_of("\n".join(lines)).records), [test[0] for test in tests], sql


@seeded
@given(cases(), st.sampled_from(["total", "at"]), st.booleans(), st.integers(0, 3))
def test_a_filtered_and_sorted_page_is_the_references(case, field, descending, offset):
    records, where, sql = case
    query = Query(where=where, sort_by=field, descending=descending, offset=offset, limit=5)
    answer = query.run(records)
    expected = sql("n", f"ORDER BY {field} IS NULL, {field} {'DESC' * descending}, n")
    assert [(row["n"],) for row in answer.rows] == expected[offset : offset + 5]
    assert (answer.matched, answer.more) == (len(expected), offset + 5 < len(expected))


@seeded
@given(cases(), st.booleans())
def test_totals_whole_or_by_group_are_the_references(case, grouped):
    records, where, sql = case
    totals = {"sum": "total", "mean": "total", "min": "at", "max": "at"}
    rows = Query(where=where, group_by="code" * grouped, **totals).run(records).rows
    columns = "count(*), sum(total), count(total), min(at), max(at)"
    expected = sql(f"code, {columns}", "GROUP BY code") if grouped else sql(f"NULL, {columns}")
    by_key = {row.get("key"): row for row in rows}
    assert len(rows) == len(expected)
    for key, count, total, values, first, last in expected:
        row = by_key[key]
        assert row["count"] == count
        if values:
            assert Fraction(row["sum"]) == Fraction(total, 100)
            assert abs(Fraction(row["mean"]) - Fraction(total, 100 * values)) < Fraction(1, 10**20)
        else:
            assert row["sum"] is row["mean"] is None
        if count:
            since = [datetime.fromisoformat(row[end]) - START for end in ("min", "max")]
            assert since == [timedelta(milliseconds=first), timedelta(milliseconds=last)]


@seeded
@given(cases())
def test_counts_by_minute_are_the_references(case):
    records, where, sql = case
    query = Query(where=where, group_by="at", group_prefix=16, sort_by="key", limit=100)
    expected = sql("count(*)", "GROUP BY at / 60000 ORDER BY at / 60000")
    assert [(row["count"],) for row in query.run(records).rows] == expected


EDGE_TIMES = r"(0001|2030|9999)-(01|12|13)(-(01|31)([T ][02]3:59(Z|[-+][02]3)?)?)?"
scalars = st.one_of(
    st.text("0123456789.,-:+ eTZ$€()/", max_size=12),
    st.from_regex(EDGE_TIMES, fullmatch=True),
    st.floats(),
    st.integers(),
    st.booleans(),
)


@settings(seeded, max_examples=50)
@given(st.lists(scalars | st.none() | st.lists(scalars, max_size=1), max_size=4), scalars)
def test_any_values_give_an_answer_or_a_refusal_and_no_other_error(values, value):
    queries = [{"where": [{"field": "x", "op": op, "value": value}]} for op in SQL]
    queries += [{part: "x"} for part in ["sort_by", "group_by", "sum", "mean", "max", "each"]]
    for query in [*queries, {"group_by": "x", "group_prefix": 13, "sort_by": "key"}]:
        with suppress(BadQuery):
            answer = Query(**query).run({"x": value} for value in values)
            assert answer.matched <= len(values)
