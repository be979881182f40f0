"""Replays the write calls of recorded tau-bench airline runs through Strands' loop, with faults.

    python benchmarks/tau_writes.py airline-writes.jsonl

docs/benchmarks.md has the results. The records are not in this repository. Each line of the file
is a run, {"calls": [...]}, and each call has these fields:

    tool, arguments   the call
    before            the reservation before it, or null for a booking or a certificate
    after             the reservation that the tool answered with, or null
    answer            the tool's text, if it did not answer with a reservation; otherwise null

A run is flagged if it reported a failure, whatever the backend holds. Surestep's agent runs under
`run_here` with `may_answer=True`, and its effects have no undos, since the airline has none.
"""

import argparse
import json
import logging
from collections import Counter, defaultdict
from pathlib import Path

from _airline import DROPPED, FAULTS, REPEATED, Airline, is_right, was_refused
from _airline_tools import effects, plain_tools
from strands import Agent
from strands.models import Model

from surestep import AgentWorkflow, resolve_here, run_here

AGENTS = ("trusting", "retrying", "Surestep")
GRADES = ("right", "flagged", "wrong")
RETRIES = 2


class Replay(Model):
    """Makes the recorded calls in order, one in each turn, whatever it is told."""

    def __init__(self, airline, retries=0):
        self.airline, self.retries, self.retried = airline, retries, Counter()
        self.to_make = list(range(len(airline.calls)))
        if airline.fault == REPEATED:
            self.to_make.insert(airline.target, airline.target)
        self.errors = set()
        """The calls whose last result was a tool error, which a model would mention."""

    async def stream(self, messages, *args, **kwargs):
        last = self.airline.current
        if result := messages[-1]["content"][0].get("toolResult"):
            self.errors.discard(last)
            if result["status"] == "error" and self.retried[last] < self.retries:
                self.retried[last] += 1
                self.to_make.insert(0, last)
            elif result["status"] == "error":
                self.errors.add(last)
        yield {"messageStart": {"role": "assistant"}}
        if calling := bool(self.to_make):
            self.airline.current = self.to_make.pop(0)
            call = self.airline.calls[self.airline.current]
            use = {"toolUseId": f"call{len(messages)}", "name": call["tool"]}
            yield {"contentBlockStart": {"start": {"toolUse": use}}}
            delta = {"toolUse": {"input": json.dumps(call["arguments"])}}
        else:
            delta = {"text": "Done."}
        yield {"contentBlockDelta": {"delta": delta}}
        yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "tool_use" if calling else "end_turn"}}

    def get_config(self):
        return {}

    def update_config(self, **config):
        raise NotImplementedError

    def structured_output(self, *args, **kwargs):
        raise NotImplementedError


class Bench:
    def __init__(self):
        self.airline = None
        self.plain, verified = plain_tools(lambda: self.airline), effects(lambda: self.airline)
        # The recorded runs are chats, and go on after the airline has refused a call.
        self.workflow = AgentWorkflow(
            name="airline", agent=lambda model: Agent(model, tools=verified), may_answer=True
        )

    def grade(self, agent, airline):
        """A run that reports a failure is flagged. Any other is graded from the backend."""
        self.airline = airline
        model = Replay(airline, RETRIES if agent == "retrying" else 0)
        if agent == "Surestep":
            receipt = run_here(self.workflow, {"message": "Go."}, model=model, settle_seconds=0)
            resolve_here()
            flagged = receipt.status not in ("verified", "answered")
        else:
            Agent(model, tools=self.plain, callback_handler=None)("Go.")
            flagged = bool(model.errors)
        return "flagged" if flagged else "right" if is_right(airline) else "wrong"


def check_rebuilt(calls):
    airline = Airline(calls)
    for airline.current, call in enumerate(calls):
        airline.write()
        if (after := call["after"]) and airline.reservations[after["reservation_id"]] != after:
            raise SystemExit(
                f"The rebuilt airline differs from the recording after {call['tool']}."
            )


def measure(runs, saves_cabin):
    """Counts of (agent, grade) by fault, and of the dropped updates and cancels."""
    bench, counts, drops = Bench(), defaultdict(Counter), Counter()
    for calls in runs:
        check_rebuilt(calls)
        taken = [index for index, call in enumerate(calls) if not was_refused(call)]
        for fault, target in [(None, None), *((f, index) for f in FAULTS for index in taken)]:
            for agent in AGENTS:
                airline = Airline(calls, saves_cabin, fault, target)
                counts[fault or "none"][agent, bench.grade(agent, airline)] += 1
                if fault == DROPPED and airline.fired and calls[target]["before"]:
                    drops[agent, "dropped"] += 1
                    drops[agent, "repaired"] += airline.landed[target] == 1
    return counts, drops


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path, help="JSON lines: one recorded run in each")
    text = parser.parse_args().file.read_text(encoding="utf-8-sig")
    runs = [json.loads(line)["calls"] for line in text.splitlines() if line.strip()]
    logging.disable(logging.CRITICAL)
    print(f"{len(runs)} runs, {sum(map(len, runs))} calls. Each cell: {' / '.join(GRADES)}.")
    passed = True
    for saves_cabin, title in ((False, "As recorded"), (True, "With the cabin saved")):
        counts, drops = measure(runs, saves_cabin)
        print(f"\n| {title} | Runs | {' | '.join(AGENTS)} |\n|---|---|---|---|---|")
        for fault, count in counts.items():
            cells = [" / ".join(str(count[agent, g]) for g in GRADES) for agent in AGENTS]
            print(f"| {fault} | {count.total() // len(AGENTS)} | {' | '.join(cells)} |")
        repairs = [f"{drops[agent, 'repaired']} of {drops[agent, 'dropped']}" for agent in AGENTS]
        print(f"| dropped updates and cancels repaired | | {' | '.join(repairs)} |", flush=True)
        passed &= not any(count["Surestep", "wrong"] for count in counts.values())
        passed &= drops["Surestep", "repaired"] >= 0.95 * drops["Surestep", "dropped"]
    raise SystemExit(0 if passed else "A run was silently wrong, or too few drops were repaired.")


if __name__ == "__main__":
    main()
