"""Tags an invocation's X-Ray trace, so that a run's traces can be searched for."""

import json
import os
import secrets
import socket
import time
from collections.abc import Mapping
from contextlib import suppress


def tag_trace(name: str, tags: Mapping[str, str]) -> None:
    """Send Lambda's X-Ray daemon one subsegment with these annotations.

    The X-Ray SDK would do the same, and add half a second to every cold start.
    """
    header = os.environ.get("_X_AMZN_TRACE_ID", "")
    trace = dict(part.partition("=")[::2] for part in header.split(";"))
    host, _, port = os.environ.get("AWS_XRAY_DAEMON_ADDRESS", "").rpartition(":")
    if not (host and trace.get("Sampled") == "1"):
        return
    now = time.time()
    subsegment = {
        "type": "subsegment",
        "name": name,
        "id": secrets.token_hex(8),
        "trace_id": trace.get("Root"),
        "parent_id": trace.get("Parent"),
        "start_time": now,
        "end_time": now,
        "annotations": dict(tags),
    }
    message = '{"format": "json", "version": 1}\n' + json.dumps(subsegment)
    # A run does not depend on its trace.
    with suppress(OSError, ValueError), socket.socket(type=socket.SOCK_DGRAM) as daemon:
        daemon.sendto(message.encode(), (host, int(port)))
