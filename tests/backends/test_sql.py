"""What only a SQL database has: own statements, constraints, privileges and connections."""

import logging
import secrets
import subprocess
import sys
from dataclasses import dataclass

import pytest
import sqlalchemy as sa

from backends import postgres
from backends.shops import A1, ORDER, PEN, START, at, run, state, units
from backends.test_runs import Fail, Move, effects_on
from surestep import Add, Delete, Insert, Refused, Update
from surestep.backends import sql_engine
from surestep.backends.sql_engine import DatabaseError
from surestep.engine.contract import ContractError
from surestep.sql import FencedDatabase

TAKE = Add("stock", PEN, {"units": -2})


def halve(connection):
    connection.execute(sa.text("UPDATE stock SET units = units / 2"))


def double(connection):
    connection.execute(sa.text("UPDATE stock SET units = units * 2"))


def test_own_sql_is_made_once_and_taken_back_once(sql_shop):
    db = sql_shop.db
    db.write(at(1), halve, Delete("orders", A1))
    with pytest.raises(Refused):
        db.write(at(2), halve)
    with pytest.raises(ContractError, match="undo_with"):
        db.undo(at(2))
    assert db.verdict(at(1), lambda _: ["wrong"], Delete("orders", A1)).found == "mismatch"
    with pytest.raises(ContractError, match="list of problems"):
        db.verdict(at(1), halve, Delete("orders", A1))
    assert units(sql_shop) == 5

    db.undo_with(at(2), double)
    db.undo_with(at(1000), double)

    assert state(sql_shop) == START


@pytest.mark.parametrize(
    ("then", "error"),
    [
        (lambda connection: 1 / 0, ZeroDivisionError),
        (lambda connection: connection.commit(), ContractError),
        (lambda connection: connection.rollback(), DatabaseError),
        (lambda connection: sa.text("DELETE FROM stock"), ContractError),
        (lambda connection: connection.execute(sa.text("UPDATE stock SET no = 1")), DatabaseError),
    ],
)
def test_own_sql_that_goes_wrong_halfway_leaves_nothing(sql_shop, then, error):
    with pytest.raises(error):
        sql_shop.db.write(at(1), lambda connection: halve(connection) or then(connection))

    assert (state(sql_shop), sql_shop.db.mark(at(1))) == (START, (False, 0))


def test_a_delete_that_would_cascade_is_refused(sql_shop):
    sql_shop.sql(
        "CREATE TABLE lines (id text, order_id text REFERENCES orders ON DELETE CASCADE)",
        "INSERT INTO orders (id) VALUES ('A2')",
        "INSERT INTO lines VALUES ('L1', 'A1')",
    )

    with pytest.raises(Refused, match="Rows of lines refer"):
        sql_shop.db.write(at(1), Delete("orders", A1))
    sql_shop.db.write(at(2), Delete("orders", {"id": "A2"}))

    assert (state(sql_shop), len(sql_shop.rows("lines"))) == (START, 1)


def test_a_key_that_fits_several_rows_changes_none(sql_shop):
    sql_shop.sql("INSERT INTO stock VALUES ('ink', 10)")

    with pytest.raises(ContractError, match="Several rows"):
        sql_shop.db.write(at(1), Delete("stock", {"units": 10}))
    assert len(sql_shop.rows("stock")) == 2


def test_a_deleted_row_comes_back_with_a_column_that_was_added_meanwhile(sql_shop):
    sql_shop.db.get("orders", A1)
    sql_shop.sql("ALTER TABLE orders ADD COLUMN floor integer", "UPDATE orders SET floor = 3")

    sql_shop.db.write(at(1), Delete("orders", A1))
    sql_shop.db.undo(at(1))

    assert sql_shop.rows("orders") == [ORDER | {"floor": 3}]


def test_an_effect_sends_nothing_without_the_side_table(sqlite_shop):
    sqlite_shop.sql("DROP TABLE surestep_fences")

    receipt = run(effects_on(FencedDatabase(sqlite_shop.url)).move)

    assert (receipt.status, state(sqlite_shop)) == ("failed", START)
    assert "create_fence_table()" in receipt.model_dump_json()


@dataclass
class Writing(Move):
    _change: object

    def write(self, ctx):
        self._db.write(ctx, self._change)


def test_no_value_reaches_a_log_or_a_receipt(sql_shop, caplog):
    caplog.set_level(logging.DEBUG)
    private = secrets.token_hex(8)
    sql_shop.sql(
        "CREATE UNIQUE INDEX one ON orders (note)", f"UPDATE orders SET note = '{private}'"
    )
    twice = Insert("orders", {"id": "B1"}, {"note": private})

    def broken(connection):
        connection.execute(sa.text("SELECT missing(:value)"), {"value": private})

    receipts = [run(Writing(sql_shop.db, change)) for change in (twice, broken)]

    assert [receipt.status for receipt in receipts] == ["failed", "failed"]
    assert "refused a value" in receipts[0].reason
    assert "A statement raised" in caplog.text
    assert private not in caplog.text + "".join(one.model_dump_json() for one in receipts)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://PRIVATE:PRIVATE@127.0.0.1:9/PRIVATE",
        "postgresql://shop:PRIVATE",
        "mysql://shop:PRIVATE@127.0.0.1:9/shop",
        '{"password": "PRIVATE"}',
        "sqlite://",
    ],
)
def test_no_part_of_a_bad_url_reaches_a_log_or_a_receipt(url, caplog):
    caplog.set_level(logging.DEBUG)

    receipt = run(Move(FencedDatabase(url)))

    assert receipt.status != "verified"
    assert "PRIVATE" not in caplog.text + receipt.model_dump_json()


