"""Takes a rule out of the running code, and searches for a run that then goes wrong."""

import inspect
import pkgutil
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import islice
from random import Random
from typing import NamedTuple

from simulation.campaign import Result, Scenario, scenario_of, simulate
from simulation.scenario import Fault


class Mutant(NamedTuple):
    function: str
    old: str
    new: str
    needs: str
    """The faults, and the traits of a run or a step, that expose it."""

    first_seed: int = 0

    def __str__(self) -> str:
        return f"{self.function}: {self.old} => {self.new}"

    def first_red(self, runs: int) -> Result | None:
        """Try the scenarios that have its traits, under its faults alone."""
        words = self.needs.split()
        faults = tuple(Fault[word] for word in words if word.isupper())
        traits = {word for word in words if not word.isupper()}
        campaign = range(self.first_seed, self.first_seed + 100_000)
        seeds = (seed for seed in campaign if _scenario(seed).has(traits))
        with self.applied():
            for seed in islice(seeds, runs):
                run = simulate(seed, only=faults)
                # An edit that only breaks the code shows nothing about its rule.
                if run.violations and not any(text.startswith("crash") for text in run.violations):
                    return run
        return None

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Swap the function's code, so that it changes wherever it has been imported."""
        function = pkgutil.resolve_name(f"surestep.{self.function}")
        source = textwrap.dedent(inspect.getsource(function))
        if source.count(self.old) != 1:
            raise LookupError(f"{self.function} must have {self.old!r} once: update its mutant.")
        names = dict(function.__globals__)
        exec(source.replace(self.old, self.new), names)
        original, function.__code__ = function.__code__, names[function.__name__].__code__
        try:
            yield
        finally:
            function.__code__ = original


@cache
def _scenario(seed: int) -> Scenario:
    return scenario_of(seed, Random(seed))
