"""What a slow search costs the agent that asks for it: the wait for a handle, and billed time."""

import json
import sys
import time
import uuid
from statistics import median

from strands.tools.mcp import MCPClient

from surestep.jobs.registry import CHECK_TOOL, SCOPE_KEY
from surestep.jobs.signing import SigV4
from surestep_cli.local.stack import LocalStack
from surestep_cli.local.synth import Project
from surestep_lab import cost, grader
from surestep_lab.baselines import three_legs
from surestep_lab.compare import warm_up

SHORT, LONG = 1, 60
SAMPLES = 7
# For a worker to start, which would otherwise compete with the next sample for the CPU.
PAUSE_SECONDS = 4
SAME_WITHIN = 1.5


def slow_run(stack, seconds):
    request = three_legs({"kind": "search_slow", "seconds": seconds, "times": "always"})
    request["legs"] = request["legs"][:1]
    run = cost.metered_run(stack, "trip", request)
    receipt = run.outcome.receipt
    booked = grader.is_booked(request, grader.live_bookings(stack, receipt.run_id))
    if receipt.status != "verified" or not booked or len(receipt.steps[0].attempts) != 1:
        sys.exit(f"A {seconds} s search was not verified in one attempt: {receipt.reason}")
    if run.lambda_seconds("job_worker") < seconds:
        sys.exit(f"The {seconds} s search did not take that long")
    return run


def ask(client, run, attempt, tool, arguments):
    """As a later attempt of the run, so that the job is a new one and has the run's fault."""
    scope = {"run_id": run.outcome.receipt.run_id, "step": 1, "attempt": attempt}
    result = client.call_tool_sync(uuid.uuid4().hex, tool, arguments, meta={SCOPE_KEY: scope})
    return json.loads(result["content"][0]["text"])


def start_late(function, event, proceed):
    """Offline, a worker shares the cores with the reply that is being timed. On AWS it does not."""
    if function.kind == "job_worker":
        time.sleep(0.5)
    return proceed()


def handle_milliseconds(stack, runs):
    url = stack.function("executor", "trip").environment["SURESTEP_JOBS_URL"]
    leg, times = three_legs()["legs"][0], {seconds: [] for seconds in runs}
    with MCPClient(url=url, auth_provider=SigV4(stack.session)) as client:
        client.list_tools_sync()
        for attempt in range(2, SAMPLES + 2):
            for seconds, run in runs.items():
                started = time.perf_counter()
                reply = ask(client, run, attempt, "search_flights", leg)
                times[seconds].append((time.perf_counter() - started) * 1000)
                if reply["status"] != "PENDING":
                    sys.exit(f"A {seconds} s job gave no handle: {reply}")
                time.sleep(PAUSE_SECONDS)
                later = ask(client, run, attempt, CHECK_TOOL, reply["data"])["status"]
                if later == "FAILED" or (seconds == LONG and later != "PENDING"):
                    sys.exit(f"A {seconds} s job was {later} after {PAUSE_SECONDS} s")
    return {seconds: median(samples) for seconds, samples in times.items()}


def main():
    with LocalStack(Project(), waits={"settle_seconds": 0}) as stack:
        warm_up(stack)
        runs = {seconds: slow_run(stack, seconds) for seconds in (SHORT, LONG)}
        with stack.intercept(start_late):
            handles = handle_milliseconds(stack, runs)

    print("| Job | Handle back in | Run | Executor billed | Worker billed | Model calls | Tokens |")
    print("|---|---|---|---|---|---|---|")
    for seconds, run in runs.items():
        usage = run.outcome.receipt.usage
        print(
            f"| {seconds} s | {handles[seconds]:.0f} ms | {run.seconds:.1f} s "
            f"| {run.lambda_seconds('executor'):.1f} s | {run.lambda_seconds('job_worker'):.1f} s "
            f"| {usage.model_calls} | {usage.tokens:,} |"
        )
    slower, share = handles[LONG] / handles[SHORT], runs[LONG].lambda_seconds("executor") / LONG
    print("\n| Measure | Result | Target | |\n|---|---|---|---|")
    print(
        f"| Time to a handle, {LONG} s job against {SHORT} s job | {slower:.2f} "
        f"| at most {SAME_WITHIN}, for noise | {'met' if slower <= SAME_WITHIN else 'missed'} |"
    )
    print(
        f"| Executor time billed, as a share of the {LONG} s wait | {share:.3f} "
        f"| under 0.1 | {'met' if share < 0.1 else 'missed'} |"
    )
    both = share + runs[LONG].lambda_seconds("job_worker") / LONG
    print(f"| The same, with the worker's time, which is billed too | {both:.3f} | none | |")
    print(
        f"\nScripted model, on the offline stack, with warm functions. Handle times are medians of "
        f"{SAMPLES} calls; the other figures are from one run of one leg."
    )


if __name__ == "__main__":
    main()
