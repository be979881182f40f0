"""The booking agent. The model picks an offer; code supplies everything that is stored."""

from datetime import UTC, datetime

from strands import Agent, ToolContext, tool
from strands.models import Model
from strands.types.tools import AgentTool

from surestep import Context, Reply
from surestep.jobs.client import job_tools
from surestep_reference.trip import offers
from surestep_reference.trip.bookings import bookings

SYSTEM_PROMPT = (
    "You book flights. Call search_flights, then call book_flight with the cheapest offer's id. "
    "Never invent an id."
)


def booking_agent(model: Model, passenger: str) -> Agent:
    tools = [*job_tools(), booking_tool(passenger)]
    return Agent(model, system_prompt=SYSTEM_PROMPT, tools=list(tools))


def booking_tool(passenger: str) -> AgentTool:
    """The name never passes through the model, so it can neither be misspelt nor instruct it."""

    @tool(context=True)
    def book_flight(offer_id: str, tool_context: ToolContext) -> Reply:
        """Book an offer.

        Args:
            offer_id: From search_flights.
        """
        ctx = Context.of(tool_context)
        if not (offer := offers.find(ctx, offer_id)):
            message = "No search returned that offer. Use an offer_id from search_flights."
            return Reply.failed(message, retry=True)
        now = datetime.now(UTC)
        if offer.has_expired(now):
            return Reply.failed("That offer has expired.")
        # The read-back checks this too. Here a wrong choice costs a turn, and not an attempt.
        best_id, best = next(iter(offers.cheapest(ctx, offer.route, offer.currency, now).items()))
        if best.price < offer.price:
            return Reply.failed(f"That is not the cheapest. Book {best_id}.", retry=True)
        booking = offer.model_dump(mode="json", exclude={"expires_at"})
        booking |= {"price": offer.price, "passenger": passenger, "booked_at": now.isoformat()}
        if not bookings(ctx).write(ctx, booking):
            return Reply.failed("This leg already has a booking, or is closed.")
        return Reply.success("confirmed")

    return book_flight
