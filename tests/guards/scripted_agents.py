"""A scripted model at the provider boundary, so that tests drive Strands' real loop."""

import itertools
import json
from dataclasses import dataclass, field

from strands import Agent
from strands.models import Model

from surestep.guards import run_guarded

BUCKET = "guard-tests"
_ids = itertools.count()


@dataclass
class Turn:
    """One reply. A call's arguments may be a string, which is sent as it is."""

    text: str = ""
    calls: list = field(default_factory=list)
    stop: str | None = "end_turn"
    usage: dict = field(
        default_factory=lambda: {"inputTokens": 10, "outputTokens": 5, "totalTokens": 15}
    )


def call(name, /, **arguments):
    return batch((name, arguments))


def batch(*calls):
    return Turn(calls=list(calls), stop="tool_use")


class ScriptedModel(Model):
    """Plays its turns, then says "done". A turn may be an error, or a function of the messages."""

    def __init__(self, turns):
        self.turns = iter(turns)
        self.requests = []

    def update_config(self, **config):
        raise NotImplementedError

    def get_config(self):
        return {}

    def structured_output(self, *args, **kwargs):
        raise NotImplementedError

    async def stream(self, messages, tool_specs=None, system_prompt=None, **kwargs):
        self.requests.append({"messages": messages, "tools": tool_specs or []})
        turn = next(self.turns, Turn("done"))
        turn = turn(messages) if callable(turn) else turn
        if isinstance(turn, Exception):
            raise turn
        yield {"messageStart": {"role": "assistant"}}
        if turn.text:
            yield {"contentBlockDelta": {"delta": {"text": turn.text}}}
            yield {"contentBlockStop": {}}
        for name, arguments in turn.calls:
            start = {"toolUse": {"toolUseId": f"call{next(_ids)}", "name": name}}
            text = arguments if isinstance(arguments, str) else json.dumps(arguments)
            yield {"contentBlockStart": {"start": start}}
            yield {"contentBlockDelta": {"delta": {"toolUse": {"input": text}}}}
            yield {"contentBlockStop": {}}
        if turn.stop:
            yield {"messageStop": {"stopReason": turn.stop}}
            yield {"metadata": {"usage": turn.usage, "metrics": {"latencyMs": 1}}}

    def offered(self, request):
        return [spec["name"] for spec in self.requests[request]["tools"]]


def agent_of(turns, tools=(), hooks=(), **options):
    options.setdefault("callback_handler", None)
    return Agent(model=ScriptedModel(turns), tools=list(tools), hooks=list(hooks), **options)


def results(messages):
    return [b["toolResult"] for m in messages for b in m["content"] if "toolResult" in b]


def replies(messages):
    return [json.loads(result["content"][0]["text"]) for result in results(messages)]


def on_pointer(name, /, **arguments):
    """A call with the first pointer that the model was shown."""

    def turn(messages):
        text = str(messages)
        return call(name, pointer=text[text.index("ptr_") :][:28], **arguments)

    return turn


def guarded(agent, prompt="go", **options):
    limits = {"turns": 12, "tool_calls": 24, "tokens": 100_000, "seconds": 120}
    # An object with no methods, so that a test that gives no client can reach no S3 at all.
    where = {"bucket": BUCKET, "run_id": "run", "s3": object()}
    return run_guarded(agent, prompt, **limits | where | options)


def fares(count, cheapest_at=0):
    prices = ("99.00" if n == cheapest_at else f"{100 + n % 900}.00" for n in range(count))
    return [{"flight": f"F{n}", "price": price} for n, price in enumerate(prices)]
