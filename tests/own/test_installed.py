"""Surestep as a user gets it: installed outside the checkout."""

import json
import os
import subprocess
import sys

import pytest

from support import ROOT

pytestmark = pytest.mark.ci


def shell(folder, *command, **variables):
    path = os.pathsep.join([str(folder / "venv/bin"), os.environ["PATH"]])
    project = folder / "project"
    return subprocess.run(
        list(map(str, command)),
        cwd=project if project.exists() else folder,
        env=os.environ | {"PATH": path} | variables,
        capture_output=True,
        text=True,
    )


def succeeds(*arguments, **variables):
    done = shell(*arguments, **variables)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(folder, requirement):
    pins = folder / "pins.txt"
    pins.write_text((ROOT / "requirements.txt").read_text().replace("-e .\n", ""))
    succeeds(folder, sys.executable, "-m", "venv", folder / "venv")
    succeeds(folder, "pip", "install", "--constraint", pins, requirement)


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    succeeds(folder, sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT)
    (wheel,) = folder.glob("*.whl")
    install(folder, wheel)
    plain = shell(folder, "surestep", "demo")
    guards = shell(folder, "python", "-c", "import surestep.guards, aws_cdk")
    install(folder, f"{wheel}[cli]")
    return folder, plain, guards


def test_a_plain_install_has_the_guards_and_says_what_the_command_needs(from_wheel):
    _, plain, guards = from_wheel

    assert (plain.returncode, plain.stderr.count("\n")) == (4, 1)
    assert "[cli]" in plain.stderr
    assert guards.stderr.endswith("No module named 'aws_cdk'\n")


def test_the_demo_runs_from_a_wheel(from_wheel):
    assert "the table holds 3" in succeeds(from_wheel[0], "surestep", "demo")


def test_the_demo_runs_from_a_git_url_and_init_points_there(tmp_path):
    install(tmp_path, f"surestep[cli] @ git+file://localhost{ROOT}")

    assert "the table holds 3" in succeeds(tmp_path, "surestep", "demo")
    succeeds(tmp_path, "surestep", "init", "project")
    assert f"git+file://localhost{ROOT}@" in (tmp_path / "project/requirements.txt").read_text()


def test_a_new_project_synthesizes_runs_recovers_and_passes_every_probe(from_wheel):
    folder = from_wheel[0]
    succeeds(folder, "surestep", "init", "project")
    succeeds(folder, "pip", "install", "--requirement", "requirements.txt")

    succeeds(folder, "python", "app.py", CDK_OUTDIR="cdk.out")
    assert list(folder.glob("project/cdk.out/asset.*/refund.py"))
    run = succeeds(folder, "surestep", "run", "refund", "examples/refund.json", "--json")
    assert json.loads(run)["status"] == "verified"
    agents = succeeds(folder, "surestep", "run", "accounts", "examples/accounts.json")
    assert 'address: null -> "2 New Street"' in agents
    assert "6 passed" in succeeds(folder, "pytest")
    assert "never_passes" in succeeds(folder, "surestep", "probe", "refund")
    chaos = succeeds(folder, "surestep", "chaos", "refund", "--runs", "6", "--json")
    assert json.loads(chaos)["faults_fired"] > 0

    with (folder / "project/src/refund.py").open("a") as source:
        source.write("import a_typo\n")
    broken = shell(folder, "surestep", "run", "refund", "examples/refund.json")
    assert broken.returncode == 4
    assert 'refund.py", line' in broken.stderr
    assert "No module named 'a_typo'" in broken.stderr
