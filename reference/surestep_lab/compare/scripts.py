"""The parts that the scripted model plays only in a comparison, each as well as it can."""

import copy
import re
from decimal import Decimal

from surestep_cli.local.converse import Json, Turn, call, say
from surestep_cli.local.scripted.conversation import Conversation
from surestep_lab.scripts import trip

FEEDBACK = "From verifier:"


def script(talk: Conversation) -> Turn | None:
    if "list_booked_flights" in talk.tools:
        return _verify(talk)
    if "fetch_log" in talk.tools:
        return _count_errors(talk)
    if "book_flight" in talk.tools and FEEDBACK in talk.prompt:
        # Booking every leg again would make a retry look dearer than it need be.
        narrowed = copy.copy(talk)
        narrowed.prompt = talk.prompt.partition(FEEDBACK)[2]
        return trip.script(narrowed)
    return None


def _verify(talk: Conversation) -> Turn:
    if not talk.calls:
        return call("list_booked_flights")
    booked = talk.calls[-1].result or []
    legs = trip.LEG.finditer(talk.prompt)
    missing = [leg[0] for leg in legs if not any(_is_for(leg, booking) for booking in booked)]
    return say(f"FAIL. Missing or wrong: {'; '.join(missing)}." if missing else "PASS")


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
