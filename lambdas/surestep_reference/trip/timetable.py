"""Synthetic fares: three invented flights a day between any two real airports."""

import datetime as dt
import hashlib
import math
from decimal import Decimal

from surestep.replies import Refused
from surestep_reference.trip.fares import Offer
from surestep_reference.trip.request import airports

# An IATA airline code has two characters, so this can be taken for no real flight.
CARRIER = "SYNTH"
FIRST_HOURS = (6, 12, 18)
BASE_USD = 60
USD_PER_KM = 0.07
EARTH_RADIUS_KM = 6371


class Timetable:
    """The same question gets the same answer, in any process."""

    def search(self, origin: str, destination: str, date: dt.date) -> list[Offer]:
        if origin == destination or not {origin, destination} <= airports().keys():
            raise Refused("A search needs two different IATA airport codes, such as JFK and CDG.")
        return [_offer(origin, destination, date, hour) for hour in FIRST_HOURS]


def _offer(origin: str, destination: str, date: dt.date, hour: int) -> Offer:
    # As with an airline, the schedule holds every day and only the price moves.
    flight = f"{origin} {destination} {hour}"
    minutes = 5 * _draw(f"{flight} departs", 48)
    percent = 80 + _draw(f"{flight} {date}", 61)
    usual_price = BASE_USD + USD_PER_KM * _kilometres(origin, destination)
    return Offer(
        origin=origin,
        destination=destination,
        date=date,
        flight=f"{CARRIER}{100 + 30 * hour + _draw(flight, 180)}",
        departs=f"{hour + minutes // 60:02}:{minutes % 60:02}",
        stops=0,
        price=Decimal(round(usual_price * percent)).scaleb(-2),
        currency="USD",
        source="synthetic",
    )


def _draw(seed: str, below: int) -> int:
    """Unlike `hash`, a digest is the same in every process."""
    return int.from_bytes(hashlib.sha256(seed.encode()).digest()) % below


def _kilometres(origin: str, destination: str) -> float:
    chord = math.dist(_on_unit_sphere(origin), _on_unit_sphere(destination))
    return 2 * EARTH_RADIUS_KM * math.asin(min(1, chord / 2))


def _on_unit_sphere(code: str) -> tuple[float, float, float]:
    lat, lon = math.radians(airports()[code]["lat"]), math.radians(airports()[code]["lon"])
    return math.cos(lat) * math.cos(lon), math.cos(lat) * math.sin(lon), math.sin(lat)
