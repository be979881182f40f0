"""A throttled call means "not yet". Its quota is shared by everything in the account's region."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from botocore.exceptions import ClientError

T = TypeVar("T")

THROTTLES = {
    "ThrottlingException",  # Step Functions and DynamoDB
    "KmsThrottlingException",  # Step Functions
    "ProvisionedThroughputExceededException",  # DynamoDB
    "RequestLimitExceeded",  # DynamoDB
    "Throttling",  # CloudFormation and STS
    "TooManyRequestsException",  # Lambda
    "SlowDown",  # S3
}
MAX_PAUSE_SECONDS = 10


def is_throttle(error: BaseException) -> bool:
    return isinstance(error, ClientError) and error.response["Error"].get("Code") in THROTTLES


@contextmanager
def unless_throttled() -> Iterator[None]:
    """Leave the block early if AWS throttles a call in it. For a caller that will look again."""
    try:
        yield
    except ClientError as error:
        if not is_throttle(error):
            raise


def patiently(call: Callable[[], T], seconds: float = 300) -> T:
    """Repeat a call while AWS throttles it. After `seconds`, the throttle is raised.

    boto3's own retries last a few seconds, and stop altogether once many calls have failed.
    """
    until, longest_pause = time.monotonic() + seconds, 1
    while (left := until - time.monotonic()) > 0:
        with unless_throttled():
            return call()
        time.sleep(min(random.uniform(0, longest_pause), left))
        longest_pause = min(longest_pause * 2, MAX_PAUSE_SECONDS)
    return call()
