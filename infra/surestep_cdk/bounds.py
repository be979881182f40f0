"""The worst case of a run: every step, attempt, poll, pause, read and undo used."""

from dataclasses import dataclass

from surestep.core.approval import MAX_WAITS
from surestep.core.limits import Limits
from surestep.core.routes import TASKS_OF
from surestep.core.waits import MAX_JOB_SERVER_PAUSE, MAX_PAUSES, hold_waits, job_waits, model_pause
from surestep.engine.contract import MAX_VISIBILITY_SECONDS
from surestep_cdk.settings import SettingsError
from surestep_cdk.storage import PAYLOAD_DAYS

MAX_HISTORY_EVENTS = 25_000

VERIFIER_SECONDS = 120
UNDOER_SECONDS = 60
RECORDER_SECONDS = 60
RECONCILER_SECONDS = 240

SERVICE_RETRIES = 10
# About nine minutes: under a small quota, a task waits for its turn behind every other run.
THROTTLE_RETRIES = 40
MAX_RETRY_DELAY = 30
# About ten minutes. Lambda's guide says that an inactive function can take several to get ready.
NOT_READY_RETRIES = 24
NOT_READY_SECONDS = sum(min(2**n, MAX_RETRY_DELAY) for n in range(NOT_READY_RETRIES))

RESOLVE_SECONDS = 1_800 + 2 * NOT_READY_SECONDS


@dataclass(frozen=True)
class Cost:
    events: int
    seconds: int

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.events + other.events, self.seconds + other.seconds)

    def __mul__(self, times: int) -> "Cost":
        return Cost(self.events * times, self.seconds * times)

    def or_more(self, other: "Cost") -> "Cost":
        return Cost(max(self.events, other.events), max(self.seconds, other.seconds))


def task_seconds(function_seconds: int) -> int:
    """Longer than the function's, with its 10 s of init, so it is dead before the run moves on."""
    return function_seconds + 15


def worst_case(limits: Limits, *, jobs: bool) -> Cost:
    """The seconds include one wait for each function to get ready, but no other retry of a task.

    Each retry also adds three events. Should retries take a run past a limit, its execution ends
    and the reconciler closes the run.
    """
    choice = Cost(2, 0)
    pause = Cost(2, max(limits.settle_seconds, MAX_VISIBILITY_SECONDS))

    def task(function_seconds: int) -> Cost:
        # Entered, scheduled, started, succeeded or failed, exited.
        return Cost(5, task_seconds(function_seconds))

    def repeated(once: Cost, times: int) -> Cost:
        return once * times + pause * (times - 1)

    execute = task(limits.attempt_seconds) + choice
    polls = len(job_waits(limits.job_seconds)) if jobs else 0
    waiting = (Cost(2, 0) + execute) * polls + Cost(0, limits.job_seconds)
    read = repeated(task(VERIFIER_SECONDS) + choice, limits.reads)
    undo = repeated(task(UNDOER_SECONDS) + task(VERIFIER_SECONDS) + choice, limits.undos)
    record = task(RECORDER_SECONDS) + choice

    look = task(VERIFIER_SECONDS) + choice

    # Each attempt but the last may need an undo; the rollback adds one, and may be chosen again.
    planned = look + (execute + waiting + read + undo) * limits.attempts
    # An effect: its agent's call, the reads before it, its sends, and its reads in a rollback.
    restore = repeated(look, limits.reads + limits.undos) + task(UNDOER_SECONDS) * limits.undos
    effect = execute + waiting + read + (execute + read) * limits.attempts + restore
    # If its reads are slow, the last read takes an invocation for each step.
    # A step's second question counts as another step, so each has one, and what follows it.
    asking = record + (Cost(6, 0) + record) * MAX_WAITS
    step = (planned + execute).or_more(effect + read) + asking + record + look
    longest_pause = max(model_pause(limits.throttle_seconds, luck=1), MAX_JOB_SERVER_PAUSE)
    pauses = (Cost(2, longest_pause) + execute) * MAX_PAUSES
    # All of a run's waiting, for records and for people, comes out of one budget.
    holds = (Cost(2, 0) + look) * len(hold_waits(limits.hold_seconds)) + Cost(
        0, limits.waiting_seconds
    )
    # Validate, count gathered, roll back and receipt; an agent's last words; the last read and
    # the goal; the Map, start and end.
    ends = record * 4 + execute + waiting + read + look + Cost(10, 0)
    waking = Cost(0, NOT_READY_SECONDS) * len(TASKS_OF)
    return step * limits.max_steps + ends + pauses + holds + waking


def checked_worst_case(limits: Limits, *, jobs: bool) -> Cost:
    """A run that also used all its waiting could outlive its payloads, so it times out first."""
    worst = worst_case(limits, jobs=jobs)
    limits = limits.model_copy(update={"waiting_seconds": 0})
    if not (excess := _excess(worst_case(limits, jobs=jobs))):
        return Cost(worst.events, min(worst.seconds, PAYLOAD_DAYS * 86_400 - 1))
    advice = "Lower attempts, reads or undos"
    for steps in range(limits.max_steps - 1, 0, -1):
        if not _excess(worst_case(limits.model_copy(update={"max_steps": steps}), jobs=jobs)):
            advice += f", or add -c max_steps={steps}"
            break
    raise SettingsError(
        f"A run of {limits.max_steps} steps with {limits.attempts} attempts each could take "
        f"{excess}. {advice}."
    )


def _excess(cost: Cost) -> str:
    for used, limit, unit in (
        (cost.events, MAX_HISTORY_EVENTS, "history events, and Step Functions allows"),
        (cost.seconds, PAYLOAD_DAYS * 86_400, "seconds, and its payloads expire after"),
    ):
        if used >= limit:
            return f"{used:,} {unit} {limit:,}"
    return ""
