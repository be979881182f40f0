"""Notices an effect that is reached inside a run other than through the engine."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

from surestep.core.records import Report
from surestep.core.words import Stop
from surestep.engine.contract import ContractError

_KEY = "surestep.strays"


@contextmanager
def watching() -> Iterator[list[str]]:
    """Yields the names of the effects that the block reaches."""
    # Not a plain ContextVar: Strands carries this context into the threads that a tool starts.
    from opentelemetry import context

    reached: list[str] = []
    token = context.attach(context.set_value(_KEY, reached))
    try:
        yield reached
    finally:
        context.detach(token)


def refuse_inside_a_run(name: str) -> None:
    from opentelemetry import context

    if (reached := cast("list[str] | None", context.get_value(_KEY))) is not None:
        reached.append(name)
        # Not Refused: the tool that this passes through may have written already.
        raise ContractError(f"{name} was not sent: only the run's own agent may call it.")


def report_of(reached: list[str]) -> Report:
    why = f"the effect {reached[0]} was called by a tool, a sub-agent or a step, and was not sent"
    return Report(stop=Stop.STRAY, error=why)
