"""Reads JSON Lines, a JSON array or CSV. Whether a request makes sense is its run's to say."""

import io
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from surestep.batches import request_file
from surestep.batches.columns import Columns
from surestep.batches.request_file import BadBatch, Line
from surestep_cli.batches.tables import requests_in
from surestep_cli.problem import BadInput

SPACE = re.compile(r"\s*")


def read_batch(path: Path, columns: Callable[[], Columns] = Columns) -> list[Line]:
    """`columns` is called only for a table. Raises BadInput, naming the line and the cause."""
    try:
        text = request_file.decode(_content(path))
        if path.suffix.lower() in (".csv", ".tsv"):
            return request_file.checked(requests_in(text, columns()))
        is_array = text.lstrip().startswith("[")
        return request_file.checked(_elements(text) if is_array else request_file.json_lines(text))
    except BadBatch as problem:
        raise BadInput(f"{path}: {problem}.") from None


def _content(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(request_file.MAX_FILE_BYTES + 1)
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}.") from None


def _elements(text: str) -> Iterator[Line]:
    """One at a time, so that each has its line."""
    text = io.StringIO(text, newline=None).read().rstrip()

    def after_space(at: int) -> int:
        found = SPACE.match(text, at)
        return found.end() if found else at

    at = after_space(text.index("[") + 1)
    line, counted = 1, 0
    while text[at : at + 1] != "]" or counted:
        line, counted = line + text.count("\n", counted, at), at
        try:
            request, end = request_file.DECODER.raw_decode(text, at)
            yield Line.of(line, request)
        except (ValueError, RecursionError) as error:
            where = error.lineno if isinstance(error, json.JSONDecodeError) else line
            raise request_file.not_json(where, error) from None
        at = after_space(end)
        if not text.startswith(",", at):
            break
        at = after_space(at + 1)
    if text[at:] != "]":
        line = text.count("\n", 0, at) + 1
        raise BadBatch(f"line {line} needs a comma, or the ] that ends the array and the file")
