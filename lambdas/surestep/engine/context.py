"""What the engine hands to a step's code and tools."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pydantic_core import core_schema

from surestep.core.records import key_of
from surestep.ledger.ledger import Ledger

if TYPE_CHECKING:
    from strands import ToolContext

STATE_KEY = "surestep"


@dataclass(frozen=True)
class Context:
    """One attempt at one step. None of it comes from the model."""

    run_id: str
    step: int
    attempt: int
    bucket: str
    """The payload bucket. What is under `payloads/<run_id>/` expires by itself."""

    ledger: Ledger = field(repr=False)
    s3: Callable[[], Any] = field(repr=False)
    """Gives the client for that bucket. Under `run_here`, the bucket is in memory."""

    salt: str = ""
    key_number: int = 1
    load_request: Callable[[], Any] = field(default=lambda: None, repr=False)
    load_before: Callable[[], Any] = field(default=lambda: None, repr=False)

    @property
    def before(self) -> Any:
        """Of an effect: its record as `on` gave it before the first send, such as for an ETag.

        None if there was no record. Raises ContractError if it was too large to keep.
        """
        return self.load_before()

    @property
    def request(self) -> Any:
        """The run's request, validated. On a plain agent, its `invocation_state["request"]`."""
        return self.load_request()

    @property
    def key(self) -> str:
        """The same for every attempt at this step of this run. Reads and undos find work by it."""
        return key_of(self.run_id, self.step, self.salt)

    @property
    def idempotency_key(self) -> str:
        """For the write alone. It changes once a write under it is shown absent or undone."""
        return f"{self.key}.{self.key_number}"

    def evidence(self, step: int) -> dict[str, Any]:
        """What was read back for a step that matched. For this step, whatever was last seen.

        Steps count from 1. One that has not matched gives an empty dict.
        """
        if step < 1:
            raise ValueError("Steps count from 1.")
        record = self.ledger.step(self.run_id, step)
        # A copy, so that no step can change what the ledger holds.
        return copy.deepcopy(record.last_seen if step == self.step else record.evidence)

    def problem(self, step: int) -> str:
        """Why a Gather step gave no evidence."""
        return self.ledger.step(self.run_id, step).problem

    def claim(self, step: int) -> str:
        """What a step's agent said last. Nothing has checked it."""
        attempts = self.ledger.attempts(self.run_id, step)
        return attempts[-1].claimed if attempts else ""

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        """Code supplies it, so a tool or a job that takes one has nothing to validate."""
        return core_schema.any_schema()

    @staticmethod
    def of(tool_context: "ToolContext") -> "Context":
        """The context of the attempt that is calling a tool."""
        context: Context = tool_context.invocation_state[STATE_KEY]
        return context
