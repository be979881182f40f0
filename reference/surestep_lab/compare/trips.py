"""A booking tool that lies, and four ways to book three flights with it."""

from functools import partial

from surestep_lab.baselines import BATCHED
from surestep_lab.compare.bookings import Scenario
from surestep_lab.compare.results import Case, Group

DROP = {"kind": "silent_drop", "step": 2}
SCENARIOS = {
    "clean": Scenario(),
    "silent_drop": Scenario([DROP]),
    "lost_ack": Scenario([{"kind": "lost_ack", "step": 2}]),
    "wrong_record": Scenario([{"kind": "wrong_record", "step": 2}]),
    "permanent_drop": Scenario([DROP | {"times": "always"}], possible=False),
    "no_verdict": Scenario([DROP], vague_verifier=True),
}

GROUP = Group(
    name="trips",
    title="A tool that lies",
    setting="Book three flights. The fault is on the second. In no_verdict a write is dropped, "
    "and a model that is asked to verify answers with neither PASS nor FAIL.",
    cases=[
        case
        for name, scenario in SCENARIOS.items()
        for case in (
            Case(name, "naive", scenario.naive),
            Case(name, "naive_batched", partial(scenario.naive, instructions=BATCHED)),
            Case(name, "graph", scenario.graph),
            Case(name, "verified", scenario.verified),
        )
    ],
    figures=("model_calls", "tokens", "usd"),
    by_design=(
        "A trusting agent has only the tool's word, so no model could see a bad write.",
        "The graph retries on the word FAIL, so any other answer passes. It has no undo, so it "
        "cannot replace a wrong record or take back half a trip.",
        "verified spends no tokens on checking. Each leg has a fresh, short conversation that ends "
        "at the write; it pays for transitions instead.",
        "Batching also keeps a conversation short, and needs no transitions: against it, verified "
        "buys correctness, not a saving.",
    ),
    by_script=(
        "The script never errs, as executor or as verifier, and writes almost no prose.",
        "It gives up on a leg after one failed call, so a trusting agent reports a lost reply as "
        "a failure. A real model might try again.",
        "It makes one call a turn unless told to batch them, and then batches them all.",
    ),
)
