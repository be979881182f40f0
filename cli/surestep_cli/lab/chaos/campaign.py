"""Runs a campaign and adds up what its grader found."""

import random
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Protocol

from surestep.core.receipt import Receipt
from surestep_cli.lab.experiment import Experiment, Request
from surestep_cli.local.functions import FunctionError
from surestep_cli.problem import BadInput, Problem

Violation = dict[str, Any]


@dataclass
class Grade:
    false_success: bool = False
    duplicates: int = 0
    orphans: int = 0
    problems: list[str] = field(default_factory=list)
    """Further violations, in words."""


class Campaign(Protocol):
    graded_by: str

    def draw(self, rng: random.Random) -> Request: ...

    def recoverable(self, request: Request) -> bool:
        """Whether the faults are all of a kind, and few enough, that the run must end verified."""

    def grade(self, request: Request, receipt: Receipt) -> Grade: ...


@dataclass
class Trial:
    request: Request
    recoverable: bool
    status: str = "unknown"
    fired: int = 0
    grade: Grade = field(default_factory=Grade)
    violations: list[str] = field(default_factory=list)


def run_campaign(
    subject: Experiment, campaign: Campaign, runs: int, seed: int, done: Callable[[], None]
) -> list[Trial]:
    def one(number: int) -> Trial:
        trial = run_trial(subject, campaign, campaign.draw(random.Random(f"{seed}/{number}")))
        done()
        return trial

    pool = ThreadPoolExecutor(subject.at_once)
    try:
        return list(pool.map(one, range(runs)))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def run_trial(subject: Experiment, campaign: Campaign, request: Request) -> Trial:
    trial = Trial(request, campaign.recoverable(request) and subject.is_scripted)
    try:
        with subject.trying(request) as tried:
            receipt, execution = tried.receipt, tried.outcome.execution
            if receipt.status != "rejected":
                trial.grade = campaign.grade(request, receipt)
    except BadInput:
        raise
    except (Problem, FunctionError) as problem:
        trial.violations = [str(problem)]
        return trial
    trial.status, trial.fired = receipt.status, sum(fault.fired for fault in receipt.faults)
    if receipt.status == "rejected":
        trial.violations = [f"rejected, so nothing was tested: {receipt.reason}"]
        return trial
    grade = trial.grade
    found = {
        "false success": grade.false_success,
        "duplicate": grade.duplicates,
        "orphan": grade.orphans,
        "execution and receipt disagree": (execution["status"] == "SUCCEEDED") != tried.succeeded,
        f"not recovered: {receipt.reason}": trial.recoverable and receipt.status != "verified",
    }
    trial.violations = [name for name, happened in found.items() if happened] + grade.problems
    return trial


def summarize(trials: Iterable[Trial], others: Iterable[Violation] = ()) -> dict[str, Any]:
    trials = list(trials)
    tested = [trial for trial in trials if trial.recoverable and trial.fired]
    recovered = sum(trial.status == "verified" for trial in tested)
    summary: dict[str, Any] = {
        "runs": len(trials),
        **{
            status: sum(trial.status == status for trial in trials)
            for status in ("verified", "answered", "failed", "needs_attention")
        },
        "false_success": sum(trial.grade.false_success for trial in trials),
        "duplicates": sum(trial.grade.duplicates for trial in trials),
        "orphans": sum(trial.grade.orphans for trial in trials),
        "faults_fired": sum(trial.fired for trial in trials),
        "recoverable": len(tested),
        "recovery_rate": recovered / len(tested) if tested else None,
        "violations": [
            *others,
            *({"what": t.violations, "request": t.request} for t in trials if t.violations),
        ],
    }
    return summary | {"passed": bool(summary["faults_fired"]) and not summary["violations"]}


def draw_faults(rng: random.Random, choices: list[tuple[str, int]]) -> list[dict[str, Any]]:
    """Up to four of these (kind, step) pairs, most firing once."""
    picked = rng.sample(choices, min(rng.choice([1, 1, 2, 2, 3, 4]), len(choices)))
    return [
        {"kind": kind, "step": step, "times": rng.choice([1, 1, 1, 1, 2, "always"])}
        for kind, step in picked
    ]
