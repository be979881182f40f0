"""The graph's three agents for a trip."""

import json

from strands import tool

from surestep import Reply
from surestep_lab.baselines import IN_PARALLEL, TrustedTrip
from surestep_lab.graph import Nodes

EXECUTOR = f"{IN_PARALLEL} If a verifier names flights, book only those. Cancel a wrong one first."
VERIFIER = (
    "You verify bookings. Call list_booked_flights and compare it with the task. "
    "Answer PASS, or FAIL and each flight that is missing or wrong."
)
CANCELLER = (
    "The trip has failed. Call list_booked_flights, cancel every flight in it, and repeat until "
    f"the list is empty. {IN_PARALLEL}"
)
SHOWN = ("origin", "destination", "date", "price", "currency")


def nodes(trip: TrustedTrip) -> Nodes:
    @tool
    def list_booked_flights() -> str:
        """List the flights that are booked."""
        rows = [{field: booking.get(field) for field in SHOWN} for booking in trip.all_bookings()]
        return json.dumps(rows, default=str, separators=(",", ":"))

    @tool
    def cancel_flight(origin: str, destination: str) -> Reply:
        """Cancel the booking between two IATA airports."""
        trip.cancel(trip.leg_between(origin, destination))
        return Reply.success("cancelled")

    return Nodes(
        executor=trip.agent(EXECUTOR, more_tools=[cancel_flight]),
        verifier=trip.agent_with(VERIFIER, [list_booked_flights]),
        canceller=trip.agent_with(CANCELLER, [list_booked_flights, cancel_flight]),
    )
