"""Large data kept in S3 behind a short pointer. Importing this does not import Strands.

`store` keeps a text with the records that `layout` finds in it. `query` answers questions about
those records, exactly or not at all.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from surestep.payloads.errors import (
    BadQuery,
    CorruptPayload,
    ForeignPointer,
    PayloadError,
    PayloadTooLarge,
    StorageFailed,
    UnknownPointer,
)
from surestep.payloads.store import MAX_BYTES, PAYLOADS, Manifest, PayloadStore, Pointer

if TYPE_CHECKING:
    from surestep.payloads.filters import Filter
    from surestep.payloads.query import Answer, Query
else:
    # Imported on first use: every function imports this package at its cold start, and few query.
    def __getattr__(name: str) -> Any:
        if name not in ("Answer", "Filter", "Query"):
            raise AttributeError(f"module 'surestep.payloads' has no attribute {name!r}")
        return getattr(import_module("surestep.payloads.query"), name)


__all__ = [
    "MAX_BYTES",
    "PAYLOADS",
    "Answer",
    "BadQuery",
    "CorruptPayload",
    "Filter",
    "ForeignPointer",
    "Manifest",
    "PayloadError",
    "PayloadStore",
    "PayloadTooLarge",
    "Pointer",
    "Query",
    "StorageFailed",
    "UnknownPointer",
]
