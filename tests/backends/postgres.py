"""Databases on the server that `.ci/postgres` starts, and a proxy that cuts their connections."""

import os
import secrets
import selectors
import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress

import psycopg
from sqlalchemy import make_url

VARIABLE = "TEST_POSTGRES_URL"
COMMIT = b"Q\x00\x00\x00\x0bCOMMIT\x00"
# Less than the time after which the server ends an idle transaction.
LATE_BY_AT_MOST = 5
RIVALS = """SELECT 1 FROM pg_stat_activity rival, pg_stat_activity late
    WHERE late.client_port = %s AND late.pid = ANY(pg_blocking_pids(rival.pid))
    AND strpos(rival.query, 'surestep_fences') > 0"""


def changed(url, **parts):
    return make_url(url).set(**parts).render_as_string(hide_password=False)


def execute(url, statement, values=None):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, values)
        return cursor.fetchall() if cursor.description else None


@contextmanager
def new_database():
    server, name = os.environ[VARIABLE], f"test_{secrets.token_hex(6)}"
    execute(server, f"CREATE DATABASE {name}")
    try:
        yield changed(server, database=name)
    finally:
        execute(server, f"DROP DATABASE {name} WITH (FORCE)")


class Cutter(socketserver.ThreadingTCPServer):
    """Passes everything on, but asks `choose()` at each COMMIT whether to cut the connection.

    "before": the server never gets the COMMIT. "after": the client never gets its answer.
    "late": the client is cut off at once, and the server gets the COMMIT at the worst moment,
    when the step's next write or undo has begun and is waiting for it.
    """

    request_queue_size = 128

    def __init__(self, url, choose):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.target = make_url(url).host, make_url(url).port
        plain = {"sslmode": "disable", "gssencmode": "disable"}
        self.url = changed(url, port=self.server_address[1], query=plain)
        self.direct, self.choose, self.cuts = url, choose, []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        client = self.request
        with (
            socket.create_connection(self.server.target) as database,
            selectors.DefaultSelector() as ends,
            suppress(OSError),
        ):
            for end, other in ((client, database), (database, client)):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                ends.register(end, selectors.EVENT_READ, other)
            while True:
                for ready, _ in ends.select():
                    if not (data := ready.fileobj.recv(65536)):
                        return
                    if data == COMMIT and (cut := self.server.choose()):
                        self.cut(cut, database)
                        return
                    ready.data.sendall(data)

    def cut(self, how, database):
        self.server.cuts.append(how)
        if how == "late":
            self.request.shutdown(socket.SHUT_RDWR)
            self.wait_for_a_rival(database.getsockname()[1])
        if how != "before":
            database.sendall(COMMIT)
            database.recv(65536)

    def wait_for_a_rival(self, port):
        deadline = time.monotonic() + LATE_BY_AT_MOST
        with psycopg.connect(self.server.direct, autocommit=True) as watcher:
            while time.monotonic() < deadline and not watcher.execute(RIVALS, [port]).fetchall():
                time.sleep(0.05)
