"""The trip as steps: one for each leg."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import TYPE_CHECKING

from surestep import Context, Step, Verdict, Workflow
from surestep.backends.item_stores import Record
from surestep_reference.faults import OWN_KINDS
from surestep_reference.trip import offers
from surestep_reference.trip.bookings import bookings
from surestep_reference.trip.faults import KINDS
from surestep_reference.trip.request import Leg, TripRequest

if TYPE_CHECKING:
    from strands import Agent
    from strands.models import Model


@dataclass
class BookLeg(Step):
    passenger: str
    leg: Leg

    writes = ("book_flight",)
    fenced = True
    stop_after_write = True

    @property
    def label(self) -> str:
        return f"{self.leg.origin}-{self.leg.destination} {self.leg.date}"

    def prompt(self, ctx: Context) -> str:
        leg = self.leg
        limit = f" for at most {leg.max_price} {leg.currency}" if leg.max_price else ""
        return (
            f"Book the cheapest flight from {leg.origin} to {leg.destination} on {leg.date}{limit}."
        )

    def agent(self, model: "Model", ctx: Context) -> "Agent":
        from surestep_reference.trip.agent import booking_agent

        return booking_agent(model, self.passenger)

    def read_back(self, ctx: Context) -> Verdict:
        return bookings(ctx).verdict(
            ctx, lambda booking: self.problems(booking) or self.fare_problems(ctx, booking)
        )

    def undo(self, ctx: Context) -> None:
        bookings(ctx).undo(ctx)

    def problems(self, booking: Record) -> list[str]:
        leg = self.leg
        wanted = {"origin": leg.origin, "destination": leg.destination, "date": str(leg.date)}
        required = (*wanted, "passenger", "flight", "price", "currency")
        if missing := [field for field in required if not booking.get(field)]:
            return [f"it has no {', '.join(missing)}"]
        wrong = [f"its {k} is {booking[k]}, not {v}" for k, v in wanted.items() if booking[k] != v]
        if booking["passenger"] != self.passenger:
            wrong.append("it is for another passenger")
        price, currency = booking["price"], booking["currency"]
        if not isinstance(price, Decimal) or price <= 0:
            wrong.append("its price is not an amount")
        elif leg.max_price and currency != leg.currency:
            wrong.append(f"it is priced in {currency} and the limit is in {leg.currency}")
        elif leg.max_price and price > leg.max_price:
            wrong.append(f"it costs {price} {currency}, over the limit of {leg.max_price}")
        return wrong

    def fare_problems(self, ctx: Context, booking: Record) -> list[str]:
        """Compare the fare with the offers that this step's searches returned."""
        if "booked_at" not in booking:
            # An earlier release stored no such time, and no searches to compare with.
            return ["it has no booked_at"] if offers.searches(ctx) else []
        leg, price, currency = self.leg, booking["price"], booking["currency"]
        route = (leg.origin, leg.destination, leg.date)
        booked_at = datetime.fromisoformat(booking["booked_at"])
        # Currencies are never converted. Another one will do only if the leg's own had no offer.
        cheapest = offers.cheapest(ctx, route, leg.currency, booked_at)
        cheapest = cheapest or offers.cheapest(ctx, route, currency, booked_at)
        fares = [(offer.flight, offer.price, offer.currency) for offer in cheapest.values()]
        if not fares:
            return ["no search returned its fare"]
        if (booking["flight"], price, currency) not in fares:
            flight, lowest, unit = fares[0]
            booked = f"{booking['flight']} at {price} {currency}"
            return [f"it is {booked}, and the cheapest offer was {flight} at {lowest} {unit}"]
        return []


workflow = Workflow(
    name="trip",
    request=TripRequest,
    steps=lambda trip: [BookLeg(trip.passenger, leg) for leg in trip.legs],
)
OWN_KINDS[workflow.request] = KINDS
