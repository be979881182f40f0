"""What verifying a write adds: time on a plain agent, model calls, and a machine's transitions.

It fails unless the time of a write grows in proportion to the size of its record.
"""

import statistics
import sys
import time
from itertools import pairwise, product
from pathlib import Path

from strands import tool

from surestep import CHANGED, Reply, effect
from surestep_cli.local import converse
from surestep_cli.offline import offline_stack
from surestep_cli.testing import turns

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from guards.scripted_agents import agent_of, call, replies

WRITES, ROUNDS = 10, 100
MOST_MILLISECONDS, MOST_TRANSITIONS = 5, 6
MEGABYTES, LARGE_ROUNDS = (0.1, 1, 10), 3
# Ten times the size may take this many times as long. Quadratic work would take 100.
MOST_GROWTH = 15

ORDERS = {"A1": {"address": "1 Old Road"}}


def order(order_id):
    return ORDERS.get(order_id)


def change_address(order_id: str, address: str) -> Reply:
    """Change where an order ships."""
    ORDERS[order_id]["address"] = address
    return Reply.success("Changed.")


PLAIN = tool(change_address)
VERIFIED = effect(on=order, expect=lambda address: {"address": address})(change_address)
ADDRESSES = [f"{number} New Street" for number in range(1, WRITES + 1)]


def on_a_plain_agent(write):
    """Milliseconds for each write, and the model's calls in all."""
    script = [call("change_address", order_id="A1", address=to) for to in ADDRESSES]
    agent = agent_of(script, [write], context_manager=False)
    start = time.perf_counter()
    agent("Move it.")
    seconds = time.perf_counter() - start
    if [reply["status"] for reply in replies(agent.messages)] != ["SUCCESS"] * WRITES:
        sys.exit("A write did not succeed")
    return seconds * 1000 / WRITES, len(agent.model.requests)


def long_text(size, word):
    return f"{word} " * (size // (len(word) + 1))


def nested_rows(size, word):
    """A row is about 80 bytes of JSON."""
    return [
        {"id": n, "price": n / 100, "tags": [word, "boxed"], "size": {"cm": 12}}
        for n in range(size // 80)
    ]


def on_a_large_record(shape, expected, megabytes):
    """CPU seconds for a call that changes the address and, if expected, the large field."""
    old, new = (shape(int(megabytes * 1e6), word) for word in ("old", "new"))
    record = {"address": "1 Old Road", "body": old}
    body = {"the address": {}, "its value": {"body": new}, "CHANGED": {"body": CHANGED}}[expected]

    def large_order():
        return record

    @effect(on=large_order, expect=lambda address: {"address": address, **body})
    def rewrite(address: str) -> Reply:
        """Change the order."""
        record.update(address=address, body=new if body else old)
        return Reply.success("Changed.")

    agent = agent_of([call("rewrite", address=ADDRESSES[0])], [rewrite], context_manager=False)
    start = time.process_time()
    agent("Change it.")
    seconds = time.process_time() - start
    if [reply["status"] for reply in replies(agent.messages)] != ["SUCCESS"]:
        sys.exit("A write to a large record did not succeed")
    return seconds


def is_in_proportion():
    print(f"\n| Large field | Expects | {' | '.join(f'{size} MB' for size in MEGABYTES)} | |")
    print("|---" * (len(MEGABYTES) + 3) + "|")
    all_met = True
    for shape, expected in product(
        (long_text, nested_rows), ("the address", "its value", "CHANGED")
    ):
        times = [
            min(on_a_large_record(shape, expected, size) for _ in range(LARGE_ROUNDS))
            for size in MEGABYTES
        ]
        met = all(larger <= MOST_GROWTH * smaller for smaller, larger in pairwise(times))
        cells = [shape.__name__, expected, *(f"{seconds:.3f} s" for seconds in times)]
        print(f"| {' | '.join(cells)} | {'met' if met else 'missed'} |", flush=True)
        all_met &= met
    return all_met


def on_the_machine(stack, writes):
    """The states that a run of the support agent enters, and its model's calls."""

    def script(talk):
        moves = (
            converse.call("change_address", order_id=talk.prompt, address=to)
            for to in ADDRESSES[:writes]
        )
        return turns(*moves)(talk)

    with stack.script(script):
        receipt = stack.run("support", {"customer_id": "sample", "message": "A1"}).receipt
    if [step.status for step in receipt.steps] != ["verified"] * writes:
        sys.exit(f"The run did not verify every write: {receipt.reason}")
    history = stack.history("support", receipt.run_id)
    return sum("stateEnteredEventDetails" in event for event in history), receipt.usage.model_calls


def main():
    # In turns, so that a busy moment on the machine hits both alike.
    rounds = [(on_a_plain_agent(PLAIN), on_a_plain_agent(VERIFIED)) for _ in range(ROUNDS)]
    plain, verified = (statistics.median(pair[which][0] for pair in rounds) for which in (0, 1))
    (_, plain_calls), (_, verified_calls) = rounds[0]
    with offline_stack(default_app=True) as stack:
        (few, _), (many, machine_calls) = (on_the_machine(stack, n) for n in (1, WRITES))
    added, transitions = verified - plain, (many - few) / (WRITES - 1)

    rows = [
        (
            "Time on a plain agent",
            f"{added:.2f} ms: a turn takes {verified:.2f} ms, and {plain:.2f} ms undecorated",
            f"under {MOST_MILLISECONDS} ms",
            added < MOST_MILLISECONDS,
        ),
        *(
            (
                f"Model calls {where}",
                f"{(calls - plain_calls) / WRITES:g}: {calls}, and {plain_calls} undecorated",
                "none",
                calls <= plain_calls,
            )
            for where, calls in (("on a plain agent", verified_calls), ("in a run", machine_calls))
        ),
        (
            "States entered",
            f"{transitions:g}: {few} in a run of one write, and {many} in one of {WRITES}",
            f"at most {MOST_TRANSITIONS}",
            transitions <= MOST_TRANSITIONS,
        ),
    ]
    print("| A verified write adds | Result | Target | |\n|---|---|---|---|")
    for *cells, met in rows:
        print(f"| {' | '.join(cells)} | {'met' if met else 'missed'} |")
    if not is_in_proportion():
        sys.exit(f"Ten times the record took more than {MOST_GROWTH} times as long.")


if __name__ == "__main__":
    main()
