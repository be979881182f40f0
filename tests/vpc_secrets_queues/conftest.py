import pytest

from surestep_cli.local.stack import LocalStack
from surestep_cli.local.synth import Project
from vpc_secrets_queues.tills import PROJECT, VALUES


@pytest.fixture(scope="session")
def till():
    with LocalStack(Project(PROJECT), waits={"settle_seconds": 0}, values=VALUES) as running:
        yield running
