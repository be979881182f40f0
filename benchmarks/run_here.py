"""What `run_here` itself costs: clean code steps on a backend that is a dict."""

import time
from dataclasses import dataclass
from statistics import median

from pydantic import BaseModel

from surestep import CodeStep, Verdict, Workflow, run_here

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


workflow = Workflow(name="save", request=Numbers, steps=lambda r: list(map(Save, range(r.count))))


def milliseconds(steps):
    saved.clear()
    started = time.perf_counter()
    receipt = run_here(workflow, {"count": steps})
    took = (time.perf_counter() - started) * 1000
    if (receipt.status, len(saved)) != ("verified", steps):
        raise SystemExit(f"A clean run ended {receipt.status}")
    return took


def main():
    print("| Steps | Whole run | For each step | Target | |")
    print("|---|---|---|---|---|")
    for steps in (1, 10, 50):
        whole = median(milliseconds(steps) for _ in range(ROUNDS))
        met = "met" if whole / steps < TARGET_MS else "missed"
        print(
            f"| {steps} | {whole:.2f} ms | {whole / steps:.2f} ms | under {TARGET_MS} ms | {met} |"
        )


if __name__ == "__main__":
    main()
