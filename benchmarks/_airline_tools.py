"""The airline's write tools, and the effects that a user would put on them."""

from strands import tool

from surestep import effect

# The tools answer with the record, a sentence about a certificate, or "Error: ...".
AIRLINE = {"visible_within": 0, "answers": {"success": r"\{|Certificate", "refused": "Error"}}
BOOKED = ["origin", "destination", "flight_type", "cabin", "passengers"]
BOOKED += ["total_baggages", "nonfree_baggages", "insurance"]


def plain_tools(airline):
    """`airline()` gives the backend, which knows the arguments from the recording."""

    @tool
    def book_reservation(
        user_id: str,
        origin: str,
        destination: str,
        flight_type: str,
        cabin: str,
        flights: list[dict],
        passengers: list[dict],
        payment_methods: list[dict],
        total_baggages: int,
        nonfree_baggages: int,
        insurance: str,
    ) -> str:
        """Make a reservation."""
        return airline().write()

    @tool
    def update_reservation_flights(
        reservation_id: str, cabin: str, flights: list[dict], payment_id: str
    ) -> str:
        """Give a reservation this cabin and these flights."""
        return airline().write()

    @tool
    def update_reservation_baggages(
        reservation_id: str, total_baggages: int, nonfree_baggages: int, payment_id: str
    ) -> str:
        """Give a reservation these bags."""
        return airline().write()

    @tool
    def cancel_reservation(reservation_id: str) -> str:
        """Cancel a reservation, and reverse its payments."""
        return airline().write()

    @tool
    def send_certificate(user_id: str, amount: int) -> str:
        """Give a user a travel certificate."""
        return airline().write()

    return [
        book_reservation,
        update_reservation_flights,
        update_reservation_baggages,
        cancel_reservation,
        send_certificate,
    ]


def effects(airline):
    """The airline takes no key and offers no undo."""

    def reservation(reservation_id):
        if not (found := airline().reservations.get(reservation_id)):
            return None
        amounts = [paid["amount"] for paid in found["payment_history"]]
        return found | {"legs": legs(found["flights"]), "times_refunded": times_refunded(amounts)}

    def account(user_id):
        own = [r for r in airline().reservations.values() if r["user_id"] == user_id]
        return {
            "trips": [trip(r, r["payment_history"]) for r in own],
            "certificates": [
                c["amount"] for c in airline().certificates if c["user_id"] == user_id
            ],
        }

    def one_more_trip(
        before,
        origin,
        destination,
        flight_type,
        cabin,
        flights,
        passengers,
        payment_methods,
        total_baggages,
        nonfree_baggages,
        insurance,
    ):
        return {"trips": [*before["trips"], trip(locals(), payment_methods)]}

    def new_flights(cabin, flights):
        return {"cabin": cabin, "legs": legs(flights)}

    def new_bags(total_baggages, nonfree_baggages):
        return {"total_baggages": total_baggages, "nonfree_baggages": nonfree_baggages}

    def one_more_certificate(before, amount):
        return {"certificates": [*before["certificates"], amount]}

    declared = [
        (account, one_more_trip),
        (reservation, new_flights),
        (reservation, new_bags),
        (reservation, lambda: {"status": "cancelled", "times_refunded": 1}),
        (account, one_more_certificate),
    ]
    return [
        effect(on=on, expect=expect, **AIRLINE)(write)
        for (on, expect), write in zip(declared, plain_tools(airline), strict=True)
    ]


def legs(flights):
    return [[flight["flight_number"], flight["date"]] for flight in flights]


def trip(fields, payments):
    return {name: fields[name] for name in BOOKED} | {
        "legs": legs(fields["flights"]),
        "paid": payments,
    }


def times_refunded(amounts):
    """A refund appends the opposite of each entry so far."""
    paid, back = amounts[: len(amounts) // 2], amounts[len(amounts) // 2 :]
    return 1 + times_refunded(paid) if paid and back == [-amount for amount in paid] else 0
