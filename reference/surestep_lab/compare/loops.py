"""A search that always hints at more results, and three ways to stop an agent asking again."""

import json
from collections import deque
from functools import partial
from typing import Any

from strands.hooks import BeforeToolCallEvent, HookProvider, HookRegistry

from surestep import Reply
from surestep.guards import LoopGuard, TerminalStates
from surestep_lab.compare.bookings import Scenario
from surestep_lab.compare.results import Case, Group


class Debounce(HookProvider):
    """Blocks a call that is already twice among the last three."""

    def __init__(self) -> None:
        self.window: deque[str] = deque(maxlen=3)

    def register_hooks(self, registry: HookRegistry, **_: Any) -> None:
        registry.add_callback(BeforeToolCallEvent, self._check)

    def _check(self, event: BeforeToolCallEvent) -> None:
        call = json.dumps([event.tool_use["name"], event.tool_use["input"]], sort_keys=True)
        if self.window.count(call) >= 2:
            blocked = Reply.failed("Blocked: that call was just made. Use the results you have.")
            event.cancel_tool = blocked.model_dump_json()
        else:
            self.window.append(call)


AMBIGUOUS = Scenario([{"kind": "search_ambiguous", "times": "always"}], legs=1)
# Here the remedy is the tool's own reply, which says that its list is complete.
FINAL = Scenario(legs=1)

GROUP = Group(
    name="loops",
    title="An ambiguous reply",
    setting='Book one flight. Every search ends "More results may be available", except with '
    'terminal_states, where the tool is corrected to say "That is all".',
    cases=[
        Case("ambiguous", "unguarded", AMBIGUOUS.naive),
        Case("ambiguous", "debounce", partial(AMBIGUOUS.naive, guard=Debounce)),
        Case("ambiguous", "loop_guard", partial(AMBIGUOUS.naive, guard=LoopGuard)),
        Case("ambiguous", "terminal_states", partial(FINAL.naive, guard=TerminalStates)),
    ],
    figures=("tool_calls", "blocked_calls", "tokens", "usd"),
    by_design=(
        "The debounce window and the loop guard both block the third equal call, so they tie on "
        "a loop this simple. A reply that is final leaves nothing to block.",
    ),
    by_script=(
        "The loop itself: the script searches again whenever a reply hints at more, until it is "
        "blocked or out of turns. A real model may stop sooner, or never start.",
    ),
)
