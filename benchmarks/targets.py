"""Surestep's targets for tokens, growth, states, cold starts and load, each measured side by side.

A missed target is printed as missed. Only a wrong result makes this fail.
"""

import datetime as dt
import os
import platform
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import _cold

from surestep_cdk.bundle import Bundle
from surestep_cli.local.stack import LocalStack
from surestep_cli.local.synth import Project
from surestep_lab import cost, grader
from surestep_lab.baselines import three_legs
from surestep_lab.compare import measure, trips, warm_up

GROWTH_ROUNDS, COLD_ROUNDS, AT_ONCE = 3, 9, 20
WORKFLOW = "surestep_reference.trip.workflow"
REFERENCE = Path(__file__).resolve().parents[1] / "lambdas/surestep_reference"
LIBRARIES = ["boto3", "pydantic.main", "pydantic.fields"]


def row(what, ours, other, result, target, met):
    print(f"| {what} | {ours} | {other} | {result} | {target} | {'met' if met else 'missed'} |")


def ratio(what, ours, other, against, most, form="{:,.0f}"):
    beside = f"{form.format(other)} ({against})"
    share = ours / other
    row(what, form.format(ours), beside, f"{share:.2f}", f"at most {most}", share <= most)


def tokens(stack):
    def used(scenario, strategy):
        (case,) = (c for c in trips.GROUP.cases if (c.scenario, c.strategy) == (scenario, strategy))
        result = measure(stack, case).json()
        if not result["correct"]:
            sys.exit(f"{case.name}: {result['outcome']}, {result['found']}")
        return result["tokens"]

    # The saving comes from a short conversation for each leg. It does not come from verifying.
    ours, naive = used("clean", "verified"), used("clean", "naive")
    ratio("Tokens, 3 legs, clean", ours, naive, "naive, in one long conversation", 1)


def trip_of(legs, number=0):
    """The same three routes over and over. Trips with other numbers share no date."""
    routes = three_legs()["legs"]
    first = dt.date.fromisoformat(routes[0]["date"]) + dt.timedelta(days=number * legs)
    dated = [routes[n % 3] | {"date": str(first + dt.timedelta(days=n))} for n in range(legs)]
    return {"passenger": f"Traveller {number}", "legs": dated}


def is_right(stack, request, receipt):
    read = [(step.evidence.get("passenger"), step.evidence.get("date")) for step in receipt.steps]
    return (
        receipt.status == "verified"
        and grader.is_booked(request, grader.live_bookings(stack, receipt.run_id))
        and read == [(request["passenger"], leg["date"]) for leg in request["legs"]]
    )


def state_sizes(run):
    exits = (event.get("stateExitedEventDetails") for event in run.history)
    return [len(state.get("output", "").encode()) for state in exits if state]


def growth(stack):
    runs = {3: [], 30: []}
    # In turns, so that a busy moment on the machine hits both alike.
    for _ in range(GROWTH_ROUNDS):
        for legs, made in runs.items():
            made.append(cost.metered_run(stack, "trip", trip_of(legs)))
            if not is_right(stack, trip_of(legs), made[-1].outcome.receipt):
                sys.exit(f"A clean trip of {legs} legs was not booked and verified")
    for what, of, form in (
        ("Tokens", lambda run: run.outcome.receipt.usage.tokens, "{:,.0f}"),
        ("Wall time", lambda run: run.seconds, "{:.1f} s"),
        ("Largest state", lambda run: max(state_sizes(run)), "{:,.0f} B"),
        ("All states together", lambda run: sum(state_sizes(run)), "{:,.0f} B"),
    ):
        long, short = (median(map(of, runs[legs])) for legs in (30, 3))
        ratio(f"{what}, 30 legs", long, short, "3 legs", 11, form)
    for legs, made in runs.items():
        # A search that is slow on a busy machine adds a wait, which is no part of a clean run.
        run = min(made, key=lambda run: len(run.history))
        own, most = cost.states_entered(run.history), 4 * legs + 8
        jobs = f"{sum(map(cost.states_entered, run.job_histories))} more in its jobs"
        row(f"States entered, {legs} legs", own, jobs, own, f"at most {most}", own <= most)


def cold_imports(bundle):
    """Returns the milliseconds that no verifier can do without."""
    needs = {
        "verifier": ["surestep.handlers.verifier", WORKFLOW],
        "executor": ["surestep.handlers.executor", WORKFLOW, "surestep_reference.trip.agent"],
    }
    floor = median(_cold.import_seconds(bundle, LIBRARIES)[0] for _ in range(COLD_ROUNDS))
    for what, count in (("handler alone", 1), ("with the trip", None)):
        times = {name: [] for name in needs}
        for _ in range(COLD_ROUNDS):
            for name, modules in needs.items():
                seconds, strands = _cold.import_seconds(bundle, modules[:count])
                if strands and name == "verifier":
                    sys.exit("The verifier imports Strands")
                times[name].append(seconds * 1000)
        verifier, executor = map(median, times.values())
        ratio(f"Verifier cold import, {what}", verifier, executor, "executor", 0.4, "{:,.0f} ms")
    return floor * 1000


def cold_starts(stack, bundle):
    starts = (_cold.executor_start, _cold.bare_start)
    pairs = [[start(stack, bundle) * 1000 for start in starts] for _ in range(COLD_ROUNDS)]
    ours, bare = map(median, zip(*pairs, strict=True))
    ratio("Executor cold start", ours, bare, "bare agent", 1.25, "{:,.0f} ms")


def at_once(stack):
    requests = [trip_of(3, number) for number in range(AT_ONCE)]
    started = time.monotonic()
    with ThreadPoolExecutor(AT_ONCE) as pool:
        receipts = list(pool.map(lambda request: stack.run("trip", request).receipt, requests))
    seconds = time.monotonic() - started
    right = sum(is_right(stack, *pair) for pair in zip(requests, receipts, strict=True))
    what, target = f"{AT_ONCE} trips started at once", "all verified, none mixed up"
    row(what, f"{seconds:.0f} s", "", f"{right} of {AT_ONCE}", target, right == AT_ONCE)
    if right < AT_ONCE:
        sys.exit("A trip was not verified, or held another's booking")


def main():
    python = "{}.{}".format(*sys.version_info)
    with tempfile.TemporaryDirectory() as bundle:
        where = {"python": python, "machine": platform.machine()}
        requirements = REFERENCE / "requirements.txt"
        Bundle(REFERENCE, requirements, source_is_package=True, chaos=True, **where).build(
            Path(bundle)
        )
        with LocalStack(Project(), waits={"settle_seconds": 0}) as stack:
            warm_up(stack)
            print("| Measure | Surestep | Beside it | Result | Target | |")
            print("|---|---|---|---|---|---|")
            tokens(stack)
            growth(stack)
            floor = cold_imports(bundle)
            cold_starts(stack, bundle)
            at_once(stack)
    print(
        f"\nScripted model, on the offline stack, with {os.cpu_count()} {platform.machine()} cores "
        f"and Python {python}. Growth is the median of {GROWTH_ROUNDS} runs. Cold figures are "
        f"medians of {COLD_ROUNDS} new processes, from a bundle built for this machine. A cold "
        "start lasts from the start of the process to its first model call; the bare agent is "
        "Strands with an MCP client and nothing else. A handler imports its workflow at its first "
        "invocation, so only the import with the trip is all that a function needs. boto3 and "
        f"pydantic, which the verifier cannot work without, take {floor:,.0f} ms of its import."
    )


if __name__ == "__main__":
    main()
