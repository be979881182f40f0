"""Renders the report. Text from a log, a model or the request appears only as code."""

import json
import re
import textwrap
from collections.abc import Iterator, Mapping

from surestep.payloads import Filter
from surestep_reference.incident.findings import Draft, Finding, Logs, measure
from surestep_reference.incident.request import IncidentRequest, Source
from surestep_reference.incident.sources import Survey

SHOWN_CHARS = 1000

_OPERATORS = {"eq": "=", "ne": "!=", "lt": "<", "lte": "<=", "gt": ">", "gte": ">="}
# Whatever could end a line, move the cursor or reorder what is shown.
_UNSAFE = re.compile(
    "[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]",
)


def render(
    run_id: str,
    request: IncidentRequest,
    sources: Mapping[str, Survey | str],
    draft: Draft,
    logs: Logs,
) -> bytes:
    """`sources` has each one's survey, or why it failed. The same input gives the same bytes."""
    used = sum(isinstance(found, Survey) for found in sources.values())
    blocks = [
        f"# Incident report {_code(run_id)}",
        "## Question",
        _prose(request.question),
        "## Sources",
        f"{used} of {len(sources)} used, {len(sources) - used} failed.",
        "\n".join(_source(source, sources[source.name]) for source in request.sources),
        "## Findings (checked)",
        "Code ran each query, counted again another way, and copied each quote from the source.",
    ]
    for number, finding in enumerate(draft.findings, 1):
        blocks += _finding(number, finding, sources.get(finding.source), logs)
    blocks += [
        "## The model's interpretation (unchecked)",
        "A model wrote everything below. Code has checked none of it, not even its numbers.",
        _prose(draft.summary),
    ]
    for number, finding in enumerate(draft.findings, 1):
        blocks += [f"On finding {number} (unchecked):", _prose(finding.interpretation)]
    return ("\n\n".join(blocks) + "\n").encode()


def _source(source: Source, found: Survey | str) -> str:
    start = f"- {_code(source.name)} ({_code(source.uri)})"
    if isinstance(found, str):
        return f"{start} **failed** and was not used: {_code(found)}"
    levels = [f"{level} {count}" for level, count in (found.levels or {}).items()]
    if levels and found.without_level:
        levels.append(f"no level {found.without_level}")
    return (
        f"{start}: {_records(found.records)}. Levels: {', '.join(levels) or 'not measured'}."
        f" Times: {_times(found)}. Lines not understood: {found.not_understood}."
    )


def _times(found: Survey) -> str:
    if found.without_time == found.records:
        return "not measured"
    clock = "UTC" if found.clock == "UTC" else "the log's own, which gives no offset"
    untimed = f"; none, or one in doubt, in {_records(found.without_time)}"
    return clock + (untimed if found.without_time else "")


def _finding(
    number: int, finding: Finding, source: Survey | str | None, logs: Logs
) -> Iterator[str]:
    found = measure(finding, logs[finding.source]())
    by_position = isinstance(source, Survey) and source.numbered_by == "position"
    yield f"### Finding {number}: {_records(found.count)} in {_code(finding.source)}"
    yield f"Query: {' and '.join(map(_filter, finding.where)) or 'every record'}"
    if found.not_understood:
        yield f"That includes {found.not_understood} made of lines that were not understood."
    if found.first:
        yield f"The first is at {found.first} and the last at {found.last}."
    for line, text in found.quoted.items():
        cut = f" (the first {SHOWN_CHARS} of {len(text)} characters)" * (len(text) > SHOWN_CHARS)
        yield f"{'Entry' if by_position else 'Line'} {line}{cut}:"
        yield _block(text[:SHOWN_CHARS].splitlines())


def _records(count: int) -> str:
    return f"{count} record{'s' * (count != 1)}"


def _filter(test: Filter) -> str:
    value = json.dumps(test.value, ensure_ascii=False)
    return _code(f"{test.field} {_OPERATORS.get(test.op, test.op)} {value}")


def _prose(text: str) -> str:
    return _block(textwrap.wrap(text, 92) or ["(nothing)"])


def _block(lines: list[str]) -> str:
    """Indented, not fenced: no text can close it, and none starts a line of the raw file."""
    return "\n".join("    " + _UNSAFE.sub("\ufffd", line) for line in lines)


def _code(text: str) -> str:
    ticks = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    pad = " " * ("`" in text)
    return ticks + pad + _UNSAFE.sub("\ufffd", text) + pad + ticks
