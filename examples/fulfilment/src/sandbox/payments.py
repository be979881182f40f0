"""A payment service on loopback that keeps the rules of Stripe's API v1 for idempotency keys.

The first answer under a key is stored and replayed, errors too. Other parameters under that key
get a 400, and a request that overlaps the first gets a 409. What is turned away before the work
begins is not stored: a 401, a 429, invalid parameters, that 409, or a gateway's 503.

The card decides what happens:

    card_declined     402
    card_503, card_429   the first request for a reference is turned away
    card_timeout      charges, and sends no answer until the client has hung up
    card_500_charged  charges, and stores a 500
    card_500          stores a 500, with no charge
    any other         charges
"""

import json
import secrets
import sqlite3
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

Answer = tuple[int, Any]

FIELDS = {
    "/charges": {"order_id": str, "card": str, "cents": int, "reference": str},
    "/refunds": {"charge": str},
}
TABLES = (
    "requests (path, key, reference)",
    "answers (key PRIMARY KEY, request, status, body)",
    "charges (id PRIMARY KEY, order_id, card, cents, reference, refunded DEFAULT 0)",
)


class PaymentService(ThreadingHTTPServer):
    """POST /charges, POST /refunds and GET /charges?reference=. All its state is in `file`."""

    request_queue_size = 128

    def __init__(self, file: Path) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.file = file
        for table in TABLES:
            self.sql(f"CREATE TABLE IF NOT EXISTS {table}")

    def start(self) -> str:
        """Serve from a thread, and return the URL."""
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return f"http://127.0.0.1:{self.server_port}"

    def sql(self, statement: str, *values: Any) -> list[dict[str, Any]]:
        with closing(sqlite3.connect(self.file, timeout=30, isolation_level=None)) as connection:
            connection.row_factory = sqlite3.Row
            connection.execute("PRAGMA synchronous = OFF")
            return [dict(row) for row in connection.execute(statement, values)]

    def post(self, path: str, key: str, fields: Any) -> Answer:
        kinds = {n: type(value) for n, value in fields.items()} if type(fields) is dict else {}
        if kinds != FIELDS.get(path):
            return error(400, "invalid_request_error")
        reference = fields.get("reference")
        again = self.sql("SELECT 1 FROM requests WHERE reference = ?", reference)
        self.sql("INSERT INTO requests VALUES (?, ?, ?)", path, key, reference)
        if not again and fields.get("card") in ("card_503", "card_429"):
            return error(int(fields["card"][-3:]), "try_again")

        request = json.dumps([path, fields], sort_keys=True)
        claim = "INSERT OR IGNORE INTO answers (key, request) VALUES (?, ?) RETURNING key"
        if self.sql(claim, key, request):
            status, body = self.charge(fields) if path == "/charges" else self.refund(fields)
            stored = (status, json.dumps(body), key)
            self.sql("UPDATE answers SET status = ?, body = ? WHERE key = ?", *stored)
        (first,) = self.sql("SELECT * FROM answers WHERE key = ?", key)
        if first["request"] != request:
            return error(400, "idempotency_error")
        if first["status"] is None:
            return error(409, "idempotency_key_in_use")
        return first["status"], json.loads(first["body"])

    def charge(self, fields: dict[str, Any]) -> Answer:
        if fields["card"] == "card_declined":
            return error(402, "card_error")
        if fields["card"] == "card_500":
            return error(500, "api_error")
        values = [f"ch_{secrets.token_hex(8)}", *(fields[name] for name in FIELDS["/charges"])]
        (made,) = self.sql("INSERT INTO charges VALUES (?, ?, ?, ?, ?, 0) RETURNING *", *values)
        return error(500, "api_error") if fields["card"] == "card_500_charged" else (200, made)

    def refund(self, fields: dict[str, Any]) -> Answer:
        refund = "UPDATE charges SET refunded = 1 WHERE id = ? AND NOT refunded RETURNING *"
        refunded = self.sql(refund, fields["charge"])
        return (200, refunded[0]) if refunded else error(400, "invalid_request_error")


def error(status: int, kind: str) -> Answer:
    return status, {"error": {"type": kind}}


class Handler(BaseHTTPRequestHandler):
    server: PaymentService

    def do_GET(self) -> None:
        reference = parse_qs(urlsplit(self.path).query).get("reference", [""])[0]
        self.answer(200, self.server.sql("SELECT * FROM charges WHERE reference = ?", reference))

    def do_POST(self) -> None:
        fields = None
        with suppress(ValueError):
            fields = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        if "Authorization" not in self.headers:
            return self.answer(*error(401, "authentication_error"))
        key = self.headers.get("Idempotency-Key") or secrets.token_hex(16)
        status, body = self.server.post(self.path, key, fields)
        if self.path == "/charges" and body.get("card") == "card_timeout":
            self.rfile.read(1)
        return self.answer(status, body)

    def answer(self, status: int, body: object) -> None:
        with suppress(ConnectionError):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_: Any) -> None:
        pass
