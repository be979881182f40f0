import os
from functools import partial
from types import SimpleNamespace

import boto3
import pytest

from backends import postgres
from backends.shops import DynamoShop, MemoryShop, SqlShop
from surestep import FencedTable, aws_clients, resolve_here
from surestep_cli.local.cloud import Cloud

POSTGRES = pytest.param("postgres", marks=pytest.mark.ci)


@pytest.fixture(autouse=True)
def _no_record_stays_held():
    yield
    resolve_here()


@pytest.fixture
def postgres_url():
    if postgres.VARIABLE not in os.environ:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("It needs PostgreSQL: put `bash .ci/postgres` before the command.")
    with postgres.new_database() as url:
        yield url


@pytest.fixture
def postgres_shop(postgres_url):
    return SqlShop(postgres_url)


@pytest.fixture
def sqlite_shop(tmp_path):
    return SqlShop(f"sqlite:///{tmp_path}/shop.db")


@pytest.fixture
def memory_shop():
    with FencedTable.in_memory() as tables:
        yield MemoryShop(tables)


@pytest.fixture(scope="session")
def moto_session():
    """The same moto as the offline stacks use, in a region of its own."""
    session = boto3.Session("offline", "offline", region_name="eu-north-1")
    endpoint = Cloud.shared(0).endpoint
    return SimpleNamespace(
        client=partial(session.client, endpoint_url=endpoint),
        resource=partial(session.resource, endpoint_url=endpoint),
    )


@pytest.fixture
def moto_shop(moto_session, monkeypatch):
    client, resource = moto_session.client("dynamodb"), moto_session.resource("dynamodb")
    monkeypatch.setattr(aws_clients, "session", lambda: moto_session)
    monkeypatch.setattr(aws_clients, "client", lambda _: client)
    monkeypatch.setattr(aws_clients, "table", resource.Table)
    yield DynamoShop()
    for name in client.list_tables()["TableNames"]:
        client.delete_table(TableName=name)


@pytest.fixture(params=["sqlite", "moto", "memory", POSTGRES])
def shop(request):
    return request.getfixturevalue(f"{request.param}_shop")


@pytest.fixture(params=["sqlite", POSTGRES])
def sql_shop(request):
    return request.getfixturevalue(f"{request.param}_shop")
