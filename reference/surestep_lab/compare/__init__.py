"""Each failure mode with and without its remedy, graded from the backend."""

from surestep_cli.local.stack import LocalStack
from surestep_cli.problem import Problem
from surestep_lab.baselines import three_legs
from surestep_lab.compare import apis, logs, loops, scripts, trips
from surestep_lab.compare.results import Case, Row, Trial

GROUPS = (trips.GROUP, logs.GROUP, apis.GROUP, loops.GROUP)


def warm_up(stack: LocalStack) -> None:
    """One run through every function, so that no strategy pays for a cold start."""
    stack.warm("trip")
    request = three_legs({"kind": "wrong_record", "step": 1})
    receipt = stack.run("trip", request | {"legs": request["legs"][:1]}).receipt
    if not receipt.usage.tokens:
        raise Problem(f"The model did not answer, so nothing was measured: {receipt.reason}")


def measure(stack: LocalStack, case: Case, trials: int = 1) -> Row:
    """One trial at a time: those that shared the machine would be billed for each other."""
    made: list[Trial] = []
    with stack.script(scripts.script):
        for _ in range(trials):
            try:
                made.append(case.play(stack))
            except Exception as error:
                return Row(case, problem=f"{type(error).__name__}: {error}")
    return Row(case, made)
