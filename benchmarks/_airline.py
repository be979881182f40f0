"""tau-bench's airline, rebuilt from one recorded run, and its grader. Neither knows of Surestep."""

import copy
import json

DROPPED, LOST, REPEATED, TWICE, WRONG = FAULTS = (
    "dropped write",
    "lost answer",
    "model repeats a call",
    "delivered twice",
    "wrong value",
)


def was_refused(call):
    return (call["answer"] or "").startswith("Error")


class Airline:
    """A call does what it did in the recording, and a second delivery does what the real one would.

    Args:
        saves_cabin: False is the airline as it was recorded.
        fault: Strikes the first delivery of the call at the index `target`.
    """

    def __init__(self, calls, saves_cabin=False, fault=None, target=None):
        self.calls, self.saves_cabin, self.fault, self.target = calls, saves_cabin, fault, target
        self.reservations, self.certificates = at_the_start(calls), []
        self.current = 0
        """The index of the call that the model made last."""
        self.fired = False
        self.landed = [0] * len(calls)
        """For each call, the deliveries that changed something."""

    def write(self):
        call = self.calls[self.current]
        if was_refused(call):
            return call["answer"]
        fault = None if self.fired or self.current != self.target else self.fault
        self.fired |= fault is not None
        if fault == DROPPED:
            return call["answer"] or json.dumps(call["after"])
        for _ in range(2 if fault == TWICE else 1):
            was = copy.deepcopy([self.reservations, self.certificates])
            record = self._apply(call)
            self.landed[self.current] += was != [self.reservations, self.certificates]
        if isinstance(record, str):
            return record
        answer = call["answer"] or json.dumps(record)
        if fault == WRONG:
            spoil(call["tool"], record)
        if fault == LOST:
            raise TimeoutError("The airline did not answer.")
        return answer

    def _apply(self, call):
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


def spoil(tool, record):
    """Store one value other than the one that was asked for."""
    if tool == "send_certificate":
        record["amount"] += 10
    elif tool == "cancel_reservation":
        record["payment_history"][-1]["amount"] += 10
    elif tool == "update_reservation_flights":
        record["flights"][0]["date"] = "2024-06-30"
    else:
        record["total_baggages"] += 1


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


def is_right(airline):
    """Whether all is as the recording left it, but with the cabins that were asked for."""
    wanted, certificates = as_recorded(airline.calls), []
    for call in airline.calls:
        arguments = call["arguments"]
        if call["tool"] == "update_reservation_flights" and not was_refused(call):
            id = arguments["reservation_id"]
            wanted[id] = wanted[id] | {"cabin": arguments["cabin"]}
        elif call["tool"] == "send_certificate" and not was_refused(call):
            certificates.append(arguments)
    return (airline.reservations, airline.certificates) == (wanted, certificates)
