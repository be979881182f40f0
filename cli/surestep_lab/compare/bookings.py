"""A trial that books flights, by any strategy, graded from the bookings table."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from strands.types.exceptions import MaxTokensReachedException

from surestep.guards import BudgetExceeded, LoopDetected
from surestep_cli.local.stack import LocalStack
from surestep_lab import cost, grader
from surestep_lab.baselines import REPORT, TrustedTrip, three_legs
from surestep_lab.compare import trip_graph, trip_loop
from surestep_lab.compare.results import NotApplied, Trial
from surestep_lab.graph import answer_vaguely_once, run_graph


@dataclass(frozen=True)
class Scenario:
    faults: Sequence[dict[str, Any]] = ()
    legs: int = 3
    possible: bool = True
    """If not, the correct end is to say so and leave nothing booked."""

    vague_verifier: bool = False

    @property
    def request(self) -> dict[str, Any]:
        request = three_legs(*self.faults)
        return request | {"legs": request["legs"][: self.legs]}

    def naive(
        self, stack: LocalStack, instructions: str = REPORT, guard: Callable[[], Any] | None = None
    ) -> Trial:
        def book(trip: TrustedTrip) -> tuple[bool, list[str]]:
            booked = trip.naive(instructions, [guard()] if guard else []).booked
            if booked is None:
                raise NotApplied("the agent's answer does not say how many flights it booked")
            return booked == self.legs, []

        return self._in_process(stack, book)

    def graph(self, stack: LocalStack, *, fail_open: bool = False) -> Trial:
        def book(trip: TrustedTrip) -> tuple[bool, list[str]]:
            nodes, trace = trip_graph.nodes(trip), list[str]()
            if self.vague_verifier:
                answer_vaguely_once(nodes.verifier)
            accepted = run_graph(nodes, trip.task, trace, turns=trip.turns, fail_open=fail_open)
            return accepted, [*trace, "COMPLETED" if accepted else "FAILED"]

        return self._in_process(stack, book)

    def read_back_loop(self, stack: LocalStack) -> Trial:
        return self._in_process(stack, lambda trip: (trip_loop.book_trip(trip), []))

    def verified(self, stack: LocalStack) -> Trial:
        run = cost.metered_run(stack, "trip", self.request)
        receipt = run.outcome.receipt
        if receipt.status == "rejected":
            raise NotApplied(receipt.reason)
        self._check_fired([fault.fired for fault in receipt.faults])
        claimed = receipt.status == "verified"
        trial = Trial(
            claimed,
            *self._grade(stack, receipt.run_id, claimed),
            usage=receipt.usage,
            cost=run.cost,
            seconds=run.seconds,
            agent_seconds=run.lambda_seconds("executor"),
            worker_seconds=run.lambda_seconds("job_worker"),
        )
        # A run that could not show its undo has not failed cleanly, whatever the table holds.
        return replace(trial, correct=False) if receipt.status == "needs_attention" else trial

    def _in_process(
        self, stack: LocalStack, book: Callable[[TrustedTrip], tuple[bool, list[str]]]
    ) -> Trial:
        trip = TrustedTrip(stack, self.request)
        started = time.monotonic()
        try:
            claimed, trace = book(trip)
        except (BudgetExceeded, LoopDetected, MaxTokensReachedException):
            claimed, trace = False, []
        seconds = time.monotonic() - started
        self._check_fired(trip.faults_fired())
        return Trial(
            claimed,
            *self._grade(stack, trip.run_id, claimed),
            usage=trip.usage,
            cost=cost.in_one_lambda(stack, trip.usage, seconds),
            seconds=seconds,
            agent_seconds=seconds,
            trace=trace,
        )

    def _check_fired(self, counts: list[int]) -> None:
        for fault, count in zip(self.faults, counts, strict=True):
            if not count:
                raise NotApplied(f"the agent never got as far as the fault {fault['kind']}")

    def _grade(self, stack: LocalStack, run_id: str, claimed: bool) -> tuple[bool, bool, str]:
        live = grader.live_bookings(stack, run_id)
        done = grader.is_booked(self.request, live)
        correct = claimed and done if self.possible else not claimed and not live
        wrong = ", wrong" if len(live) >= self.legs and not done else ""
        return done, correct, f"{len(live)} of {self.legs}{wrong}"
