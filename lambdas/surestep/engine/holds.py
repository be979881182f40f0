"""One run at a time on a record. This is the port, and the holds of one process."""

import threading
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Protocol

from surestep.core.effects import has_let_go
from surestep.core.records import RunRecord
from surestep.core.verdicts import Found
from surestep.core.words import Hold
from surestep.engine.context import Context
from surestep.engine.effect_step import EffectStep, Function
from surestep.engine.reads import read


class Holds(Protocol):
    def take(self, run: RunRecord, record: str, step: EffectStep, ctx: Context) -> Hold:
        """Hold the record until the run closes. A run may take its own again."""


@dataclass(frozen=True)
class Leftover:
    """A step that may have left something, with what is needed to look at its record again."""

    step: EffectStep
    ctx: Context
    record: str
    settled_by: Collection[Found]

    def look(self) -> Found:
        return read(self.step, self.ctx).found


class ProcessHolds:
    """Nobody can resolve a run here, so a later read frees a record that a run has named."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders: dict[str, tuple[str, Context]] = {}
        self._steps: dict[str, dict[int, EffectStep]] = defaultdict(dict)
        self._leftovers: list[Leftover] = []

    def take(self, run: RunRecord, record: str, step: EffectStep, ctx: Context) -> Hold:
        with self._lock:
            holder, at = self._holders.get(record, (_holder(run), ctx))
            if holder != _holder(run) and not has_let_go(
                at.ledger.steps(at.run_id), record, at.step
            ):
                return Hold.BUSY
            if holder != _holder(run) or ctx.step >= at.step:
                self._holders[record] = _holder(run), ctx
            self._steps[_holder(run)][ctx.step] = step
        for left in self.leftovers_of(step):
            if left.record == record and not self.settle(left):
                return Hold.NAMED
        return Hold.TAKEN

    def leftovers_of(self, step: EffectStep) -> list[Leftover]:
        """In the records that its `on` reads."""
        return [left for left in list(self._leftovers) if _read_the_same(left.step, step)]

    def steps_of(self, run: RunRecord) -> dict[int, EffectStep]:
        """Those that took a record. Their workflow may not be able to give them again."""
        return dict(self._steps.get(_holder(run), {}))

    def settle(self, left: Leftover) -> bool:
        """Read a leftover's record, and forget it if nothing is on its way any more."""
        if settled := left.look() in left.settled_by:
            with self._lock:
                self._leftovers = [other for other in self._leftovers if other is not left]
        return settled

    def release(self, run: RunRecord, leftovers: Collection[Leftover]) -> None:
        with self._lock:
            self._leftovers += leftovers
            self._steps.pop(_holder(run), None)
            self._holders = {r: by for r, by in self._holders.items() if by[0] != _holder(run)}

    def forget_leftovers(self, run_id: str | None) -> None:
        with self._lock:
            self._leftovers = [k for k in self._leftovers if run_id not in (None, k.ctx.run_id)]


OF_THIS_PROCESS = ProcessHolds()


def _holder(run: RunRecord) -> str:
    return run.key(0)


def _read_the_same(one: EffectStep, other: EffectStep) -> bool:
    """One process may have several backends behind functions of one name, as tests do."""
    if one.declaration.kind != other.declaration.kind:
        return False
    same_agent = one.made_by and other.made_by and _held(one.made_by) == _held(other.made_by)
    return bool(same_agent) or _held(one.declaration.on) == _held(other.declaration.on)


def _held(function: Function) -> list[object]:
    """What a function is made of, down to the attributes of the object whose method it is."""
    cells = [cell.cell_contents for cell in getattr(function, "__closure__", None) or ()]
    owner = getattr(function, "__self__", None)
    attributes = vars(owner).values() if hasattr(owner, "__dict__") else [owner]
    code = [getattr(function, name, function) for name in ("__code__", "__globals__")]
    parts = (*code, *cells, *attributes)
    return [part if isinstance(part, str | int) else ("object", id(part)) for part in parts]
