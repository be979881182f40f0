"""A sample shop on SQLite and a payment service, made on first use where no secrets are set.

The functions of an offline stack are separate processes. Each starts a listener of its own, and
they share the files in the stack's folder, which is new for every stack.
"""

import os
import sqlite3
import tempfile
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

from surestep.sql import FencedDatabase

SHOP = Path(__file__).with_name("shop.sql")


@cache
def _of_this_process() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="fulfilment-")


def folder() -> Path:
    return Path(os.environ.get("SURESTEP_OFFLINE_DIR") or _of_this_process().name)


def database_url() -> str:
    shop = folder() / "shop.db"
    if not shop.exists():
        # Made aside, so that no other process finds half of it.
        with tempfile.TemporaryDirectory(dir=shop.parent) as aside, suppress(FileExistsError):
            with closing(sqlite3.connect(draft := Path(aside, "shop.db"))) as connection:
                connection.executescript(SHOP.read_text())
            FencedDatabase(f"sqlite:///{draft}").create_fence_table()
            shop.hardlink_to(draft)
    return f"sqlite:///{shop}"


def payments_url() -> str:
    return _listening(folder() / "payments.db")


@cache
def _listening(file: Path) -> str:
    from sandbox.payments import PaymentService

    return PaymentService(file).start()
