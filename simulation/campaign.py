"""One run from its seed, and many runs."""

import logging
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from random import Random

from simulation.backend import Backend
from simulation.checker import violations
from simulation.clock import VirtualClock
from simulation.deployment import Deployment
from simulation.scenario import Dice, Fault, Scenario, scenario_of


@dataclass(frozen=True)
class Result:
    seed: int
    scenario: Scenario
    status: str
    struck: list[Fault]
    violations: list[str]
    trace: list[str]

    def __str__(self) -> str:
        lines = [f"Seed {self.seed}, settle_seconds={self.scenario.settle_seconds}"]
        lines += [*map(str, self.scenario.specs), *self.trace, f"The run is {self.status}."]
        return "\n".join([*lines, *(f"VIOLATION {text}" for text in self.violations)])


@dataclass
class Tally:
    statuses: Counter[str] = field(default_factory=Counter)
    faults: Counter[Fault] = field(default_factory=Counter)
    violations: dict[int, str] = field(default_factory=dict)
    """The first of each run that has any, by its seed."""

    def __add__(self, other: "Tally") -> "Tally":
        found = self.violations | other.violations
        return Tally(self.statuses + other.statuses, self.faults + other.faults, found)

    def __str__(self) -> str:
        statuses = ", ".join(f"{count:,} {status}" for status, count in self.statuses.most_common())
        lines = [
            f"{self.statuses.total():,} runs with {self.faults.total():,} faults: {statuses}.",
            f"{len(self.violations):,} runs broke a guarantee.",
        ]
        for seed, text in list(self.violations.items())[:20]:
            lines.append(f"python -m simulation --replay {seed}  # {text}")
        return "\n".join(lines)


def simulate(seed: int, *, tracing: bool = False) -> Result:
    """The same seed gives the same run, as long as the code is the same."""
    random = Random(seed)
    scenario, clock = scenario_of(random), VirtualClock(random, tracing=tracing)
    backend = Backend(clock, Dice(random, scenario, clock.log))
    for spec in scenario.specs:
        if spec.lookalike:
            backend.add_lookalike(spec)
    sites = [Deployment(name, scenario, backend) for name in ("us", "twin")[: 1 + scenario.twins]]
    sites[0].start()
    for twin in sites[1:]:
        twin.start(after=backend.dice.delay())

    # The tasks log every error that the faults cause, each with its traceback.
    disabled = logging.root.manager.disable
    logging.disable()
    try:
        clock.run()
        backend.dice.odds.clear()  # The storm passes, and a sweep finds what is still open.
        for site in sites:
            site.sweep()
        clock.run()
    finally:
        logging.disable(disabled)
    found = [text for site in sites for text in violations(scenario, backend, site.outcome)]
    return Result(seed, scenario, sites[0].outcome.status, backend.dice.struck, found, clock.trace)


def campaign(seeds: Iterable[int]) -> Tally:
    tally = Tally()
    for result in map(simulate, seeds):
        tally.statuses[result.status] += 1
        tally.faults.update(result.struck)
        if result.violations:
            tally.violations[result.seed] = result.violations[0]
    return tally
