"""A shop whose cancel changes an order and a gift card, and whose bookings get the server's ids."""

from itertools import count

from surestep import CHANGED, GONE, Also, Plus, Refused, Reply, effect


class Market:
    """`plan` says what each of the next writes does. A function there runs before a clean one."""

    def __init__(self, *plan, **declared):
        self.orders = {
            order: {"status": "pending", "card": "G1", "paid": paid, "refunds": []}
            for order, paid in (("A1", 109.27), ("B2", 0.1))
        }
        self.cards, self.bookings = {"G1": {"balance": 44, "owner": "al"}}, {}
        self.plan, self.sent, self.undone, self.keys = list(plan), [], [], {}
        self._ids, self._declared = count(1), {"visible_within": 0} | declared
        self._add_cancel()
        self._add_bookings()

    @property
    def balance(self):
        return round(self.cards["G1"]["balance"], 2)

    def _write(self, name, change):
        self.sent.append(name)
        how = self.plan.pop(0) if self.plan else "ok"
        how = how(self) or "ok" if callable(how) else how
        if how == "refuse":
            raise Refused("No.")
        answer = change(how)
        if how in ("lost", "error"):
            raise TimeoutError
        return answer

    def _add_cancel(self):
        def order(order_id):
            return self.orders.get(order_id)

        def gift_card(card_id):
            return self.cards.get(card_id)

        def credit(before):
            return [Also(gift_card, {"card_id": before["card"]}, {"balance": Plus(before["paid"])})]

        @effect(
            on=order,
            expect=lambda: {"status": "cancelled", "refunds": CHANGED},
            also=credit,
            **self._declared,
        )
        def cancel(order_id: str) -> Reply:
            """Cancel an order, and pay it back."""

            def change(how):
                found, card = self.orders[order_id], self.cards["G1"]
                if how not in ("drop", "error", "only card"):
                    found.update(status="cancelled", refunds=[*found["refunds"], found["paid"]])
                if how not in ("drop", "error", "no credit"):
                    card["balance"] = round(card["balance"] + found["paid"], 2) + (
                        how == "too much"
                    )
                if how == "wipes":
                    card["owner"] = None
                if how == "only a fee":
                    found.update(status="pending", refunds=[])
                    card.update(balance=44, fee=1)
                return Reply.success("Cancelled.")

            return self._write("cancel", change)

        @cancel.undo
        def reopen(order_id, before):
            self.undone.append(order_id)
            self.orders[order_id] = before
            self.cards["G1"]["balance"] = round(self.balance - before["paid"], 2)

        @effect(on=gift_card, expect=lambda dollars: {"balance": Plus(-dollars)}, **self._declared)
        def spend(card_id: str, dollars: int) -> Reply:
            """Spend from a card."""

            def change(how):
                self.cards[card_id]["balance"] -= dollars * (how not in ("drop", "error"))
                return Reply.success("Spent.")

            return self._write("spend", change)

        self.cancel, self.spend, self.order, self.gift_card = cancel, spend, order, gift_card

    def _add_bookings(self):
        def booking(booking_id):
            return self.bookings.get(booking_id)

        @effect(
            on=booking,
            locate=lambda answer: {"booking_id": answer["id"]},
            expect=lambda guest: {"guest": guest},
            **self._declared,
        )
        def book(guest: str, ctx) -> Reply:
            """Book a table."""

            def change(how):
                key = ctx.idempotency_key if self._declared.get("idempotent") else object()
                if how not in ("drop", "error") and key not in self.keys:
                    self.keys[key] = next(self._ids)
                    self.bookings[self.keys[key]] = {"guest": "Bo" if how == "wrong" else guest}
                data = {} if how == "no id" else {"id": self.keys.get(key, 99), "guest": guest}
                return Reply.success("Booked.", data)

            return self._write("book", change)

        @book.undo
        def unbook(booking_id):
            self.undone.append(booking_id)
            del self.bookings[booking_id]

        @effect(on=booking, expect=lambda: GONE, **self._declared)
        def delete(booking_id: int) -> Reply:
            """Delete a booking."""
            return self._write(
                "delete", lambda how: self.bookings.pop(booking_id) and Reply.success(".")
            )

        delete.undo(lambda booking_id, before: self.bookings.update({booking_id: before}))
        self.book, self.delete, self.booking = book, delete, booking
