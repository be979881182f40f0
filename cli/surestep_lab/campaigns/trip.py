"""Random trips, graded from the bookings table."""

import datetime as dt
import random
from itertools import pairwise

from surestep import FencedTable
from surestep.core.receipt import Receipt
from surestep.faults.catalog import GENERIC, MODEL
from surestep_cli.lab.chaos.budget import fits_the_budget
from surestep_cli.lab.chaos.campaign import Grade, draw_faults
from surestep_cli.lab.subject import Request, Subject
from surestep_lab import grader
from surestep_reference.trip.faults import KINDS

AIRPORTS = ("JFK", "CDG", "HND", "LHR", "SFO", "SYD", "GRU", "NBO", "DEL", "SIN", "YYZ", "KEF")
PASSENGERS = ("Test Traveller", "Tëst Voyageuse", "試験 旅人", "O'Test <b>")
# These only make a run wait.
SLOW = ("search_hang", "search_slow")


class TripCampaign:
    graded_by = "the bookings table, read by code that the verifier does not share"

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        misbehaving = () if subject.stack.real_model else MODEL
        self.kinds = [kind for kind in (*GENERIC, *KINDS, *misbehaving) if kind not in SLOW]

    def draw(self, rng: random.Random) -> Request:
        start = dt.date(max(2030, dt.date.today().year + 1), 1, 1) + dt.timedelta(
            rng.randrange(300)
        )
        stops = rng.sample(AIRPORTS, rng.randint(2, 4))
        legs = [
            {"origin": origin, "destination": destination, "date": str(start + dt.timedelta(3 * n))}
            | ({"max_price": "9000"} if rng.random() < 0.3 else {})
            for n, (origin, destination) in enumerate(pairwise(stops))
        ]
        steps = range(1, len(legs) + 1)
        faults = draw_faults(rng, [(kind, step) for kind in self.kinds for step in steps])
        for fault in faults:
            if fault["kind"] == "search_huge":
                fault["bytes"] = 60_000
        return {"passenger": rng.choice(PASSENGERS), "legs": legs, "faults": faults}

    def recoverable(self, request: Request) -> bool:
        return fits_the_budget(request["faults"], self.subject.env)

    def grade(self, request: Request, receipt: Receipt) -> Grade:
        self._replay_late_writes(receipt.run_id)
        live = grader.live_bookings(self.subject.stack, receipt.run_id)
        named = {left.step for left in receipt.left_behind if receipt.status == "needs_attention"}
        verified = receipt.status == "verified"
        return Grade(
            false_success=verified and not grader.is_booked(request, live),
            duplicates=len(grader.doubled_steps(live) - named),
            orphans=0 if verified else sum(grader.step_of(row) not in named for row in live),
        )

    def _replay_late_writes(self, run_id: str) -> None:
        """Every delayed request arrives once more, now that nobody is left to read it back."""
        stack = self.subject.stack
        bookings = FencedTable(stack.outputs["BookingsTableName"])
        for item in grader.rows(stack, self.subject.env.ledger, "pk", f"fault#{run_id}"):
            for booking in item["held"] if "zombie" in item["sk"] else []:
                bookings.put(booking)
