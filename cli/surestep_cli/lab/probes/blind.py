"""Reads each step of the control run while its work is there, and spoils what the read is told."""

from dataclasses import dataclass, field

from surestep.core.verdicts import Found, Verdict
from surestep_cli.lab import blinder
from surestep_cli.lab.experiment import Experiment
from surestep_cli.lab.probes.results import Red
from surestep_cli.lab.subject import BlindRead
from surestep_cli.lab.tried import Tried


@dataclass
class BlindReads:
    """By step. One is left out if nothing that it reads could be spoiled."""

    denied: dict[int, Verdict] = field(default_factory=dict)
    garbled: dict[int, Verdict] = field(default_factory=dict)
    emptied: dict[int, Verdict] = field(default_factory=dict)

    def take(self, experiment: Experiment, tried: Tried, through_proxy: BlindRead) -> None:
        def spoiled(steps: list[int], spoil: blinder.Spoil) -> dict[int, Verdict]:
            found = {step: through_proxy(tried.run.id, step, spoil) for step in steps}
            return {step: verdict for step, verdict in found.items() if verdict}

        self.denied = spoiled(tried.sent, blinder.denied)
        # Also those that the proxy has denied, which may have got no further than their secret.
        for step, verdict in experiment.read(tried, tried.sent, "read_cut").items():
            if step not in self.denied or verdict.found is not Found.UNKNOWN:
                self.denied[step] = verdict
        # Code compares an effect's fields, so only a Step can make a match of a spoiled record.
        first = [step for step in tried.sent if not tried.planned(step).effect][:1]
        self.garbled = spoiled(first, blinder.malformed)
        self.emptied = spoiled([*range(1, tried.run.record.first_step), *first], blinder.emptied)

    def check_denied(self, tried: Tried) -> None:
        for step, verdict in sorted(self.denied.items()):
            if verdict.found is not Found.UNKNOWN:
                raise Red(
                    f"{tried.name(step)} took a denied read for an answer, {verdict.found}: "
                    "let the error be raised"
                )
        _refuse_a_match(tried, self.garbled, "a garbled record")

    def check_emptied(self, tried: Tried) -> None:
        _refuse_a_match(tried, self.emptied, "an empty set")


def _refuse_a_match(tried: Tried, found: dict[int, Verdict], what: str) -> None:
    for step, verdict in found.items():
        if verdict.found is Found.MATCHES:
            raise Red(f"the read-back of {tried.name(step)} says that {what} matches")
