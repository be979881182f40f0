"""The trip through `run_here`, with its table in memory. Most tests of a trip need no more."""

import os
from dataclasses import dataclass
from unittest.mock import patch

from surestep import FencedTable, Receipt, run_here
from surestep_cli.testing import scripted_model
from surestep_lab.scripts.trip import script
from surestep_reference.trip.search import search_flights
from surestep_reference.trip.workflow import workflow


@dataclass(frozen=True)
class Trip:
    receipt: Receipt
    rows: list[dict]

    @property
    def status(self):
        return self.receipt.status

    @property
    def attempts(self):
        return [len(step.attempts) for step in self.receipt.steps]

    @property
    def live(self):
        return sorted((r for r in self.rows if r["status"] != "cancelled"), key=lambda r: r["step"])


def book(request, *scripts, **limits):
    """The scripts are asked before the trip's own."""
    limits = {"settle_seconds": 0, "throttle_seconds": 0, "chaos": True} | limits
    model = scripted_model(*scripts, script)
    with patch.dict(os.environ, BOOKINGS_TABLE="bookings"), FencedTable.in_memory() as tables:
        receipt = run_here(workflow, request, model=model, jobs=[search_flights], **limits)
    return Trip(receipt, tables.get("bookings", []))
