import pytest

from support_agent.shop import Shop


@pytest.fixture
def shop(stack, monkeypatch):
    monkeypatch.setenv("ORDERS_TABLE", stack.outputs["OrdersTableName"])
    return Shop(stack)
