"""The bounds of a run, checked at synth, and the environment that carries them to a Lambda."""

import os
from typing import Self

from pydantic import BaseModel, ConfigDict, Field

PREFIX = "SURESTEP_"
# The model id that the offline stack answers to. Bedrock has no such model.
SCRIPTED_MODEL = "scripted"


class Limits(BaseModel):
    """Running out of any of these is a failure."""

    model_config = ConfigDict(frozen=True)

    max_steps: int = Field(50, ge=1, le=100, description="steps in one run")
    attempts: int = Field(3, ge=1, le=10, description="attempts at one step")
    reads: int = Field(4, ge=2, le=10, description="read-backs after one attempt")
    undos: int = Field(3, ge=3, le=10, description="tries at one undo, each read back")
    settle_seconds: int = Field(2, ge=0, le=300, description="wait before absent is believed")
    attempt_seconds: int = Field(120, ge=15, le=900, description="the executor's timeout")
    job_seconds: int = Field(75, ge=1, le=900, description="an attempt's wait for its jobs")
    throttle_seconds: int = Field(60, ge=0, le=300, description="wait for a throttled model")
    turns: int = Field(12, ge=1, le=200, description="model calls in one attempt")
    tool_calls: int = Field(24, ge=1, le=500, description="tool calls in one attempt")
    attempt_tokens: int = Field(100_000, ge=1, description="tokens in one attempt")
    run_tokens: int = Field(1_000_000, ge=1, description="tokens in the whole run")
    reply_tokens: int = Field(8192, ge=1, le=64_000, description="maxTokens of one model call")


class Environment(Limits):
    """What the CDK construct tells a function, each field as SURESTEP_<NAME>."""

    ledger: str
    bucket: str
    chaos: bool = False
    model: str = ""
    workflow: str = ""
    """Where the Workflow object is, as module:name."""

    workflow_name: str = ""
    state_machine: str = ""
    jobs: str = ""
    jobs_table: str = ""
    jobs_url: str = ""

    @classmethod
    def read(cls) -> Self:
        names = {name: PREFIX + name.upper() for name in cls.model_fields}
        return cls.model_validate({k: os.environ[v] for k, v in names.items() if v in os.environ})
