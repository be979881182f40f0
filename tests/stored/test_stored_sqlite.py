"""A SQLite store in format 1 opens whole."""

import sqlite3
from contextlib import closing

import pytest

from ledger.worker import Shop
from stored.samples import HERE


@pytest.fixture
def shop(tmp_path):
    with closing(sqlite3.connect(tmp_path / "runs.db")) as database:
        database.executescript((HERE / "store-1.sql").read_text(encoding="utf-8"))
    shop = Shop(tmp_path)
    shop.log.write_text("Oslo\n")
    return shop


def test_its_open_run_is_carried_on_with_no_write_made_twice(shop):
    assert (shop.run("Oslo", "Rome").status, shop.writes) == ("verified", ["Oslo", "Rome"])


def test_its_closed_run_gives_the_receipt_that_it_had(shop):
    receipt = shop.run(run_id="empty")

    assert (receipt.status, receipt.started.date().isoformat()) == ("rejected", "2027-01-02")
