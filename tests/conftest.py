"""The offline stacks that all the tests of a process share."""

import os
import runpy
import threading

import pytest

from support import ROOT
from surestep_cli import terminal
from surestep_cli.deployment import new_run_id
from surestep_cli.local.isolation import isolate
from surestep_cli.local.synth import Project

# Before any test can make a client: with no stack up, AWS calls go to a closed loopback port.
isolate()
os.environ["JSII_SILENCE_WARNING_END_OF_LIFE_NODE_VERSION"] = "18,20"

from surestep_cli.local.stack import LocalStack  # noqa: E402


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share something costly run in the same process."""
    for item in items:
        folder = item.path.parent.name
        shared = folder if folder in ("incident", "infra", "guards") else item.path.name
        item.add_marker(
            pytest.mark.xdist_group("own" if "own_stack" in item.fixturenames else shared)
        )


@pytest.fixture(scope="session")
def stack():
    with LocalStack(Project(), waits={"settle_seconds": 0, "throttle_seconds": 0}) as running:
        running.warm("trip")
        yield running


@pytest.fixture(scope="session")
def tickets():
    service = runpy.run_path(str(ROOT / "examples/tickets/service.py"))["TicketService"](0, lag=0)
    threading.Thread(target=service.serve_forever, daemon=True).start()
    yield service
    service.shutdown()


@pytest.fixture(scope="session")
def own_stack(tickets):
    """Workflows written as a user writes them, in one app so that they cost one synth."""
    url = {"TICKETS_URL": f"http://127.0.0.1:{tickets.server_port}"}
    project = Project(ROOT / "tests/project")
    with LocalStack(
        project, waits={"settle_seconds": 0, "throttle_seconds": 0}, environment=url
    ) as running:
        yield running


@pytest.fixture
def run_id():
    return new_run_id("test")


@pytest.fixture(autouse=True)
def _output_goes_to_stdout():
    """A command run in this process with --json moves it to standard error."""
    terminal.reserve_stdout(False)
