"""One run's payloads. A pointer is the checksum of a manifest, which has those of the data."""

import codecs
import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, Field
from pydantic_core import PydanticSerializationError, from_json, to_json

from surestep.payloads.blobs import CHUNK, Blobs
from surestep.payloads.errors import BadQuery, ForeignPointer, UnknownPointer
from surestep.payloads.names import MAX_BYTES, PAYLOADS, VALUE

# Imported where it is used: every agent has a store, and most never put anything in it.
if TYPE_CHECKING:
    from surestep.payloads.layout import Layout

POINTER = re.compile(r"ptr_[0-9a-f]{24}")

_FIELD_NAMES = 200


class Pointer(BaseModel):
    """What the model sees in place of the data."""

    pointer: str
    bytes: int
    records: int
    fields: list[str]
    more_fields: bool = Field(default=False, exclude_if=lambda more: not more)
    path: str = Field(default="", exclude_if=lambda path: not path)
    """Where the records are in the original, if they are only part of it."""

    note: str = Field(default="", exclude_if=lambda note: not note)
    """How the text was read, where the count could otherwise mislead."""

    other_lists: dict[str, str] = Field(default={}, exclude_if=lambda lists: not lists)
    """The pointers of the largest lists that hold other things than the records, by path."""


class Manifest(BaseModel):
    """What is known of a payload without reading it. Each text says so where it is shortened."""

    bytes: int
    records: int
    fields: list[str]
    more_fields: bool
    path: str
    around: str
    first_record: str
    records_object: str
    original_object: str
    note: str = ""
    other_lists: dict[str, str] = {}


