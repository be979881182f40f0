"""What the probes share: a run with a fault that must fire, and must end in failure."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from surestep_cli.lab.experiment import PASS_RESET, Experiment
from surestep_cli.lab.probes.results import NotApplied, Red
from surestep_cli.lab.tried import Tried


def always(kind: str, step: int) -> dict[str, Any]:
    return {"kind": kind, "step": step, "times": "always"}


@contextmanager
def broken_by(experiment: Experiment, fault: dict[str, Any]) -> Iterator[Tried]:
    with experiment.trying(experiment.with_fault(fault)) as tried:
        if not tried.fired(fault["kind"]):
            why = f"{fault['kind']} never fired ({tried.receipt.reason}); {PASS_RESET}"
            raise NotApplied(why)
        yield tried


def check_failed(experiment: Experiment, tried: Tried) -> None:
    """The receipt shows a failure, and the backend holds nothing that it does not name."""
    if tried.succeeded:
        raise Red(f"the receipt says {tried.receipt.status}")
    if orphans := experiment.orphans(tried):
        raise Red(f"{tried.name(orphans[0])} is not absent, and the receipt does not name it")
