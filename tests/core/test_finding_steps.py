"""How each task finds its step's code again, and gets an object of its own."""

import itertools
import subprocess
import sys
from dataclasses import dataclass

import pytest

from core.shop import Credits, Shop, credit_step, drops, run, works
from surestep import CodeStep, Workflow, run_here
from surestep.core.runs import LOST


def test_a_long_run_splits_its_request_no_more_often_than_a_short_one():
    step, splits = credit_step(Shop(), CodeStep), []

    def steps(request):
        splits.append(len(request.cents))
        return list(map(step, request.cents))

    workflow = Workflow(name="credits", request=Credits, steps=steps)

    receipts = [run_here(workflow, {"cents": list(range(count))}) for count in (1, 20)]

    assert [receipt.status for receipt in receipts] == ["verified", "verified"]
    assert splits.count(20) == splits.count(1)


def test_nothing_that_a_task_keeps_on_its_step_reaches_a_later_task():
    shop, seen = Shop(), []

    def read_back(self, ctx):
        seen.append(vars(self).setdefault("_reads", []))
        seen[-1].append(ctx.step)
        return shop.check(ctx, self.cents)

    receipt = run(credit_step(shop, CodeStep, read_back=read_back), cents=(5, 7, 9))

    assert (receipt.status, seen) == ("verified", [[1], [2], [3]] * 2)


def test_a_read_cannot_see_what_the_write_kept_on_its_step():
    shop, seen = Shop(), []

    def write(self, ctx):
        self._sent = True
        shop.write(ctx, self.cents)

    def read_back(self, ctx):
        seen.append(hasattr(self, "_sent"))
        return shop.check(ctx, self.cents)

    receipt = run(credit_step(shop, CodeStep, write=write, read_back=read_back), cents=(5, 7, 9))

    assert (receipt.status, seen) == ("verified", [False] * 6)


def test_a_step_cannot_change_the_request_for_another():
    shop, read_with = Shop(), []

    @dataclass
    class Credit(CodeStep):
        cents: list[int]
        place: int

        def write(self, ctx):
            shop.write(ctx, self.cents[self.place])
            self.cents[:] = [0, 0, 0]

        def read_back(self, ctx):
            read_with.append(list(self.cents))
            return shop.check(ctx, self.cents[self.place])

        def undo(self, ctx):
            shop.undo(ctx)

    workflow = Workflow(
        name="credits", request=Credits, steps=lambda r: [Credit(r.cents, n) for n in range(3)]
    )

    receipt = run_here(workflow, {"cents": [5, 7, 9]}, settle_seconds=0)

    assert (receipt.status, shop.settle()) == ("verified", [5, 7, 9])
    assert read_with == [[5, 7, 9]] * 6


class Deploy:
    """A workflow whose steps change once the first of them has been read back."""

    def __init__(self, shop, change):
        self.step, self.change, self.shop = (
            credit_step(shop, CodeStep, visible_within=0),
            change,
            shop,
        )
        self.workflow = Workflow(name="credits", request=Credits, steps=self.steps)

    def steps(self, request):
        return [
            self.step(c) for c in (self.change(request.cents) if self.shop.keys else request.cents)
        ]


@pytest.mark.parametrize(
    ("plays", "status", "left"), [([], "verified", [5, 7]), ([works, *[drops] * 3], "failed", [])]
)
def test_steps_that_change_places_during_a_run_are_still_found(plays, status, left):
    shop = Shop(list(plays))

    receipt = run_here(Deploy(shop, reversed).workflow, {"cents": [5, 7]}, settle_seconds=0)

    assert (receipt.status, shop.settle()) == (status, left)


def test_a_step_that_the_code_no_longer_has_is_not_touched_and_is_named():
    shop = Shop()
    deploy = Deploy(shop, lambda cents: [c + 1 for c in cents])

    receipt = run_here(deploy.workflow, {"cents": [5, 7]}, settle_seconds=0)

    assert (receipt.status, shop.settle(), shop.undos) == ("needs_attention", [5], 0)
    assert [(left.step, left.why) for left in receipt.left_behind] == [(1, LOST)]


def test_steps_that_differ_each_time_are_rejected_before_anything_is_sent():
    shop = Shop()
    step, ticks = credit_step(shop, CodeStep), itertools.count()
    workflow = Workflow(name="now", request=Credits, steps=lambda _: [step(next(ticks))])

    receipt = run_here(workflow, {"cents": []})

    assert (receipt.status, shop.keys) == ("rejected", [])
    assert "differ each time" in receipt.reason


def test_a_step_with_a_set_has_one_identity_in_every_process():
    script = (
        "from dataclasses import dataclass; from surestep import Step\n"
        "from surestep.engine.planning import identities\n"
        "Tag = dataclass(type('Tag', (Step,), {'__annotations__': {'tags': set}}))\n"
        "print(*identities([Tag(set('abcdefgh'))]))"
    )
    command = [sys.executable, "-c", script]

    one, other = (subprocess.check_output(command, env={"PYTHONHASHSEED": n}) for n in "12")

    assert one == other


class Account:
    def __init__(self, cents):
        self.cents = cents


@pytest.mark.parametrize("field", ["account", "_account"])
def test_steps_that_differ_only_in_an_object_are_not_mixed_up(field):
    shop = Shop([works, *[drops] * 3])
    undone = []

    class Credit(CodeStep):
        visible_within = 0

        def __init__(self, cents):
            setattr(self, field, Account(cents))

        def write(self, ctx):
            shop.write(ctx, getattr(self, field).cents)

        def read_back(self, ctx):
            return shop.check(ctx, getattr(self, field).cents)

        def undo(self, ctx):
            undone.append(getattr(self, field).cents)
            shop.undo(ctx)

    def steps(request):
        return list(map(Credit, reversed(request.cents) if shop.keys else request.cents))

    workflow = Workflow(name="credits", request=Credits, steps=steps)

    receipt = run_here(workflow, {"cents": [5, 7]}, settle_seconds=0)

    assert (receipt.status, shop.settle(), undone) == ("failed", [], [7, 5])
