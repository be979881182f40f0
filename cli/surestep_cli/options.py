"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Json = Annotated[bool, typer.Option("--json", help="Print one JSON document on standard output.")]
Html = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Also write one self-contained page.")
]
Workflow = Annotated[str, typer.Argument(help="The workflow's name, as given to Workflow.")]
Stack = Annotated[
    str | None, typer.Option(metavar="NAME", help="Use this deployed stack, not an offline one.")
]
Model = Annotated[
    str | None,
    typer.Option(
        metavar="ID",
        help="Send model calls, and nothing else, to a real model: a Bedrock id, "
        "openai:NAME or ollama:NAME.",
    ),
]
Request = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="A request that verifies. Default: examples/WORKFLOW.json."),
]
