"""How a guarded invocation ends: what a guard raises, and what `run_guarded` gives."""

from dataclasses import dataclass, field

from pydantic import BaseModel
from strands.interrupt import Interrupt

GOOD_STOPS = frozenset({"end_turn", "stopped_after_write", "structured_output"})
# For the stops that can come about in more than one way.
SENTENCES = {
    "context_overflow": "The conversation does not fit the model's context.",
    "cut_reply": "The model's reply ended before it was complete.",
    "malformed_tool_use": "The model's tool call was garbled, or cut off at its token limit.",
    "no_output": "The model did not give the structured output.",
}


@dataclass(frozen=True)
class Ending:
    """What `run_guarded` gives. None of it is evidence that the work was done.

    `stop` is one of these, or else the model's own stop reason:

        end_turn, stopped_after_write, structured_output: The only ones that are `ok`.
        interrupt: Suspended. Resume with `interruptResponse` blocks as the prompt.
        loop, turns, tool_calls, tokens, deadline: A guard's limit.
        throttled, model_unavailable: Three tries failed. To go on later, give None as the prompt.
        model_denied: No access, no credentials, or a model that cannot do what is asked.
        context_overflow, max_tokens, cut_reply, empty_reply, malformed_tool_use, no_output: The
            model gave no usable reply.
        stopped_by_hook: Another hook ended the agent.
        model_error, guard_error, error: Something else raised. Its text is logged.
    """

    stop: str
    error: str = ""
    """One sentence, safe for a receipt; empty after a good stop or an interrupt."""

    text: str = ""
    output: BaseModel | None = None
    interrupts: list[Interrupt] = field(default_factory=list)
    tools: list[str] = field(default_factory=list)
    """Every call in order, blocked ones too. An interrupted call is listed once it is resumed."""

    last_tool_failed: bool = False
    turns: int = 0
    """The model calls that were answered."""

    usage: dict[str, int] = field(default_factory=dict)
    """As in a receipt. `model_calls` includes retries; `tool_calls` leaves out `blocked_calls`."""

    @property
    def ok(self) -> bool:
        return self.stop in GOOD_STOPS


class Stopped(Exception):
    """`stop` is a short reason, and the message is one sentence that is safe for a receipt."""

    def __init__(self, stop: str, message: str) -> None:
        super().__init__(message)
        self.stop = stop


class LoopDetected(Stopped):
    """The model kept making calls that the loop guard had blocked."""


class BudgetExceeded(Stopped):
    """Turns, tool calls, tokens or time ran out."""


class ModelFailed(Stopped):
    """The model's reply cannot be acted on."""


class GuardBroke(Stopped):
    """A guard itself raised, so nothing after that point would have been guarded."""
