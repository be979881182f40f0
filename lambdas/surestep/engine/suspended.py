"""Keeps an attempt in S3 while the state machine waits, with no function running."""

from collections.abc import Sequence
from typing import Any, Self

from pydantic import BaseModel, ConfigDict
from strands import Agent, Snapshot
from strands.interrupt import Interrupt
from strands.types.agent import AgentInput
from strands.types.interrupt import InterruptResponseContent
from strands.types.session import decode_bytes_values, encode_bytes_values

from surestep import aws
from surestep.engine.context import Context
from surestep.engine.records import Report
from surestep.engine.sends import Sent
from surestep.payloads import PAYLOADS

# Only these are resumed: answering another, such as a request for approval, would grant it.
JOB_INTERRUPT = "surestep-job-"
# The reason of a job's interrupt, when it is the server and not the job that is being waited for.
SERVER_THROTTLED = "throttled"


class JobServerThrottled(Exception):
    """Lambda would not run the job server. The executor makes room for it by pausing."""


class Progress(BaseModel):
    """How far an attempt has got. A new one has not begun."""

    model_config = ConfigDict(extra="forbid")

    agent: dict[str, Any] | None = None
    interrupts: list[str] = []
    sent: Sent = Sent()
    turns: int = 0
    job_waits: int = 0
    pauses_in_a_row: int = 0
    acted: Report | None = None
    """Set once the work is over, and only its review is left."""

    @classmethod
    def load(cls, ctx: Context, poll: int) -> Self:
        body = aws.client("s3").get_object(**_location(ctx, poll))["Body"]
        return cls.model_validate_json(body.read())

    def save(self, ctx: Context, poll: int) -> None:
        aws.client("s3").put_object(**_location(ctx, poll), Body=self.model_dump_json().encode())

    def keep(self, agent: Agent, interrupts: Sequence[Interrupt]) -> None:
        self.agent = encode_bytes_values(agent.take_snapshot(preset="session").to_dict())
        self.interrupts = [interrupt.id for interrupt in interrupts]

    def resume(self, agent: Agent) -> AgentInput:
        """Restore the agent, and return the prompt that makes it carry on where it was."""
        agent.load_snapshot(Snapshot.from_dict(decode_bytes_values(self.agent)))
        answers: list[InterruptResponseContent] = [
            {"interruptResponse": {"interruptId": interrupt, "response": "check again"}}
            for interrupt in self.interrupts
        ]
        return answers or None


def _location(ctx: Context, poll: int) -> dict[str, Any]:
    key = f"{PAYLOADS}{ctx.run_id}/suspended/{ctx.step}-{ctx.attempt}-{poll}.json"
    return {"Bucket": ctx.bucket, "Key": key}
