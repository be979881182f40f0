"""AWS's token buckets, put in front of a boto3 client, and a clock whose waits pass at once."""

import threading
import time
from collections import Counter
from contextlib import contextmanager

from botocore.awsrequest import AWSResponse

# Each call's bucket and refill per second, as Step Functions publishes them for most regions.
PUBLISHED = {
    "DescribeExecution": (250, 10),
    "DescribeStateMachineForExecution": (200, 1),
    "GetExecutionHistory": (400, 20),
    "ListExecutions": (100, 2),
    "StartExecution": (800, 150),
}


def refusal(code, status=400):
    """For a `before-call` handler to return. boto3 raises it with no retry of its own."""
    return AWSResponse("", status, {}, None), {"Error": {"Code": code, "Message": ""}}


class Quota:
    def __init__(self, buckets=PUBLISHED, now=time.monotonic):
        self.buckets, self.now, self.lock = buckets, now, threading.Lock()
        self.left = {name: (size, now()) for name, (size, _) in buckets.items()}
        self.calls, self.throttled = Counter(), Counter()

    def __call__(self, model, **_):
        if (name := model.name) not in self.buckets:
            return None
        with self.lock:
            (size, refill), (tokens, then), now = self.buckets[name], self.left[name], self.now()
            tokens = min(size, tokens + (now - then) * refill)
            self.left[name] = (tokens - (tokens >= 1), now)
            self.calls[name] += 1
            self.throttled[name] += tokens < 1
        return refusal("ThrottlingException") if tokens < 1 else None


def throttling(times, *operations):
    """Throttles the next calls of each operation. `left` says how many it has yet to."""

    def answer(model, **_):
        if answer.left[model.name] <= 0:
            return None
        answer.left[model.name] -= 1
        return refusal("ThrottlingException")

    answer.left = Counter(dict.fromkeys(operations, times))
    return answer


@contextmanager
def in_front_of(client, handler):
    client.meta.events.register("before-call", handler)
    try:
        yield handler
    finally:
        client.meta.events.unregister("before-call", handler)


class FastClock:
    """Stands in for a module's `time`."""

    def __init__(self):
        self.seconds = 0.0

    def monotonic(self):
        return self.seconds

    def sleep(self, seconds):
        self.seconds += seconds
