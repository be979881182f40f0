"""Large data kept in S3 behind a short pointer. Importing this does not import Strands."""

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
from surestep.payloads.names import MAX_BYTES, PAYLOADS

if TYPE_CHECKING:
    from surestep.payloads.filters import Filter
    from surestep.payloads.query import Answer, Query
    from surestep.payloads.store import Manifest, PayloadStore, Pointer
else:

    def __getattr__(name: str) -> Any:
        """Every function imports this package at its cold start, and few store or query."""
        if name in ("Answer", "Filter", "Query"):
            return getattr(import_module("surestep.payloads.query"), name)
        if name in ("Manifest", "PayloadStore", "Pointer"):
            return getattr(import_module("surestep.payloads.store"), name)
        raise AttributeError(f"module 'surestep.payloads' has no attribute {name!r}")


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
