"""Opens the store that a URL names."""

from surestep.ledger.sqlite import sqlite_store
from surestep.ledger.stores import MemoryStore, Store

MEMORY, SQLITE = "memory", "sqlite:///"

_OF_THIS_PROCESS = MemoryStore()


def store_at(url: str) -> Store:
    """Raises ValueError unless the URL is `memory` or `sqlite:///FILE`."""
    if url == MEMORY:
        return MemoryStore(beside=_OF_THIS_PROCESS)
    if url.startswith(SQLITE) and not url.endswith(":memory:"):
        return sqlite_store(url.removeprefix(SQLITE))
    # The URL is not quoted, since a mistaken one may hold a password.
    raise ValueError(f"A store is {MEMORY!r}, or {SQLITE}FILE, such as {SQLITE}runs.db.")
