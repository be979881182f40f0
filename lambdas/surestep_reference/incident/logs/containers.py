"""Takes off what a container runtime puts round each line, and joins the lines that it split."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from surestep_reference.incident.logs.heads import LEVEL, Kind
from surestep_reference.incident.logs.pieces import cleaned, of_line

_TIME = r"\d{4}-\d\d-\d\dT[\d:]{8}"
_ZONE = r"(?:Z|[+-]\d\d:\d\d)"
# containerd and CRI-O. P marks a part of a long line, and F the rest.
_CRI = re.compile(rf"({_TIME}(?:\.\d+)?{_ZONE}) (stdout|stderr) ([PF])(?: |$)")
_PREFIX = re.compile(
    # docker compose logs, or kubectl logs --prefix
    rf"(?:(?!(?i:{LEVEL}) )([A-Za-z][\w.-]*) +\|(?: |$)|\[pod/([^] ]+)\] )?"
    # --timestamps. Its nine digits tell it from the time that an entry starts with.
    rf"(?:({_TIME}\.\d{{7,9}}{_ZONE})(?: |$))?"
)
_DOCKER_FIELDS = {"log", "stream", "time"}
_DOCKER_PART_BYTES = 16_384


class Line(NamedTuple):
    number: int
    text: str
    """As the program wrote it."""

    time: str = ""
    container: str = ""
    pipe: str = ""
    partial: bool = False
    unterminated: bool = False
    """Docker stored it without a newline."""


def unwrapped(number: int, raw: str) -> Line:
    if raw.startswith("{") and '"stream"' in raw and (docker := _docker(number, raw)):
        return docker
    line = cleaned(raw)
    if cri := _CRI.match(line):
        return Line(number, line[cri.end() :], cri[1], pipe=cri[2], partial=cri[3] == "P")
    if (prefix := _PREFIX.match(line)) and prefix.end():
        return Line(number, line[prefix.end() :], prefix[3] or "", prefix[1] or prefix[2] or "")
    return Line(number, raw)


def joined(lines: Iterable[Line]) -> Iterator[Line]:
    """Whole lines, each where its last part was. The two pipes can interrupt each other."""
    lines = list(lines)
    # Collectors strip every newline, and then a missing one says nothing.
    keeps_newlines = any(line.pipe and not line.unterminated for line in lines)
    parts: dict[str, list[Line]] = {}
    for line in lines:
        # Docker also leaves the newline out when a container stops in the middle of a line.
        if line.pipe in parts and _starts_anew(line, parts[line.pipe]):
            yield _whole(parts.pop(line.pipe))
        if line.partial or (line.unterminated and keeps_newlines):
            parts.setdefault(line.pipe, []).append(line)
        else:
            yield _whole([*parts.pop(line.pipe), line]) if line.pipe in parts else line
    yield from map(_whole, parts.values())


def _starts_anew(line: Line, parts: list[Line]) -> bool:
    """Whether joining it to the parts would lose its level."""
    if parts[-1].partial or not _has_level(line):
        return False
    return _has_level(_whole(parts)) or not _has_level(_whole([*parts, line]))


def _has_level(line: Line) -> bool:
    head = of_line(line.number, line.text).head
    return bool(head.level) and (head.kind is not Kind.PLAIN or not head.words)


def _whole(parts: list[Line]) -> Line:
    return parts[0]._replace(text="".join(part.text for part in parts))


def _docker(number: int, raw: str) -> Line | None:
    with suppress(ValueError):
        entry = json.loads(raw, strict=False)
        if entry.keys() - {"attrs"} == _DOCKER_FIELDS and isinstance(text := entry["log"], str):
            cut = not text.endswith("\n")
            full = len(text.encode(errors="replace")) == _DOCKER_PART_BYTES
            time, pipe = str(entry["time"]), str(entry["stream"])
            return Line(number, text.rstrip("\r\n"), time, "", pipe, cut and full, cut)
    return None
