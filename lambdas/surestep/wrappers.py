"""Chooses what stands between the tasks and a workflow's code."""

from collections.abc import Callable
from typing import Any

from surestep.engine.world import Killed, Rejected, Wrapper

FAULTS = "faults"


class NoFaults(Wrapper):
    def take(self, fields: dict[str, Any]) -> dict[str, str]:
        if fields.pop(FAULTS, None):
            raise Rejected(
                "faults: only run_here(chaos=True), or a stack synthesized with -c chaos=true, "
                "accepts them"
            )
        return {}


def _kill_task() -> None:
    raise Killed


def wrapper_for(chaos: bool, table: Any = None, die: Callable[[], None] = _kill_task) -> Wrapper:
    """Faults are counted in the ledger's table or, with none, in memory."""
    if not chaos:
        return NoFaults()
    # Only now: a bundle for a stack without chaos does not hold it.
    from surestep.faults.chaos import Chaos
    from surestep.faults.counts import DynamoCounts, MemoryCounts

    return Chaos(DynamoCounts(table) if table else MemoryCounts(), die)
