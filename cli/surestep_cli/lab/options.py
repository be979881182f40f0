"""The options that `chaos` and `probe` share."""

import re
from typing import Annotated

import typer

from surestep_cli.problem import BadInput

Snapshot = Annotated[
    str | None,
    typer.Option(
        metavar="MODULE:FUNCTION",
        help="Your function that returns the backend's records, so that runs are not graded only "
        "by the workflow's own read-back.",
    ),
]
Reset = Annotated[
    str | None,
    typer.Option(
        metavar="MODULE:FUNCTION",
        help="Your function that restores the backend after each run, for changes that have no "
        "undo.",
    ),
]


def check_functions(**given: str | None) -> None:
    """Before the stack starts, which takes a while."""
    for option, name in given.items():
        if name is not None and (name.count(".py:") or not re.fullmatch(r"[\w.]+:[\w.]+", name)):
            raise BadInput(
                f"--{option} takes module:function, such as checks:orders, not {name!r}."
            )