@pytest.mark.ci
def test_surestep_is_imported_without_sqlalchemy():
    code = "import sys, surestep; surestep.FencedItems; sys.exit('sqlalchemy' in sys.modules)"

    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.ci
class TestOnPostgres:
    @pytest.mark.parametrize("cut", ["before", "after", "late"])
    @pytest.mark.parametrize("fails", [False, True], ids=["write", "undo"])
    def test_a_connection_cut_at_its_commit_moves_a_counter_once(self, postgres_shop, cut, fails):
        cuts = iter([None, cut] if fails else [cut])
        with postgres.Cutter(postgres_shop.url, lambda: next(cuts, None)) as proxy:
            receipt = run(effects_on(FencedDatabase(proxy.url)).count, *[Fail()] * fails)

        ending = ("failed", 10) if fails else ("verified", 8)
        assert (receipt.status, units(postgres_shop), proxy.cuts) == (*ending, [cut])

    def test_a_write_that_commits_during_the_rollback_is_undone(self, postgres_shop):
        cuts = iter(["late"])
        with postgres.Cutter(postgres_shop.url, lambda: next(cuts, None)) as proxy:
            receipt = run(effects_on(FencedDatabase(proxy.url)).count, attempts=1)

        assert (receipt.status, units(postgres_shop), proxy.cuts) == ("failed", 10, ["late"])

    def test_a_frozen_writer_loses_its_locks_and_its_write(self, postgres_shop, monkeypatch):
        brief = sql_engine._BEGIN.text.replace(f"'{sql_engine.IDLE_SECONDS}s'", "'2s'")
        monkeypatch.setattr(sql_engine, "_BEGIN", sa.text(brief))
        db = postgres_shop.db

        with pytest.raises(DatabaseError):
            db.write(at(1), TAKE, lambda _: db.write(at(2), TAKE))

        assert units(postgres_shop) == 8

    def test_a_stricter_default_isolation_changes_nothing(self, postgres_shop):
        name = sa.make_url(postgres_shop.url).database
        postgres_shop.sql(f"ALTER DATABASE {name} SET default_transaction_isolation = serializable")
        cuts = iter(["late"])
        with postgres.Cutter(postgres_shop.url, lambda: next(cuts, None)) as proxy:
            with pytest.raises(DatabaseError):
                FencedDatabase(proxy.url).write(at(1), TAKE)
            postgres_shop.db.undo(at(1))

        assert (units(postgres_shop), postgres_shop.db.mark(at(1))) == (10, (False, 1))

    def test_a_reader_can_verify_and_cannot_write(self, postgres_shop):
        role = f"reader_{secrets.token_hex(4)}"
        postgres_shop.sql(
            f"CREATE ROLE {role} LOGIN PASSWORD '{role}'",
            f"GRANT SELECT ON orders, surestep_fences TO {role}",
        )
        reader = FencedDatabase(postgres.changed(postgres_shop.url, username=role, password=role))
        move = Update("orders", A1, {"address": "2 New Street"})
        postgres_shop.db.write(at(1), move)

        with pytest.raises(ContractError, match="privilege"):
            reader.undo(at(1))
        assert reader.verdict(at(1), move).found == "matches"

    def test_a_deleted_row_comes_back_whole_whatever_its_types(self, postgres_shop):
        postgres_shop.sql(
            "CREATE SCHEMA shop",
            "CREATE TYPE mood AS ENUM ('calm')",
            "CREATE TABLE shop.holds (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,"
            " u uuid, at timestamptz, cents numeric(9, 2), tags text[], doc jsonb, nothing jsonb,"
            " raw bytea, m mood, ratio real, twice numeric GENERATED ALWAYS AS (cents * 2) STORED)",
            "INSERT INTO shop.holds (u, at, cents, tags, doc, raw, m, ratio) VALUES"
            """ (gen_random_uuid(), now(), 1.10, '{a,b}', '{"a": [1.5]}', 'ab', 'calm', 0.1)""",
        )
        query = "SELECT CAST(h AS text) AS whole FROM shop.holds h"
        before = postgres_shop.sql(query)
        key = {"u": str(postgres_shop.rows("shop.holds")[0]["u"])}

        postgres_shop.db.write(at(1), Delete("shop.holds", key))
        assert postgres_shop.sql(query) == []
        postgres_shop.db.undo(at(1))

        assert postgres_shop.sql(query) == before

    def test_a_delete_that_would_cascade_into_another_schema_is_refused(self, postgres_shop):
        postgres_shop.sql(
            "CREATE SCHEMA billing",
            "CREATE TABLE billing.bills (id text REFERENCES orders ON DELETE SET NULL)",
            "INSERT INTO billing.bills VALUES ('A1')",
        )

        with pytest.raises(Refused, match="Rows of bills refer"):
            postgres_shop.db.write(at(1), Delete("orders", A1))
        assert postgres_shop.rows("billing.bills") == [A1]

    def test_an_update_that_a_trigger_swallows_is_refused(self, postgres_shop):
        postgres_shop.sql(
            "CREATE FUNCTION no() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'",
            "CREATE TRIGGER no BEFORE UPDATE ON stock FOR EACH ROW EXECUTE FUNCTION no()",
        )

        assert run(effects_on(postgres_shop.db).by_key).status == "failed"
