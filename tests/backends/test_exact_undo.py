"""An undo leaves what was stored, and a write whose undo could not is refused."""

from datetime import date, datetime
from decimal import Decimal

import pytest

from backends.shops import A1, PEN, START, at, state, units
from surestep import Add, Delete, Insert, Refused, Update
from surestep.engine.contract import ContractError

ONE = {"id": 1}
ODD = {
    "sqlite": [
        ("DECIMAL(10, 2)", "1.255"),
        ("DATETIME", "'2027-01-01T10:00:00'"),
        ("DATETIME", "'2027-01-01T10:00:00+02:00'"),
        ("DATETIME", "1700000000"),
        ("DATE", "'soon'"),
        ("BOOLEAN", "'false'"),
        ("JSON", "'null'"),
        ("JSON", "NULL"),
        ("JSON", "'[1.10,  2]'"),
        ("JSON", "'not JSON'"),
        ("BLOB", "x'00ff'"),
        ("BLOB", "'text'"),
        ("REAL", "0.1 + 0.2"),
        ("", "1.0"),
    ],
    "postgresql": [
        ("jsonb", "'null'"),
        ("jsonb", "NULL"),
        ("jsonb", "'[0.12345678901234567890123]'"),
        ("json", """'{"b": 1,  "b": 2}'"""),
        ("jsonb[]", "ARRAY[CAST('null' AS jsonb), NULL]"),
        ("integer[]", "'[0:1][1:2]={{1,NULL},{3,4}}'"),
        ("bytea", r"'\x00ff'"),
        ("mood", "'calm'"),
        ("mood[]", "'{calm}'"),
        ("interval", "'1 year -1 month 25 hours'"),
        ("timestamptz", "now()"),
        ("numeric", "1.500"),
        ("real", "0.1"),
        ("int4range", "'[1,5)'"),
        ("inet", "'10.0.0.1'"),
        ("char(4)", "'a'"),
        ("bit(3)", "B'101'"),
        ("money", "'1.25'"),
        ("boolean", "false"),
        ("text", "''"),
    ],
}


def stored(shop, table, names):
    how = "quote({})" if shop.engine.name == "sqlite" else "CAST({} AS text)"
    return shop.sql(f"SELECT {', '.join(f'{how.format(n)} AS {n}' for n in names)} FROM {table}")


@pytest.mark.parametrize("deletes", [True, False], ids=["delete", "update"])
def test_every_value_comes_back_as_it_was_stored(sql_shop, deletes):
    odd = {f"c{n}": pair for n, pair in enumerate(ODD[sql_shop.engine.name])}
    identity = ""
    if sql_shop.engine.name == "postgresql":
        sql_shop.sql("CREATE TYPE mood AS ENUM ('calm')")
        identity = "GENERATED ALWAYS AS IDENTITY"
    sql_shop.sql(
        f"CREATE TABLE odd (id integer {identity} PRIMARY KEY,"
        " twice integer GENERATED ALWAYS AS (id * 2) STORED,"
        f" {', '.join(f'{name} {kind}' for name, (kind, _) in odd.items())})",
        f"INSERT INTO odd ({', '.join(odd)}) VALUES ({', '.join(v for _, v in odd.values())})",
    )
    names = ["id", "twice", *odd]
    before = stored(sql_shop, "odd", names)

    change = Delete("odd", {"id": "1"}) if deletes else Update("odd", ONE, dict.fromkeys(odd))
    sql_shop.db.write(at(1), change)
    assert stored(sql_shop, "odd", names) != before
    assert sql_shop.db.verdict(at(1), change).found == "matches"
    sql_shop.db.undo(at(1))
    with pytest.raises(ContractError, match="Only the database sets twice"):
        sql_shop.db.write(at(2), Update("odd", ONE, {"twice": 5}))

    assert stored(sql_shop, "odd", names) == before


def test_a_row_comes_back_under_its_own_spelling_of_the_key(sqlite_shop):
    sqlite_shop.sql("CREATE TABLE t (id text COLLATE NOCASE)", "INSERT INTO t VALUES ('Ann')")

    sqlite_shop.db.write(at(1), Delete("t", {"id": "ANN"}))
    sqlite_shop.db.undo(at(1))

    assert sqlite_shop.rows("t") == [{"id": "Ann"}]


