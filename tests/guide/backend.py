"""What the guide calls `shop`, and the MCP server of its recipe. Neither knows of Surestep."""

import copy
import json
import socket
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import uvicorn
from mcp.server.mcpserver import MCPServer


class Shop:
    """`faults` says what happens to each of the next writes: drop, lost, twice or wrong."""

    def __init__(self):
        self.orders = {
            "A1": {"address": "1 Old Road", "status": "new", "customer_id": "ann"},
            "B2": {"address": "9 Far Lane", "status": "shipped", "customer_id": "bo"},
        }
        self.orders["A1"] |= {"card": "G1", "paid": 19.99, "iban": "****3000", "etag": 1}
        self.cards = {"G1": 0.1}
        self.tickets, self.stock, self.queued, self.sent = [], {"pen": 10}, {}, []
        self.contacts, self.faults = {"c1": {"phone": "111"}}, []
        self.outbox = SimpleNamespace(
            get=self.queued.get,
            put=lambda key, row: self.write(lambda: self.queued.update({key: row})),
            delete=lambda key: self.write(lambda: self.queued.pop(key)),
            send=lambda run_id: self.sent.extend(
                row["text"] for row in self.queued.values() if row["run_id"] == run_id
            ),
        )

    def write(self, change):
        fault = self.faults.pop(0) if self.faults else None
        for _ in range({"drop": 0, "twice": 2}.get(fault, 1)):
            change()
        if fault == "lost":
            raise TimeoutError

    def find(self, order_id):
        return copy.deepcopy(self.orders.get(order_id))

    def stored(self, text):
        return text[:5] if self.faults[:1] == ["wrong"] else text

    def update(self, order_id, **fields):
        order, fields = self.orders[order_id], {n: self.stored(one) for n, one in fields.items()}
        if "coupon" in fields:
            fields["coupon"] = fields["coupon"].upper()
        if "iban" in fields:
            fields["iban"] = "****" + fields["iban"][-4:]
            fields["iban_saved_at"] = order.get("iban_saved_at", 0) + 1
        self.write(lambda: order.update(fields))

    def update_if(self, order_id, etag, note):
        order, note = self.orders[order_id], self.stored(note)
        if is_current := order["etag"] == etag:
            self.write(lambda: order.update(note=note, etag=etag + 1))
        return is_current

    def place(self, address):
        order_id = f"N{len(self.orders) + 1}"
        self.insert(order_id, {"address": self.stored(address)})
        return order_id

    def balance(self, card_id):
        return self.cards[card_id]

    def cancel(self, order_id):
        order = self.orders[order_id]
        credit = 1 if self.faults[:1] == ["wrong"] else order["paid"]
        refund = 1 if self.faults[:1] == ["wrong refund"] else order["paid"]

        def change():
            order.update(status="cancelled", refund=refund)
            self.cards[order["card"]] = round(self.cards[order["card"]] + credit, 2)

        self.write(change)

    def delete(self, order_id):
        self.write(lambda: self.orders.pop(order_id))

    def insert(self, order_id, order):
        self.write(lambda: self.orders.update({order_id: order}))

    def create_ticket(self, subject, reference):
        ticket = {"subject": subject, "reference": reference, "open": True}
        self.write(lambda: self.tickets.append(ticket | {"id": f"T-{len(self.tickets) + 1}"}))
        return f"T-{len(self.tickets)}"

    def open_tickets(self, reference=None):
        return [t for t in self.tickets if t["open"] and reference in (None, t["reference"])]

    def close_ticket(self, id):
        self.write(lambda: next(t for t in self.tickets if t["id"] == id).update(open=False))

    def count(self, sku):
        return self.stock[sku]

    def add(self, sku, n):
        self.write(lambda: self.stock.update({sku: self.stock[sku] + n}))


@contextmanager
def crm_server(shop):
    """Yields its URL, on loopback."""
    crm = MCPServer("crm", log_level="CRITICAL")

    @crm.tool()
    def get_contact(contact_id: str) -> str:
        """Look a contact up."""
        return json.dumps(shop.contacts.get(contact_id))

    @crm.tool()
    def set_phone(contact_id: str, phone: str) -> str:
        """Change a contact's phone number."""
        if contact_id not in shop.contacts:
            return f"No such contact: {contact_id}"
        shop.write(lambda: shop.contacts[contact_id].update(phone=phone))
        return f"Saved {phone}."

    config = uvicorn.Config(crm.streamable_http_app(), log_config=None, timeout_graceful_shutdown=1)
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listening:
        thread = threading.Thread(target=server.run, args=([listening],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listening.getsockname()[1]}/mcp"
        finally:
            server.should_exit = True
            thread.join(30)
