"""An HTTP proxy on loopback that spoils what a verifier reads from any backend."""

import json
import threading
from collections.abc import Callable
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

Spoil = Callable[[int, bytes], tuple[int, bytes]]

# Left as they are, so that a malformed record is still found, and has to be looked at.
IDENTITY = {"run_id", "step", "attempt", "status", "id", "pk", "sk", "Count", "ScannedCount"}
STALE_HEADERS = ("content-length", "transfer-encoding", "x-amz-checksum", "x-amz-crc32")


def denied(status: int, body: bytes) -> tuple[int, bytes]:
    return 403, b'{"__type": "AccessDeniedException", "message": "Denied by a probe."}'


def malformed(status: int, body: bytes) -> tuple[int, bytes]:
    return status, _rewritten(body, _garble, b"malformed") if status == 200 else body


def emptied(status: int, body: bytes) -> tuple[int, bytes]:
    return status, _rewritten(body, _empty, b"") if status == 200 else body


class Blinder(ThreadingHTTPServer):
    """Spoils every answer but the ledger's. Use it in a `with` block, for one read at a time."""

    def __init__(self, ledger: str) -> None:
        super().__init__(("127.0.0.1", 0), _proxy(self))
        self.ledger, self.url = ledger, f"http://127.0.0.1:{self.server_port}"
        self.spoil: Spoil = denied
        self.spoiled = 0
        """How many answers it has changed."""

        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()


def _proxy(blinder: Blinder) -> type[BaseHTTPRequestHandler]:
    class Proxy(BaseHTTPRequestHandler):
        def relay(self) -> None:
            target = urlsplit(self.path)
            if target.hostname not in ("127.0.0.1", "localhost"):
                self.send_error(403, "The offline stack reaches loopback only")
                return
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with closing(HTTPConnection(target.netloc, timeout=60)) as backend:
                path = target._replace(scheme="", netloc="").geturl() or "/"
                backend.request(
                    self.command, path, sent, dict(self.headers) | {"Accept-Encoding": "identity"}
                )
                reply = backend.getresponse()
                status, body = reply.status, reply.read()
            if blinder.ledger.encode() not in sent:
                true = status, body
                status, body = blinder.spoil(status, body)
                blinder.spoiled += (status, body) != true
            self.send_response_only(status)
            for name, value in reply.getheaders():
                if not name.lower().startswith(STALE_HEADERS):
                    self.send_header(name, value)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_HEAD = do_POST = relay

        def log_message(self, *_: Any) -> None:
            pass

    return Proxy


def _rewritten(body: bytes, change: Callable[[Any], Any], otherwise: bytes) -> bytes:
    try:
        value = json.loads(body)
    except ValueError:
        return otherwise
    return body if change(value) == value else json.dumps(change(value)).encode()


def _garble(value: Any) -> Any:
    match value:
        case {"N": str()}:
            return {"N": "-1"}  # DynamoDB's own encoding stays valid.
        case dict():
            return {k: v if k in IDENTITY else _garble(v) for k, v in value.items()}
        case list():
            return [_garble(item) for item in value]
        case str():
            return "malformed"
    return None


def _empty(value: Any) -> Any:
    if isinstance(value, dict):
        return {k: 0 if k == "Count" else _empty(v) for k, v in value.items() if k != "Item"}
    return [] if isinstance(value, list) else value
