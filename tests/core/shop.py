"""A backend in memory whose writes can be late, and steps of every delivery on it."""

from dataclasses import dataclass, field

from pydantic import BaseModel
from strands import Agent, tool

from surestep import CodeStep, Reply, Step, Verdict, Workflow, run_here
from surestep_cli.testing import scripted_model


@dataclass
class Shop:
    """`plays` are taken one for each write: a function of (save, ctx) that gives the answer."""

    plays: list = field(default_factory=list)
    remembers_keys: bool = False
    records: list = field(default_factory=list)
    keys: list = field(default_factory=list)
    late: list = field(default_factory=list)
    undos: int = 0

    def write(self, ctx, cents):
        self.keys.append(ctx.idempotency_key)

        def save(**more):
            known = any(r["key"] == ctx.idempotency_key for r in self.records)
            if not (known and self.remembers_keys):
                record = {"ref": ctx.key, "key": ctx.idempotency_key, "cents": cents}
                self.records.append(record | more)

        return (self.plays.pop(0) if self.plays else works)(save, self)

    def check(self, ctx, cents):
        found = [r for r in self.live if r["ref"] == ctx.key and not r.get("hidden")]
        if not found:
            return Verdict.absent()
        if [record["cents"] for record in found] != [cents]:
            return Verdict.mismatch("wrong", {"cents": [r["cents"] for r in found]})
        return Verdict.matches({"cents": cents})

    def undo(self, ctx):
        self.undos += 1
        for record in self.live:
            if record["ref"] == ctx.key and not record.get("hidden"):
                record["gone"] = True

    def settle(self):
        """All that was on its way arrives, and the cents of every live record are returned."""
        for arrive in self.late:
            arrive()
        self.late.clear()
        return [record["cents"] for record in self.live]

    @property
    def live(self):
        return [record for record in self.records if not record.get("gone")]


def works(save, shop):
    save()
    return Reply.success("Credited.")


def drops(save, shop):
    return Reply.success("Credited.")


def garbles(save, shop):
    save(cents=1)
    return Reply.success("Credited.")


def times_out(save, shop):
    shop.late.append(save)
    raise TimeoutError


def raises(error):
    def play(save, shop):
        raise error

    return play


class Credits(BaseModel):
    cents: list[int]


def credit_step(shop, kind=Step, **declared):
    @dataclass
    class Credit(kind):
        cents: int

        if kind is CodeStep:

            def write(self, ctx):
                shop.write(ctx, self.cents)

        else:
            writes = ("credit",)

            def agent(self, model, ctx):
                @tool
                def credit(cents: int, note: str = "none") -> Reply:
                    """Credit an account."""
                    return shop.write(ctx, cents)

                return Agent(model, tools=[credit])

        def read_back(self, ctx):
            return shop.check(ctx, self.cents)

        def undo(self, ctx):
            shop.undo(ctx)

    return dataclass(type("Credit", (Credit,), declared))


def workflow_of(step):
    return Workflow(name="credits", request=Credits, steps=lambda r: list(map(step, r.cents)))


def run(step, *scripts, cents=(500,), faults=(), **limits):
    request = {"cents": list(cents), "faults": list(faults)}
    model = scripted_model(*scripts)
    return run_here(
        workflow_of(step), request, model=model, **{"settle_seconds": 0, "chaos": True} | limits
    )


def attempts(receipt):
    return [len(step.attempts) for step in receipt.steps]
