"""A batch as it happens, and how it ended."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from surestep.batches.records import Summary
from surestep_cli import terminal
from surestep_cli.batches.deployed import DeployedBatch
from surestep_cli.problem import EXIT, OUTCOME_UNKNOWN

WATCH_SECONDS = 1


@dataclass
class Follower:
    batch: DeployedBatch
    items: int
    on_waiting: Callable[[Summary], None]
    """Given each summary in which runs wait for approval, once."""

    on_receipt: Callable[[int], None] = lambda item: None
    closed: set[int] = field(default_factory=set)
    _told: str = ""
    _looked: float = 0

    def follow(self, arn: str) -> Summary | None:
        columns = (BarColumn(), MofNCompleteColumn(), "have a receipt", TimeElapsedColumn())
        # Standard output is left alone, since it may be for the JSON document.
        with Progress(*columns, console=terminal.errors, redirect_stdout=False) as bar:
            task = bar.add_task("", total=self.items)

            def watch() -> None:
                if time.monotonic() - self._looked >= WATCH_SECONDS:
                    self._look(arn)
                    bar.update(task, completed=len(self.closed))

            try:
                return self.batch.wait(arn, watch)
            finally:
                self._collect()
                bar.update(task, completed=len(self.closed))

    def _look(self, arn: str) -> None:
        self._collect()
        summary = self.batch.summary_so_far(arn)
        if summary and summary.waiting and (told := summary.model_dump_json()) != self._told:
            self._told = told
            self.on_waiting(summary)
        self._looked = time.monotonic()

    def _collect(self) -> None:
        for item in self.batch.recent_receipts().keys() - self.closed:
            self.on_receipt(item)
            self.closed.add(item)


def show_summary(summary: Summary) -> None:
    for status, count in summary.counts.items():
        if count:
            terminal.say(f"{count:>9,} {status}", terminal.STYLES.get(status, "yellow"))
    if summary.halted:
        terminal.say(f"The batch stopped starting items: {summary.halted}.", "red")
    if summary.not_started or summary.waiting or summary.running:
        terminal.say(f"To finish it, run the same command with --id {summary.id}.")
    if summary.failed or summary.rejected:
        terminal.say(
            "To try a failed or rejected request again, put it in a file without the others, "
            "and give a new --id: a new batch does all of its requests."
        )


def exit_code_of(summary: Summary) -> int:
    if summary.succeeded:
        return 0
    if summary.needs_attention:
        return EXIT["needs_attention"]
    is_known = not (summary.waiting or summary.running or summary.no_receipt)
    return EXIT["failed"] if is_known else OUTCOME_UNKNOWN
