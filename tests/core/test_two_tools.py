"""An unfenced step with two write tools, which may both be needed or be alternatives."""

import asyncio
from dataclasses import dataclass, field

import pytest
from strands import Agent, tool

from core.shop import run
from surestep import Refused, Reply, Step, Verdict
from surestep.engine.world import Clock
from surestep_cli.testing import call, turns

BOTH = turns(call("refund"), call("credit"))


@dataclass
class Bank:
    """Each tool's way is "now", "late", "refuses" or "lies"."""

    ways: dict
    answer: object = "Done."
    made: list = field(default_factory=list)
    late: list = field(default_factory=list)

    def write(self, name):
        way = self.ways.get(name, "now")
        if way == "refuses":
            raise Refused("No.")
        (self.made if way == "now" else self.late).append(name)
        if way == "lies":
            raise Refused("No.")
        return self.answer

    def step(self, needs, nothing=Verdict.absent, **declared):
        bank = self

        async def find():
            return sorted(bank.made)

        class Repay(Step):
            writes = ("refund", "credit")

            def agent(self, model, ctx):
                def named(name):
                    return tool(name=name, description=name)(lambda: bank.write(name))

                return Agent(model, tools=[named(name) for name in self.writes])

            def read_back(self, ctx):
                if len(made := asyncio.run(find())) == needs:
                    return Verdict.matches({"made": made})
                return Verdict.mismatch(f"there are {made}") if made else nothing("not repaid")

            def undo(self, ctx):
                bank.made.clear()

        return lambda cents: type("Repay", (Repay,), declared)()


bounds = pytest.mark.parametrize("bound", [None, 0])
empty_reads = pytest.mark.parametrize("nothing", [Verdict.absent, Verdict.mismatch])


@bounds
@empty_reads
@pytest.mark.parametrize("answer", ["Done.", Reply.success("Done.")])
def test_two_writes_that_are_both_needed_verify(bound, nothing, answer):
    bank = Bank({}, answer)

    receipt = run(bank.step(2, nothing, visible_within=bound), BOTH)

    assert (receipt.status, bank.made) == ("verified", ["refund", "credit"])


@empty_reads
def test_no_other_tool_is_sent_while_a_write_that_answered_in_text_has_not_shown(nothing):
    bank = Bank({"refund": "late"}, "The bank timed out.")

    receipt = run(bank.step(1, nothing), BOTH)

    assert (receipt.status, bank.made + bank.late) == ("needs_attention", ["refund"])


@bounds
def test_no_other_tool_follows_a_write_that_answered_in_text_and_did_the_work(bound):
    bank = Bank({"credit": "late"})

    receipt = run(bank.step(1, visible_within=bound), BOTH)

    assert (receipt.status, bank.made + bank.late) == ("verified", ["refund"])


@pytest.mark.parametrize("late", ["refund", "credit"])
def test_with_no_bound_an_acknowledged_alternative_that_has_not_shown_is_named(late):
    bank = Bank({late: "late"}, Reply.success("Done."))

    assert run(bank.step(1), BOTH).status == "needs_attention"


@bounds
def test_the_alternative_to_a_refused_write_verifies(bound):
    bank = Bank({"refund": "refuses"})

    receipt = run(bank.step(1, visible_within=bound), BOTH)

    assert (receipt.status, bank.made) == ("verified", ["credit"])


def test_a_false_refusal_is_not_taken_for_the_work_of_the_alternative(monkeypatch):
    def sleep(clock, seconds):
        if "refund" in bank.late:
            bank.made.append(bank.late.pop(0))

    bank = Bank({"refund": "lies", "credit": "late"})
    monkeypatch.setattr(Clock, "sleep", sleep)

    assert run(bank.step(1, visible_within=5), BOTH).status == "needs_attention"
