"""What another installed package may add to the commands, through three groups of entry points.

surestep.commands   NAME = a command's function
surestep.workflows  a workflow's NAME = its `Extras`
surestep.apps       default = the module of the CDK app to run where there is no cdk.json
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from surestep.core.receipt import Receipt
from surestep_cli.deployment import Deployment

COMMANDS, WORKFLOWS, APPS = "surestep.commands", "surestep.workflows", "surestep.apps"


class Files:
    """What `surestep run` moves between the laptop and the stack. This one moves nothing."""

    def take_from(self, request: Any, folder: Path) -> None:
        """Read the local files that a request names, and point the request at their uploads."""

    def send(self, deployment: Deployment) -> None:
        """Upload them."""

    def keep(self, receipt: Receipt, path: Path, deployment: Deployment | None) -> None:
        """Save what the run made beside its receipt, `path`. With no stack, check the copy."""


@dataclass(frozen=True, kw_only=True)
class Extras:
    """One workflow's own ways to be tried. Each string is a "module:name", imported on first use.

    Its backend must be keyed by run, because experiments run several at once and undo none.
    """

    workflow: str
    script: str
    """Plays its agents for the scripted model."""

    request: Callable[[], dict[str, Any]]
    """One that verifies."""

    campaign: str
    """Makes a chaos `Campaign` from a `Subject`."""

    files: str = f"{__name__}:Files"
    waits: Mapping[str, int] = field(default_factory=dict)
    """Shorter waits that its backend allows in an experiment."""


def offered() -> dict[str, Extras]:
    return {entry.name: entry.load() for entry in entry_points(group=WORKFLOWS)}


def extras_of(workflow: str) -> Extras | None:
    """By the workflow's "module:name", since anybody's may have the same name."""
    return next((extras for extras in offered().values() if extras.workflow == workflow), None)
