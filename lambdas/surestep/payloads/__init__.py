"""Large data kept in S3 behind a short pointer. Importing this does not import Strands."""

from surestep.payloads.errors import (
    BadQuery,
    CorruptPayload,
    ForeignPointer,
    PayloadError,
    PayloadTooLarge,
    StorageFailed,
    UnknownPointer,
)
from surestep.payloads.filters import Filter
from surestep.payloads.query import Answer, Query
from surestep.payloads.store import MAX_BYTES, PAYLOADS, Manifest, PayloadStore, Pointer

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
