"""What a good engineer writes by hand to book a trip, with no Surestep engine.

Each leg has a short conversation that ends at its write. Code reads the leg back, tries again a
few times, and takes the trip back if it cannot be finished, checking each cancellation.
"""

from contextlib import suppress
from typing import Any

from strands.hooks import AfterToolCallEvent, AfterToolsEvent
from strands.types.exceptions import MaxTokensReachedException

from surestep_lab.baselines import TrustedTrip

ATTEMPTS = CANCELS = 3


def book_trip(trip: TrustedTrip) -> bool:
    legs = range(1, len(trip.steps) + 1)
    if all(_book(trip, leg) for leg in legs) and all(_is_booked(trip, leg) for leg in legs):
        return True
    for leg in reversed(legs):
        _cancel(trip, leg)
    return False


def _book(trip: TrustedTrip, leg: int) -> bool:
    confirmed = None
    for _ in range(ATTEMPTS):
        if confirmed:
            # The tool said yes and saved nothing. Sending that again needs no model.
            agent = trip.agent(leg=leg)
            agent.tool.book_flight(**confirmed)
        else:
            confirmed = _converse(trip, leg)
        if _is_booked(trip, leg):
            return True
        if trip.bookings(leg):
            confirmed = None
            if not _cancel(trip, leg):
                return False
    return False


def _converse(trip: TrustedTrip, leg: int) -> dict[str, Any]:
    """Returns the arguments of the booking that the tool confirmed, if it confirmed one."""
    confirmed: dict[str, Any] = {}

    def note_booking(event: AfterToolCallEvent) -> None:
        if event.tool_use["name"] == "book_flight" and '"SUCCESS"' in str(event.result["content"]):
            confirmed.update(event.tool_use["input"])

    def stop_at_the_write(event: AfterToolsEvent) -> None:
        event.end_turn = bool(confirmed or trip.bookings(leg))

    agent = trip.agent("", [note_booking, stop_at_the_write], leg=leg)
    with suppress(MaxTokensReachedException):
        agent(trip.prompt(leg), limits={"turns": trip.env.turns})
    return confirmed


def _is_booked(trip: TrustedTrip, leg: int) -> bool:
    step, found = trip.steps[leg - 1], trip.bookings(leg)
    return len(found) == 1 and not step.problems(found[0])


def _cancel(trip: TrustedTrip, leg: int) -> bool:
    for _ in range(CANCELS):
        trip.cancel(leg)
        if not trip.bookings(leg):
            return True
    return False
