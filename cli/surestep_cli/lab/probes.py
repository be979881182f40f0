"""Eight ways to break a workflow. Each passes only if every surface shows the failure."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from surestep.core.receipt import Receipt
from surestep.core.verdicts import Found
from surestep_cli.deployment import Outcome, new_run_id
from surestep_cli.lab import blinder
from surestep_cli.lab.subject import Request, Subject
from surestep_cli.problem import EXIT, Problem


class Red(Exception):
    """The probe did not pass. The message says which surface stayed green."""


class NotApplied(Red):
    def __init__(self, why: str) -> None:
        super().__init__(f"could not be applied: {why}")


@dataclass(frozen=True)
class Result:
    name: str
    passed: bool
    detail: str


def run_probes(subject: Subject) -> Iterator[Result]:
    """A workflow that fails whatever happens would pass them all, so a clean run comes first."""
    control = subject.stack.run(subject.name, subject.request).receipt
    subject.clear(control)
    probes = Probes(subject)

    def result(probe: Callable[[], str]) -> Result:
        try:
            if control.status != "verified":
                raise NotApplied(
                    f"with no fault the request ends {control.status} ({control.reason})"
                )
            return Result(probe.__name__, True, probe())
        except (Red, Problem) as why:
            return Result(probe.__name__, False, str(why))

    pool = ThreadPoolExecutor(subject.at_once)
    try:
        yield from pool.map(result, probes.all())
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class Probes:
    def __init__(self, subject: Subject) -> None:
        self.subject, self.stack = subject, subject.stack
        self.writing = subject.writing_steps(subject.request)

    def all(self) -> list[Callable[[], str]]:
        return [
            self.tool_raises,
            self.exit_status,
            self.never_passes,
            self.empty_reply,
            self.no_work,
            self.one_of_several,
            self.verifier_blinded,
            self.empty_set,
        ]

    def tool_raises(self) -> str:
        return self._fails_with("write_error", self.writing[0]).status

    def exit_status(self) -> str:
        run_id, name = new_run_id("probe"), self.subject.name
        stack = next(
            stack
            for stack, template in self.stack.templates.items()
            if f"{name.replace('_', '')}statemachinearn"
            in map(str.lower, template.get("Outputs", {}))
        )
        with tempfile.TemporaryDirectory() as folder:
            request = self._with("silent_drop", self.writing[0])
            Path(folder, "request.json").write_text(json.dumps(request))
            arguments = ["run", name, "request.json", "--id", run_id, "--stack", stack]
            # It inherits this process's environment, whose only AWS is the offline stack.
            command = subprocess.run(
                [sys.executable, "-m", "surestep_cli", *arguments],
                cwd=folder,
                capture_output=True,
                text=True,
            )
        if command.returncode not in (EXIT["failed"], EXIT["needs_attention"]):
            raise Red(f"surestep run exited {command.returncode} although every write was dropped")
        receipt = self._all_red(self.stack.follow(name, run_id))
        if (
            command.returncode != EXIT[receipt.status]
            or f"{receipt.status}: " not in command.stdout
        ):
            raise Red(f"the command does not say {receipt.status}, as the receipt does")
        return f"exit {command.returncode}"

    def never_passes(self) -> str:
        receipt = self._fails_with("silent_drop", self.writing[0])
        return f"{receipt.status} after {len(receipt.steps[self.writing[0] - 1].attempts)} attempts"

    def empty_reply(self) -> str:
        return self._fails_with("empty_reply", self.writing[0]).status

    def no_work(self) -> str:
        request, count = self.subject.request, len(self.subject.steps(self.subject.request))
        emptied: list[Request] = [
            request | {key: []} for key, value in request.items() if isinstance(value, list)
        ]
        # Only a list whose items are the work: a request may do without its tags.
        for empty in [{}, *(r for r in emptied if len(self.subject.steps(r)) != count)]:
            receipt = self._all_red(self.stack.run(self.subject.name, empty))
            if receipt.status != "rejected":
                raise Red(f"a request with no work was attempted, and ended {receipt.status}")
        return "rejected"

    def one_of_several(self) -> str:
        if len(self.writing) < 2:
            raise NotApplied("the request needs two or more steps that write")
        receipt = self._fails_with("silent_drop", self.writing[-1])
        if receipt.failed_step != self.writing[-1]:
            raise Red(f"the receipt blames step {receipt.failed_step}, not {self.writing[-1]}")
        if self.writing[0] > 2:
            lost = self.stack.run(self.subject.name, self._with("read_error", 1)).receipt
            self.subject.clear(lost)
            if [step.status for step in lost.steps[:2]] != ["failed", "verified"]:
                raise Red("a source that could not be read is not counted apart from the others")
        return ", ".join(step.status for step in receipt.steps)

    def verifier_blinded(self) -> str:
        first, request = self.writing[0], self.subject.request
        denied = self._blind(blinder.denied, request, first)
        if [attempt.verdict for attempt in denied.steps[first - 1].attempts] != [Found.UNKNOWN]:
            raise Red("a denied read was taken for an answer")
        malformed = self._blind(blinder.malformed, request, first)
        return f"denied: {denied.status}; malformed: {malformed.status}"

    def empty_set(self) -> str:
        """Every read finds an empty set, of which all() is true and any count is 0."""
        receipt = self._blind(blinder.emptied, self._with("silent_drop", self.writing[0]), 1)
        if measured := [step.step for step in receipt.steps if step.evidence]:
            raise Red(f"step {measured[0]} has evidence although it read nothing")
        return receipt.status

    def _with(self, kind: str, step: int) -> Request:
        return self.subject.request | {"faults": [{"kind": kind, "step": step, "times": "always"}]}

    def _fails_with(self, kind: str, step: int) -> Receipt:
        receipt = self._all_red(self.stack.run(self.subject.name, self._with(kind, step)))
        if not any(fault.fired for fault in receipt.faults):
            raise NotApplied(f"{kind} never fired ({receipt.reason})")
        return receipt

    def _blind(self, spoil: blinder.Spoil, request: Request, from_step: int) -> Receipt:
        run_id = new_run_id("probe")
        with blinder.blinded(self.subject, run_id, spoil, from_step) as spoiled:
            outcome = self.stack.run(self.subject.name, request, run_id)
        if not spoiled:
            raise NotApplied("the read-back made no HTTP request that a proxy could spoil")
        return self._all_red(outcome)

    def _all_red(self, outcome: Outcome) -> Receipt:
        receipt = outcome.receipt
        orphans = self.subject.orphans(receipt)
        self.subject.clear(receipt)
        if receipt.status == "verified":
            raise Red("the receipt says verified")
        if outcome.execution["status"] != "FAILED":
            raise Red(f"the execution is {outcome.execution['status']}")
        lines = self.stack.logs().splitlines()
        metrics = [
            json.loads(line)
            for line in lines
            if line.startswith('{"_aws"') and receipt.run_id in line
        ]
        if {sum(metric["Verified"]) for metric in metrics} != {0}:
            raise Red("the metrics do not show a failure")
        if orphans:
            raise Red(f"step {min(orphans)} is not absent, and the receipt does not name it")
        return receipt
