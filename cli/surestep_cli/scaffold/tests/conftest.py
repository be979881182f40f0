import pytest


@pytest.fixture
def table(stack):
    """Gives a table of the offline stack by its name in app.py. Each test starts with no rows."""
    dynamodb = stack.session.resource("dynamodb")

    def named(name):
        return dynamodb.Table(stack.outputs[f"{name}Table"])

    for name, key in (("Refunds", "order_id"), ("Customers", "customer_id")):
        for row in named(name).scan()["Items"]:
            named(name).delete_item(Key={key: row[key]})
    return named
