"""The bookings backend: one conditional DynamoDB item for each step of a run."""

import os

from surestep import Context, FencedTable
from surestep_reference.faults import faults_of
from surestep_reference.trip.faults import FaultyBookings


def bookings(ctx: Context) -> FencedTable:
    backend = FaultyBookings if faults_of(ctx).named else FencedTable
    return backend(os.environ["BOOKINGS_TABLE"])
