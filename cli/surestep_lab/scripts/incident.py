"""The scripted analyst, writer and reviewer. They know a log only through query_payload."""

import json
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from surestep_cli.local.converse import Json, Turn, call, say
from surestep_cli.local.scripted.conversation import Conversation

BAD_LEVELS = ("ERR", "FAIL", "FTL", "SEVERE", "CRIT", "ALERT", "FATAL", "PANIC", "EMERG")
FILTERS = "Filters: "
MINUTE = timedelta(minutes=1)


class _NotYet(Exception):
    """Ends the turn, with a query to ask or a failure to admit."""

    def __init__(self, turn: Turn) -> None:
        self.turn = turn


def script(talk: Conversation) -> Turn | None:
    if "incident report" not in talk.system:
        return None
    task = json.JSONDecoder().raw_decode(talk.prompt)[0]
    play = _write if "stage_draft" in talk.tools else _review if "draft" in task else _analyse
    try:
        return play(talk, task)
    except _NotYet as unfinished:
        return unfinished.turn


def _analyse(talk: Conversation, source: Json) -> Turn:
    """Find the worst minute, the service most at fault in it, and how long that lasted."""

    def counts(where: list[Json], field: str, **more: int) -> dict[str, int]:
        query = {"pointer": source["pointer"], "where": where, "group_by": field, **more}
        (answer,) = _ask(talk, [query])
        return {row["key"]: row["count"] for row in answer["rows"] if row["key"]}

    where = []
    if bad := {k: n for k, n in (source["levels"] or {}).items() if k.startswith(BAD_LEVELS)}:
        where = [_test("level", "eq", max(bad, key=bad.__getitem__))]
    elif "status" in source["fields"] and (worst := max(counts([], "status", limit=50))) >= "400":
        where = [_test("status", "gte", f"{worst[0]}00")]
    if not where:
        return say(f"Nothing is marked as a failure. {FILTERS}[]")

    timed = "time" in source["fields"]
    peak = next(iter(counts(where, "time", group_prefix=16, limit=2)), "") if timed else ""
    if "service" in source["fields"]:
        services = counts(where + _during(peak, peak), "service", limit=1)
        where += [_test("service", "eq", name) for name in services]
    if peak:
        minutes = counts(where, "time", group_prefix=16, limit=60)
        busy = {minute for minute, count in minutes.items() if count > max(minutes.values()) / 3}
        where += _during(_edge(peak, busy, -MINUTE), _edge(peak, busy, MINUTE))
    return say(f"Failures are densest here. {FILTERS}{json.dumps(where)}")


def _write(talk: Conversation, task: Json) -> Turn:
    if talk.calls_to("stage_draft"):
        return say("The draft was not accepted.")
    sources = task["sources"]
    queries = [
        {"pointer": s["pointer"], "where": _lead(s), "fields": ["line", "excerpt"], "limit": 2}
        for s in sources
    ]
    findings = [
        {
            "source": source["source"],
            "where": query["where"],
            "count": answer["matched"] + (talk.misbehaviour == "model_wrong_args"),
            "quotes": [{"line": row["line"], "text": row["excerpt"]} for row in answer["rows"]],
            "interpretation": _meaning(source["source"], query["where"]),
        }
        for source, query, answer in zip(sources, queries, _ask(talk, queries), strict=True)
        if answer["matched"]
    ]
    summary = " ".join(finding["interpretation"] for finding in findings)
    return call("stage_draft", summary=summary[:2000], findings=findings)


def _review(talk: Conversation, task: Json) -> Turn:
    """Veto a draft that says nothing of a source."""
    covered = {finding["source"] for finding in task["draft"]["findings"]}
    left_out = [source for source in task["sources"] if source["source"] not in covered]
    issues = [f"nothing is said of {source['source']}" for source in left_out]
    return call("Review", veto=bool(issues), issues=issues)


def _ask(talk: Conversation, queries: list[Json]) -> list[Any]:
    """The answers to these queries, if the conversation has them."""
    made = {json.dumps(c.arguments, sort_keys=True): c for c in talk.calls_to("query_payload")}
    wanted = [json.dumps(query, sort_keys=True) for query in queries]
    if new := [query for query in dict.fromkeys(wanted) if query not in made]:
        raise _NotYet(Turn(calls=[("query_payload", json.loads(query)) for query in new]))
    if any(made[query].failed for query in wanted):
        raise _NotYet(say("I could not finish: a query failed."))
    return [made[query].result["data"] for query in wanted]


def _lead(source: Json) -> list[Json]:
    with suppress(ValueError):
        return list(json.loads(source["note"].partition(FILTERS)[2]))
    return []


def _meaning(source: str, where: list[Json]) -> str:
    if not where:
        return f"Nothing in {source} is marked as a failure."
    said = {(test["field"], test["op"]): test["value"] for test in where}
    start, end = said.get(("time", "gte")), said.get(("time", "lte"))
    when = f" from {start} to {end}" if start else ""
    return f"{said.get(('service', 'eq'), source)} was failing{when}."


def _edge(minute: str, busy: set[str], step: timedelta) -> str:
    with suppress(ValueError):  # A log can hold a date that no calendar has.
        while (beside := (datetime.fromisoformat(minute) + step).isoformat()[:16]) in busy:
            minute = beside
    return minute


def _during(first: str, last: str) -> list[Json]:
    return (
        [_test("time", "gte", f"{first}:00"), _test("time", "lte", f"{last}:59")] if first else []
    )


def _test(field: str, op: str, value: str) -> Json:
    return {"field": field, "op": op, "value": value}
