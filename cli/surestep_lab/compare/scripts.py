"""The parts that the scripted model plays only in a comparison, each as well as it can."""

import copy
import re
from decimal import Decimal

from surestep_cli.local.converse import Json, Turn, call, say
from surestep_cli.local.scripted.conversation import Conversation
from surestep_lab.compare import hard_scripts
from surestep_lab.graph import FEEDBACK
from surestep_lab.scripts import trip

WRONG = re.compile(r"Wrong: from (?P<origin>[A-Z]{3}) to (?P<destination>[A-Z]{3})")
CANCELS = 3


def script(talk: Conversation) -> Turn | None:
    if "list_booked_flights" in talk.tools:
        return _cancel_all(talk) if "cancel_flight" in talk.tools else _verify(talk)
    if "fetch_log" in talk.tools:
        return _count_errors(talk)
    if "book_flight" in talk.tools and trip.LEG.search(talk.prompt.partition(FEEDBACK)[2]):
        return _repair(talk)
    return hard_scripts.script(talk)


def _repair(talk: Conversation) -> Turn | None:
    """Only the flights that the verifier named. A wrong one is cancelled beside the search."""
    narrowed = copy.copy(talk)
    narrowed.prompt = talk.prompt.partition(FEEDBACK)[2]
    turn = trip.script(narrowed)
    if turn and not talk.calls:
        cancels = [("cancel_flight", leg.groupdict()) for leg in WRONG.finditer(narrowed.prompt)]
        return Turn(calls=[*cancels, *turn.calls])
    return turn


def _verify(talk: Conversation) -> Turn:
    if not talk.calls:
        return call("list_booked_flights")
    booked, faults = talk.calls[-1].result or [], []
    for leg in trip.LEG.finditer(talk.prompt):
        found = [one for one in booked if _route(one) == _route(leg.groupdict())]
        if len(found) != 1 or not _is_for(leg, found[0]):
            faults.append(f"{'Wrong' if found else 'Missing'}: {leg[0]}.")
    return say(" ".join(["FAIL.", *faults]) if faults else "PASS")


def _cancel_all(talk: Conversation) -> Turn:
    lists = talk.calls_to("list_booked_flights")
    if not lists:
        return call("list_booked_flights")
    left = lists[-1].result
    if not left or len(lists) > CANCELS:
        return say(f"Left booked: {len(left)} flights.")
    cancels = [("cancel_flight", _route(booking)) for booking in left]
    return Turn(calls=[*cancels, ("list_booked_flights", {})])


def _route(flight: Json) -> Json:
    return {"origin": flight["origin"], "destination": flight["destination"]}


def _is_for(leg: re.Match[str], booking: Json) -> bool:
    same = all(booking[field] == leg[field] for field in ("origin", "destination", "date"))
    return same and Decimal(booking["price"]) <= Decimal(leg["limit"] or "Infinity")


def _count_errors(talk: Conversation) -> Turn:
    if not talk.calls:
        return call("fetch_log")
    last = talk.calls[-1]
    if last.failed:
        return say(f"I could not count them: {last.name} failed.")
    if last.name == "query_payload":
        return say(f"Answer: {last.result['data']['matched']}.")
    if last.name == "retrieve_context":
        matches = re.match(r"\[(\d+) match", last.text)
        return say(f"Answer: {matches[1] if matches else 0}.")
    if "query_payload" in talk.tools:
        errors = {"field": "level", "op": "eq", "value": "ERROR"}
        pointer = last.result["data"]["pointer"]
        return call("query_payload", pointer=pointer, where=[errors], limit=0)
    if kept := re.search(r"\[ref: (\S+)\]", last.text):
        return call("retrieve_context", reference=kept[1], pattern='"ERROR"', context_lines=0)
    counted = last.text.count('"ERROR"')
    return say(f"Answer: {counted}.")
