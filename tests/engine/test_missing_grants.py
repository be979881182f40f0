"""A receipt names the function that AWS refused, since each has a role of its own."""

import pytest

from support import ended
from support_agent.shop import Shop, breaks_after

pytestmark = pytest.mark.ci


@pytest.mark.parametrize(
    ("role", "status", "changes"),
    [
        ("verifier", "failed", []),
        ("executor", "needs_attention", []),
        ("undoer", "needs_attention", [("change_address", "A1", "2 New Street")]),
    ],
)
def test_the_receipt_names_the_function_that_lacks_a_grant(stack, role, status, changes):
    shop = Shop(stack)

    def on_orders(function, access):
        return function.kind == role and (access.resource or "").endswith(shop.table.name)

    with stack.deny(on_orders):
        outcome = stack.run("support", shop.request("Send A1 to 2 New Street.", breaks_after(1)))

    assert f"(the {role} function needs a grant)" in outcome.receipt.model_dump_json()
    assert ended(outcome) == status
    assert shop.has_only(*changes)
