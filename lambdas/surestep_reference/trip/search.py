"""The fare search, which runs as a job because a real one can be slow."""

from surestep import Context, Reply
from surestep.jobs import job
from surestep_reference.faults import faults_of
from surestep_reference.trip import offers
from surestep_reference.trip.fare_source import fare_source
from surestep_reference.trip.faults import AMBIGUOUS_HINT, faulty_search
from surestep_reference.trip.request import Airport, TravelDate

SHOWN = {"flight", "departs", "price", "currency"}


@job
def search_flights(origin: Airport, destination: Airport, date: TravelDate, ctx: Context) -> Reply:
    """Find offers between two IATA airports on a date."""
    found = faulty_search(ctx, fare_source().search(origin, destination, date))
    if not found:
        return Reply.failed("No flights were found.")
    listed = [
        {"offer_id": offer_id} | offer.model_dump(mode="json", include=SHOWN)
        for offer_id, offer in offers.keep(ctx, found).items()
    ]
    ending = AMBIGUOUS_HINT if faults_of(ctx).fire("search_ambiguous") else "That is all."
    return Reply.success(f"{len(found)} {found[0].source} offers, cheapest first. {ending}", listed)
