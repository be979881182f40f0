"""tau-bench's airline, rebuilt from one recorded run, and its grader. Neither knows of Surestep."""

import copy

from _recorded import Recorded, was_refused


class Airline(Recorded):
    """As it was recorded: a change of flights does not save the cabin."""

    saves_cabin = False

    def __init__(self, calls, *fault):
        super().__init__(calls, *fault)
        self.state = self.reservations, self.certificates = at_the_start(calls), []

    def apply(self, call):
        tool, arguments, after = call["tool"], call["arguments"], copy.deepcopy(call["after"])
        if tool == "send_certificate":
            self.certificates.append(dict(arguments))
            return self.certificates[-1]
        if tool == "book_reservation":
            ids = (f"HATHA{letter}" for letter in "TUVWXYZ")
            after["reservation_id"] = free = next(id for id in ids if id not in self.reservations)
            self.reservations[free] = after
            return after
        if not (record := self.reservations.get(arguments["reservation_id"])):
            return "Error: reservation not found"
        payments = record["payment_history"]
        if tool == "cancel_reservation":
            payments += [paid | {"amount": -paid["amount"]} for paid in payments]
            record["status"] = "cancelled"
            return record
        # An update is charged by the difference that it makes, so its repeat costs nothing.
        flights = tool == "update_reservation_flights"
        fields = ["flights"] if flights else ["total_baggages", "nonfree_baggages"]
        if any(record[field] != after[field] for field in fields):
            record.update({field: after[field] for field in fields})
            payments += after["payment_history"][len(call["before"]["payment_history"]) :]
        if flights and self.saves_cabin:
            record["cabin"] = arguments["cabin"]
        return record

    def own_faults(self, call):
        return [("wrong value", None)]

    def spoil(self, call, record):
        """Store one value other than the one that was asked for."""
        if call["tool"] == "send_certificate":
            record["amount"] += 10
        elif call["tool"] == "cancel_reservation":
            record["payment_history"][-1]["amount"] += 10
        elif call["tool"] == "update_reservation_flights":
            record["flights"][0]["date"] = "2024-06-30"
        else:
            record["total_baggages"] += 1

    def agrees_with(self, call):
        return not (after := call["after"]) or self.reservations[after["reservation_id"]] == after

    def is_right(self):
        """Whether all is as the recording left it, but with the cabins that were asked for."""
        wanted, certificates = as_recorded(self.calls), []
        for call in self.calls:
            arguments = call["arguments"]
            if call["tool"] == "update_reservation_flights" and not was_refused(call):
                id = arguments["reservation_id"]
                wanted[id] = wanted[id] | {"cabin": arguments["cabin"]}
            elif call["tool"] == "send_certificate" and not was_refused(call):
                certificates.append(arguments)
        return self.state == (wanted, certificates)


class RepairedAirline(Airline):
    saves_cabin = True


def at_the_start(calls):
    reservations, booked = {}, set()
    for call in calls:
        if (before := call["before"]) and before["reservation_id"] not in booked:
            reservations.setdefault(before["reservation_id"], copy.deepcopy(before))
        elif call["after"]:
            booked.add(call["after"]["reservation_id"])
    return reservations


def as_recorded(calls):
    return at_the_start(calls) | {
        c["after"]["reservation_id"]: c["after"] for c in calls if c["after"]
    }
