"""One Lambda instance: a process that takes invocations on stdin and answers on stdout."""

import gc
import json
import os
import queue
import sys
import threading
import time
import traceback
import uuid
from dataclasses import dataclass, field
from pkgutil import resolve_name


@dataclass
class Context:
    deadline: float
    function_name: str = os.environ.get("AWS_LAMBDA_FUNCTION_NAME", "")
    invoked_function_arn: str = os.environ.get("_FUNCTION_ARN", "")
    memory_limit_in_mb: str = os.environ.get("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", "")
    aws_request_id: str = field(default_factory=lambda: str(uuid.uuid4()))

    def get_remaining_time_in_millis(self) -> int:
        return int((self.deadline - time.monotonic()) * 1000)


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What the function prints goes to its log.
    # All instances share the log, and unbuffered, `print` would write a line and its end apart.
    sys.stdout = os.fdopen(1, "w", buffering=1)
    invocations: queue.Queue[str] = queue.Queue()

    def listen() -> None:
        # However the parent ends, SIGKILL too, stdin closes; and so no instance outlives it.
        for line in sys.stdin:
            invocations.put(line)
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    gc.set_threshold(50_000)  # Imports make many objects and little garbage.
    handler = resolve_name(os.environ["_HANDLER"])
    print("{}", file=answers, flush=True)
    while invocation := json.loads(invocations.get()):
        try:
            context = Context(time.monotonic() + invocation["seconds"])
            answer = json.dumps({"result": handler(invocation["event"], context)})
        except Exception as error:
            traceback.print_exc()
            failure = {"errorType": type(error).__name__, "errorMessage": str(error)}
            answer = json.dumps({"error": failure})
        print(answer, file=answers, flush=True)


if __name__ == "__main__":
    main()
