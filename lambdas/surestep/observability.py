"""The one logger and the one set of metrics. Neither is given request fields or evidence."""

from aws_lambda_powertools import Logger, Metrics
from botocore.exceptions import ClientError

from surestep.secrets import MissingSecret, own_role

NAMESPACE = "Surestep"
DENIED = ("AccessDenied", "AccessDeniedException", "AuthorizationError", "UnauthorizedOperation")

logger = Logger()
metrics = Metrics(namespace=NAMESPACE)


def tags(run_id: str, step: int, attempt: int) -> dict[str, str]:
    """What traces and Bedrock requests are tagged with, in names that X-Ray can search by."""
    return {"run_id": run_id, "step": str(step), "attempt": str(attempt)}


def named(error: BaseException) -> str:
    """An error for a receipt. Its message may hold anything, so that goes only to the log."""
    if isinstance(error, ClientError):
        code, role = error.response["Error"]["Code"], own_role()
        grant = f" (the {role} function needs a grant)" if role and code in DENIED else ""
        return f"{code} on {error.operation_name}{grant}"
    if isinstance(error, MissingSecret):
        return f"MissingSecret ({str(error).rstrip('.')})"
    if isinstance(error, ImportError) and error.name:
        return f"{type(error).__name__} for {error.name}"
    cause = f" from {type(error.__cause__).__name__}" if error.__cause__ else ""
    return type(error).__name__ + cause
