"""Opens the offline stack for a command."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from surestep.secrets import NO_VALUE
from surestep_cli import terminal
from surestep_cli.extras import Extras, extras_of, offered
from surestep_cli.local.isolation import isolate
from surestep_cli.local.real_models import connect
from surestep_cli.local.synth import Project

if TYPE_CHECKING:
    from surestep_cli.local.stack import LocalStack


@contextmanager
def offline_stack(
    model: str | None = None, *, default_app: bool = False, **options: Any
) -> Iterator["LocalStack"]:
    """The CDK app of the project that the user is in, or else the default one."""
    terminal.note("Starting the offline stack.")
    real_model = connect(model) if model else None
    isolate()
    from surestep_cli.local.stack import LocalStack

    project = Project() if default_app else Project.find(Path.cwd())
    with LocalStack(project, model=real_model, **options) as stack:
        for variable in stack.values.unset:
            terminal.note(f"The functions may read a value that is not given: set {variable}.")
        try:
            yield stack
        finally:
            # A read tool's error goes only to the model, so the receipt may not say this.
            for sentence in sorted(set(NO_VALUE.findall(stack.logs()))):
                terminal.note(sentence)


def extras_here(workflow: str) -> Extras | None:
    """Those of the workflow that the offline stack would run under this name."""
    if workflow not in offered():
        return None
    return extras_of(Project.find(Path.cwd()).defined_at(workflow))


def waits_for(workflow: str, model: str | None = None) -> dict[str, int]:
    """The shortest that an experiment may use. The scripted model has no quota."""
    extras = extras_here(workflow)
    return dict(extras.waits if extras else {}) | ({} if model else {"throttle_seconds": 0})


def describe_model(model: str | None) -> str:
    return f"the real model {model}" if model else "the scripted model"
