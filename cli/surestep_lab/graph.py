"""A Strands Graph whose verifier is a model, built as a careful user of GraphBuilder would.

executor -> verifier -> PASS: the end
                     -> ABORT, if its prompt offers that for work that cannot be done: canceller
                     -> anything else: executor again or, after the last round, canceller
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

from strands import Agent
from strands.hooks import AfterInvocationEvent, AfterModelCallEvent, AfterToolsEvent
from strands.multiagent import GraphBuilder
from strands.types.exceptions import MaxTokensReachedException

ROUNDS = 3
"""As many as Surestep's attempts at a step."""

FEEDBACK = "From verifier:"
"""How Strands introduces the verifier's answer in the next node's prompt."""

VAGUE = "I have looked at the bookings."
NO_VERDICT = "neither word"


@dataclass(frozen=True)
class Nodes:
    executor: Agent
    verifier: Agent
    canceller: Agent


def verdict_in(answer: str) -> str:
    """PASS counts only as the first word of an answer that has neither of the others."""
    said = re.findall(r"\b(ABORT|FAIL)(?:ED)?\b", answer)
    otherwise = "PASS" if re.match(r"\W*PASS(ED)?\b", answer) else NO_VERDICT
    return next((word for word in ("ABORT", "FAIL") if word in said), otherwise)


def run_graph(
    nodes: Nodes, task: str, trace: list[str], *, turns: int, fail_open: bool = False
) -> bool:
    """Whether the graph ended by accepting the work. Each node that ran is added to `trace`.

    With `fail_open`, it retries only on the word FAIL, so that any other answer is accepted.
    """
    verdicts: list[str] = []

    def accepted() -> bool:
        return verdicts[-1] != "FAIL" if fail_open else verdicts[-1] == "PASS"

    def given_up() -> bool:
        return verdicts[-1] == "ABORT" or len(verdicts) == ROUNDS

    def note(name: str) -> Callable[[AfterInvocationEvent], None]:
        def ended(event: AfterInvocationEvent) -> None:
            if name == "verifier":
                verdicts.append(verdict_in(str(event.result or "")))
            trace.append(f"{name}: {verdicts[-1]}" if name == "verifier" else name)

        return ended

    def limit_turns(event: AfterToolsEvent) -> None:
        # A graph passes no limits to its nodes, and a real model that loops costs money.
        if sum(message["role"] == "assistant" for message in event.agent.messages) >= turns:
            event.end_turn = "I ran out of turns."

    builder = GraphBuilder()
    for name, agent in vars(nodes).items():
        agent.hooks.add_callback(AfterInvocationEvent, note(name))
        agent.hooks.add_callback(AfterToolsEvent, limit_turns)
        builder.add_node(agent, name)
    builder.add_edge("executor", "verifier")
    builder.add_edge("verifier", "executor", lambda _: not accepted() and not given_up())
    builder.add_edge("verifier", "canceller", lambda _: not accepted() and given_up())
    builder.set_entry_point("executor")
    builder.set_max_node_executions(2 * ROUNDS + 1)
    builder.reset_on_revisit()
    try:
        builder.build()(task)
    except MaxTokensReachedException:
        # A node that raises ends the graph, and half the work must not stay.
        nodes.canceller(task)
        return False
    return accepted()


def answer_vaguely_once(verifier: Agent) -> None:
    """Injected here and not in the script, so that a real model has the fault too."""
    unsaid = [VAGUE]

    def replace_answer(event: AfterModelCallEvent) -> None:
        if unsaid and event.stop_response and event.stop_response.stop_reason == "end_turn":
            event.stop_response.message["content"] = [{"text": unsaid.pop()}]

    verifier.hooks.add_callback(AfterModelCallEvent, replace_answer)
