import threading
import uuid
from concurrent.futures import wait
from types import SimpleNamespace

import boto3
import pytest
from botocore.config import Config
from moto.server import ThreadedMotoServer

from guards.scripted_agents import BUCKET
from surestep.guards import budget, run
from surestep.payloads import PayloadStore


@pytest.fixture(scope="session")
def s3():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    client = boto3.Session("testing", "testing", region_name="us-east-1").client(
        "s3",
        endpoint_url=f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        config=Config(retries={"total_max_attempts": 1}),
    )
    client.create_bucket(Bucket=BUCKET)
    yield client
    server.stop()


@pytest.fixture
def store(s3):
    return PayloadStore(BUCKET, uuid.uuid4().hex, s3)


@pytest.fixture
def let_pass(monkeypatch):
    """The guards' clock stands still, until the test calls this with a number of seconds."""
    now, moved = [0], threading.Condition()

    def let_pass(seconds):
        with moved:
            now[0] += seconds
            moved.notify_all()

    def wait_by_this_clock(futures, seconds):
        (future,) = futures
        future.add_done_callback(lambda _: let_pass(0))
        with moved:
            assert moved.wait_for(lambda: future.done() or now[0] >= seconds, 120)
        return wait(futures, 0)

    monkeypatch.setattr(budget, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(run, "wait", wait_by_this_clock)
    return let_pass
