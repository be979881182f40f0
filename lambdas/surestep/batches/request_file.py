"""Reads a batch's requests from JSON Lines. Its errors name a line and never quote one."""

import hashlib
import io
import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from surestep.aws.start_run import check_request
from surestep.engine.requests import digest
from surestep.problems import BadInput

MAX_ITEMS = 1_000_000
MAX_FILE_BYTES = 200_000_000
TOO_LARGE = f"it is over the limit of {MAX_FILE_BYTES:,} bytes: split it into several batches"


class BadBatch(Exception):
    """Nothing has been started. The message says what to change."""


@dataclass(frozen=True, slots=True)
class Line:
    """One item of a file."""

    number: int
    """The line on which it begins."""

    text: str
    digest: str
    refusal: str
    """Why it cannot be given to a run. Empty if it can."""

    @classmethod
    def of(cls, number: int, request: Any) -> "Line":
        text = json.dumps(request, separators=(",", ":"), ensure_ascii=False)
        # Half of a surrogate pair has no UTF-8, and this gives it its JSON escape again.
        text = text.encode(errors="backslashreplace").decode()
        try:
            check_request(request)
        except BadInput as problem:
            return cls(number, text, digest(request), refusal=str(problem))
        return cls(number, text, digest(request), refusal="")


def decode(content: bytes) -> str:
    if len(content) > MAX_FILE_BYTES:
        raise BadBatch(TOO_LARGE)
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise BadBatch(f"line {line} is not UTF-8: save the file as UTF-8") from None


def json_lines(text: str) -> Iterator[Line]:
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if line := line.strip():
            try:
                yield Line.of(number, DECODER.decode(line))
            except (ValueError, RecursionError) as error:
                raise not_json(number, error) from None


def not_json(line: int, error: Exception) -> BadBatch:
    why = error.msg if isinstance(error, json.JSONDecodeError) else str(error)
    return BadBatch(f"line {line} is not a whole request in valid JSON ({why})")


def checked(lines: Iterable[Line]) -> list[Line]:
    """Read every line before anything starts. Raises BadBatch for a bad one, none or too many."""
    found = list(islice(lines, MAX_ITEMS + 1))
    if len(found) > MAX_ITEMS:
        raise BadBatch(f"it is over the limit of {MAX_ITEMS:,} requests: split it")
    if not found:
        raise BadBatch("it holds no request, and nothing is not a pass")
    return found


def fingerprint(lines: Iterable[Line]) -> str:
    """The same for the same requests in the same order, however they were saved."""
    return hashlib.sha256("".join(line.digest for line in lines).encode()).hexdigest()


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(made := dict(pairs)) < len(pairs):
        raise ValueError("a key is given twice in one object")
    return made


def _number(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError("JSON allows no NaN or infinite number")
    return number


DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_constant=_number, parse_float=_number)
