import pytest

from effects.ways import WAYS, WORKFLOWS
from surestep.agents import plain_agent
from surestep.core.limits import Limits


@pytest.fixture(autouse=True)
def _a_plain_agent_does_not_wait(monkeypatch):
    monkeypatch.setattr(plain_agent, "LIMITS", Limits(settle_seconds=0))


@pytest.fixture(params=WAYS)
def way(request):
    return request.param


@pytest.fixture(params=WORKFLOWS)
def workflow_way(request):
    return request.param
