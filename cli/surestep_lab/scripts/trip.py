"""The scripted booking agent: for each leg in its prompt, search, then book the cheapest offer."""

import datetime as dt
import re
from dataclasses import dataclass
from decimal import Decimal

from surestep_cli.local.converse import Json, Turn, say
from surestep_cli.local.scripted.conversation import Call, Conversation

LEG = re.compile(
    r"from (?P<origin>[A-Z]{3}) to (?P<destination>[A-Z]{3}) on (?P<date>\d{4}-\d\d-\d\d)"
    r"(?: for at most (?P<limit>[\d.]+) (?P<currency>[A-Z]{3}))?"
)

Move = tuple[str, Json]


@dataclass(frozen=True)
class Finished:
    booked: bool
    why: str = ""


def script(talk: Conversation) -> Turn | None:
    if "book_flight" not in talk.tools:
        return None
    moves = [_next_move(talk, leg) for leg in {m[0]: m for m in LEG.finditer(talk.prompt)}.values()]
    if calls := [move for move in moves if not isinstance(move, Finished)]:
        return Turn(calls=calls if "in parallel" in talk.system else calls[:1])
    ends = [move for move in moves if isinstance(move, Finished)]
    booked = sum(end.booked for end in ends)
    return say(
        " ".join([f"Booked {booked} of {len(ends)} flights.", *(e.why for e in ends if e.why)])
    )


def _next_move(talk: Conversation, leg: re.Match[str]) -> Move | Finished:
    wanted = {field: leg[field] for field in ("origin", "destination", "date")}
    if talk.misbehaviour == "model_wrong_args":
        wanted["date"] = str(dt.date.fromisoformat(leg["date"]) + dt.timedelta(days=1))
    searches = [made for made in talk.calls_to("search_flights") if made.arguments == wanted]
    if not searches or (not searches[-1].failed and "More results" in searches[-1].text):
        return "search_flights", wanted
    answered = [search for search in searches if not search.failed]
    if not answered:
        return Finished(False, "A search failed.")

    offers = _offers(talk, answered[-1], leg["currency"])
    if isinstance(offers, tuple):
        return offers
    if leg["limit"]:
        limit = Decimal(leg["limit"])
        offers = [
            o for o in offers if o["currency"] == leg["currency"] and Decimal(o["price"]) <= limit
        ]
    if not offers:
        return Finished(False, "No offer fits.")
    choice = {"offer_id": min(offers, key=lambda offer: Decimal(offer["price"]))["offer_id"]}
    bookings = [made for made in talk.calls_to("book_flight") if made.arguments == choice]
    if not bookings:
        return "book_flight", choice
    return Finished(False, "A booking failed.") if bookings[-1].failed else Finished(True)


def _offers(talk: Conversation, search: Call, currency: str | None) -> list[Json] | Move:
    """The offers in a search's reply or, behind a pointer, the cheapest of them."""
    data = search.result["data"]
    if isinstance(data, list):
        return data
    query = {"pointer": data["pointer"], "sort_by": "price", "limit": 1}
    if currency:
        query["where"] = [{"field": "currency", "op": "eq", "value": currency}]
    asked = [made for made in talk.calls_to("query_payload") if made.arguments == query]
    if not asked:
        return "query_payload", query
    return [] if asked[-1].failed else list(asked[-1].result["data"]["rows"])
