"""A backend that is rebuilt from one recorded run, and its faults. It knows nothing of Surestep."""

import copy
import json

DROPPED, LOST, REPEATED, TWICE = DELIVERY_FAULTS = (
    "dropped write",
    "lost answer",
    "model repeats a call",
    "delivered twice",
)


def was_refused(call):
    return (call["answer"] or "").startswith("Error")


class Recorded:
    """A call does what it did in the recording, and a second delivery does what the real one would.

    A subclass has `state`, and these methods:

        apply(call)          makes the change, and gives the record or the text of a refusal
        own_faults(call)     the other faults that can strike the call, each as (name, where)
        spoil(call, record)  leaves such a fault in the state
        agrees_with(call)    whether the state is what the recording has after the call
        is_right()           the grader

    Args:
        fault: Strikes the first delivery of the call at the index `target`.
        where: What `own_faults` gave with it.
    """

    in_use = None
    """The backend that the tools and their reads are talking to."""

    def __init__(self, calls, fault=None, target=None, where=None):
        self.calls, self.fault, self.target, self.where = calls, fault, target, where
        self.current = 0
        """The index of the call that the model made last."""
        self.fired = False
        self.landed = [0] * len(calls)
        """For each call, the deliveries that changed something."""

    def faults(self):
        """The arguments for each fault in each accepted call."""
        for target, call in enumerate(self.calls):
            if not was_refused(call):
                everywhere = [(fault, None) for fault in DELIVERY_FAULTS]
                for fault, where in everywhere + self.own_faults(call):
                    yield fault, target, where

    def write(self):
        call = self.calls[self.current]
        if was_refused(call):
            return call["answer"]
        fault = None if self.fired or self.current != self.target else self.fault
        self.fired |= fault is not None
        if fault == DROPPED:
            return call["answer"] or json.dumps(call["after"])
        record = self._deliver(call)
        if isinstance(record, str):
            return record
        answer = call["answer"] or json.dumps(record)
        if fault == TWICE:
            self._deliver(call)
        if fault == LOST:
            raise TimeoutError("The backend did not answer.")
        if fault and fault not in DELIVERY_FAULTS:
            self.spoil(call, record)
        return answer

    def _deliver(self, call):
        was = copy.deepcopy(self.state)
        record = self.apply(call)
        self.landed[self.current] += was != self.state
        return record
