"""One run at a time on a record. This is the port, and the holds of one process."""

import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from surestep.core.effects import has_let_go
from surestep.core.records import RunRecord
from surestep.core.terms import Hold
from surestep.core.verdicts import Found
from surestep.engine.context import Context
from surestep.engine.effect_step import EffectStep
from surestep.engine.reads import read


class Holds(Protocol):
    def take(self, run: RunRecord, record: str, step: EffectStep, ctx: Context) -> Hold:
        """Hold the record until the run closes. A run may take its own again."""


@dataclass(frozen=True, eq=False)
class Leftover:
    """A step that may have left something, with what is needed to look at its record again."""

    step: EffectStep
    ctx: Context
    record: str
    settled_by: Collection[Found]
    call: str = ""
    """On a plain agent: a digest of the call and its request."""

    @classmethod
    def of(
        cls,
        step: EffectStep,
        ctx: Context,
        record: str,
        settled_by: Collection[Found],
        call: str = "",
    ) -> "Leftover":
        """It may last as long as the process, so it keeps neither the run nor its agent."""
        request = ctx.request
        ctx = replace(ctx, load_request=lambda: request)
        return cls(step.as_read_by(step), ctx, record, settled_by, call)

    def look(self, later: EffectStep | None = None) -> Found:
        """With the step's own `on`, or with that of a later step."""
        return read(self.step.as_read_by(later) if later else self.step, self.ctx).found

    def is_elsewhere(self, later: EffectStep) -> bool:
        """Whether reads show that a later step's `on` has the same name, and another record.

        Where tools are built for each request, `on` may close over the customer.
        """
        if later.declaration.on == self.step.declaration.on:
            return False
        # The write's own record is as it was, both before and after the other shows another value.
        own, other, own_again = self.look(), self.look(later), self.look()
        return own is own_again is Found.ABSENT and other is Found.MISMATCH


class _Holder(NamedTuple):
    run: RunRecord
    ctx: Context
    """Of the newest of its steps that took the record."""


class ProcessHolds:
    """Nobody can resolve a run here, so a later read frees a record that a run has named."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders: dict[str, _Holder] = {}
        self._waiting: dict[threading.Event, tuple[str, _Holder]] = {}
        self._steps: dict[str, dict[int, EffectStep]] = {}
        self._leftovers: list[Leftover] = []

    def take(self, run: RunRecord, record: str, step: EffectStep, ctx: Context) -> Hold:
        with self._lock:
            if not self._try_to_take(record, _Holder(run, ctx)):
                return Hold.BUSY
            self._steps.setdefault(_id_of(run), {})[ctx.step] = step
        for left in self.leftovers:
            if left.record == record and not (self.settle(left) or left.is_elsewhere(step)):
                return Hold.NAMED
        return Hold.TAKEN

    @contextmanager
    def in_line(self, run: RunRecord, record: str, ctx: Context) -> Iterator[threading.Event]:
        """Queue for a record. The event is set once it is this run's."""
        turn, waiter = threading.Event(), _Holder(run, ctx)
        with self._lock:
            if self._try_to_take(record, waiter):
                turn.set()
            self._waiting[turn] = record, waiter
        try:
            yield turn
        finally:
            with self._lock:
                del self._waiting[turn]

    @property
    def leftovers(self) -> list[Leftover]:
        return list(self._leftovers)

    def steps_of(self, run: RunRecord) -> dict[int, EffectStep]:
        """Those that took a record. Their workflow may not be able to give them again."""
        return dict(self._steps.get(_id_of(run), {}))

    def settle(self, left: Leftover) -> bool:
        """Read a leftover's record, and forget it if nothing is on its way any more."""
        if settled := left.look() in left.settled_by:
            with self._lock:
                self._leftovers = [other for other in self._leftovers if other is not left]
        return settled

    def release(self, run: RunRecord, leftovers: Collection[Leftover]) -> None:
        """Each of the run's records goes to whoever is first in line for it."""
        own = _id_of(run)
        with self._lock:
            self._leftovers += leftovers
            self._steps.pop(own, None)
            self._holders = {r: by for r, by in self._holders.items() if _id_of(by.run) != own}
            for turn, (record, waiter) in self._waiting.items():
                if self._holders.setdefault(record, waiter) is waiter:
                    turn.set()

    def forget_leftovers(self, run_id: str | None) -> None:
        with self._lock:
            self._leftovers = [k for k in self._leftovers if run_id not in (None, k.ctx.run_id)]

    def _try_to_take(self, record: str, asker: _Holder) -> bool:
        stored = asker.ctx.ledger.find_run(asker.run.run_id)
        if stored and stored.status:
            return False  # A task that was left behind has outlived its run.
        holder = self._holders.get(record, asker)
        if _id_of(holder.run) == _id_of(asker.run):
            self._holders[record] = max(holder, asker, key=lambda one: one.ctx.step)
            return True
        at = holder.ctx
        if is_free := has_let_go(at.ledger.steps(at.run_id), record, at.step):
            self._holders[record] = asker
        return is_free


OF_THIS_PROCESS = ProcessHolds()


def _id_of(run: RunRecord) -> str:
    """Two runs of one process may have the same id, but not the same salt."""
    return run.key(0)
