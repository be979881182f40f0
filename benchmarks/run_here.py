"""What `run_here` itself costs: clean steps on a backend that is a dict."""

import time
from dataclasses import dataclass
from itertools import product
from statistics import median

from pydantic import BaseModel

from surestep import CodeStep, Reply, Verdict, Workflow, effect, run_here

ROUNDS, TARGET_MS = 300, 5
saved = {}


class Numbers(BaseModel):
    count: int


@dataclass
class Save(CodeStep):
    number: int

    def write(self, ctx):
        saved[ctx.key] = self.number

    def read_back(self, ctx):
        found = saved.get(ctx.key)
        return Verdict.matches({"number": found}) if found == self.number else Verdict.absent()

    def undo(self, ctx):
        saved.pop(ctx.key, None)


def row(number):
    return saved.get(number)


@effect(on=row, expect=lambda: {"saved": True})
def save(number: int) -> Reply:
    """Save a number."""
    saved[number] = {"saved": True}
    return Reply.success("Saved.")


def workflow_of(step):
    return Workflow(name="save", request=Numbers, steps=lambda r: list(map(step, range(r.count))))


WORKFLOWS = {"Code steps": workflow_of(Save), "Effects": workflow_of(lambda n: save.step(number=n))}


def milliseconds(workflow, steps):
    saved.clear()
    started = time.perf_counter()
    receipt = run_here(workflow, {"count": steps})
    took = (time.perf_counter() - started) * 1000
    if (receipt.status, len(saved)) != ("verified", steps):
        raise SystemExit(f"A clean run ended {receipt.status}")
    return took


def main():
    print("| Kind | Steps | Whole run | For each step | Target | |")
    print("|---|---|---|---|---|---|")
    for (kind, workflow), steps in product(WORKFLOWS.items(), (1, 10, 50)):
        whole = median(milliseconds(workflow, steps) for _ in range(ROUNDS))
        times = f"{whole:.2f} ms | {whole / steps:.2f} ms"
        met = "met" if whole / steps < TARGET_MS else "missed"
        print(f"| {kind} | {steps} | {times} | under {TARGET_MS} ms | {met} |")


if __name__ == "__main__":
    main()
