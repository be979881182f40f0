"""Makes a read fail where an HTTP proxy cannot: at a SQL driver's `execute`, or at a socket."""

import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any

QUERIES, SENDS = ("execute", "executemany"), ("send", "sendall")
WHY = "Denied by a probe."


@contextmanager
def cut_off(spared_port: int | None) -> Iterator[list[str]]:
    """Yields the list of the calls that were made to fail in the block."""
    cut: list[str] = []
    over = threading.Event()

    def deny(frame: FrameType, event: str, called: Any) -> None:
        if event == "c_call":
            name, owner = called.__name__, getattr(called, "__self__", None)
        elif event == "call" and frame.f_code.co_name in QUERIES:
            name, owner = frame.f_code.co_name, frame.f_locals.get("self")
        else:
            return
        if not over.is_set() and (error := _error_for(name, owner, spared_port)):
            cut.append(name)
            raise error

    def rearm(*_: Any) -> Any:
        # Python takes off a profile function that has raised, and the read may try again.
        sys.setprofile(None if over.is_set() else deny)
        return None if over.is_set() else rearm

    tracer, for_threads, profiler = sys.gettrace(), threading.gettrace(), sys.getprofile()
    threading.settrace(rearm)
    sys.settrace(rearm)
    try:
        yield cut
    finally:
        over.set()
        sys.settrace(tracer)
        threading.settrace(for_threads)
        sys.setprofile(profiler)


def _error_for(name: str, owner: Any, spared_port: int | None) -> Exception | None:
    if name in QUERIES:
        # Every driver that follows PEP 249 has this error, so the read's own handlers see it.
        driver = sys.modules.get(type(owner).__module__.partition(".")[0])
        if kind := getattr(driver, "OperationalError", None):
            error: Exception = kind(WHY)
            return error
    if name in SENDS and isinstance(owner, socket.socket) and owner.family != socket.AF_UNIX:
        with suppress(OSError):
            if owner.getpeername()[1] != spared_port:
                # Some clients pass over an error in sending, and would wait for the answer.
                owner.shutdown(socket.SHUT_RDWR)
                return ConnectionResetError(WHY)
    return None
