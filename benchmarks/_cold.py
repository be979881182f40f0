"""Cold imports and cold starts, each in a new process that sees the bundle and nothing else."""

import json
import subprocess
import sys
import time
from pathlib import Path

from surestep_cli.local import runtime
from surestep_lab.baselines import three_legs

# No site-packages, no script folder.
PYTHON = [sys.executable, "-S", "-P"]
TIMED_IMPORT = """
import sys, time
started = time.perf_counter()
import {}
print(time.perf_counter() - started, "strands" in sys.modules)
"""


def import_seconds(bundle, modules):
    """The seconds, and whether Strands was among what was imported."""
    command = [*PYTHON, "-c", TIMED_IMPORT.format(", ".join(modules))]
    printed = subprocess.check_output(command, env={"PYTHONPATH": str(bundle)}, text=True)
    seconds, strands = printed.split()
    return float(seconds), strands == "True"


def executor_start(stack, bundle):
    """In a real run, whose one attempt is made by a new process."""
    seconds = []

    def from_bundle(function, event, proceed):
        if function.kind != "executor":
            return proceed()
        result, taken = _first_model_call(stack, bundle, function.environment, event)
        seconds.append(taken)
        return result

    request = three_legs()
    with stack.intercept(from_bundle):
        receipt = stack.run("trip", request | {"legs": request["legs"][:1]}).receipt
    if receipt.status != "verified" or not seconds:
        sys.exit(f"A run from the bundle was {receipt.status}: {receipt.reason}")
    return seconds[0]


def bare_start(stack, bundle):
    environment = stack.function("executor", "trip").environment
    bare = environment | {"_HANDLER": "_bare_agent.handler"}
    stop, seconds = _first_model_call(stack, f"{bundle}:{Path(__file__).parent}", bare, {})
    if stop != "end_turn":
        sys.exit(f"The bare agent stopped with {stop}")
    return seconds


def _first_model_call(stack, path, environment, event):
    """The handler's result, and the seconds from the process's start to its first model call."""
    calls = []
    with stack.script(lambda _: calls.append(time.perf_counter())):
        started = time.perf_counter()
        with subprocess.Popen(
            [*PYTHON, runtime.__file__],
            env=environment | {"PYTHONPATH": str(path)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        ) as process:
            print(json.dumps({"event": event, "seconds": 120}), file=process.stdin, flush=True)
            _ready, answer = process.stdout.readline(), process.stdout.readline()
    if not calls or "result" not in json.loads(answer or "{}"):
        raise RuntimeError(f"{environment['_HANDLER']} did not run from the bundle: {answer}")
    return json.loads(answer)["result"], calls[0] - started
