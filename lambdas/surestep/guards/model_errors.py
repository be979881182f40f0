"""Which model errors are worth another try, and what to call the others."""

from botocore.exceptions import (
    ClientError,
    ConnectionError,
    CredentialRetrievalError,
    HTTPClientError,
    NoCredentialsError,
    PartialCredentialsError,
    TokenRetrievalError,
)
from strands import ModelRetryStrategy
from strands.hooks import AfterModelCallEvent
from strands.retry import ExponentialBackoff
from strands.types.exceptions import (
    ContextWindowOverflowException,
    EventLoopException,
    MaxTokensReachedException,
    ModelNetworkException,
    ModelThrottledException,
    StructuredOutputException,
)
from urllib3.exceptions import HTTPError as BrokenStream

from surestep.bedrock import remedy
from surestep.guards.ending import SENTENCES, Stopped
from surestep.guards.results import uses_in, words_in

TRIES = 3

# In lower case, because a name starts with a small letter when it arrives inside a stream.
_TRANSIENT = {
    "throttling",
    "serviceunavailable",
    "internalserver",
    "modeltimeout",
    "modelnotready",
    "modelstreamerror",
}
_DENIED = {
    "accessdenied",
    "resourcenotfound",
    "expiredtoken",
    "unrecognizedclient",
    "invalidsignature",
    "invalidclienttokenid",
}
# An OpenAI-style server's statuses, as Bedrock would name them. Any 5xx is "internalserver".
_STATUSES = {
    400: "validation",
    401: "accessdenied",
    403: "accessdenied",
    404: "resourcenotfound",
    408: "modeltimeout",
    422: "validation",
    429: "throttling",
}
_NO_CREDENTIALS = (
    NoCredentialsError,
    PartialCredentialsError,
    CredentialRetrievalError,
    TokenRetrievalError,
)


class BoundedRetries(ModelRetryStrategy):
    """Waits 1.5 s at most in all. Longer waits belong to whoever starts the next attempt."""

    def __init__(self) -> None:
        backoff = ExponentialBackoff(base_delay=0.5, max_delay=1, jitter="equal")
        super().__init__(max_attempts=TRIES, backoff=backoff)

    def is_retryable(self, exception: Exception) -> bool:
        passing = _connection_failed(exception) or _answer(exception)[0] in _TRANSIENT
        return passing or super().is_retryable(exception)


def explain(error: BaseException) -> Stopped:
    """A reason and a sentence for a receipt.

    Only Bedrock's words for a throttle or a denial are quoted. Its other errors can repeat the
    conversation, and another provider's can repeat the key.
    """
    while isinstance(error, EventLoopException):
        error = error.original_exception
    if isinstance(error, Stopped):
        return error
    code, words = _answer(error)
    quote = f": {words[:300].rstrip('.')}." if isinstance(_origin(error), ClientError) else "."
    if isinstance(error, ModelThrottledException) or code == "throttling":
        return Stopped("throttled", f"The model was throttled{quote}")
    if _connection_failed(error):
        return Stopped("model_unavailable", f"The connection to the model failed {TRIES} times.")
    if code in _TRANSIENT:
        return Stopped("model_unavailable", f"The model was unavailable for {TRIES} tries.")
    if code in _DENIED or (code == "validation" and remedy(words)):
        return Stopped("model_denied", f"The model call was refused{quote} {remedy(words)}".strip())
    if isinstance(error, ContextWindowOverflowException):
        return Stopped("context_overflow", SENTENCES["context_overflow"])
    if isinstance(error, _NO_CREDENTIALS):
        return Stopped("model_denied", "There are no usable AWS credentials for the model call.")
    if isinstance(error, MaxTokensReachedException):
        return Stopped("max_tokens", "The model's reply was cut off at its token limit.")
    if code == "modelerror" and "invalid sequence" in words:
        # This is also how Nova reports a tool call that ran into its token limit.
        return Stopped("malformed_tool_use", SENTENCES["malformed_tool_use"])
    if isinstance(error, StructuredOutputException):
        return Stopped("no_output", SENTENCES["no_output"])
    if code:
        name = error.response["Error"]["Code"] if isinstance(error, ClientError) else None
        return Stopped("model_error", f"The model call failed with {name or type(error).__name__}.")
    return Stopped("error", f"The agent failed with {type(error).__name__}.")


def is_bad_request(error: BaseException) -> bool:
    """Whether the provider refused the request for what it holds."""
    return _answer(error)[0] == "validation"


def stop_of(event: AfterModelCallEvent) -> str:
    """How one call of the model ended, in the words of `Ending.stop`."""
    if event.exception:
        # Bedrock may report a garbled tool call as an error of the model.
        is_garbled = _answer(event.exception)[0] == "modelerror"
        return "malformed_tool_use" if is_garbled else explain(event.exception).stop
    assert event.stop_response
    stop, reply = str(event.stop_response.stop_reason), event.stop_response.message
    if stop in ("end_turn", "tool_use") and not (uses_in(reply) or words_in(reply).strip()):
        return "empty_reply"
    return "context_overflow" if stop == "model_context_window_exceeded" else stop


def _connection_failed(error: BaseException) -> bool:
    # By name, because the OpenAI and Anthropic packages are optional.
    by_client = any(kind.__name__ == "APIConnectionError" for kind in type(error).__mro__)
    broken = ModelNetworkException | ConnectionError | HTTPClientError | BrokenStream
    return by_client or isinstance(error, broken)


def _answer(error: BaseException) -> tuple[str, str]:
    """The provider's name for the error, in the form of the sets above, and its words."""
    error = _origin(error)
    if isinstance(error, ClientError):
        details = error.response.get("Error", {})
        code = str(details.get("Code")).lower().removesuffix("exception")
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        if code not in _TRANSIENT and (status >= 500 or status == 408):
            code = "internalserver"  # Such as a gateway's 502, which has none of Bedrock's names.
        return code, " ".join(str(details.get("Message")).split())
    if isinstance(http := getattr(error, "status_code", None), int):
        return "internalserver" if http >= 500 else _STATUSES.get(http, "http"), str(error)
    return "", ""


def _origin(error: BaseException) -> BaseException:
    # Strands takes any error whose text mentions length for an overflow; the code knows better.
    wrapped = isinstance(error, ContextWindowOverflowException | ModelThrottledException)
    return error.__cause__ if wrapped and error.__cause__ else error
