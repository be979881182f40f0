"""Notices an effect that is reached inside a run other than through the engine."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from surestep.core.records import Report
from surestep.core.terms import StopReason
from surestep.engine.contract import ContractError

_KEY = "surestep.strays"


@dataclass
class _Watch:
    reached: list[str] = field(default_factory=list)
    is_over: bool = False


@contextmanager
def watching(ran_out_of_time: Callable[[], bool]) -> Iterator[list[str]]:
    """Yields the names of the effects that the block reaches.

    A thread or a task that the block starts may live on, and do unrelated work. So the watch ends
    with the block, unless time ran out and the block's own work was left running.
    """
    # Not a plain ContextVar: Strands carries this context into the threads that a tool starts.
    from opentelemetry import context

    watch = _Watch()
    token = context.attach(context.set_value(_KEY, watch))
    try:
        yield watch.reached
        watch.is_over = not ran_out_of_time()
    finally:
        context.detach(token)


def refuse_inside_a_run(name: str) -> None:
    from opentelemetry import context

    if isinstance(watch := context.get_value(_KEY), _Watch) and not watch.is_over:
        watch.reached.append(name)
        # Not Refused: the tool that this passes through may have written already.
        raise ContractError(f"{name} was not sent: only the run's own agent may call it.")


def report_of(reached: list[str]) -> Report:
    why = f"the effect {reached[0]} was called by a tool, a sub-agent or a step, and was not sent"
    return Report(stop=StopReason.NESTED_CALL, error=why)
