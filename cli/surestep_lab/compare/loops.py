"""Two replies that leave an agent to guess, each met with no guard and with three guards."""

import json
from collections import deque
from collections.abc import Callable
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


SCENARIOS = {
    "ambiguous": Scenario([{"kind": "search_ambiguous", "times": "always"}], legs=1),
    "empty_reply": Scenario([{"kind": "empty_reply", "times": "always"}], legs=1, possible=False),
}
GUARDS: dict[str, Callable[[], HookProvider] | None] = {
    "unguarded": None,
    "debounce": Debounce,
    "loop_guard": LoopGuard,
    "terminal_states": TerminalStates,
}

GROUP = Group(
    name="loops",
    title="An ambiguous reply",
    setting='Book one flight. In ambiguous, every search ends "More results may be available". In '
    "empty_reply, the booking tool always saves nothing and returns null. The rows of a scenario "
    "differ only by the guard on the agent.",
    cases=[
        Case(name, strategy, partial(scenario.naive, guard=guard))
        for name, scenario in SCENARIOS.items()
        for strategy, guard in GUARDS.items()
    ],
    figures=("tool_calls", "blocked_calls", "tokens", "usd"),
    by_design=(
        "The debounce window and the loop guard both block the third equal call, so they tie on "
        "a loop this simple.",
        "terminal_states turns an empty or broken reply into FAILED. It does not reword a reply "
        "that succeeded, so it does nothing about the loop.",
    ),
    by_script=(
        "The loop itself: the script searches again whenever a reply hints at more, until it is "
        "blocked or out of turns. A real model may stop sooner, or never start.",
        "The script takes any reply that is not an error for a booking. A real model may doubt "
        "a null.",
    ),
)
