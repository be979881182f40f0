"""A draft's typed findings, and the check of each against the records it is about."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime

from pydantic import BaseModel, ConfigDict, Field

from surestep.payloads import BadQuery, Filter, Query
from surestep_reference.incident import recount
from surestep_reference.incident.logs import Record

MAX_FINDINGS = 10

Logs = Mapping[str, Callable[[], Iterable[Record]]]
"""For each usable source's name, a way to read its records."""


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Quote(_Strict):
    line: int
    text: str = Field(max_length=500)


class Finding(_Strict):
    source: str = Field(max_length=80)
    where: list[Filter] = Field(max_length=6)
    count: int
    quotes: list[Quote] = Field(max_length=3)
    interpretation: str = Field(max_length=600)


class Draft(_Strict):
    summary: str = Field(max_length=2000)
    findings: list[Finding] = Field(max_length=MAX_FINDINGS)


@dataclass
class Measured:
    """The recount of a finding's query. The report shows this, not the model's copy."""

    count: int = 0
    not_understood: int = 0
    """How many of `count` are text that was not understood."""

    line_sum: int = 0
    """Tells two sets of records apart, although they are of one size."""

    first: str = ""
    last: str = ""
    quoted: dict[int, str] = field(default_factory=dict)
    idle: list[Filter] = field(default_factory=list)
    """The `ne` filters that exclude no record."""


def measure(finding: Finding, records: Iterable[Record]) -> Measured:
    tests = [recount.matcher(test) for test in finding.where]
    idle = {test: recount.matcher(test) for test in finding.where if test.op == "ne"}
    lines, found = {quote.line for quote in finding.quotes}, Measured()
    for record in records:
        if not all(test(record) for test in tests):
            idle = {test: passes for test, passes in idle.items() if passes(record)}
            continue
        found.count += 1
        found.not_understood += "not_understood" in record
        found.line_sum += record["line"]
        if time := record.get("time"):
            found.first, found.last = min(found.first or time, time), max(found.last, time)
        if record["line"] in lines:
            found.quoted[record["line"]] = record["text"]
    found.idle = list(idle)
    return found


def problems(draft: Draft, logs: Logs) -> list[str]:
    """What the writer must put right. Empty only if there are findings, and all of them hold."""
    if not draft.findings:
        return ["the draft has no findings"]
    return [
        f"finding {number} {problem}"
        for number, finding in enumerate(draft.findings, 1)
        for problem in _problems(finding, logs)
    ]


def _problems(finding: Finding, logs: Logs) -> Iterable[str]:
    if finding.source not in logs:
        yield f"names {finding.source!r}, which is not a usable source"
        return
    try:
        answer = Query(where=finding.where, sum="line").run(logs[finding.source]())
    except BadQuery as hint:
        yield f"has a query that cannot be answered: {hint}"
        return
    if faults := [fault for test in finding.where if (fault := _fault_of_value(test))]:
        yield from faults
        return
    found = measure(finding, logs[finding.source]())
    if (found.count, found.line_sum) != (answer.matched, int(answer.rows[0]["sum"] or 0)):
        yield (
            f"cannot be checked: its query gives {answer.matched} records, and a recount gives"
            f" {found.count}{' others' * (found.count == answer.matched)}. Use simpler filters,"
            " on text, plain numbers or ISO times"
        )
        return
    if not found.count:
        # A mistyped field or level also matches nothing, and must not read as "no errors".
        yield f"matches no record of {finding.source!r}, and a finding needs at least one"
        return
    if found.count != finding.count:
        yield f"says {finding.count} records of {finding.source!r}, but its query has {found.count}"
    # The query is printed as checked, so it must have no room for words of the model's own.
    for test in found.idle:
        yield f"has a filter on {test.field[:50]!r} that excludes nothing"
    if not finding.quotes:
        yield "quotes no line"
    for quote in finding.quotes:
        if quote.line not in found.quoted:
            yield f"quotes line {quote.line}, where no record that its query matches starts"
        elif not quote.text.strip() or quote.text not in found.quoted[quote.line]:
            yield f"quotes words that are not in line {quote.line}"


def _fault_of_value(test: Filter) -> str:
    value, name = recount.quantity(test.value), repr(test.field[:50])
    if test.op in recount.RANGES and value is None:
        return f"compares {name} with what is neither a plain number nor an ISO time"
    if test.field == "time" and isinstance(value, datetime) and value.microsecond:
        return "compares 'time' with a fraction of a second, and 'time' has whole seconds"
    return ""