@pytest.mark.parametrize("kind", ["real", "double precision", "decimal(10, 2)"])
@pytest.mark.parametrize("start", ["10.3", "0.30000000000000004"])
def test_a_fraction_moves_by_what_was_asked_and_back_exactly(sql_shop, kind, start):
    sql_shop.sql(f"CREATE TABLE t (id integer, n {kind})", f"INSERT INTO t VALUES (1, {start})")
    before = stored(sql_shop, "t", ["n"])

    for attempt, amount in enumerate([Decimal("-0.1"), Decimal("100.1")], 1):
        sql_shop.db.write(at(attempt), Add("t", ONE, {"n": amount}))
        assert float(sql_shop.rows("t")[0]["n"]) == pytest.approx(float(start) + float(amount))
        assert sql_shop.db.added(at(attempt), "t", ONE) == {"n": amount}
        sql_shop.db.undo(at(attempt))
        assert stored(sql_shop, "t", ["n"]) == before


def test_a_counter_that_was_below_its_floor_goes_back_there(shop):
    shop.edit("stock", "pen", "units", -10)

    shop.db.write(at(1), Add("stock", PEN, {"units": 3}))
    shop.db.undo(at(1))

    assert units(shop) == -10


def test_a_failed_condition_is_not_final_and_the_change_is_made_once_it_holds(shop):
    ship = Update("orders", A1, {"address": "shipped"}, only_if={"note": "paid"})
    for change in (ship, Add("stock", PEN, {"units": -11}), Insert("orders", A1)):
        with pytest.raises(Refused) as refusal:
            shop.db.write(at(1), change)
        assert (refusal.value.final, state(shop)) == (False, START)

    shop.edit("orders", "A1", "note", "paid")
    shop.db.write(at(2), ship)

    assert shop.rows("orders")[0]["address"] == "shipped"


def test_a_date_is_taken_as_text_and_a_value_of_the_wrong_type_is_refused(sql_shop):
    sql_shop.sql(
        "CREATE TABLE t (id integer, due date, ok boolean)", "INSERT INTO t (id) VALUES (1)"
    )

    for wrong in ({"ok": "perhaps"}, {"due": {"a": 1}}):
        with pytest.raises(Refused, match="refused a value") as refusal:
            sql_shop.db.write(at(1), Update("t", ONE, wrong))
        assert not refusal.value.final
    sql_shop.db.write(at(1), Update("t", ONE, {"due": "2027-02-02"}))

    assert sql_shop.db.get("t", ONE) == {"id": 1, "due": date(2027, 2, 2), "ok": None}


def test_sqlite_keeps_a_zone_and_every_digit(sqlite_shop):
    sqlite_shop.sql("CREATE TABLE t (id integer, at datetime, n decimal(10, 2))")
    values = {"at": datetime.fromisoformat("2027-01-01T10:00+02:00"), "n": Decimal("1.255")}

    sqlite_shop.db.write(at(1), Insert("t", ONE, values))

    assert sqlite_shop.rows("t") == [ONE | {"at": "2027-01-01 10:00:00+02:00", "n": 1.255}]
    assert sqlite_shop.db.get("t", ONE) == ONE | values


def test_a_delete_is_refused_if_a_trigger_would_change_the_row_on_its_way_back(sql_shop):
    stamp = "UPDATE orders SET note = 'new';"
    if sql_shop.engine.name == "sqlite":
        sql_shop.sql(f"CREATE TRIGGER stamp AFTER INSERT ON orders BEGIN {stamp} END")
    else:
        sql_shop.sql(
            "CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql"
            f" AS $$BEGIN {stamp} RETURN NULL; END$$",
            "CREATE TRIGGER stamp AFTER INSERT ON orders EXECUTE FUNCTION stamp()",
        )

    with pytest.raises(Refused, match=r"could not be undone.*note"):
        sql_shop.db.write(at(1), Delete("orders", A1))
    assert state(sql_shop) == START


def test_a_change_that_would_lose_data_outside_its_row_is_refused(sql_shop):
    sql_shop.sql(
        "CREATE UNIQUE INDEX one ON orders (note)",
        "CREATE TABLE t (id text REFERENCES orders (note) ON UPDATE SET NULL)",
        "INSERT INTO t VALUES ('ring twice')",
        "CREATE VIEW ids AS SELECT id FROM stock",
    )

    with pytest.raises(Refused, match="Rows of t refer"):
        sql_shop.db.write(at(1), Update("orders", A1, {"note": "knock"}))
    with pytest.raises(ContractError, match="is a view"):
        sql_shop.db.write(at(1), Delete("ids", PEN))
    assert (state(sql_shop), sql_shop.rows("t")) == (START, [{"id": "ring twice"}])


def test_an_insert_does_not_replace_another_row(sqlite_shop):
    sqlite_shop.sql(
        "CREATE TABLE t (id integer, seat text UNIQUE ON CONFLICT REPLACE)",
        "INSERT INTO t VALUES (1, 'a')",
    )

    with pytest.raises(Refused):
        sqlite_shop.db.write(at(1), Insert("t", {"id": 2}, {"seat": "a"}))
    assert sqlite_shop.rows("t") == [{"id": 1, "seat": "a"}]
