"""Follows the tutorial: saves each file that it shows, and runs each command."""

import json
import os
import re
import subprocess
import sys

import pytest

from manual import ROOT, example
from surestep_cli.local.stack import LocalStack
from surestep_cli.local.synth import Project

PAGE = "docs/tutorial.md"
pytestmark = pytest.mark.ci


def sessions(folder):
    """Saves the files in the order shown, and stops at each terminal session."""
    for language, text in re.findall(r"```(\w+)\n(.*?)```", (ROOT / PAGE).read_text(), re.DOTALL):
        if language == "python":
            path = folder / text.splitlines()[0].removeprefix("# ")
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
        elif language == "console":
            yield text.removeprefix("$ ").split("\n", 1)


def shell(command, folder):
    env = os.environ | {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    done = subprocess.run(command, shell=True, cwd=folder, env=env, capture_output=True, text=True)
    return done.stdout + done.stderr


def test_each_command_prints_what_the_tutorial_shows(tmp_path):
    printed = [(shell(command, tmp_path), shown) for command, shown in sessions(tmp_path)]

    assert len(printed) == 3
    assert [actual for actual, _ in printed] == [shown for _, shown in printed]


def test_the_finished_project_rolls_back_a_declined_run_and_verifies_an_approved_one(tmp_path):
    list(sessions(tmp_path))
    (tmp_path / "examples").mkdir()
    shell(example(PAGE, "cdk.json", "sh").partition("surestep run")[0], tmp_path)
    request = (tmp_path / "examples/desk.json").read_text()

    with LocalStack(Project.find(tmp_path)) as stack:
        name = stack.function("executor", "desk").environment["TABLE"]
        table = stack.session.resource("dynamodb").Table(name)
        old = {"id": "C1", "address": "1 Old Road", "credit": 500}
        table.put_item(Item=old)

        def run(answer):
            receipt = stack.run("desk", json.loads(request), approver=lambda _: answer).receipt
            return receipt.status, table.scan()["Items"]

        assert run(False) == ("failed", [old])
        assert run(True) == ("verified", [old | {"address": "2 New Street", "credit": 5000}])
