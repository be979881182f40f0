"""Which source this deployment takes fares from."""

import os

from surestep_reference.trip.fares import FareSource


def fare_source() -> FareSource:
    """The source that SURESTEP_FARES names. Each is imported only if it is chosen."""
    match os.environ.get("SURESTEP_FARES", "synthetic"):
        case "synthetic":
            from surestep_reference.trip.timetable import Timetable

            return Timetable()
        case "duffel":
            from surestep_reference.trip.duffel import Duffel

            return Duffel.from_environment()
        case other:
            raise ValueError(f"SURESTEP_FARES is {other!r}; set it to synthetic or duffel")
