"""Bounds one invocation's turns, tool calls, tokens and time."""

import math
import time
from dataclasses import dataclass
from typing import Any

from strands.hooks import AfterModelCallEvent, BeforeModelCallEvent, BeforeToolCallEvent
from strands.types.event_loop import Usage

from surestep.guards.ending import BudgetExceeded
from surestep.guards.guard import Guard


@dataclass
class _Spent:
    deadline: float
    tokens_before: int
    """The agents of a Swarm share one count of tokens."""

    turns: int = 0
    tool_calls: int = 0


class Budget(Guard[_Spent]):
    """Bounds one invocation of an agent. Strands' own limits return as if nothing were wrong.

    Args:
        turns: Replies of the model.
        tool_calls: Calls of all tools, not counting those that were blocked.
        tokens: Input and output, with cached ones and those of any agent listed in `tools`. An
            agent that your own tool calls counts only if it is given the tool's
            `invocation_context`. A request that is estimated not to fit is not sent.
        seconds: Checked between calls. To get away from a stalled one, use `run_guarded`.

    The agent raises BudgetExceeded when one runs out, with "turns", "tool_calls", "tokens" or
    "deadline" as its `stop`.
    """

    position = 4

    def __init__(
        self,
        *,
        turns: int = 12,
        tool_calls: int = 24,
        tokens: int = 100_000,
        seconds: float = math.inf,
    ) -> None:
        super().__init__()
        self.turns, self.tool_calls, self.tokens, self.seconds = turns, tool_calls, tokens, seconds

    def start(self, event: Any) -> _Spent:
        return _Spent(time.monotonic() + self.seconds, tokens_used(event))

    def before_model(self, event: BeforeModelCallEvent, spent: _Spent) -> None:
        self._check_time(spent)
        if spent.turns >= self.turns:
            raise BudgetExceeded("turns", f"The agent used all {self.turns} of its turns.")
        # A request that cannot fit is not worth paying for.
        self._check_tokens(tokens_used(event) + (event.projected_input_tokens or 1), spent)

    def after_model(self, event: AfterModelCallEvent, spent: _Spent) -> None:
        if event.stop_response:
            spent.turns += 1
            self._check_tokens(tokens_used(event), spent)

    def before_tool(self, event: BeforeToolCallEvent, spent: _Spent) -> None:
        self._check_time(spent)
        if event.cancel_tool:
            return
        if spent.tool_calls >= self.tool_calls:
            message = f"The agent used all {self.tool_calls} of its tool calls."
            raise BudgetExceeded("tool_calls", message)
        spent.tool_calls += 1

    def _check_time(self, spent: _Spent) -> None:
        if time.monotonic() >= spent.deadline:
            raise out_of_time(self.seconds)

    def _check_tokens(self, tokens: int, spent: _Spent) -> None:
        if tokens - spent.tokens_before > self.tokens:
            raise BudgetExceeded("tokens", f"The agent needed more than {self.tokens:,} tokens.")


def out_of_time(seconds: float) -> BudgetExceeded:
    return BudgetExceeded("deadline", f"The agent did not end within {max(seconds, 0):.3g} s.")


def input_tokens(usage: Usage) -> int:
    """Bedrock counts cached tokens beside `inputTokens`; OpenAI counts them in it."""
    if usage["inputTokens"] + usage["outputTokens"] == usage["totalTokens"]:
        return usage["inputTokens"]
    cached = usage.get("cacheReadInputTokens", 0) + usage.get("cacheWriteInputTokens", 0)
    return usage["inputTokens"] + cached


def tokens_used(event: Any) -> int:
    """The invocation's tokens so far, with its sub-agents'. For a direct tool call, 0."""
    context = event.invocation_context
    return input_tokens(context.usage) + context.usage["outputTokens"] if context else 0
