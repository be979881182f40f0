"""The fence rows in 2/ still refuse late writes, and undo. The samples are never edited."""

import json
import sqlite3
from contextlib import closing

import pytest
import sqlalchemy as sa

from backends.conftest import (  # noqa: F401
    moto_session,
    moto_shop,
    postgres_shop,
    postgres_url,
    sqlite_shop,
)
from backends.shops import PEN, START, at, state, units
from stored.samples import HERE
from surestep import Add, FencedTable, Refused, aws_clients

TAKE = Add("stock", PEN, {"units": -1})


@pytest.fixture
def sqlite(sqlite_shop):  # noqa: F811
    sqlite_shop.sql(*(f"DROP TABLE {name}" for name in (*START, "surestep_fences")))
    with closing(sqlite3.connect(sqlite_shop.url.removeprefix("sqlite:///"))) as database:
        database.executescript((HERE / "2/fences.sql").read_text())
    return sqlite_shop


@pytest.fixture
def dynamodb(moto_shop):  # noqa: F811
    for name, items in json.loads((HERE / "2/fences.json").read_bytes())["tables"].items():
        for item in items:
            aws_clients.client("dynamodb").put_item(TableName=name, Item=item)
    return moto_shop


@pytest.fixture
def postgres(postgres_shop):  # noqa: F811
    with postgres_shop.engine.begin() as connection:
        for name, rows in json.loads((HERE / "2/fences-postgres.json").read_bytes()).items():
            table = sa.Table(name, sa.MetaData(), autoload_with=connection)
            connection.execute(table.delete())
            connection.execute(table.insert(), rows)
    return postgres_shop


@pytest.fixture(params=["sqlite", "dynamodb", pytest.param("postgres", marks=pytest.mark.ci)])
def shop(request):
    return request.getfixturevalue(request.param)


def test_a_late_write_is_refused_and_a_later_attempt_is_not(shop):
    before = state(shop)

    for late in (at(1, "written"), at(3, "written"), at(2, "closed"), at(3, "undone")):
        with pytest.raises(Refused):
            shop.db.write(late, TAKE)

    assert state(shop) == before
    shop.db.write(at(3, "closed"), TAKE)
    assert units(shop) == 7


def test_every_kind_of_change_is_undone_from_its_journal(shop):
    assert shop.db.added(at(2, "written"), "stock", PEN) == {"units": -2}

    shop.db.undo(at(1000, "deleted"))
    assert shop.rows("stock")[0] == {"id": "ink", "units": 4}
    for run in ("inserted", "written", "undone"):
        shop.db.undo(at(1000, run))

    assert state(shop) == START


def test_a_fenced_table_keeps_its_record_and_refuses_late_writes(dynamodb):
    table = FencedTable("fences")

    assert not table.write(at(3, "table-written"), {"text": "Late."})
    assert not table.write(at(2, "table-undone"), {"text": "Late."})

    written, undone = (
        table.verdict(at(2, f"table-{n}"), lambda _: []) for n in ("written", "undone")
    )
    assert (written.found, written.evidence["text"]) == ("matches", "Welcome.")
    assert (undone.found, undone.tombstone) == ("absent", 2)
