from pathlib import Path

import pytest
import typer

from show.markup import MARKUP, Page
from support import fault, trip
from surestep_cli.commands import show as command


@pytest.fixture
def show(tmp_path, monkeypatch, capsys):
    """The command's exit code and standard output, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, **options):
        with pytest.raises(typer.Exit) as ended:
            command.show(*arguments, **options)
        return ended.value.exit_code, capsys.readouterr().out

    return run


@pytest.fixture(scope="session")
def retried(stack):
    """The receipt of a run that wrote a wrong record, undid it and then got it right."""
    request = trip(fault("wrong_record"), legs=1) | {"passenger": MARKUP}
    return stack.run("trip", request).receipt


@pytest.fixture
def shown(show):
    """The exit code, the terminal's text with single spaces, and the page."""

    def both(receipt):
        Path("r.json").write_text(receipt.model_dump_json())
        code, printed = show("r.json", html=Path("r.html"))
        lines = (" ".join(line.split()) for line in printed.splitlines())
        return code, "\n".join(lines), Page(Path("r.html").read_text())

    return both


@pytest.fixture
def deployed(stack):
    return next(
        n for n, template in stack.templates.items() if "TripStateMachineArn" in template["Outputs"]
    )