class PayloadStore:
    """Stores and reads the payloads under `payloads/<run_id>/` in a bucket, and no others.

    It needs s3:GetObject and s3:PutObject there, and s3:ListBucket to tell a missing payload from a
    refusal. Give a bucket of your own a lifecycle rule on `payloads/`.

    Args:
        run_id: Any store with the same bucket and run id can read these pointers.
        client: An S3 client to use in place of the default.
        max_bytes: The largest payload. One over 8 MB passes through the temporary directory.

    Its methods raise a PayloadError: PayloadTooLarge, StorageFailed, UnknownPointer for one that is
    invented, expired or another run's, or CorruptPayload for data that fails its checksum.
    """

    def __init__(
        self, bucket: str, run_id: str, client: Any = None, *, max_bytes: int = MAX_BYTES
    ) -> None:
        if not run_id or "/" in run_id:
            raise ValueError(f"run_id must be a name without a slash, not {run_id!r}")
        self.bucket, self.run_id = bucket, run_id
        # With the run in the pointer, another run's is told apart without asking S3.
        self._mark = "ptr_" + hashlib.sha256(run_id.encode()).hexdigest()[:4]
        prefix = f"{PAYLOADS}{run_id}/"
        self._data = Blobs(bucket, prefix, lambda sha: sha, max_bytes, client)
        self._manifests = Blobs(bucket, prefix, lambda s: self._mark + s[:20], MAX_BYTES, client)

    def put_records(self, records: Iterable[Any]) -> Pointer:
        """Store records as JSON Lines, holding few of them at a time."""
        from surestep.payloads.layout import Layout

        return self._put(Layout(records), None)

    def put_text(self, text: str) -> Pointer:
        """Store the text exactly, and beside it the records found in it.

        Those are the items of the main list in JSON, the rows of CSV, TSV or a Markdown table, or
        else the lines. One JSON document is parsed in memory, so give the largest data as lines.
        """
        from surestep.payloads.layout import layout_of

        self._data.admit(len(text))
        parts = (text[start : start + CHUNK] for start in range(0, len(text), CHUNK))
        original = self._data.put(part.encode(errors="surrogatepass") for part in parts)
        return self._put(layout_of(text), original)

    def describe(self, pointer: str) -> Manifest:
        """Its size, fields and first record, without reading the data."""
        if not POINTER.fullmatch(pointer):
            raise UnknownPointer("That is not a pointer. A pointer is ptr_ and 24 hex digits.")
        if not pointer.startswith(self._mark):
            raise ForeignPointer("That pointer was not made by this run. Fetch the data again.")
        with self._manifests.open(pointer) as file:
            return Manifest.model_validate_json(file.read())

    def records(self, pointer: str) -> Iterator[Any]:
        """Every record in order. None is given before the whole payload passed its checksum."""
        return chain.from_iterable(self._batches(self.describe(pointer).records_object))

    def text(self, pointer: str) -> str:
        """The whole original: what `put_text` was given, or the records as JSON Lines."""
        with self._data.open(self.describe(pointer).original_object) as file:
            return file.read().decode(errors="surrogatepass")

    def read(self, pointer: str, offset: int, size: int) -> bytes:
        """Part of the original, as UTF-8."""
        with self._data.open(self.describe(pointer).original_object) as file:
            file.seek(offset)
            return file.read(size)

    def page(self, pointer: str, offset: int, size: int) -> dict[str, Any]:
        """About `size` bytes of the original as `text`, with `more` and any `next_offset`."""
        total = self.describe(pointer).bytes
        if offset >= total:
            raise BadQuery(f"The offset must be below {total}.")
        # Room for one character at least. One that is cut in two goes on the next page.
        part = self.read(pointer, offset, max(size, 4))
        text, used = codecs.utf_8_decode(part, "replace", offset + len(part) == total)
        if offset + used == total:
            return {"text": text, "more": False}
        return {"text": text, "more": True, "next_offset": offset + used}

    def mentioned_in(self, text: str) -> bool:
        """Whether the text holds a pointer of this run."""
        return any(found.startswith(self._mark) for found in POINTER.findall(text))

    def _batches(self, name: str) -> Iterator[Any]:
        with self._data.open(name) as file:
            # One call for many lines parses about twice as fast as one for each.
            while lines := file.readlines(CHUNK // 4):
                yield _decode(b"[" + b",".join(lines) + b"]")

    def _put(self, layout: "Layout", original: tuple[str, int] | None) -> Pointer:
        survey = _Survey()
        stored = self._data.put(survey.lines(layout.records))
        original_object, size = original or stored
        others = {
            _shortened(o.name, 40): self.put_records(o.records).pointer for o in layout.others
        }
        around = "" if layout.around is None else _encode(layout.around).decode()
        fields = _fitting(survey.fields, 2000)
        manifest = Manifest(
            bytes=size,
            records=survey.records,
            fields=fields,
            more_fields=len(fields) < len(survey.fields),
            path=_shortened(layout.path, 80),
            around=_shortened(around, 2000),
            first_record=_shortened(survey.first.decode(), 2000),
            records_object=stored[0],
            original_object=original_object,
            note=layout.note,
            other_lists=others,
        )
        pointer, _ = self._manifests.put([manifest.model_dump_json().encode()])
        fields = _fitting(survey.fields, 250)
        return Pointer(
            pointer=pointer,
            bytes=size,
            records=survey.records,
            fields=fields,
            more_fields=len(fields) < len(survey.fields),
            path=manifest.path,
            note=layout.note,
            other_lists=others,
        )


class _Survey:
    """What passes on its way to S3."""

    def __init__(self) -> None:
        self.records = 0
        self.fields: dict[str, Any] = {}
        self.first = b""

    def lines(self, records: Iterable[Any]) -> Iterator[bytes]:
        lines: list[bytes] = []
        size = 0
        for record in records:
            if isinstance(record, BaseModel):
                record = record.model_dump(mode="json")
            line = _encode(record)
            self.records += 1
            self.first = self.first or line
            names = record if isinstance(record, dict) else {VALUE: None}
            if len(self.fields) <= _FIELD_NAMES and not names.keys() <= self.fields.keys():
                self.fields.update(dict.fromkeys(islice(names, _FIELD_NAMES + 1)))
            lines.append(line + b"\n")
            size += len(line)
            if size > CHUNK:
                yield b"".join(lines)
                lines, size = [], 0
        yield b"".join(lines)


def _encode(value: Any) -> bytes:
    try:
        return to_json(value)
    except PydanticSerializationError:
        # Several times slower, but takes all that JSON can hold, such as half a surrogate pair.
        return json.dumps(value).encode()


def _decode(data: bytes) -> Any:
    try:
        return from_json(data, cache_strings="keys")
    except ValueError:
        # What only the slower way of encoding could write.
        return json.loads(data)


def _fitting(names: Iterable[str], room: int) -> list[str]:
    fitting = []
    for name in islice(names, _FIELD_NAMES):
        if (size := len(json.dumps(name)) + 1) <= room:
            fitting.append(str(name).encode(errors="replace").decode())
            room -= size
    return fitting


def _shortened(text: str, size: int) -> str:
    start = text[: size + 1].encode(errors="replace")
    return start[:size].decode(errors="ignore") + (" (shortened)" if len(start) > size else "")
