import pty
import shlex

import pytest

from operate.bank import Account
from support import ROOT
from surestep_cli.app import app
from surestep_cli.local.stack import LocalStack
from surestep_cli.local.synth import Project
from surestep_cli.problem import Problem, exit_code


@pytest.fixture(scope="session")
def bank():
    waits = {"settle_seconds": 0, "throttle_seconds": 0}
    with LocalStack(Project(ROOT / "tests/operate/project"), waits=waits) as running:
        running.warm("planned")
        yield running


@pytest.fixture
def account(bank):
    return Account(bank)


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs a command line in this process, and gives its exit code and all that it printed."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        try:
            code, said = app(shlex.split(line)[1:], standalone_mode=False) or 0, ""
        except Problem as problem:
            code, said = exit_code(problem), str(problem)
        out, err = capsys.readouterr()
        return code, out if "--json" in line and not said else out + err + said

    return run


@pytest.fixture
def types(monkeypatch):
    """Makes standard input a terminal, and types this at it."""
    keyboard, terminal = pty.openpty()
    with open(terminal) as stdin, open(keyboard, "wb", buffering=0) as keys:

        def type_in(text):
            monkeypatch.setattr("sys.stdin", stdin)
            keys.write(text.encode())

        yield type_in
