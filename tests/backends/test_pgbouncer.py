"""`FencedDatabase` behind a real PgBouncer in transaction mode, on loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
import sqlalchemy as sa
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from backends import postgres
from backends.shops import START, at, state, units
from support import eventually
from surestep.sql import FencedDatabase

pytestmark = pytest.mark.ci

# With one server connection, each client meets what the one before it left there.
SETTINGS = """
[databases]
shop = {server}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 1
"""


@pytest.fixture
def pooled_url(postgres_url):
    if not (program := shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("It needs PgBouncer.")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def is_listening():
        assert pooler.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with tempfile.TemporaryDirectory() as folder:
        settings = Path(folder, "pgbouncer.ini")
        settings.write_text(
            SETTINGS.format(server=make_conninfo(**conninfo_to_dict(postgres_url)), port=port)
        )
        not_as_root = ["-u", "nobody"] if os.geteuid() == 0 else []
        with subprocess.Popen([program, *not_as_root, settings]) as pooler:
            try:
                eventually(is_listening)
                yield postgres.changed(postgres_url, port=port, database="shop")
            finally:
                pooler.kill()


@pytest.mark.parametrize("at_once", [True, False], ids=["executemany", "a loop"])
def test_own_sql_that_repeats_a_statement_is_written_and_undone(postgres_shop, pooled_url, at_once):
    def moving(by):
        def move(connection):
            statement, rows = sa.text("UPDATE stock SET units = units + :by"), [{"by": by}] * 8
            for values in [rows] if at_once else rows:
                connection.execute(statement, values)

        return move

    db, before = FencedDatabase(pooled_url), units(postgres_shop)

    db.write(at(1), moving(1))
    assert units(postgres_shop) == before + 8
    db.undo_with(at(1000), moving(-1))

    assert state(postgres_shop) == START
