"""tau-bench's shop, rebuilt from one recorded run, and its grader. Neither knows of Surestep."""

import copy

from _recorded import Recorded, was_refused

PENDING, MODIFIED, DELIVERED = "pending", "pending (item modified)", "delivered"
CARD_LOST = "card's movement lost"
AMOUNTS = ("wrong card amount", "wrong amount in the history", "wrong price difference")
# A wrong value is named after the innermost of these keys that it lies under.
WRONG = {
    "status": "wrong status",
    "cancel_reason": "wrong reason",
    "address": "wrong address",
    **dict.fromkeys(
        ["items", "return_items", "exchange_items", "exchange_new_items"], "wrong item"
    ),
    **dict.fromkeys(
        ["payment_method_id", "return_payment_method_id", "exchange_payment_method_id"],
        "wrong payment method",
    ),
    **dict(
        zip(["gift_cards", "payment_history", "exchange_price_difference"], AMOUNTS, strict=True)
    ),
}


class Shop(Recorded):
    """It works each change out from the call's arguments, and from the catalogue."""

    def __init__(self, calls, *fault):
        super().__init__(calls, *fault)
        self.state = as_seen(call["before"] for call in reversed(calls))
        self.orders, self.users, self.cards = self.state
        self.catalogue = catalogue(calls)

    def apply(self, call):
        tool, given = call["tool"], dict(call["arguments"])
        if tool == "modify_user_address":
            user = self.users[given.pop("user_id")]
            user["address"] = given
            return user
        order = self.orders[given.pop("order_id")]
        needed = DELIVERED if DELIVERED in tool else PENDING
        if order["status"] != needed:
            return f"Error: the order is not {needed}"
        return getattr(self, tool)(order, **given) or order

    def modify_pending_order_address(self, order, **address):
        order["address"] = address

    def cancel_pending_order(self, order, reason):
        for paid in list(order["payment_history"]):
            self._charge(order, paid["payment_method_id"], -paid["amount"])
        order.update(status="cancelled", cancel_reason=reason)

    def modify_pending_order_payment(self, order, payment_method_id):
        paid, *later = order["payment_history"]
        if later:
            return "Error: the order has more than one payment"
        self._charge(order, payment_method_id, paid["amount"])
        self._charge(order, paid["payment_method_id"], -paid["amount"])
        return None

    def modify_pending_order_items(self, order, item_ids, new_item_ids, payment_method_id):
        self._charge(order, payment_method_id, self._difference(item_ids, new_item_ids))
        for old, new in zip(item_ids, new_item_ids, strict=True):
            item = next(item for item in order["items"] if item["item_id"] == old)
            item.update(copy.deepcopy(self.catalogue[new]))
        order["status"] = MODIFIED

    def return_delivered_order_items(self, order, item_ids, payment_method_id):
        order.update(status="return requested", return_items=sorted(item_ids))
        order["return_payment_method_id"] = payment_method_id

    def exchange_delivered_order_items(self, order, item_ids, new_item_ids, payment_method_id):
        order.update(
            status="exchange requested",
            exchange_items=sorted(item_ids),
            exchange_new_items=sorted(new_item_ids),
            exchange_payment_method_id=payment_method_id,
            exchange_price_difference=round(self._difference(item_ids, new_item_ids), 2),
        )

    def _difference(self, item_ids, new_item_ids):
        total = 0  # Not `sum`, whose rounding noise depends on Python's version.
        for old, new in zip(item_ids, new_item_ids, strict=True):
            total += self.catalogue[new]["price"] - self.catalogue[old]["price"]
        return total

    def _charge(self, order, method, amount):
        kind = "payment" if amount > 0 else "refund"
        entry = {"transaction_type": kind, "amount": abs(amount), "payment_method_id": method}
        order["payment_history"].append(entry)
        if method in self.cards:
            self.cards[method] = round(self.cards[method] - amount, 2)

    def own_faults(self, call):
        """Each value that the call wrote in the recording is wrong in turn."""
        old = dict(values_in(call["before"]))
        written = [path for path, value in values_in(call["after"]) if old.get(path) != value]
        faults = [([WRONG[key] for key in path if key in WRONG][-1], path) for path in written]
        return [(CARD_LOST, path) for path in written if path[0] == "gift_cards"] + faults

    def spoil(self, call, record):
        *path, key = self.where
        holder = {"order": record, "user": record, "gift_cards": self.cards}
        for step in path:
            holder = holder[step]
        if self.fault == CARD_LOST:
            holder[key] = call["before"]["gift_cards"][key]
        elif isinstance(value := holder[key], str):
            holder[key] = {"payment": "refund", "refund": "payment"}.get(value, value + "1")
        else:
            holder[key] = round(value + 0.01, 2)

    def agrees_with(self, call):
        seen = as_seen([call["before"] if was_refused(call) else call["after"]])
        return all(one.items() <= own.items() for one, own in zip(seen, self.state, strict=True))

    def is_right(self):
        """Whether every order, address and card is as the recording left it."""
        return self.state == as_seen(
            call["before"] if was_refused(call) else call["after"] for call in self.calls
        )


def as_seen(pictures):
    """The orders, users and cards, each as the last picture of it has it."""
    orders, users, cards = {}, {}, {}
    for picture in pictures:
        if order := picture.get("order"):
            orders[order["order_id"]] = order
        if user := picture.get("user"):
            users[user["user_id"]] = user
        cards |= picture.get("gift_cards", {})
    return copy.deepcopy((orders, users, cards))


def catalogue(calls):
    """Each item that the run shows. An exchange shows only the difference that its new items make,
    so those that appear nowhere else get prices that add up to it."""
    orders = [(call[when] or {}).get("order", {}) for call in calls for when in ("before", "after")]
    listed = {
        item["item_id"]: {key: item[key] for key in ("item_id", "price", "options")}
        for order in orders
        for item in order.get("items", [])
    }
    for order in (order for order in orders if "exchange_items" in order):
        new = order["exchange_new_items"]
        rest = order["exchange_price_difference"]
        rest += sum(listed[id]["price"] for id in order["exchange_items"])
        rest -= sum(listed[id]["price"] for id in new if id in listed)
        unlisted = [id for id in new if id not in listed]
        listed |= {id: {"price": rest / len(unlisted)} for id in unlisted}
    # The recording has no price for an item that only a refused call names.
    named = (id for call in calls for id in call["arguments"].get("new_item_ids", []))
    return {id: {"price": 0} for id in named} | listed


def values_in(data, path=()):
    """Each text and number in nested data, with the keys that lead to it."""
    if isinstance(data, dict | list):
        for key, value in data.items() if isinstance(data, dict) else enumerate(data):
            yield from values_in(value, (*path, key))
    else:
        yield path, data
