"""What `Client` gives back, besides a `Receipt`, a `Question` and a `Resolution`."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from surestep.core.questions import Ruled
from surestep.core.receipt import Status

RunStatus = Literal["running", "waiting"] | Status
StatusFilter = RunStatus | Literal["unresolved", "resolved"]


class Run(BaseModel, frozen=True):
    """Names a run, for the other methods of `Client`."""

    run_id: str
    workflow: str


class ListedRun(Run, frozen=True):
    status: RunStatus
    started: datetime
    question: str | None = None
    """The id of the question that a waiting run waits on."""

    resolved: bool | None = None
    """Of a run that ended `needs_attention`, which stays its status."""


class Page(BaseModel, frozen=True):
    runs: list[ListedRun]
    next_page: str | None = None
    """Give it as `page` for the runs that follow. None after the last."""


class Answered(BaseModel, frozen=True):
    """The answer that stands, which is always the first."""

    run_id: str
    step: int
    question: str
    outcome: Ruled
    by: str
    at: datetime
    note: str = ""
    repeated: bool = False
    """The same answer had been given before."""
