"""The faults that only a trip can have, wrapped round its bookings and its fare search."""

import datetime as dt
import threading
import time
from collections.abc import Callable

from surestep import Context, FencedTable, Verdict
from surestep.backends.fenced_table import TOMBSTONE
from surestep.backends.item_stores import Record
from surestep_reference.faults import faults_of
from surestep_reference.trip.fares import Offer

WRITE_KINDS = ("wrong_record", "partial_write", "duplicate_write", "zombie_write", "reverted")
SEARCH_KINDS = ("search_error", "search_empty", "search_hang", "search_slow", "search_huge")
KINDS = (*WRITE_KINDS, "late_visibility", *SEARCH_KINDS, "search_ambiguous")

AMBIGUOUS_HINT = "More results may be available."
# A little under what one offer takes in a search's reply, so that `bytes` is reached.
OFFER_BYTES = 85


class FaultyBookings(FencedTable):
    def write(self, ctx: Context, record: Record) -> bool:
        fault = faults_of(ctx).fire(*WRITE_KINDS)
        kind = fault.kind if fault else None
        if kind == "wrong_record":
            day_after = dt.date.fromisoformat(record["date"]) + dt.timedelta(days=1)
            record = record | {"date": str(day_after)}
        elif kind == "partial_write":
            record = {field: record[field] for field in ("origin", "destination", "passenger")}
        item = self.item(ctx, record)
        if kind == "zombie_write":
            # The request itself is held, as a network would hold it.
            faults_of(ctx).hold("zombie", item)
            raise TimeoutError("injected zombie_write")
        if kind == "reverted":
            # The verifier may not delete, so the record is never saved and is shown to one read.
            faults_of(ctx).hold("ghost", item)
            return True

        landed = super().write(ctx, record)
        if landed and kind == "duplicate_write":
            self.put(item | {"step": f"{item['step']}-copy{ctx.attempt}"})
        self._deliver_zombies(ctx)
        return landed

    def undo(self, ctx: Context) -> None:
        super().undo(ctx)
        self._deliver_zombies(ctx)

    def verdict(self, ctx: Context, problems: Callable[[Record], list[str]]) -> Verdict:
        rows = self.rows(ctx)
        if faults_of(ctx).names("reverted"):
            rows += faults_of(ctx).release("ghost")
        dead = [row for row in rows if row.get("status") == TOMBSTONE]
        hidden = rows != dead and faults_of(ctx).fire("late_visibility")
        return self.judge(ctx, dead if hidden else rows, problems)

    def _deliver_zombies(self, ctx: Context) -> None:
        if faults_of(ctx).names("zombie_write"):
            for item in faults_of(ctx).release("zombie"):
                self.put(item)


def faulty_search(ctx: Context, offers: list[Offer]) -> list[Offer]:
    if slow := faults_of(ctx).fire("search_slow"):
        time.sleep(slow.seconds)
    fault = faults_of(ctx).fire("search_error", "search_empty", "search_hang")
    if fault and fault.kind == "search_error":
        raise ConnectionError("injected search_error")
    if fault and fault.kind == "search_hang":
        threading.Event().wait()
    if fault:
        return []
    if offers and (huge := faults_of(ctx).fire("search_huge")):
        dearest = max(offers, key=lambda offer: offer.price)
        padding = [dearest.model_copy(update={"price": dearest.price + n}) for n in range(1, 998)]
        offers = offers + [padding[n % 997] for n in range(huge.bytes // OFFER_BYTES)]
    return offers
