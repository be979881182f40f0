"""What is compared, what one trial found, and the row that sums up several."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import comb
from statistics import fmean
from typing import Any

from surestep.core.records import Usage
from surestep_cli.local.stack import LocalStack
from surestep_lab.cost import Cost

NOT_MEASURED = "not measured"
GRADES = ("right", "flagged", "wrong")
# What runs a strategy: ordinary code in this process, or Surestep in one of its two ways.
PLAIN, RUN_HERE, STATE_MACHINE = "plain Python", "run_here", "state machine"


class NotApplied(Exception):
    """The trial did not meet the failure that it is about, so it shows nothing."""


@dataclass(frozen=True)
class Graded:
    """A trial's result, without what it used."""

    claimed_success: bool
    done: bool
    grade: str
    """One of GRADES."""

    outcome: str
    found: str
    flags: Sequence[str] = ()
    """What the run told a person to look at."""

    trace: Sequence[str] = ()


@dataclass(frozen=True)
class Trial:
    claimed_success: bool
    done: bool
    """The backend holds what was asked for."""

    correct: bool
    """Done and claimed; or, where it cannot be done, neither claimed nor half done."""

    found: str
    """What the grader read, in a few words."""

    usage: Usage
    cost: Cost
    seconds: float
    agent_seconds: float
    """The part of them for which a Lambda had to hold the agent."""

    worker_seconds: float = 0
    """What the workers of its jobs were billed for, beside that."""

    trace: Sequence[str] = ()

    @property
    def outcome(self) -> str:
        if self.correct:
            return "done" if self.done else "failed cleanly"
        if self.claimed_success != self.done:
            return "FALSE SUCCESS" if self.claimed_success else "false failure"
        return "failed"

    @property
    def graded(self) -> Graded:
        grade = "right" if self.correct else "wrong"
        return Graded(
            self.claimed_success, self.done, grade, self.outcome, self.found, (), self.trace
        )


@dataclass(frozen=True)
class Case:
    scenario: str
    strategy: str
    play: Callable[[LocalStack], Trial | Graded]
    driver: str = PLAIN

    @property
    def name(self) -> str:
        return f"{self.scenario}, {self.strategy}"


@dataclass(frozen=True)
class Group:
    name: str
    title: str
    setting: str
    cases: Sequence[Case]
    figures: Sequence[str]
    """The keys of a row that its table shows."""

    by_design: Sequence[str]
    by_script: Sequence[str]
    scored: bool = True
    """A demonstration counts in no score."""

    stories: Mapping[str, str] = field(default_factory=dict)
    """What happens in each scenario, where the setting does not say."""


FIGURES: dict[str, Callable[[Trial], float | None]] = {
    "model_calls": lambda trial: trial.usage.model_calls,
    "input_tokens": lambda trial: trial.usage.input_tokens,
    "output_tokens": lambda trial: trial.usage.output_tokens,
    "tokens": lambda trial: trial.usage.tokens,
    "tool_calls": lambda trial: trial.usage.tool_calls,
    "blocked_calls": lambda trial: trial.usage.blocked_calls,
    "largest_request_bytes": lambda trial: trial.usage.largest_request_bytes,
    "seconds": lambda trial: trial.seconds,
    "agent_seconds": lambda trial: trial.agent_seconds,
    "worker_seconds": lambda trial: trial.worker_seconds,
    "transitions": lambda trial: trial.cost.transitions,
    "lambda_requests": lambda trial: trial.cost.requests,
    "gb_seconds": lambda trial: trial.cost.gb_seconds,
    "model_usd": lambda trial: trial.cost.model_usd,
    "transitions_usd": lambda trial: trial.cost.transitions_usd,
    "lambda_usd": lambda trial: trial.cost.lambda_usd,
    "usd": lambda trial: trial.cost.usd,
}


@dataclass(frozen=True)
class Row:
    case: Case
    trials: Sequence[Trial | Graded] = ()
    problem: str = "no trial was made"
    """Why there are no trials, if there are none."""

    def json(self) -> dict[str, Any]:
        """Figures are means, and the words are those of the worst trial."""
        case = self.case
        names = {"scenario": case.scenario, "strategy": case.strategy, "driver": case.driver}
        if not self.trials:
            unknown = dict.fromkeys(["claimed_success", "done", "correct", "grade", *FIGURES])
            words = {"outcome": NOT_MEASURED, "found": self.problem, "flags": [], "trace": []}
            return names | unknown | words | {"trials": 0, "passes": 0, "pass_k": {}}
        metered = [trial for trial in self.trials if isinstance(trial, Trial)]
        graded = [trial.graded if isinstance(trial, Trial) else trial for trial in self.trials]
        made, passes = len(graded), sum(trial.grade == "right" for trial in graded)
        worst = max(graded, key=lambda t: (GRADES.index(t.grade), t.claimed_success and not t.done))
        return names | {
            "claimed_success": worst.claimed_success,
            "done": worst.done,
            "correct": worst.grade == "right",
            "grade": worst.grade,
            **{name: _mean([of(t) for t in metered]) for name, of in FIGURES.items()},
            "outcome": worst.outcome,
            "found": worst.found,
            "flags": list(worst.flags),
            "trace": list(worst.trace),
            "trials": made,
            "passes": passes,
            # The chance that k trials, drawn from those made, are all correct.
            "pass_k": {str(k): comb(passes, k) / comb(made, k) for k in range(1, made + 1)},
        }


def _mean(values: Sequence[float | None]) -> float | None:
    """Unknown if any value is, as the price of an unlisted model's tokens is."""
    known = [value for value in values if value is not None]
    if not values or len(known) < len(values):
        return None
    mean = round(fmean(known), 9)
    return int(mean) if mean.is_integer() else mean
