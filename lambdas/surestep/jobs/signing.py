"""Requests to a Function URL with IAM auth."""

import asyncio
import random
from collections.abc import AsyncGenerator
from http import HTTPStatus
from typing import Any

import httpx
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest

from surestep import aws_clients

# The longest sleep before each further try. Waiting longer would use up the concurrency that
# the server is short of.
BACKOFF_SECONDS = (0.1, 0.3, 0.6)


class SigV4:
    """An `auth` for httpx or httpx2 that signs requests to a Function URL with IAM auth."""

    def __init__(self, session: Any = None) -> None:
        self.session = session or aws_clients.session()

    def __call__(self, request: Any) -> Any:
        signed = AWSRequest(request.method, str(request.url), data=request.content)
        credentials = self.session.get_credentials().get_frozen_credentials()
        SigV4Auth(credentials, "lambda", self.session.region_name).add_auth(signed)
        request.headers.update(dict(signed.headers))
        return request


class BackingOff(httpx.Auth):
    """Signs each request, and sends it again while Lambda answers 429 without running it."""

    def __init__(self) -> None:
        self.sign = SigV4()
        self.throttled = False
        """Whether the last request was given up. The MCP client does not pass a status on."""

    async def async_auth_flow(
        self, request: httpx.Request
    ) -> AsyncGenerator[httpx.Request, httpx.Response]:
        self.throttled = False
        for longest in (0, *BACKOFF_SECONDS):
            await asyncio.sleep(random.uniform(longest / 2, longest))
            response = yield self.sign(request)
            if response.status_code != HTTPStatus.TOO_MANY_REQUESTS:
                return
        self.throttled = True
