import re

import pytest

from backends.shops import ORDER, START, run, state
from backends.test_runs import Fail
from manual import blocks


@pytest.mark.parametrize("kind", ["sqlite", "memory"])
def test_the_pages_effects_roll_back_and_verify(kind, request, monkeypatch):
    shop, names = request.getfixturevalue(f"{kind}_shop"), {"__name__": __name__}
    code = "\n".join(blocks("docs/sql.md"))
    if kind == "sqlite":
        monkeypatch.setenv("SURESTEP_SECRET_DATABASE_URL", shop.url)
    else:
        code = re.sub(r"db = .*", "from surestep import FencedItems; db = FencedItems('f')", code)
    exec(code, names)
    steps = (
        names["change_address"].step(order_id="A1", address="2 New Street"),
        names["take_stock"].step(sku="pen", units=4),
    )

    assert (run(*steps, Fail()).status, state(shop)) == ("failed", START)
    assert run(*steps).status == "verified"
    assert state(shop) == {
        "orders": [ORDER | {"address": "2 New Street"}],
        "stock": [{"id": "pen", "units": 6}],
    }
