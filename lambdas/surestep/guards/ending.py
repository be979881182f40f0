"""How a guarded invocation ended."""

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
    """None of it is evidence that the work was done."""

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

    @property
    def ok(self) -> bool:
        return self.stop in GOOD_STOPS
