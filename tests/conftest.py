"""The offline stacks that all the tests of a process share, and what keeps the tests apart."""

import importlib
import os
import runpy
import threading
from contextlib import ExitStack, closing
from unittest.mock import patch

import pytest
from strands.retry import ExponentialBackoff

from support import ROOT, trip
from surestep import FencedTable, resolve_here, run_here, secrets
from surestep.client.deployed_stack import new_run_id
from surestep.engine.world import Clock
from surestep.guards import model_errors
from surestep_cli import terminal
from surestep_cli.local.isolation import isolate
from surestep_cli.local.synth import Project
from surestep_cli.testing import scripted_model

# Before any test can make a client: until moto is up, AWS calls go to a closed loopback port.
isolate()
os.environ["JSII_SILENCE_WARNING_END_OF_LIFE_NODE_VERSION"] = "18,20"

from background import Background, finish_jobs_first  # noqa: E402
from surestep_cli.lab.subject import Subject  # noqa: E402
from surestep_cli.local.cloud import Cloud  # noqa: E402
from surestep_cli.local.stack import LocalStack  # noqa: E402

SLOW = ("test_review.py", "test_compare.py", "test_account_limits.py", "test_chaos.py")
SHARE_A_PROCESS = ("incident", "infra", "guards", "vpc_secrets_queues")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share something costly run in the same process."""
    for item in items:
        if "own_stack" in item.fixturenames:
            item.add_marker(pytest.mark.ci)  # It takes a second synth.
        folder = item.path.parent.name
        if folder == "infra" or (item.path.name in SLOW and "stack" in item.fixturenames):
            item.add_marker(pytest.mark.ci)  # A synth for each variant, or many whole executions.
        shared = folder if folder in SHARE_A_PROCESS else item.path.name
        own = [name for name in ("own_stack", "bank") if name in item.fixturenames]
        item.add_marker(pytest.mark.xdist_group(own[0] if own else shared))


@pytest.fixture(scope="session", autouse=True)
def background():
    """Starts moto before any test, so that every AWS client that the process keeps points to it."""
    return Background(Cloud.shared())


@pytest.fixture(autouse=True)
def _nothing_is_left_for_the_next_test(background, monkeypatch):
    """No run that is still going, no variable, no secret to hide and no record that is held."""
    monkeypatch.setattr(secrets, "_known", ())
    with patch.dict(os.environ), background.finished_afterwards():
        yield
    resolve_here()


@pytest.fixture(scope="session")
def stack():
    with LocalStack(Project(), waits={"settle_seconds": 0, "throttle_seconds": 0}) as running:
        running.warm("trip")
        # An executor gives the job server 20 s to answer, which a cold start must not use up.
        running.run("trip", trip(legs=1))
        yield running


@pytest.fixture
def quick_jobs(stack):
    """For a test that counts a trip's tasks, or acts after one: no search suspends its agent."""
    with stack.intercept(finish_jobs_first):
        yield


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
def notes(tickets, monkeypatch):
    """Runs the workflow `notes` of that app in this process, on the same ticket service."""
    monkeypatch.setenv("TICKETS_URL", f"http://127.0.0.1:{tickets.server_port}")
    monkeypatch.setenv("NOTES_TABLE", "notes")
    monkeypatch.syspath_prepend(ROOT / "tests/project/src")
    monkeypatch.setattr(Clock, "sleep", lambda *_: None)

    def run(request, *scripts, **options):
        options = {"settle_seconds": 0, "throttle_seconds": 0, "jobs": [], "chaos": True} | options
        with FencedTable.in_memory():
            workflow = importlib.import_module("notes").notes
            return run_here(workflow, request, model=scripted_model(*scripts), **options)

    return run


@pytest.fixture
def subject_of():
    """Makes a `Subject`, and so gives this process its workflow's variables until the test ends."""
    with ExitStack() as made:
        yield lambda *given, **more: made.enter_context(closing(Subject(*given, **more)))


@pytest.fixture
def run_id():
    return new_run_id("test")


@pytest.fixture(autouse=True)
def _model_retries_are_quick(request, monkeypatch):
    """In this process, where only the tests of the guards are about their length."""
    if request.path.parent.name != "guards":
        backoff = ExponentialBackoff(base_delay=0)
        monkeypatch.setattr(model_errors, "ExponentialBackoff", lambda **_: backoff)


@pytest.fixture(autouse=True)
def _output_goes_to_stdout():
    """A command run in this process with --json moves it to standard error."""
    terminal.reserve_stdout(False)
