"""Ways to break a workflow. The first eight check every surface, and the rest its own code."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from surestep_cli.lab.probes.blind import BlindReads
from surestep_cli.lab.probes.own_code import OwnCode
from surestep_cli.lab.probes.results import NotApplied, Result, result_of
from surestep_cli.lab.probes.surfaces import Surfaces
from surestep_cli.lab.subject import Subject


def run_probes(subject: Subject) -> Iterator[Result]:
    """A workflow that fails whatever happens would pass them all, so a clean run comes first."""
    blind = BlindReads()
    with subject.behind_a_proxy() as through_proxy:
        control = subject.rehearse(lambda tried: blind.take(subject, tried, through_proxy))

    def unusable() -> str:
        raise NotApplied(control.problem)

    def result(probe: Callable[[], str]) -> Result:
        return result_of(probe.__name__, unusable if control.problem else probe)

    pool = ThreadPoolExecutor(subject.at_once)
    try:
        yield from pool.map(result, [*Surfaces(subject, blind).all(), *OwnCode(subject).all()])
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
